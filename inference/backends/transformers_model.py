"""A model run in this process by transformers, on a CPU or a GPU."""

import threading
from collections.abc import Generator, Sequence
from typing import Any

import llguidance.hf
import torch
import transformers
from llguidance import LLMatcher

from tidemem.inference.backends.cpu_tuning import fastest_type, tune
from tidemem.inference.backends.decoding import Decoding
from tidemem.inference.backends.in_process import Tokenizer, cannot_load, name_of
from tidemem.inference.lm import Meter, Prompt, Reply, logprobs_reply
from tidemem.schemas.errors import InputError

_BATCH = 32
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
        if self._device == "cpu":
            tune(self._model)
        self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer)
        window = getattr(self._model.config, "max_position_embeddings", None) or 2**31
        self._prompts = Tokenizer(self._tokenizer, window)
        self.adjustments = self._prompts.adjustments

    def connect(self) -> None:
        """It was loaded when it was opened."""

    def complete(
        self, prompts: Sequence[Prompt], meters: Sequence[Meter]
    ) -> Generator[dict[int, Reply], None, None]:
        to_write = []
        for at, prompt in enumerate(prompts):
            with self._busy:
                found = self._prompts.tokens_of(prompt)
            if isinstance(found, Reply):
                yield {at: found}
            elif not prompt.continuations:
                to_write.append((at, found[0]))
            elif meters[at].charge():
                with self._busy, torch.inference_mode():
                    reply = self._weigh(*found)
                yield {at: reply}
        # Second tries begin otherwise than first ones, and like lengths need less padding.
        to_write.sort(key=lambda entry: (len(prompts[entry[0]].messages), len(entry[1])))
        for first in range(0, len(to_write), _BATCH):
            if batch := {
                at: t for at, t in to_write[first : first + _BATCH] if meters[at].charge()
            }:
                with self._busy, torch.inference_mode():
                    replies = self._generate([prompts[at] for at in batch], list(batch.values()))
                yield dict(zip(batch, replies, strict=True))

    def _weigh(self, context: list[int], endings: list[list[int]]) -> Reply:
        """The log-probability of each ending. The context is read once for all of them."""
        device, longest = self._device, max(map(len, endings))
        start = torch.tensor([context[:-1]], device=device)
        cache = self._model(input_ids=start, use_cache=True, logits_to_keep=1).past_key_values
        cache.reorder_cache(torch.zeros(len(endings), dtype=torch.long, device=device))
        # No token sees those after it, so padding on the right needs no mask.
        rows = [[context[-1], *ending, *[0] * (longest - len(ending))] for ending in endings]
        tokens = torch.tensor(rows, device=device)
        logits = self._model(input_ids=tokens[:, :-1], past_key_values=cache).logits
        logprobs = [
            -torch.nn.functional.cross_entropy(
                row[: len(ending)].float(), wanted[1 : len(ending) + 1], reduction="sum"
            ).item()
            for row, wanted, ending in zip(logits, tokens, endings, strict=True)
        ]
        return logprobs_reply(logprobs, len(context) + sum(map(len, endings)))

    def _generate(self, prompts: Sequence[Prompt], inputs: list[list[int]]) -> list[Reply]:
        writers = [_Writer(prompt, self._vocabulary) for prompt in prompts]
        decoding, active = Decoding(self._model, inputs), writers
        while True:
            for writer, logits in zip(active, decoding.logits, strict=True):
                writer.write(logits)
            going_on = {row: w.tokens[-1] for row, w in enumerate(active) if not w.is_done}
            if not going_on:
                break
            active = [active[row] for row in decoding.advance(going_on)]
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

    @property
    def is_done(self) -> bool:
        return self.matcher.is_stopped() or len(self.tokens) >= self._prompt.max_tokens

    def write(self, logits: torch.Tensor) -> None:
        allowed = torch.frombuffer(bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8)
        size = min(len(allowed), len(logits))
        logits = logits[:size].masked_fill(allowed[:size] == 0, -torch.inf)
        if temperature := self._prompt.temperature:
            chances = torch.softmax(logits / temperature, 0)
            token = int(torch.multinomial(chances, 1, generator=self._draws))
        else:
            token = int(logits.argmax())
        self.matcher.consume_token(token)
        self.tokens.append(token)
