"""The ranker's features, in the order of their columns."""

from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

import numpy as np

from tidemem.schemas.hashing import stable_hash


class Cause(StrEnum):
    """What a feature tells of. `explain` books each lift under one of these."""

    CO_OCCURRENCE = "co-occurrence"
    NEIGHBORS = "neighbors"
    COMMUNITY = "community"
    NOTES = "notes"
    KEYWORDS = "keywords"
    LINKS = "links"
    TEXT = "text"
    TREND = "trend"
    RATINGS = "ratings"
    REPEAT = "repeat"


class Feature(NamedTuple):
    """How one column is scaled, and the cause that `explain` lists it under.

    A measure is read as log(1 + measure / floor) / spread, which lies near 0 to 1.
    """

    cause: Cause | None
    floor: float
    spread: float
    prior: float = 0.0  # its weight before the first example
    fixed: float = 0.0  # added to its learned weight in every list


class Column(IntEnum):
    """The ranker's features, in the order of a row.

    Those before `TWO_HOPS` are cheap, and are measured for every candidate.
    """

    # Sums over the lists of the user's latest items.
    CO_ALL = 0
    CO_RECENT = auto()  # favouring the user's recent items
    CO_LAST = auto()  # of the items of their last visit
    CO_WALK = auto()  # the chance that a random walk ends here
    CO_CLOSE = auto()
    CO_NEXT = auto()
    CO_FAST = auto()
    CO_SLOW = auto()
    CO_COHORT = auto()
    CO_LISTS = auto()  # how many of the lists have it
    PRUNED_ITEMS = auto()
    OWN = auto()  # its weight, if it is one of those items
    # The item's own counters, with a column for each of `DECAY_PERIODS`.
    EVENTS_1 = auto()
    EVENTS_3 = auto()
    EVENTS_10 = auto()
    EVENTS_30 = auto()
    EVENTS_120 = auto()
    EVENTS_EVER = auto()
    SINCE_LAST_EVENT = auto()
    SINCE_FIRST_EVENT = auto()
    USERS_ACTIVITY = auto()
    AGAINST = auto()  # the share of its events that are dislikes or refunds
    RISK = auto()  # that share, times the same of the user's
    RATING = auto()  # above the stream's mean
    # Its likeness to the user's items, in outline.
    KEYWORDS_BEST = auto()
    KEYWORDS_BEST_RECENT = auto()
    KEYWORDS_RECENT = auto()
    LEARNED_RECENT = auto()  # the cosine of learned vectors
    COMMUNITY_MEAN = auto()
    COMMUNITY_HEAT = auto()
    # Sums over other lists. FAST and SLOW favour recent edges.
    TWO_HOPS = auto()
    TWO_HOPS_FAST = auto()
    TWO_HOPS_SLOW = auto()
    VIA_DISLIKED = auto()
    VIA_DISLIKED_FAST = auto()
    VIA_DISLIKED_SLOW = auto()
    PRUNED_USERS = auto()
    PRUNED_USERS_LATELY = auto()
    # Its likeness to the user's items and notes, in detail.
    TEXT_LAST = auto()
    TEXT_RECENT = auto()
    TEXT_DISLIKED = auto()
    SAME_BRAND = auto()
    SAME_BRAND_LAST = auto()
    SAME_CATEGORIES = auto()
    DESCRIBED = auto()
    NOTES = auto()  # the user's notes on its concepts
    NOTES_LINKED = auto()  # on concepts that link to its own
    AVERSIONS = auto()
    CONCEPTS_SHARED = auto()  # with the user's latest items
    CONCEPTS_NEXT = auto()  # with the best items of their lists
    LEARNED_NEXT = auto()  # the cosine to those
    LEARNED_LAST = auto()
    LEARNED_BEST = auto()
    LEARNED_DISLIKED = auto()
    WRITTEN = auto()  # cosines to the notes that a model wrote
    WRITTEN_AGAINST = auto()
    COMMUNITY_LAST = auto()
    COMMUNITY_BEST = auto()
    # The user's own dealings with it.
    OWN_INTEREST = auto()
    OWN_SHARE = auto()
    OWN_SINCE = auto()
    HAD = auto()
    HAD_AGAIN = auto()
    HABIT = auto()  # how often, with the user's earlier events counting for less
    DUE = auto()  # the time since they had it, over the usual gap
    ITEM_RETURNS = auto()
    USER_RETURNS = auto()
    # The user, alike for every candidate.
    HISTORY_LENGTH = auto()
    IDLE = auto()
    VISIT_SIZE = auto()
    RECENT_EVENTS = auto()
    OWN_ITEMS_HEAT = auto()
    OWN_ITEMS_SIZE = auto()
    OWN_ITEMS_ACTIVITY = auto()


# Kernels fill each of these runs by offset, so no column may be put inside one.
assert Column.EVENTS_120 == Column.EVENTS_1 + 4
assert Column.TWO_HOPS_SLOW == Column.TWO_HOPS + 2
assert Column.VIA_DISLIKED_SLOW == Column.VIA_DISLIKED + 2
assert Column.CONCEPTS_NEXT == Column.NOTES + 4
assert Column.WRITTEN_AGAINST == Column.WRITTEN + 1

_CO, _TEXT, _TREND, _REPEAT = Cause.CO_OCCURRENCE, Cause.TEXT, Cause.TREND, Cause.REPEAT
_NOTES = Cause.NOTES
_FEATURES = {
    Column.CO_ALL: Feature(_CO, 0.03, 3),
    Column.CO_RECENT: Feature(_CO, 0.03, 3, 1.0),
    Column.CO_LAST: Feature(_CO, 0.02, 3),
    Column.CO_WALK: Feature(_CO, 0.002, 3),
    Column.CO_CLOSE: Feature(_CO, 0.03, 3, 1.0),
    Column.CO_NEXT: Feature(_CO, 0.03, 3),
    Column.CO_FAST: Feature(_CO, 0.003, 4),
    Column.CO_SLOW: Feature(_CO, 0.01, 3),
    Column.CO_COHORT: Feature(_CO, 0.003, 4),
    Column.CO_LISTS: Feature(_CO, 0.5, 1.5),
    Column.TWO_HOPS: Feature(_CO, 0.002, 3, 0.5),
    Column.TWO_HOPS_FAST: Feature(_CO, 0.001, 3),
    Column.TWO_HOPS_SLOW: Feature(_CO, 0.002, 3),
    Column.VIA_DISLIKED: Feature(_CO, 0.02, 3, -0.5),
    Column.VIA_DISLIKED_FAST: Feature(_CO, 0.01, 3),
    Column.VIA_DISLIKED_SLOW: Feature(_CO, 0.02, 3),
    Column.PRUNED_ITEMS: Feature(Cause.NEIGHBORS, 0.005, 3),
    Column.PRUNED_USERS: Feature(Cause.NEIGHBORS, 0.05, 2, 0.5),
    Column.PRUNED_USERS_LATELY: Feature(Cause.NEIGHBORS, 0.01, 3),
    Column.EVENTS_1: Feature(_TREND, 0.2, 2),
    Column.EVENTS_3: Feature(_TREND, 0.5, 2),
    Column.EVENTS_10: Feature(_TREND, 0.5, 2, 0.5),
    Column.EVENTS_30: Feature(_TREND, 1, 2, 0.5),
    Column.EVENTS_120: Feature(_TREND, 1, 2, 0.5),
    Column.EVENTS_EVER: Feature(_TREND, 1, 3),
    Column.SINCE_LAST_EVENT: Feature(_TREND, 1, 4),
    Column.SINCE_FIRST_EVENT: Feature(_TREND, 1, 5),
    Column.USERS_ACTIVITY: Feature(_TREND, 2, 0.7),
    Column.AGAINST: Feature(Cause.RATINGS, 0.2, 1, -1.0),
    # What is learned is the chance of a choice, and people do choose items that they then dislike.
    Column.RISK: Feature(Cause.RATINGS, 0.1, 1, fixed=-6.0),
    Column.RATING: Feature(Cause.RATINGS, 2, 0.15),
    Column.TEXT_LAST: Feature(_TEXT, 2, 0.25),
    Column.TEXT_RECENT: Feature(_TEXT, 2, 0.25, 0.5),
    Column.TEXT_DISLIKED: Feature(_TEXT, 2, 0.25, -1.0),
    Column.SAME_BRAND: Feature(_TEXT, 1, 1),
    Column.SAME_BRAND_LAST: Feature(_TEXT, 1, 0.7),
    Column.SAME_CATEGORIES: Feature(_TEXT, 1, 0.7),
    Column.DESCRIBED: Feature(None, 1, 0.7),
    Column.KEYWORDS_BEST: Feature(Cause.KEYWORDS, 0.1, 1.2),
    Column.KEYWORDS_BEST_RECENT: Feature(Cause.KEYWORDS, 0.1, 1.2),
    Column.KEYWORDS_RECENT: Feature(Cause.KEYWORDS, 0.05, 1.2),
    Column.NOTES: Feature(_NOTES, 1, 1.5, 0.5),
    Column.NOTES_LINKED: Feature(Cause.LINKS, 0.5, 1.5),
    Column.AVERSIONS: Feature(_NOTES, 1, 1.5, -0.5),
    Column.CONCEPTS_SHARED: Feature(_NOTES, 1, 2),
    Column.CONCEPTS_NEXT: Feature(_NOTES, 0.3, 2),
    Column.LEARNED_NEXT: Feature(_NOTES, 2, 0.25),
    Column.LEARNED_RECENT: Feature(_NOTES, 2, 0.25, 0.5),
    Column.LEARNED_LAST: Feature(_NOTES, 2, 0.25),
    Column.LEARNED_BEST: Feature(_NOTES, 2, 0.25),
    Column.LEARNED_DISLIKED: Feature(_NOTES, 2, 0.25),
    Column.WRITTEN: Feature(_NOTES, 2, 0.25, 0.25),
    Column.WRITTEN_AGAINST: Feature(_NOTES, 2, 0.25, -0.25),
    Column.COMMUNITY_MEAN: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_LAST: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_BEST: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_HEAT: Feature(Cause.COMMUNITY, 0.1, 2),
    Column.OWN: Feature(_REPEAT, 0.1, 2, 1.0),
    Column.OWN_INTEREST: Feature(_REPEAT, 0.3, 1.5, 0.5),
    Column.OWN_SHARE: Feature(_REPEAT, 0.02, 2.5, 0.5),
    Column.OWN_SINCE: Feature(_REPEAT, 0.1, 4),
    Column.HAD: Feature(_REPEAT, 1, 0.7, -4.7),
    Column.HAD_AGAIN: Feature(_REPEAT, 0.5, 1.5, 0.75),
    Column.HABIT: Feature(_REPEAT, 0.5, 1.5, 1.0),
    Column.DUE: Feature(_REPEAT, 0.3, 2),
    Column.ITEM_RETURNS: Feature(_REPEAT, 0.05, 1.5, 1.5),
    Column.USER_RETURNS: Feature(_REPEAT, 0.05, 1.5),
    Column.HISTORY_LENGTH: Feature(None, 1, 2),
    Column.IDLE: Feature(None, 0.1, 4),
    Column.VISIT_SIZE: Feature(None, 1, 2),
    Column.RECENT_EVENTS: Feature(None, 1, 2),
    Column.OWN_ITEMS_HEAT: Feature(None, 1, 2),
    Column.OWN_ITEMS_SIZE: Feature(None, 1, 3),
    Column.OWN_ITEMS_ACTIVITY: Feature(None, 2, 0.7),
}

FEATURES = tuple(_FEATURES[column] for column in Column)
NAMES = tuple(column.name.lower() for column in Column)
COLUMNS, CHEAP_COLUMNS = len(NAMES), Column.TWO_HOPS.value
LAYOUT = stable_hash(*NAMES) >> 1  # tells an example of these features from one of others
PRIOR = np.array([feature.prior for feature in FEATURES], np.float32)
FIXED = np.array([feature.fixed for feature in FEATURES], np.float32)
IS_PERSONAL = np.array([f.cause not in (None, Cause.TREND, Cause.RATINGS) for f in FEATURES])
