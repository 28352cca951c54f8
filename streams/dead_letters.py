"""What both runtimes do with dead letters: tell whose they are, and report on retrying them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from tidemem.schemas.fields import fields_of
from tidemem.schemas.names import fold
from tidemem.schemas.wire import DeadLetter, Interaction
from tidemem.streams.stage import Topic

_USER_FIELDS = {"userid", "mergefrom", *fields_of(Interaction)["user_id"].names.split()}
# The payload of a letter is often no valid JSON.
_TEXT = r'"(?:[^"\\]|\\.){0,1600}+"'
_FIELD = re.compile(rf'"([^"\\]{{1,64}}+)"\s*+:\s*+({_TEXT}|-?[0-9]++)')
_WORD = re.compile(r"""[^\s"',;:=&|(){}\[\]]+""")


class Retried(Struct, frozen=True):
    sent: int
    incomplete: int  # cut short or from no input topic, so there is nothing to send


class Dismissed(Struct, frozen=True):
    dismissed: int


def is_about(key: bytes | None, letter: DeadLetter, is_wanted: Callable[[str], object]) -> bool:
    """Return whether the letter may be that of a user whose id `is_wanted`."""
    is_item = letter.topic.endswith((Topic.ITEMS, Topic.ITEMS_BY_ID))
    return not is_item and any(map(is_wanted, _users_in(key, letter)))


def _users_in(key: bytes | None, letter: DeadLetter) -> set[str]:
    """Return the ids in the payload's user fields or, if it has none, all that could be an id."""
    text = letter.payload.decode(errors="replace")
    fields = _FIELD.findall(text)
    if named := [value for name, value in fields if fold(name) in _USER_FIELDS]:
        return set(_unquoted(named))
    words = {*_unquoted([value for _, value in fields]), *_WORD.findall(text)}
    return words | {key.decode(errors="replace")} if key else words


def _unquoted(values: list[str]) -> Iterator[str]:
    for value in values:
        yield value.strip('"')
        with suppress(ValueError):
            yield msgspec.json.decode(value, type=str)
