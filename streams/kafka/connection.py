"""Where the brokers are, and how to sign in to them."""

import asyncio
import logging
import os
import random
import re
import ssl
import tomllib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import aiokafka.client
import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    KafkaTimeoutError,
    KafkaUnavailableError,
    UnknownError,
)
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from tidemem.schemas.errors import InputError
from tidemem.streams.kafka.leaders import update_metadata

REQUEST_SECONDS = 40  # that a question is asked again for, of any broker
ANSWER_SECONDS = 15  # after which one broker counts as hung, and its connection is closed
# aiokafka's five minutes would keep asking a hung broker long after it had been replaced.
_METADATA_SECONDS = 5
BROKER_ERRORS = (KafkaError, OSError)  # a timeout is an OSError

_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", re.ASCII)
_PREFIX = re.compile(r"[A-Za-z0-9._-]{0,200}")

log = logging.getLogger(__name__)

# aiokafka has no switch for this. Its clients would bring a deleted topic back, with no settings.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


def _is_abort_marker(self: object, batch: Any) -> bool:
    """Return whether a control batch aborts. aiokafka's own raises at a compacted one."""
    marker = next(batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


def _random_broker(client: Any) -> int:
    """Return any known broker. aiokafka's own gives None, and its callers then fail an assertion.

    A broker that is starting names no brokers, so a client that began with it knows none.
    """
    if not (brokers := list(client.cluster.brokers())):
        raise KafkaConnectionError("the broker that answered is still starting")
    return int(random.choice(brokers).nodeId)


PartitionRecords._contains_abort_marker = _is_abort_marker
aiokafka.client.AIOKafkaClient.get_random_node = _random_broker
aiokafka.client.AIOKafkaClient._metadata_update = update_metadata


def is_retriable(error: Exception) -> bool:
    """Return whether waiting can cure the error. It cannot cure a file's, or a certificate's."""
    if isinstance(error, OSError):
        return not (error.filename or isinstance(error, ssl.SSLCertVerificationError))
    # A broker that has woken from a hang answers "unknown" until it has a session with ZooKeeper.
    outage = isinstance(error, KafkaTimeoutError | KafkaUnavailableError | UnknownError)
    return outage or getattr(error, "retriable", False)


@contextmanager
def ignoring_outages(work: str) -> Iterator[None]:
    """Log and drop a retriable error, for work that will be asked for again. Raise any other."""
    try:
        yield
    except BROKER_ERRORS as error:
        if not is_retriable(error):
            raise
        log.warning("%s got no answer from the broker: %r", work, error)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The secrets and TLS settings. Each is a key of the config file, or `TIDEMEM_<KEY>`."""

    kafka_security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    kafka_sasl_username: str = ""
    kafka_sasl_password: str = ""
    kafka_ssl_ca_file: str = ""
    kafka_ssl_cert_file: str = ""
    kafka_ssl_key_file: str = ""
    kafka_ssl_key_password: str = ""
    http_token: str = ""

    def __repr__(self) -> str:
        return "Config(...)"  # it holds secrets

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return []


def load_config(path: Path | None) -> Config:
    """Return the file's settings, overridden by the environment's."""
    fields: dict[str, object] = {}
    try:
        if path:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from None
    except ValueError as error:
        # The parser's own words can quote a secret.
        place = re.search(r" \(at .*\)$", str(error))
        raise InputError(f"{path} is not valid TOML{place[0] if place else ''}") from None
    for key in Config.__struct_fields__:
        if value := os.environ.get(f"TIDEMEM_{key.upper()}"):
            fields[key] = value
    try:
        return msgspec.convert(fields, Config)
    except msgspec.ValidationError as error:
        raise InputError(
            f"a setting in the config file or the environment is wrong: {error}. "
            "docs/operations.md lists them."
        ) from None


@dataclass(frozen=True, slots=True)
class Connection:
    """Opens aiokafka clients with one deployment's address and credentials."""

    servers: str
    prefix: str
    config: Config = field(default_factory=Config)

    def __post_init__(self) -> None:
        addresses = [_ADDRESS.fullmatch(server) for server in self.servers.split(",")]
        if not all(address and int(address[2]) < 2**16 for address in addresses):
            # Not echoed: a URL may hold a password.
            raise InputError("--kafka takes HOST:PORT, or several of them with commas between")
        if not _PREFIX.fullmatch(self.prefix):
            raise InputError(
                "--prefix takes up to 200 letters, digits, dots, dashes or underscores"
            )
        config = self.config
        signs_in = config.kafka_security_protocol.startswith("SASL")
        if {bool(config.kafka_sasl_username), bool(config.kafka_sasl_password)} != {signs_in}:
            raise InputError(
                "kafka_sasl_username and kafka_sasl_password go together with a "
                "kafka_security_protocol of SASL_SSL or SASL_PLAINTEXT; set all three, or none"
            )
        if not self._encrypts and (config.kafka_ssl_ca_file or config.kafka_ssl_cert_file):
            raise InputError("TLS files are set, so set kafka_security_protocol to SSL or SASL_SSL")

    @property
    def _encrypts(self) -> bool:
        return self.config.kafka_security_protocol.endswith("SSL")

    def client_options(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.servers,
            "client_id": "tidemem",
            "request_timeout_ms": 1000 * ANSWER_SECONDS,
            "metadata_max_age_ms": 1000 * _METADATA_SECONDS,
            "security_protocol": self.config.kafka_security_protocol,
            "sasl_mechanism": self.config.kafka_sasl_mechanism,
            "sasl_plain_username": self.config.kafka_sasl_username or None,
            "sasl_plain_password": self.config.kafka_sasl_password or None,
            "ssl_context": self._tls() if self._encrypts else None,
        }

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        client = AIOKafkaAdminClient(**self.client_options())
        try:
            await self._start(client)
            yield client
        finally:
            await client.close()

    @asynccontextmanager
    async def consumer(self, **options: object) -> AsyncIterator[AIOKafkaConsumer]:
        client = AIOKafkaConsumer(
            **(self.client_options() | {"auto_offset_reset": "earliest"} | options),
            enable_auto_commit=False,
        )
        try:
            await self._start(client)
            yield client
        finally:
            await asyncio.sleep(0)  # stopping it before its tasks have begun raises CancelledError
            await client.stop()

    @asynccontextmanager
    async def producer(self, **options: object) -> AsyncIterator[AIOKafkaProducer]:
        client = AIOKafkaProducer(**(self.client_options() | options), acks="all")
        try:
            await self._start(client)
            yield client
        finally:
            await client.stop()

    async def _start(self, client: Any) -> None:
        # aiokafka logs why it could not connect, and then raises an error that does not say.
        causes = _Causes(logging.WARNING)
        logging.getLogger("aiokafka").addHandler(causes)
        try:
            await client.start()
        except BROKER_ERRORS as error:
            raise InputError(
                f"cannot connect to Kafka at {self.servers}: {causes.last or error}. "
                "Check the address, that the broker is up, and the SASL and TLS settings."
            ) from None
        finally:
            logging.getLogger("aiokafka").removeHandler(causes)

    def _tls(self) -> ssl.SSLContext:
        config = self.config
        try:
            context = ssl.create_default_context(cafile=config.kafka_ssl_ca_file or None)
            if config.kafka_ssl_cert_file:
                context.load_cert_chain(
                    config.kafka_ssl_cert_file,
                    config.kafka_ssl_key_file or None,
                    config.kafka_ssl_key_password,
                )
        except OSError as error:
            raise InputError(
                f"cannot load the TLS files: {error}. Check kafka_ssl_ca_file, "
                "kafka_ssl_cert_file, kafka_ssl_key_file and kafka_ssl_key_password."
            ) from None
        return context


class _Causes(logging.Handler):
    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, Exception):
                self.last = str(argument) or type(argument).__name__
