"""`tidemem worker` or `serve` with the fake encoder, and a fault if the environment names one.

FAULT is `TOPIC:MOMENT`, and strikes the first batch of that stage. While the file WRITER_STALL
exists, the writer waits.
"""

import contextvars
import os
import signal
import sys
import time
from pathlib import Path

from fakes import WordEncoder

import tidemem.cli.commands.serve.run
import tidemem.cli.commands.worker.run
from tidemem.cli.main import main
from tidemem.operators.notes.extractive import ExtractiveWriter
from tidemem.streams.kafka.agents import Agents
from tidemem.streams.kafka.sender import Sender

source = contextvars.ContextVar("source")


class StallingWriter(ExtractiveWriter):
    def write(self, tasks):
        while Path(os.environ.get("WRITER_STALL", "/nonexistent")).exists():
            time.sleep(0.05)
        return super().write(tasks)


def plant(topic, moment):
    process, deliver = Agents._process, Sender.deliver
    paused = []

    async def marked(self, stage, *batch):
        source.set(stage.source)
        return await process(self, stage, *batch)

    async def faulty(self, parcel):
        to_tables = any(tp.topic.endswith("changelog") for tp in parcel)
        if source.get() == topic and moment == "pause" and not paused:
            paused.append(True)
            os.kill(os.getpid(), signal.SIGSTOP)
        if source.get() == topic and moment != "pause" and to_tables:
            stored = {"before-tables": 0, "amid-tables": 1, "after-tables": len(parcel)}[moment]
            await deliver(self, dict(list(parcel.items())[:stored]))
            os.kill(os.getpid(), signal.SIGKILL)
        return await deliver(self, parcel)

    Agents._process, Sender.deliver = marked, faulty


def encoder(name, prompts=None):
    fake = WordEncoder(prompts)
    fake.name = "words" if "MiniLM" in name else name
    return fake


if __name__ == "__main__":
    for command in (tidemem.cli.commands.worker.run, tidemem.cli.commands.serve.run):
        command.SentenceEncoder, command.ExtractiveWriter = encoder, StallingWriter
    if fault := os.environ.get("FAULT"):
        plant(*fault.split(":"))
    sys.exit(main(sys.argv[1:]))
