"""The ranker's features, in the order of their columns."""

from enum import IntEnum, StrEnum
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
    """A measure is read as log(1 + measure / floor) / spread, which lies near 0 to 1."""

    cause: Cause | None
    floor: float
    spread: float
    prior: float = 0.0  # its weight before the first example


class Column(IntEnum):
    # Sums over the lists of the user's latest items.
    CO_ALL = 0
    CO_RECENT = 1  # favouring the user's recent items
    CO_LAST = 2  # of the items of their last visit
    CO_WALK = 3  # the chance that a random walk ends here
    CO_CLOSE = 4
    CO_NEXT = 5
    CO_FAST = 6
    CO_SLOW = 7
    CO_COHORT = 8
    CO_LISTS = 9  # how many of the lists have it
    # Sums over other lists. Each has two more columns, which favour recent ties.
    TWO_HOPS = 10
    TWO_HOPS_FAST = 11
    TWO_HOPS_SLOW = 12
    VIA_DISLIKED = 13
    VIA_DISLIKED_FAST = 14
    VIA_DISLIKED_SLOW = 15
    VIA_LINKS = 16
    VIA_LINKS_FAST = 17
    VIA_LINKS_SLOW = 18
    LINKED_ITEMS = 19
    LINKED_INTERESTS = 20  # from the latest item of each, by its strength
    LINKED_AUDIENCES = 21
    PRUNED_ITEMS = 22
    PRUNED_USERS = 23
    PRUNED_USERS_LATELY = 24
    # The item's own counters, with a column for each of `HEAT_PERIODS`.
    EVENTS_1 = 25
    EVENTS_3 = 26
    EVENTS_10 = 27
    EVENTS_30 = 28
    EVENTS_120 = 29
    EVENTS_EVER = 30
    SINCE_LAST_EVENT = 31
    SINCE_FIRST_EVENT = 32
    USERS_ACTIVITY = 33
    AGAINST = 34  # the share of its events that are dislikes or refunds
    RATING = 35  # above the stream's mean
    # Its likeness to the user's items and notes.
    TEXT_LAST = 36
    TEXT_RECENT = 37
    TEXT_DISLIKED = 38
    SAME_BRAND = 39
    SAME_BRAND_LAST = 40
    SAME_CATEGORIES = 41
    DESCRIBED = 42
    KEYWORDS_BEST = 43
    KEYWORDS_BEST_RECENT = 44
    KEYWORDS_RECENT = 45
    INTEREST_BEST = 46
    INTEREST_STRONG = 47
    AVERSION = 48
    AUDIENCE = 49
    COMMUNITY_MEAN = 50
    COMMUNITY_LAST = 51
    COMMUNITY_BEST = 52
    COMMUNITY_HEAT = 53
    # The user's own dealings with it.
    OWN = 54
    OWN_INTEREST = 55
    OWN_SHARE = 56
    OWN_SINCE = 57
    HAD = 58
    HAD_AGAIN = 59
    DUE = 60  # the time since they had it, over the usual gap
    ITEM_RETURNS = 61
    USER_RETURNS = 62
    # The user, alike for every candidate.
    HISTORY_LENGTH = 63
    IDLE = 64
    VISIT_SIZE = 65
    RECENT_EVENTS = 66
    OWN_ITEMS_HEAT = 67
    OWN_ITEMS_SIZE = 68
    OWN_ITEMS_ACTIVITY = 69


_CO, _TEXT, _TREND, _REPEAT = Cause.CO_OCCURRENCE, Cause.TEXT, Cause.TREND, Cause.REPEAT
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
    Column.VIA_LINKS: Feature(Cause.LINKS, 0.02, 3),
    Column.VIA_LINKS_FAST: Feature(Cause.LINKS, 0.005, 3),
    Column.VIA_LINKS_SLOW: Feature(Cause.LINKS, 0.01, 3),
    Column.LINKED_ITEMS: Feature(Cause.LINKS, 0.2, 2),
    Column.LINKED_INTERESTS: Feature(Cause.LINKS, 0.2, 2),
    Column.LINKED_AUDIENCES: Feature(Cause.LINKS, 0.2, 2),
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
    Column.INTEREST_BEST: Feature(Cause.NOTES, 2, 0.25),
    Column.INTEREST_STRONG: Feature(Cause.NOTES, 0.5, 0.6, 0.5),
    Column.AVERSION: Feature(Cause.NOTES, 0.5, 0.6, -0.5),
    Column.AUDIENCE: Feature(Cause.NOTES, 2, 0.25),
    Column.COMMUNITY_MEAN: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_LAST: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_BEST: Feature(Cause.COMMUNITY, 1, 0.25),
    Column.COMMUNITY_HEAT: Feature(Cause.COMMUNITY, 0.1, 2),
    Column.OWN: Feature(_REPEAT, 0.1, 2, 1.0),
    Column.OWN_INTEREST: Feature(_REPEAT, 0.3, 1.5, 0.5),
    Column.OWN_SHARE: Feature(_REPEAT, 0.02, 2.5, 0.5),
    Column.OWN_SINCE: Feature(_REPEAT, 0.1, 4),
    Column.HAD: Feature(_REPEAT, 1, 0.7, -4.0),
    Column.HAD_AGAIN: Feature(_REPEAT, 0.5, 1.5, 1.5),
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
COLUMNS = len(NAMES)
LAYOUT = stable_hash(*NAMES) >> 1  # tells an example of these features from one of others
PRIOR = np.array([feature.prior for feature in FEATURES], np.float32)
