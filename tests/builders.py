"""Small logs and pipelines to test with."""

import random

import msgspec
import orjson
from fakes import WordEncoder, WordStances

from tidemem.inference.models import Models
from tidemem.operators.notes.derived import notes_of_user
from tidemem.operators.ranking.columns import NAMES
from tidemem.replay.evaluation.options import Options
from tidemem.replay.readers.dataset import open_dataset
from tidemem.replay.run import replay
from tidemem.schemas.messages import Envelope, UserJob
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import ERASER, Exposure, Table
from tidemem.state.view import View
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.stage import StageContext, Topic
from tidemem.streams.stages.erase import erasure_of

DAY = 86_400
START = 1_704_067_200  # 2024-01-01
TOPICS = ("tea", "bike", "paint", "tent", "guitar", "yoga")
FEATURES = NAMES


def event(user, item, day, **more):
    return {"user_id": user, "item_id": item, "timestamp": START + round(day * DAY), **more}


def login(guest, user, day):
    return {"user_id": user, "merge_from": guest, "timestamp": START + round(day * DAY)}


def shelf(topics=TOPICS, each=8):
    """Items `tea0`, `tea1`, ... whose texts agree within a topic."""
    return [
        {"item_id": f"{topic}{n}", "title": f"{topic} {topic} no{n}", "categories": [topic]}
        for topic in topics
        for n in range(each)
    ]


def tasteful_log(users=40, days=12, seed=0):
    """Users keep to a topic. Times are quarter days, so many coincide or share an epoch."""
    rng = random.Random(seed)
    return [
        event(f"u{user}", f"{TOPICS[user % 6]}{rng.randrange(10)}", rng.randrange(4 * days) / 4)
        for user in range(users)
        for _ in range(6)
    ]


def reviewed(log):
    """The events, each with a review that names its item."""
    return [{"text": f"Fond of {row['item_id']}"} | row for row in log]


def write_rows(path, rows):
    path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
    return path


def replay_rows(folder, rows, items=None, settings=None, models=None, **options):
    log = write_rows(folder / "log.jsonl", rows)
    items_file = items and write_rows(folder / "items.jsonl", items)
    with open_dataset(log, items_file) as dataset:
        given = (dataset, Options(**options), settings or Settings(), WordEncoder())
        return replay(*given, models=models or Models())


def ranks_of(done):
    """By (system, user, item, time)."""
    return {
        (system, e.user_id, e.item_id, e.timestamp): rank
        for system, ranks in done.outcome.ranks.items()
        for e, rank in zip(done.outcome.events, ranks, strict=True)
    }


def tables_of(view):
    return {table: {row.key: row for row in view.rows(table)} for table in Table}


class Driver:
    """The pipeline as an outside program meets it: JSON in, records out."""

    def __init__(
        self, items=(), runtime=EmbeddedRuntime, lm=None, encoder=None, stances=None, **settings
    ):
        self.encoder = encoder or WordEncoder()
        self.settings = Settings(**settings)
        view = View(self.encoder.dimension)
        stances = stances or WordStances()
        self.context = StageContext(
            view, self.settings, self.encoder, memory_lm=lm, stance_model=stances
        )
        self.runtime = runtime(self.context)
        self.publish(Topic.ITEMS, *items)

    @property
    def view(self):
        return self.runtime.view()

    def publish(self, topic, *records):
        for record in records:
            sent = record if isinstance(record, Envelope) else Envelope(msgspec.json.encode(record))
            self.runtime.send(topic, sent.key, sent)
        self.runtime.drain()

    def send(self, *events):
        self.publish(Topic.INTERACTIONS, *events)

    def send_daily(self, events):
        for day in sorted({row["timestamp"] // DAY for row in events}):
            self.send(*(row for row in events if row["timestamp"] // DAY == day))

    def ask(self, user, **more):
        self.runtime.take(Topic.RECOMMENDATIONS)
        self.publish(Topic.REQUESTS, {"request_id": "r", "user_id": user, **more})
        (answer,) = self.runtime.take(Topic.RECOMMENDATIONS)
        return answer

    def notes(self, user):
        return notes_of_user(user, self.view, self.settings)

    def texts(self, user):
        return [note.text for note in self.notes(user)]

    def remove(self, user, *notes, day=400):
        said = ({"user_id": user, "remove": n.id, "timestamp": START + day * DAY} for n in notes)
        for each in said:
            self.publish(Topic.PREFERENCES, each)

    def merge(self, guest, user, day):
        self.publish(Topic.PREFERENCES, login(guest, user, day))

    def expose(self, user):
        job = UserJob(user, exposure=Exposure(user, "home", "0", "trending", START, START))
        self.runtime.send(Topic.INTERACTIONS_BY_USER, user, job)
        self.runtime.drain()

    def forget(self, user, until=None):
        self.runtime.send(Topic.ERASURES, ERASER, erasure_of(user, self.view, until))
        self.runtime.drain()
        return self.view.forgotten.of(user)

    def tables(self):
        return tables_of(self.view)
