"""Write the fixtures of this release's changelog and data folder.

    PYTHONPATH=tests python tests/streams/store_formats.py

Run it for a new format, or while the format is unreleased. A released fixture never changes.
"""

import gzip
import tempfile
from pathlib import Path

import msgspec
from builders import DAY, START, Driver, event, reviewed, shelf
from scripted_lm import scripted

from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import RankerSettings
from tidemem.schemas.tables import Table, Write
from tidemem.streams.embedded import EmbeddedRuntime
from tidemem.streams.kafka import codec, manifest
from tidemem.streams.local import database
from tidemem.streams.stage import Topic

HERE = Path(__file__).parent


class Holding(EmbeddedRuntime):
    """Leaves the records of the topics in `held` waiting, as a stop would."""

    def __init__(self, worker):
        super().__init__(worker)
        self.held, self.waiting = (), []

    def _run(self, stage, batch):
        if stage.source in self.held:
            self.waiting += self._queues.pop(stage.source)
        else:
            super()._run(stage, batch)


def lived(folder):
    """Return a pipeline with rows of every kind, and with records that wait at several stages."""

    def say(user, day, **what):
        pipeline.publish(
            Topic.PREFERENCES, {"user_id": user, "timestamp": START + day * DAY} | what
        )

    def remove(user, day, word):
        notes = pipeline.notes(user)
        say(user, day, remove=next(note.id for note in notes if word in note.text.lower()))

    pipeline = Driver(
        shelf(("tea", "bike", "yoga"), each=5),
        Holding,
        lm=scripted(folder)[0],
        method=method_named("tidemem", ("calls_per_event=0.05",)),
        ranker=RankerSettings(hidden=4),
    )
    pipeline.send_daily(
        reviewed(event(f"u{n}", f"yoga{m}", m) for n in range(40) for m in range(5))
    )
    for user in ("ann", "bob", "gone"):
        pipeline.send_daily([event(user, f"tea{n}", 5 + n) for n in range(3)])
    pipeline.send_daily([event("bob", f"bike{n}", 8 + n) for n in range(3)])
    say("ann", 11, text="no bike")
    say("ann", 11, text="under 20")
    say("bob", 11, text="no yoga")
    remove("bob", 12, "yoga")
    remove("bob", 12, "tea")
    pipeline.forget("gone")
    pipeline.merge("u39", "u38", day=12)
    pipeline.expose("ann")

    pipeline.runtime.held = (Topic.MEMORY_JOBS, Topic.EXAMPLES, Topic.QUERIES, Topic.REFLECTIONS)
    pipeline.send(event("cat", "tea0", 13), event("cat", "tea1", 13))
    say("cat", 13, text="no yoga")
    pipeline.runtime.held = (Topic.INTERACTIONS_BY_USER, Topic.SAID)
    pipeline.send(event("cat", "tea2", 14))
    say("cat", 14, text="no bike")
    return pipeline


def store_changelog(pipeline):
    view, version, stored = pipeline.view, manifest.FORMAT_VERSION, HERE / "kafka/stored"
    own = manifest.Manifest(partitions=4, dimension=64, settings=pipeline.settings, identity="0")
    pairs = [codec.encode_write(Write(t, row.key, row)) for t in Table for row in view.rows(t)]
    waiting = [(sent.topic, *codec.encode_send(sent)) for sent in pipeline.runtime.waiting]
    (stored / f"manifest-v{version}.json").write_bytes(msgspec.json.encode(own) + b"\n")
    packed = gzip.compress(msgspec.msgpack.encode((pairs, waiting)), mtime=0)
    (stored / f"changelog-v{version}.msgpack.gz").write_bytes(packed)


def store_folder(pipeline, folder):
    waiting = enumerate(pipeline.runtime.waiting, 1)
    with database.open_database(folder) as opened:
        opened.begin(database.FolderManifest(64, pipeline.settings), pipeline.view)
        with opened.transaction():
            opened.store((), [database.Queued(id_, *sent, START) for id_, sent in waiting], ())
    packed = gzip.compress((folder / database.FILE_NAME).read_bytes(), mtime=0)
    (HERE / f"local/stored/memory-v{database.FORMAT_VERSION}.sqlite.gz").write_bytes(packed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        pipeline = lived(Path(scratch))
        store_changelog(pipeline)
        store_folder(pipeline, Path(scratch))
