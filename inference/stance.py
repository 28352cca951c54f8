"""Whether a sentence is for or against a thing, by a small natural-language-inference model.

The model reads the sentence beside hypotheses such as "I avoid it". A linear layer, which
scripts/fit_stance.py fits, turns its inner states into the log-odds that the thing is wanted.
"""

import logging
import os
import threading
import time
import tomllib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tidemem.state.vectors import Floats

if TYPE_CHECKING:
    from tidemem.inference.onnx_encoder import OnnxEncoder

MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
FOLDER_VARIABLE = "TIDEMEM_READER"
WEIGHTS = Path(__file__).with_name("stance_weights.toml")
THING = "\N{OBJECT REPLACEMENT CHARACTER}"  # marks the thing's place in a sentence
SURE = 0.75  # the log-odds, either way, from which a stance is acted on

# Mild words stand in for the thing, so that the model's own view of gore or fast food has no say.
_PROBES = {"jazz": "I do not want jazz.", "soup": "I like soup.", "hats": "I avoid hats."}
_RETRY_SECONDS = 60
_WORD_START = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"  # how its tokenizer spells a space

log = logging.getLogger(__name__)


class StanceUnavailableError(Exception):
    """The model could not be loaded. The message has the cause and the cure."""


class StanceModel(Protocol):
    """Tells whether a sentence is for or against the thing that it names."""

    def leanings(self, sentences: Sequence[str]) -> Floats:
        """Return the log-odds that each sentence's speaker wants `THING`."""

    def entailment(self, premise: str, hypothesis: str) -> float:
        """Return the log-odds that the premise implies the hypothesis, rather than denies it."""

    def word_ranks(self, words: Sequence[str]) -> list[int | None]:
        """Return each word's rank by its frequency in English, or None if it is rare or foreign."""


class NliStanceModel:
    """The real stance model, which is downloaded, exported and loaded at its first use."""

    def __init__(self) -> None:
        self._loading = threading.Lock()
        self._model: OnnxEncoder | None = None
        self._failure, self._retry_at = "", 0.0

    def leanings(self, sentences: Sequence[str]) -> Floats:
        weights, bias = self._layer
        return np.asarray(self.states(sentences) @ weights + bias, np.float32)

    def states(self, sentences: Sequence[str]) -> Floats:
        pairs = [
            (f"{sentence.replace(THING, stand_in).capitalize()}.", hypothesis)
            for sentence in sentences
            for stand_in, hypothesis in _PROBES.items()
        ]
        return self._loaded().run(pairs)[:, 1:].reshape(len(sentences), -1)

    def entailment(self, premise: str, hypothesis: str) -> float:
        return float(self._loaded().run([(premise, hypothesis)])[0, 0])

    def word_ranks(self, words: Sequence[str]) -> list[int | None]:
        tokenizer = self._loaded().tokenizer  # it numbers its tokens from the commonest
        return [tokenizer.token_to_id(_WORD_START + word) for word in words]

    @cached_property
    def _layer(self) -> tuple[Floats, float]:
        fitted = tomllib.loads(WEIGHTS.read_text())
        return np.array(fitted["weights"], np.float32), fitted["bias"]

    def _loaded(self) -> "OnnxEncoder":
        with self._loading:
            if self._model is None and time.monotonic() >= self._retry_at:
                self._load(os.environ.get(FOLDER_VARIABLE) or MODEL)
            if self._model is None:
                raise StanceUnavailableError(self._failure)
            return self._model

    def _load(self, name: str) -> None:
        from tidemem.inference.onnx_encoder import open_onnx

        try:
            self._model = open_onnx(name, "entailment")
        except Exception as error:  # the hub, the readers and the runtime share no base class
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._failure = (
                f"cannot load {name}: {str(error).rstrip('.')}. Check the connection to "
                f"huggingface.co, or set {FOLDER_VARIABLE} to a folder that holds {MODEL}."
            )
            log.warning("Sentences are left unread: %s", self._failure)


STANCE_MODEL = NliStanceModel()  # one for the process
