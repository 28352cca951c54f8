"""Reading a replay's keywords, which are the command's flags, into the records that hold them."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta, Struct

from tidemem.inference.models import Model, ModelLimits, Models, open_model
from tidemem.replay.drift.scenarios import load_scenario
from tidemem.replay.evaluation.options import Candidates, parse_budget
from tidemem.replay.readers import reading
from tidemem.schemas.errors import InputError, RecordError
from tidemem.schemas.methods import Scoring
from tidemem.schemas.parsing import parse_time

_T = TypeVar("_T")

# By keyword: the types that are parsed as the flag's text is, and how.
_PARSERS: dict[str, tuple[type | tuple[type, ...], Callable[[Any], object]]] = {
    "columns": ((str, Mapping), partial(reading.parse_columns, reading.LOG_FIELDS)),
    "item_columns": ((str, Mapping), partial(reading.parse_columns, reading.ITEM_FIELDS)),
    "date_format": (str, reading.parse_date_format),
    "timezone": (str, reading.parse_zone),
    "encoding": (str, reading.parse_encoding),
    "separator": (str, reading.parse_separator),
    "max_rejects": (str, reading.parse_share),
    "candidates": (str, Candidates.parse),
    "budget": ((str, int), lambda given: parse_budget(str(given))),
    "scenario": ((str, Path), lambda given: load_scenario(str(given))),
    "score_from": (object, lambda given: parse_time(given, "score_from")),
}


def names_of(*types: type) -> list[str]:
    """Return the names of these records' fields."""
    return [name for type_ in types for name in get_type_hints(type_)]


def record_of(type_: type[_T], keywords: Mapping[str, object]) -> _T:
    """Return the record that its own keywords make. None stands for a keyword's default."""
    try:
        named = (name for name in names_of(type_) if keywords.get(name) is not None)
        given = {name: _parsed(name, keywords[name]) for name in named}
        return msgspec.convert(given, type_, dec_hook=_converted)
    except (msgspec.ValidationError, RecordError) as error:
        cause, _, name = str(error).partition(" - at `$.")
        raise InputError(f"{name.rstrip('`')} is wrong: {cause}" if name else cause) from None


def _parsed(name: str, value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    types, parse = _PARSERS.get(name, ((), repr))
    return parse(value) if isinstance(value, types) else value


def _converted(type_: type, value: Any) -> object:
    if type_ is tzinfo and not isinstance(value, tzinfo):
        raise TypeError("it takes a time zone, or its name")
    return Path(value) if type_ is Path else value


class ModelChoice(Struct, frozen=True):
    """The language models that a user names, and their limits."""

    lm: str | None = None
    rank_lm: str | None = None
    judge: str | None = None
    lm_scoring: Scoring | None = None
    lm_concurrency: Annotated[int, Meta(ge=1, le=1024)] = ModelLimits().concurrency
    lm_timeout: Annotated[float, Meta(gt=0)] = ModelLimits().timeout
    lm_gpu_share: Annotated[float, Meta(gt=0, le=1)] | None = None
    lm_context: Annotated[int, Meta(ge=256)] | None = None

    def open(self, cache: Path) -> Models:
        """Open each model with a key of its own, so that one server's key never goes to another."""
        if self.rank_lm and not self.lm:
            raise InputError("--rank-lm needs --lm too; give both the same value to use one model")
        opened: dict[str, Model] = {}
        limits = ModelLimits(
            self.lm_concurrency, self.lm_timeout, self.lm_gpu_share, self.lm_context
        )

        def model(role: str) -> Model | None:
            if (where := getattr(self, role)) and where not in opened:
                opened[where] = open_model(where, f"TIDEMEM_{role.upper()}_API_KEY", cache, limits)
            return opened.get(where or "")

        return Models(model("lm"), model("rank_lm"), model("judge"))


def open_models(keywords: Mapping[str, object], cache: Path) -> Models:
    return record_of(ModelChoice, keywords).open(cache)
