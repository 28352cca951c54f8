"""Planting a change of items: some items' events pass to new or little-known ones."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tidemem.replay.drift.measure import STEPS, Pairs, recoveries
from tidemem.replay.drift.planting import Planted, drawn
from tidemem.replay.drift.results import DriftResults
from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.replay.evaluation.evaluate import Outcome
from tidemem.replay.evaluation.past import Past
from tidemem.replay.evaluation.protocols import EVENT_ORDER, epoch_seconds, score_from
from tidemem.replay.readers.dataset import Dataset, plain_seconds
from tidemem.schemas.errors import InputError
from tidemem.schemas.hashing import stable_hash, stable_id
from tidemem.schemas.settings import DAY
from tidemem.schemas.tables import CatalogueItem, Key
from tidemem.schemas.wire import Interaction
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.vectors import Floats

_COMPARED = 1000  # little-known items, of which a successor is the most alike
_STEP_EVENTS = 1000  # in the first step, by default
_HAD = """
    SELECT DISTINCT user_id, item_id FROM events
    WHERE timestamp < $at AND NOT list_contains($not_choices, coalesce(kind, ''))"""
_LATER = "SELECT *, position AS label FROM events WHERE timestamp >= $at"
_MOVE = (
    "UPDATE events SET item_id = moved.item_id FROM moved WHERE events.position = moved.position"
)
_MOVED = pa.schema({"position": pa.int64(), "item_id": pa.string()})


class ItemChange:
    """The changed items, their successors and the controls, drawn from what users have had."""

    def __init__(
        self,
        scenario: DriftScenario,
        had: Iterable[tuple[str, str]],
        past: Past,
        change_at: float,
        seed: int,
    ) -> None:
        self.scenario, self.change_at = scenario, change_at
        self._had, self._past, catalogue = set(had), past, past.catalogue
        users = Counter(item_id for _, item_id in self._had)
        ranked = sorted(users, key=lambda id_: (-users[id_], stable_hash("item", seed, id_)))
        half = len(ranked) // 2
        subjects = [id_ for id_ in ranked[:half] if users[id_] >= scenario.events_before]
        if len(subjects) < 4:
            raise InputError(
                f"{len(subjects)} of the more popular half of the items have "
                f"{scenario.events_before} users before the change, and an experiment takes at "
                "least 4; move --change-at, or ask for fewer events in a --scenario file"
            )
        self._numbers = {item_id: number for number, item_id in enumerate(subjects)}
        changed = [subjects[n] for n in sorted(drawn(len(subjects), scenario.share, seed))]
        self.new_rows: list[CatalogueItem] = []
        if scenario.name == "new-items":
            self.successors = {id_: f"new-{stable_id('new', id_)}" for id_ in changed}
            rows = ((catalogue.rows.get(old), new) for old, new in self.successors.items())
            self.new_rows = [
                CatalogueItem(replace(row.item, item_id=new), 1, row.vector)
                for row, new in rows
                if row
            ]
        else:
            obscure = sorted(ranked[half:], key=lambda id_: stable_hash("successor", seed, id_))
            self.successors = _most_alike(changed, obscure, catalogue)
        self.originals: dict[Key, str] = {}  # the item that each scored event had in the log
        self._planted = 0

    @property
    def scored(self) -> frozenset[Key]:
        return frozenset(self.originals)

    def group_of(self, user_id: str, event_id: str) -> bool | None:
        """Return whether the event passed to a successor, or None if it is not scored."""
        original = self.originals.get((user_id, event_id))
        return None if original is None else original in self.successors

    def plant(self, event: Interaction) -> Planted:
        """Move an event to its item's successor, if it has one, and say whether to score it."""
        if event.item_id not in self._numbers:
            return Planted(event, is_scored=False)
        # On its successor a repeat would pass for a first choice, as no control's can.
        pair = (event.user_id, event.item_id)
        is_scored = self._past.options.score_repeats or pair not in self._had
        if event.kind not in self._past.not_choices:
            self._had.add(pair)
        if is_scored:
            self.originals[event.user_id, event.event_id] = event.item_id
        if successor := self.successors.get(event.item_id):
            event, self._planted = replace(event, item_id=successor), self._planted + 1
        return Planted(event, is_scored)

    def measure(self, outcome: Outcome) -> DriftResults:
        length = (self.scenario.step_days or 1) * DAY
        seats = (2 * self._numbers[self.originals[event.key]] for event in outcome.events)
        steps = (int(max(e.timestamp - self.change_at, 0) // length) for e in outcome.events)
        groups = [item_id in self.successors for item_id in self._numbers]
        pairs = Pairs(groups, zip(seats, steps, strict=True))
        return DriftResults(
            self.scenario,
            plain_seconds(self.change_at),
            changed_users=0,
            control_users=0,
            planted_events=self._planted,
            systems=recoveries(self.scenario, pairs, outcome, {}),
            detector=None,
            changed_items=len(self.successors),
            control_items=len(self._numbers) - len(self.successors),
        )


def change_items(dataset: Dataset, scenario: DriftScenario, past: Past, seed: int) -> ItemChange:
    """Change the dataset's events in place, and add the new items to it and to the past."""
    at = score_from(dataset, past.options)
    had = dataset.select(_HAD, {"at": at, "not_choices": sorted(past.not_choices)})
    change = ItemChange(scenario, had, past, at, seed)
    moved, times = [], []
    for event, position in dataset.interactions(_LATER, EVENT_ORDER, {"at": at}):
        planted, is_scored, _ = change.plant(event)
        if planted.item_id != event.item_id:
            moved.append({"position": position, "item_id": planted.item_id})
        if is_scored:
            times.append(event.timestamp)
    if scenario.step_days is None and times:
        epoch, enough = epoch_seconds(dataset, past.options), min(_STEP_EVENTS, len(times) // STEPS)
        epochs = (times[enough] - at) // epoch + 1
        change.scenario = replace(scenario, step_days=epochs * epoch / DAY)
    dataset.execute(_MOVE, moved=pa.Table.from_pylist(moved, _MOVED))
    for row in change.new_rows:
        dataset.items.append(row.item)
        past.describe(row)
    return change


def _most_alike(
    items: Sequence[str], others: Sequence[str], catalogue: Catalogue
) -> dict[str, str]:
    """Give each item one of the others, by the cosine of their texts, and none of them twice."""

    def vector(item_id: str) -> Floats:
        number = catalogue.numbers.find(item_id)
        return blank if number is None else catalogue.vector(number)

    blank, found = np.zeros(catalogue.dimension, np.float32), {}
    waiting, vectors = list(others), np.array(list(map(vector, others)))
    for item_id in items:
        first = max(len(waiting) - _COMPARED, 0)
        at = first + int(np.argmax(vectors[first : len(waiting)] @ vector(item_id)))
        found[item_id] = waiting[at]
        vectors[at] = vectors[len(waiting) - 1]
        waiting[at] = waiting[-1]
        waiting.pop()
    return found
