"""Counts of what was ignored, guessed or dropped in records that were accepted."""

import logging
from collections import Counter
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

_NAMES = 25  # of one problem on one topic; a sender can make up any number
_NAME_CHARACTERS = 80
_OTHERS = "(others)"

log = logging.getLogger(__name__)


class Problem(StrEnum):
    IGNORED_FIELD = "ignored-field"
    RENAMED_FIELD = "renamed-field"
    UNKNOWN_KIND = "unknown-kind"
    LOST_VALUE = "lost-value"
    EARLY_TIME = "early-time"
    ABOVE_SCALE = "above-scale"
    OLDER_VERSION = "older-version"
    EXPIRED = "expired"


class RecordWarning(NamedTuple):
    """One problem with one record."""

    problem: Problem
    name: str  # of the field or the kind
    message: str


OLDER_EVENT = RecordWarning(
    Problem.OLDER_VERSION,
    "event_id",
    "An event was dropped, since a later one of its user has the same event_id. "
    "Give each event an id of its own, unless it corrects another.",
)
EXPIRED_EVENT = RecordWarning(
    Problem.EXPIRED, "timestamp", "An event was dropped, since it is older than retention_days."
)
OLDER_ITEM = RecordWarning(
    Problem.OLDER_VERSION,
    "updated_at",
    "An item's record changed nothing, since records with a later updated_at have set its fields.",
)


class InputWarning(Struct, gc=False):
    """Something in accepted records that their sender may not have meant."""

    topic: str
    problem: Problem
    name: str
    count: int
    message: str  # of the first such record


class InputWarnings:
    def __init__(self, *, is_logged: bool = False) -> None:
        self._is_logged = is_logged
        self._warnings: dict[tuple[str, Problem, str], InputWarning] = {}
        self._names: Counter[tuple[str, Problem]] = Counter()

    def add(self, topic: str, finding: RecordWarning) -> None:
        """Count a finding, and log it the first time."""
        problem, name, message = finding
        key = (str(topic), problem, name[:_NAME_CHARACTERS].encode(errors="replace").decode())
        if key not in self._warnings and self._names[topic, problem] >= _NAMES:
            key, message = (topic, problem, _OTHERS), f"{message} More names are counted with it."
        if key not in self._warnings:
            self._warnings[key] = InputWarning(*key, 0, message)
            self._names[topic, problem] += 1
            if self._is_logged:
                log.warning("In %s: %s Further cases are counted in /status.", topic, message)
        self._warnings[key].count += 1

    def listed(self) -> list[InputWarning]:
        """Return the warnings, the most frequent first."""
        return sorted(self._warnings.copy().values(), key=lambda warning: -warning.count)
