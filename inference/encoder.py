"""Text encoders."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tidemem.inference.encoder_prompts import own_prompts
from tidemem.inference.model_files import first_line
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import EncoderPrompts
from tidemem.schemas.wire import Item
from tidemem.state.devices import torch_has_cuda
from tidemem.state.vectors import Floats, pack, unit

Backend = Literal["onnx-int8", "torch"]

BACKEND_VARIABLE = "TIDEMEM_ENCODER_BACKEND"

_CHOICES: dict[str, tuple[Backend, ...]] = {
    "auto": ("onnx-int8", "torch"),
    "onnx": ("onnx-int8",),
    "torch": ("torch",),
}
_DESCRIPTION_CHARACTERS = 300

log = logging.getLogger(__name__)


class Encoder(Protocol):
    """Turns texts into unit vectors."""

    @property
    def name(self) -> str: ...

    @property
    def dimension(self) -> int: ...

    @property
    def prompts(self) -> EncoderPrompts: ...

    def encode(self, texts: Sequence[str]) -> Floats:
        """Return a rounded unit vector for each document: an item's text, or a note's."""

    def encode_queries(self, texts: Sequence[str]) -> Floats:
        """Return the same for texts that ask for documents, as an instruction does."""


def item_text(item: Item) -> str:
    """Return the text that is embedded for an item."""
    description = (item.description or "")[:_DESCRIPTION_CHARACTERS]
    return ". ".join(
        filter(None, (item.title, item.brand, ", ".join(item.categories), description))
    )


def item_vectors(items: Sequence[Item], encoder: Encoder) -> list[bytes]:
    """Return a packed vector for each item, or empty bytes for one with no metadata."""
    texts = [item_text(item) for item in items if item.has_metadata]
    vectors = iter(encoder.encode(texts) if texts else ())
    return [pack(next(vectors)) if item.has_metadata else b"" for item in items]


class _Loaded(NamedTuple):
    encode: Callable[..., Any]  # of texts, and a `prompt`
    backend: Backend
    device: str
    why_not_onnx: str | None = None


class SentenceEncoder:
    """A sentence-transformers model, loaded on first use.

    On a CPU it runs in int8 on ONNX Runtime, if it can be exported. Otherwise it runs on torch.
    `prompts` are those that an existing memory was embedded with; a new one takes the model's own.
    """

    def __init__(
        self,
        model: str,
        prompts: EncoderPrompts | None = None,
        *,
        device: str | None = None,
        choice: str | None = None,
    ) -> None:
        folder = Path(model)
        self.name = str(folder.resolve()) if folder.is_dir() else model
        choice = choice or os.environ.get(BACKEND_VARIABLE) or "auto"
        if choice not in _CHOICES:
            raise InputError(f"{BACKEND_VARIABLE} is {choice!r}; set it to auto, onnx or torch")
        self.allowed = _CHOICES[choice]
        self._prompts, self._device = prompts, device
        self._busy = threading.Lock()  # it loads once, and torch's tokenizer serves one thread

    @cached_property
    def dimension(self) -> int:
        return int(self.encode([""]).shape[1])

    @cached_property
    def prompts(self) -> EncoderPrompts:
        try:
            return self._prompts or own_prompts(self.name)
        except Exception as error:  # the hub and the readers share no base class
            raise self._cannot_load(error) from error

    @property
    def backend(self) -> Backend:
        return self._loaded.backend

    @property
    def device(self) -> str:
        return self._loaded.device

    @property
    def why_not_onnx(self) -> str | None:
        """The reason, if torch had to stand in for ONNX Runtime."""
        return self._loaded.why_not_onnx

    def encode(self, texts: Sequence[str]) -> Floats:
        return self._encode(texts, self.prompts.document)

    def encode_queries(self, texts: Sequence[str]) -> Floats:
        return self._encode(texts, self.prompts.query)

    def _encode(self, texts: Sequence[str], prompt: str | None) -> Floats:
        with self._busy:
            vectors = self._loaded.encode(list(texts), prompt=prompt)
        return unit(np.asarray(vectors, np.float32))

    @cached_property
    def _loaded(self) -> _Loaded:
        loaded = self._load()
        if loaded.why_not_onnx:
            log.warning(
                "Encoding with torch, as %s cannot run on onnx-int8: %s. %s=torch hides this.",
                self.name,
                loaded.why_not_onnx,
                BACKEND_VARIABLE,
            )
        else:
            log.info("Encoding with %s, on %s", loaded.backend, loaded.device)
        return loaded

    def _load(self) -> _Loaded:
        may_use_torch = "torch" in self.allowed
        if "onnx-int8" not in self.allowed or (may_use_torch and self._is_accelerated()):
            return self._on_torch()
        try:
            from tidemem.inference.onnx_encoder import open_onnx

            return _Loaded(open_onnx(self.name).encode, "onnx-int8", "cpu")
        except Exception as error:  # the hub, the readers and the runtime share no base class
            cause = first_line(error).rstrip(".")
        if not may_use_torch:
            raise InputError(
                f"the encoder {self.name} cannot run on onnx-int8: {cause}. "
                f"Unset {BACKEND_VARIABLE} to let torch try it."
            )
        return self._on_torch()._replace(why_not_onnx=cause)

    def _is_accelerated(self) -> bool:
        return self._device != "cpu" if self._device else torch_has_cuda()

    def _on_torch(self) -> _Loaded:
        # Imported here: torch takes seconds and 400 MB.
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging as transformers_logging

        transformers_logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            model = SentenceTransformer(self.name, device=self._device)
        except Exception as error:  # the hub, the loaders and torch share no base class
            raise self._cannot_load(error) from error
        encode = partial(model.encode, batch_size=64, show_progress_bar=False)
        return _Loaded(encode, "torch", model.device.type)

    def _cannot_load(self, error: Exception) -> InputError:
        return InputError(
            f"cannot load the encoder {self.name}: {first_line(error)} Check the name and the "
            "connection to huggingface.co, or give --encoder a folder that holds the model."
        )
