"""A model run in this process by transformers, on a CPU or a GPU."""

import threading
from collections.abc import Generator, Sequence
from functools import lru_cache, partial
from typing import Any

import llguidance.hf
import torch
import transformers
from llguidance import LLMatcher

from tidemem.inference.backends.branches import prepare, read_start
from tidemem.inference.backends.cpu_tuning import fastest_type, tune
from tidemem.inference.backends.in_process import Tokenizer, cannot_load, name_of
from tidemem.inference.lm import Meter, Prompt, Reply, logprobs_reply
from tidemem.schemas.errors import InputError

_BATCH = 64
_FIXED_PARTS = 8  # of prompts, kept as the model has read them; they hold no user's data
# Without this, a small model can pad with whitespace until it is cut off.
_JSON_STYLE: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Transformers:
    """llguidance masks each step's tokens, so a reply follows its schema as on a server."""

    source = "transformers"

    def __init__(self, model: str) -> None:
        transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.name = name_of(model)
        self._busy = threading.Lock()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            tokenizers: Any = transformers.AutoTokenizer
            self._tokenizer = tokenizers.from_pretrained(model)
            self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                model, dtype="auto" if self._device == "cuda" else fastest_type()
            )
        except Exception as error:  # the hub, the loaders and torch share no base class
            raise cannot_load(model, error) from error
        if not self._tokenizer.chat_template:
            raise InputError(f"{model} has no chat template; choose an instruction-tuned model")
        self._model.to(self._device)
        prepare(self._model)
        if self._device == "cpu":
            tune(self._model)
        self._read_fixed = lru_cache(_FIXED_PARTS)(partial(read_start, self._model))
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer)
        window = getattr(self._model.config, "max_position_embeddings", None) or 2**31
        self._prompts = Tokenizer(self._tokenizer, window)
        self.adjustments = self._prompts.adjustments

    def connect(self) -> None:
        """It was loaded when it was opened."""

    def complete(
        self, prompts: Sequence[Prompt], meters: Sequence[Meter]
    ) -> Generator[dict[int, Reply], None, None]:
        to_write: dict[tuple[int, ...], list[tuple[int, list[int]]]] = {}  # by their fixed part
        for at, prompt in enumerate(prompts):
            with self._busy:
                found = self._prompts.tokens_of(prompt)
            if isinstance(found, Reply):
                yield {at: found}
            elif not prompt.continuations:
                with self._busy:
                    start = self._prompts.fixed_part(prompt, found[0])
                to_write.setdefault(start, []).append((at, found[0]))
            elif meters[at].charge():
                with self._busy, torch.inference_mode():
                    reply = self._weigh(*found)
                yield {at: reply}
        for start, alike in to_write.items():
            alike.sort(key=lambda entry: len(entry[1]))  # a batch's rows are as long as its longest
            for first in range(0, len(alike), _BATCH):
                if batch := {
                    at: t for at, t in alike[first : first + _BATCH] if meters[at].charge()
                }:
                    with self._busy, torch.inference_mode():
                        own = [prompts[at] for at in batch]
                        replies = self._generate(own, list(batch.values()), start)
                    yield dict(zip(batch, replies, strict=True))

    def _weigh(self, context: list[int], endings: list[list[int]]) -> Reply:
        """The log-probabilities of each ending's tokens. The context is read only once."""
        rows = {row: [context[-1], *ending[:-1]] for row, ending in enumerate(endings)}
        logits = read_start(self._model, context[:-1])().read(rows, last=max(map(len, endings)))
        logprobs = [
            row.float().log_softmax(-1)[range(len(ending)), ending].tolist()
            for row, ending in zip(logits, endings, strict=True)
        ]
        return logprobs_reply(logprobs, len(context) + sum(map(len, endings)))

    def _generate(
        self, prompts: Sequence[Prompt], inputs: list[list[int]], start: tuple[int, ...]
    ) -> list[Reply]:
        writers = [_Writer(prompt, self._vocabulary) for prompt in prompts]
        texts, shared = self._read_fixed(start)(), len(start)
        step = {row: [*inputs[row][shared:], *w.take_unread()] for row, w in enumerate(writers)}
        while step:
            for row, logits in zip(step, texts.read(step), strict=True):
                writers[row].go_on(logits[-1])
            going_on = (row for row in step if not writers[row].is_done)
            step = {row: writers[row].take_unread(texts.stride) for row in going_on}
        return [
            Reply(
                self._tokenizer.decode(writer.tokens, skip_special_tokens=True),
                not writer.matcher.is_accepting(),
                len(read),
                len(writer.tokens),
            )
            for writer, read in zip(writers, inputs, strict=True)
        ]


class _Writer:
    """One reply, written a token at a time within its schema."""

    def __init__(self, prompt: Prompt, vocabulary: Any) -> None:
        grammar = LLMatcher.grammar_from_json_schema(prompt.schema, _JSON_STYLE)
        self.matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self.tokens: list[int] = []
        self._prompt, self._draws = prompt, torch.Generator().manual_seed(prompt.seed)
        self._read = 0  # of the tokens, by the model
        self._add_what_is_forced()

    @property
    def is_done(self) -> bool:
        return self.matcher.is_stopped() or len(self.tokens) >= self._prompt.max_tokens

    def take_unread(self, most: int | None = None) -> list[int]:
        unread = self.tokens[self._read :][:most]
        self._read += len(unread)
        return unread

    def go_on(self, logits: torch.Tensor) -> None:
        """Choose the next token, if the model has read all before it."""
        if self._read < len(self.tokens) or self.is_done:
            return
        logits = logits.float().cpu()
        # A mask is dear, and seldom needed. Drawing again under it leaves the chances the same.
        if not self.matcher.validate_tokens([token := self._draw(logits)]):
            bias = torch.frombuffer(bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8)
            size = min(len(bias), len(logits))
            token = self._draw(logits[:size].masked_fill(bias[:size] == 0, -torch.inf))
        self._add([token])
        self._add_what_is_forced()

    def _draw(self, logits: torch.Tensor) -> int:
        if not (temperature := self._prompt.temperature):
            return int(logits.numpy().argmax())
        totals = torch.softmax(logits / temperature, 0).cumsum(0)
        return int(
            torch.searchsorted(totals, totals[-1] * (1 - torch.rand((), generator=self._draws)))
        )

    def _add_what_is_forced(self) -> None:
        """Keys and punctuation leave no choice, so the model reads them in one step."""
        if not self.is_done:
            self._add(
                self.matcher.compute_ff_tokens()[: self._prompt.max_tokens - len(self.tokens)]
            )

    def _add(self, tokens: list[int]) -> None:
        self.matcher.consume_tokens(tokens)
        self.tokens += tokens
