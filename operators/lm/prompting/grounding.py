"""Keeping only what a model wrote that its evidence speaks of.

A text is grounded if it shares a telling word with its evidence. That stops a note about the wrong
item, or about nothing. It does not prove that what the note says of the right item is true.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tidemem.inference.lm import Json, UngroundedError
from tidemem.operators.lm.prompting.stems import stems

_CLAIMS = ("content", "facet", "statement", "update")  # a record stands or falls with this text


@dataclass(frozen=True, slots=True)
class Grounds:
    """By a reply's key, the headings that it must draw on; with none, the whole page."""

    headings: Mapping[str, tuple[str, ...]]
    needed: tuple[str, ...] = ()  # the reply is bad unless one of these keys is left with something


def ground(reply: Json, grounds: Grounds, shown: Mapping[str, str]) -> int:
    """Empty the parts with no ground in what is `shown` under each heading, and count them."""
    dropped = 0
    for key, headings in grounds.headings.items():
        evidence = stems(" ".join(shown.get(heading, "") for heading in headings or shown))
        if key in reply and evidence:  # bare ids give nothing to hold a note to
            reply[key], count = _grounded(reply[key], evidence)
            dropped += count
    if grounds.needed and not any(reply[key] for key in grounds.needed):
        key = grounds.needed[0]
        where = " or ".join(filter(shown.get, grounds.headings[key] or shown))
        raise UngroundedError(f"{key} must name something that is listed under {where}")
    return dropped


def _grounded(part: object, evidence: frozenset[str]) -> tuple[object, int]:
    if isinstance(part, str):
        return (part, 0) if stems(part) & evidence else ("", 1)
    if isinstance(part, list):
        entries = [_grounded(entry, evidence) for entry in part]
        return [entry for entry, _ in entries if entry], sum(count for _, count in entries)
    assert isinstance(part, dict)
    if any(not stems(part[key]) & evidence for key in _CLAIMS if key in part):
        return {}, 1
    # Tags are meant to be broader than the evidence.
    fields = {key: _grounded(part[key], evidence) for key in ("keywords", "context") if key in part}
    kept = {key: field for key, (field, _) in fields.items()}
    return part | kept, sum(count for _, count in fields.values())
