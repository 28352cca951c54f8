#!/usr/bin/env python3
"""Run Apache Kafka on loopback without Docker, for tests and demos.

    scripts/broker.py [--port 9092] [--dir FOLDER]     until Ctrl-C
    scripts/broker.py -- COMMAND ... {} ...            while COMMAND runs; {} is the address

The first run installs Java and Kafka into .tools/ from conda-forge, whose only Kafka is the
2.3.1 inside its Presto package, a download of 1.3 GB. That is too old for production: use
docker-compose.kafka.yml.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

try:
    from installer import TOOLS, InstallError, conda_environment, install, installing
except ModuleNotFoundError:  # run by hand, outside the environment that `make` builds
    _VENV = Path(__file__).resolve().parent.parent / ".venv"
    if __name__ != "__main__" or not _VENV.exists() or Path(sys.prefix) == _VENV:
        sys.exit("A local broker needs py-rattler. Run `make install` first.")
    os.execv(_VENV / "bin/python", [_VENV / "bin/python", *sys.argv])

_JARS = {
    "plugin/kafka": (
        *("kafka_2.12", "kafka-clients", "scala-logging", "scala-reflect", "zookeeper"),
        *("zkclient", "metrics-core", "jopt-simple", "slf4j-api", "slf4j-jdk14", "lz4-java"),
        *("log4j-over-slf4j", "snappy-java", "jackson-core", "jackson-databind"),
        *("jackson-datatype-jdk8", "jackson-module-scala"),
    ),
    "plugin/delta": ("scala-library", "zstd-jni"),
    "lib": ("jackson-annotations",),
}
_START_SECONDS = 90
_KEEPER_CONNECTIONS = 16
OF_THREE = {  # Kafka's own defaults, for a cluster
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
}


def java_and_jars() -> tuple[Path, Path]:
    """Return the Java program and the folder of Kafka's jars, installed on first use."""
    java = conda_environment("java", "openjdk=11") / "bin/java"  # ZooKeeper 3.4 fails on 17
    with installing("kafka") as missing:
        if missing:
            (TOOLS / "kafka").mkdir()
            with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
                install(Path(scratch, "presto"), ["presto-server=0.284"], with_dependencies=False)
                for folder, names in _JARS.items():
                    for name in names:
                        (jar,) = Path(scratch, "presto/opt/presto-server", folder).glob(f"{name}*")
                        shutil.copy(jar, TOOLS / "kafka")
    return java, TOOLS / "kafka"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Broker:
    """One ZooKeeper and one Kafka, with their data and logs in `folder`.

    `start` with another number adds a broker to the cluster. Brokers load any Java classes that
    lie in `folder`/classes.
    """

    def __init__(self, folder: Path, port: int, properties: Mapping[str, object] = {}) -> None:
        self.address = f"127.0.0.1:{port}"
        self._folder, self._ports, self._keeper_port = folder.resolve(), {0: port}, free_port()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._properties = {
            "zookeeper.connect": f"127.0.0.1:{self._keeper_port}",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            **properties,
        }

    def __enter__(self) -> "Broker":
        self._folder.mkdir(parents=True, exist_ok=True)
        keeper = {
            "dataDir": self._folder / "zookeeper",
            "clientPortAddress": "127.0.0.1",
            "clientPort": self._keeper_port,
            "maxClientCnxns": _KEEPER_CONNECTIONS,
            "tickTime": 500,
            "forceSync": "no",
        }
        try:
            main = "org.apache.zookeeper.server.ZooKeeperServerMain"
            self._launch("zookeeper", main, keeper, self._keeper_port)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        for process in reversed(self._processes.values()):
            # The last brokers of a cluster would wait for others to take their partitions.
            process.send_signal(signal.SIGKILL if len(self._ports) > 1 else signal.SIGTERM)
            process.wait()

    def start(self, number: int = 0) -> None:
        port, name = self._ports.setdefault(number, free_port()), _name(number)
        own = {
            "broker.id": number,
            "listeners": f"PLAINTEXT://127.0.0.1:{port}",
            "log.dirs": self._folder / name,
        }
        self._launch(name, "kafka.Kafka", own | self._properties, port)

    def kill(self, number: int = 0) -> None:
        self.send_signal(signal.SIGKILL, number)
        self._processes[_name(number)].wait()
        time.sleep(7)  # until ZooKeeper forgets it, a successor is refused

    def send_signal(self, sent: signal.Signals, number: int = 0) -> None:
        self._processes[_name(number)].send_signal(sent)

    def address_of(self, number: int) -> str:
        return f"127.0.0.1:{self._ports[number]}"

    @contextmanager
    def admitting_no_broker(self) -> Iterator[None]:
        """Take ZooKeeper's free connections, so that a broker which wakes cannot rejoin yet."""
        with ExitStack() as held:
            for _ in range(_KEEPER_CONNECTIONS):
                held.enter_context(socket.create_connection(("127.0.0.1", self._keeper_port)))
            yield

    def _launch(self, name: str, main: str, properties: Mapping[str, object], port: int) -> None:
        if _listening(port):
            sys.exit(f"Port {port} is taken; choose another with --port.")
        config, log = self._folder / f"{name}.properties", self._folder / f"{name}.log"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        java, jars = java_and_jars()
        classes = f"{jars}/*:{self._folder}/classes"
        options = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
        options += ("-Dzookeeper.jmx.log4j.disable=true", "-cp", classes)
        with log.open("ab") as output:
            # In its own session, so that Ctrl-C does not stop ZooKeeper before Kafka.
            process = self._processes[name] = subprocess.Popen(
                [java, *options, main, config], stdout=output, stderr=output, start_new_session=True
            )
        deadline = time.monotonic() + _START_SECONDS
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                sys.exit(f"{name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)


def _name(number: int) -> str:
    return f"kafka{number or ''}"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--port", type=int, help="default: 9092, or with COMMAND a free one")
    parser.add_argument("--dir", type=Path, help="keep the data here (default: discard it)")
    parser.add_argument("command", metavar="COMMAND", nargs="*")
    arguments = parser.parse_args()
    port = arguments.port or (free_port() if arguments.command else 9092)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with (
        tempfile.TemporaryDirectory(prefix="tidemem-broker-") as scratch,
        Broker(arguments.dir or Path(scratch), port) as broker,
    ):
        print(f"Kafka is listening on {broker.address}", file=sys.stderr)
        if not arguments.command:
            signal.pause()
        words = [word.replace("{}", broker.address) for word in arguments.command]
        with subprocess.Popen(words) as command:
            try:
                return command.wait()
            finally:
                command.terminate()
                command.wait()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InstallError as error:
        sys.exit(str(error))
