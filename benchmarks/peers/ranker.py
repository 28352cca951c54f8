"""A peer's model as a ranker of the Python API: refitted as days pass, and timed."""

import importlib
import math
import time
from collections import Counter
from contextlib import contextmanager

import numpy as np
from peers.events import DAY, Events

MOST_RANKED = 100  # a replay keeps no rank beyond this


class CpuSeconds(Counter):
    @contextmanager
    def spent_to(self, purpose):
        started = time.process_time()
        yield
        self[purpose] += time.process_time() - started


class PeerRanker:
    """The first fit waits for the first question, so none is wasted on days that are not scored."""

    def __init__(self, peer, settings, most_items):
        module, settings = importlib.import_module(f"peers.{peer}"), dict(settings)
        self.every_days = settings.pop("refit_every_days")
        self.events, self.seconds = Events(most_items), CpuSeconds()
        self.model = module.Model(module.Settings(**settings), self.events)
        self.fitted_on, self.fitted_events = -math.inf, 0

    def learn(self, events):
        with self.seconds.spent_to("learn"):
            self.events.add(events)

    def score(self, ask):
        day = ask.now // DAY
        if len(self.events) > self.fitted_events and day >= self.fitted_on + self.every_days:
            with self.seconds.spent_to("learn"):
                self.model.refit(day)
            self.fitted_on, self.fitted_events = day, len(self.events)
        with self.seconds.spent_to("answer"):
            scores = self.model.scores(ask)
            count = min(MOST_RANKED + len(ask.history), len(scores))
            best = np.argpartition(scores, -count)[-count:]
            ids = map(self.events.item_ids.__getitem__, best.tolist())
            return dict(zip(ids, scores[best].tolist(), strict=True))
