"""Telling a reply that repeats the prompt's worked example, as a small model's often does."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any

from tidemem.inference.lm import CopiedExampleError, Json
from tidemem.operators.lm.prompting.stems import stems
from tidemem.schemas.prompts import Template

_LEAST_SCORES, _LEAST_VALUES = 3, 8  # fewer agree by chance


def refuse_a_copy(reply: Json, schema: Json, template: Template, data: str) -> None:
    """Raise if the reply says what the example says, and the data gives no ground for it.

    Copied entries of a list are let pass if the reply has words of its own; see `drop_copies`.
    """
    numbers = tuple(leaf for leaf in _leaves(reply, schema) if isinstance(leaf, int))
    for example, _ in _examples(template):
        scores = tuple(leaf for leaf in example if type(leaf) is int)
        is_ranking = "c1" in reply and len(scores) >= _LEAST_SCORES
        if is_ranking and numbers[: len(scores)] == scores:
            raise CopiedExampleError("it repeated the scores of the worked example")
        if len(example) >= _LEAST_VALUES and tuple(_leaves(reply, None)) == example:
            raise CopiedExampleError("it repeated the worked example")
    rest = dict(reply)
    dropped = drop_copies(rest, schema, template, data)
    texts = _texts(rest, schema)
    if (dropped and not texts) or _has_copy(texts, template, data):
        raise CopiedExampleError("it repeated the words of the worked example")


def drop_copies(reply: Json, schema: Json, template: Template, data: str) -> int:
    """Drop the records in the reply's lists that repeat the example's words, and count them."""
    dropped = 0
    for key, part in schema["properties"].items():
        if part["type"] == "array" and part["items"]["type"] == "object":
            own = [e for e in reply[key] if not _has_copy(_texts(e, part["items"]), template, data)]
            dropped += len(reply[key]) - len(own)
            reply[key] = own
    return dropped


def _has_copy(texts: list[str], template: Template, data: str) -> bool:
    evidence = stems(data)
    for words, (_, example_words) in product(map(stems, texts), _examples(template)):
        copied = len(words & example_words - evidence)
        is_mostly_copied = copied > 1 and 2 * copied >= len(words)
        if is_mostly_copied or (copied and len(words) > 1 and not words & evidence):
            return True
    return False


def _texts(value: Json, schema: Json) -> list[str]:
    return [leaf for leaf in _leaves(value, schema) if isinstance(leaf, str)]


@lru_cache(maxsize=64)
def _examples(template: Template) -> list[tuple[tuple[object, ...], frozenset[str]]]:
    """The values in each example's reply, and the words that it brings into the prompt."""
    found = []
    for worked in template.worked:
        try:
            leaves = tuple(_leaves(json.loads(worked.reply), None))
        except ValueError:
            leaves = (worked.reply,)
        texts = [leaf for leaf in leaves if isinstance(leaf, str)]
        told = " ".join([*re.findall(r'"(.*)"', worked.example), *texts])
        found.append((leaves, stems(told) - stems(f"{template.task} {template.cue}")))
    return found


def _leaves(value: Any, schema: Json | None) -> Iterator[object]:
    """The values that the model was free to choose, in the schema's order."""
    if isinstance(value, dict):
        for name, part in (schema["properties"] if schema else dict.fromkeys(value)).items():
            yield from _leaves(value[name], part)
    elif isinstance(value, list):
        for entry in value:
            yield from _leaves(entry, schema and schema["items"])
    elif not (schema and "enum" in schema):
        yield value
