"""Break three workers and their brokers again and again, and check that each event counts once.

    TIDEMEM_DATA=/path/to/data .venv/bin/python benchmarks/soak.py [--faults 500] [--minutes M]

A real shop's purchases flow throughout, some of them twice. The seed fixes the faults and their
victims, but not the instant at which each strikes. A worker is struck, if it can be, while it has a
transaction open. At every fifth fault a customer is forgotten: the busiest or, in turn, any one.
Workers use the tests' encoder, and hold few users in memory.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from broker import OF_THREE, Broker, free_port
from live import PATIENCE_SECONDS, Stack, eventually
from planted import bytes_under
from real_erasure import read_log

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Erasure
from tidemem.schemas.tables import ERASER, user_hash
from tidemem.streams.stage import Topic

KINDS = {"kill": 5, "freeze": 5, "wiped disk": 4, "rebalance": 4, "broker restart": 2}  # weights
OF_A_CLUSTER = {"hung broker": 1}
WORKERS, EVENTS_BEFORE = 3, 10_000  # the first fault
EVENTS_AT_ONCE, PAUSE_SECONDS = 4, 0.2
FORGET_EVERY = 5  # faults
AIM_SECONDS = 3


class Soak:
    def __init__(self, broker, stack, seed, brokers):
        self.broker, self.stack, self.brokers, self.left_open = broker, stack, brokers, 0
        self.faults, self.forgotten, self.unconfirmed = random.Random(seed), {}, []
        items, events = read_log(Path(os.environ["TIDEMEM_DATA"]))
        purchases = (row for row in events if row["kind"] == "purchase")
        distinct = {(row["user_id"], row["item_id"], row["timestamp"]): row for row in purchases}
        self.log = (row for row in distinct.values() if row["user_id"] not in self.forgotten)
        stack.create_topics().produce(Topic.ITEMS, items)
        self.running = [self.start() for _ in range(WORKERS)]
        stack.runtime.await_workers(WORKERS)
        stack.send(list(itertools.islice(self.log, EVENTS_BEFORE)))
        stack.runtime.drain()

    def start(self, data=None):
        return self.stack.start("--linger=0.5", data=data, CRAMPED="1", AN_HOUR="30")

    def strike(self, kind):
        victim = self.running[at := self.faults.randrange(WORKERS)]
        number = self.faults.randrange(self.brokers)
        if kind == "hung broker":
            self.broker.send_signal(signal.SIGSTOP, number)
            self.flow_for(self.faults.uniform(5, 25))
            self.broker.send_signal(signal.SIGCONT, number)
            self.flow_until(self.is_whole)
        elif kind == "broker restart":
            self.broker.kill(number)
            self.broker.start(number)
            self.flow_until(self.is_whole)
        elif kind == "freeze":
            self.signal_in_a_transaction(victim, signal.SIGSTOP)
            self.flow_until(lambda: self.workers() == (WORKERS - 1, True))
            self.flow_for(self.faults.uniform(0, 3))
            victim.process.send_signal(signal.SIGCONT)
        else:
            sent = signal.SIGTERM if kind == "rebalance" else signal.SIGKILL
            self.signal_in_a_transaction(victim, sent)
            if (code := victim.exit_code()) != (0 if kind == "rebalance" else -signal.SIGKILL):
                sys.exit(f"a worker exited with {code}:\n{victim.log}")
            if kind == "wiped disk":
                shutil.rmtree(victim.data)
            self.running[at] = self.start(victim.data)
            self.flow_until(lambda: "Loaded" in self.running[at].log)
        # The next fault may come while the workers are still recovering from this one.
        self.flow_until(lambda: self.workers() == (WORKERS, True))
        self.flow_for(self.faults.uniform(0, 4))

    def signal_in_a_transaction(self, victim, sent):
        cluster, own = self.stack.cluster, victim.partitions[0] if "Ready" in victim.log else []
        changelog = [tp for tp in cluster.partitions("changelog") if tp.partition in own]

        def is_open():
            ends = self.stack.run(cluster.ends(changelog))
            stable = self.stack.run(cluster.stable_ends(changelog))
            return any(stable[tp] < ends[tp] for tp in changelog)

        deadline = time.monotonic() + AIM_SECONDS
        for turn in itertools.count():
            if turn % 20 == 0:
                self.send()
            if time.monotonic() > deadline or is_open():
                break
        victim.process.send_signal(sent)
        time.sleep(0.3)
        self.left_open += sent != signal.SIGTERM and is_open()

    def is_whole(self):
        topics = self.stack.run(self.stack.cluster.admin.describe_topics())
        in_sync = all(
            len(p["isr"]) == self.brokers for topic in topics for p in topic["partitions"]
        )
        return in_sync and all(worker.get("/ready").status == 200 for worker in self.running)

    def forget(self):
        self.stack.run(self.stack.cluster.barrier((Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER)))
        counts, until = Counter(row["user_id"] for row in self.stack.sent), time.time()
        user = (
            self.faults.choice(list(counts))
            if len(self.forgotten) % 2
            else max(counts, key=counts.get)
        )
        self.forgotten[user] = counts[user]
        self.stack.sent = [row for row in self.stack.sent if row["user_id"] != user]
        self.stack.runtime.send(Topic.ERASURES, ERASER, Erasure(user_hash(user), until, user))
        self.stack.runtime.flush()

    def workers(self):
        return self.stack.run(self.stack.cluster.workers())

    def flow_for(self, seconds):
        end = time.monotonic() + seconds
        self.flow_until(lambda: time.monotonic() > end)

    def flow_until(self, holds):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for worker in self.running:
                if worker.process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(
                        "\n".join(["a worker ended, or hung:", *(w.log for w in self.running)])
                    )
            with suppress(InputError, OSError):  # a broker that is down
                self.send()
                if holds():
                    return
            time.sleep(PAUSE_SECONDS)

    def send(self):
        """What a broker did not confirm goes again with the next."""
        rows = list(itertools.islice(self.log, EVENTS_AT_ONCE))
        self.unconfirmed += rows + self.stack.sent[-50:][:1]
        self.stack.sent += rows
        self.stack.produce(Topic.INTERACTIONS, self.unconfirmed)
        self.unconfirmed = []

    def has_none_forgotten(self, worker):
        held = bytes_under(worker.data)
        return not any(user.encode() in held for user in self.forgotten)

    def verify(self):
        self.stack.deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        tables = self.stack.verify()
        lists = Counter(
            (answer.user_id, answer.trigger)
            for answer in self.stack.runtime.take(Topic.RECOMMENDATIONS)
            if not answer.forgotten
        )
        if twice := [trigger for trigger, count in lists.items() if count > 1]:
            sys.exit(f"{len(twice)} lists came twice, such as {twice[0]}")
        for worker in self.running:
            eventually(partial(self.has_none_forgotten, worker))
        held = [worker.partitions[0] for worker in self.running]
        for worker in self.running:  # all at once, so that no partition moves
            worker.process.kill()
        for worker, partitions in zip(self.running, held, strict=True):
            worker.exit_code()
            self.stack.verify_disk(worker, partitions)
        if tracebacks := [worker.log for worker in self.stack.workers if "Traceback" in worker.log]:
            sys.exit(tracebacks[0])
        return len(tables["events"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--minutes", type=float, help="begin no fault after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3)
    flags, began = parser.parse_args(), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="tidemem-soak-") as folder,
        Broker(Path(folder), free_port(), OF_THREE if flags.brokers > 1 else {}) as broker,
        Stack(broker.address, Path(folder)) as stack,
    ):
        for number in range(1, flags.brokers):
            broker.start(number)
        cluster = stack.cluster.admin.describe_cluster
        eventually(lambda: len(stack.run(cluster())["brokers"]) == flags.brokers)
        soak = Soak(broker, stack, flags.seed, flags.brokers)
        weights = KINDS | (OF_A_CLUSTER if flags.brokers > 1 else {})
        kinds = soak.faults.choices(list(weights), list(weights.values()), k=flags.faults)
        for at, kind in enumerate(list(kinds), 1):
            if flags.minutes and time.monotonic() > began + 60 * flags.minutes:
                del kinds[at - 1 :]
                break
            print(f"{time.monotonic() - began:5.0f} s: fault {at}, {kind}", file=sys.stderr)
            if at % FORGET_EVERY == 0:
                soak.forget()
            soak.strike(kind)
        events = soak.verify()
        stack.workers.clear()  # so that their logs are not shown
    print(
        f"{len(kinds)} faults ({dict(Counter(kinds))}) and {len(soak.forgotten)} erasures in "
        f"{(time.monotonic() - began) / 60:.0f} min: each of {events:,} events counts once, "
        f"and no list came twice. {soak.left_open} faults left a transaction open. "
        f"The largest erasure was of {max(soak.forgotten.values(), default=0):,} events."
    )


if __name__ == "__main__":
    main()
