"""Records as bytes: JSON on the public topics, MessagePack on the rest."""

import time
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiokafka import ConsumerRecord

from tidemem.schemas.errors import InputError
from tidemem.schemas.messages import Envelope
from tidemem.schemas.tables import ROW_TYPES, Key, Table, Write
from tidemem.streams.stage import OUTPUTS, Send

Pair = tuple[bytes, bytes | None]  # a row's key and value
NO_ROW = (b'["forgotten",""]', None)  # a deletion that changes nothing

_FOREIGN = "Only tidemem may write to that topic; if a later release did, upgrade."
_BROKER_TIME = 1  # Kafka's code for LogAppendTime

_T = TypeVar("_T")

_encode = msgspec.msgpack.Encoder().encode
decode_key = msgspec.json.Decoder(tuple[str, ...]).decode
_TABLES = {table.value: (table, msgspec.msgpack.Decoder(row)) for table, row in ROW_TYPES.items()}


class RawRecord(NamedTuple):
    """The parts of a consumer's record that decoding reads."""

    topic: str
    partition: int
    offset: int
    key: bytes
    value: bytes


def encode_send(sent: Send) -> tuple[bytes | None, bytes | None]:
    key = sent.key.encode() if isinstance(sent.key, str) else sent.key
    if isinstance(sent.record, Envelope):
        return key, sent.record.payload
    return key, msgspec.json.encode(sent.record) if sent.topic in OUTPUTS else _encode(sent.record)


def decode_record(record: ConsumerRecord, type_: type) -> Any:
    if type_ is not Envelope:
        return _decode(record, type_)
    # A producer's own timestamp proves nothing, so without the broker's, ours stands in.
    received_at = record.timestamp / 1000 if record.timestamp_type == _BROKER_TIME else time.time()
    return Envelope(
        record.value, record.key, record.partition, record.offset, received_at, record.topic
    )


def decode_public(record: ConsumerRecord, type_: type[_T], cure: str) -> _T:
    """Return the JSON value of a record on an output topic."""
    try:
        return msgspec.json.decode(record.value or b"", type=type_)
    except msgspec.MsgspecError as error:
        raise _unreadable(record, error, cure) from None


def encode_key(table: Table, key: Key) -> bytes:
    """Return a row's key in the changelog: a JSON array of the table's name and the key."""
    return msgspec.json.encode((table, *key))


def key_prefix(table: Table, *parts: str, begins: str = "") -> bytes:
    """Return the common start of the keys with these parts, whose next part has `begins` first."""
    return encode_key(table, (*parts, begins))[: -len('"]')]


def encode_write(write: Write) -> Pair:
    """Return a write's key and value in the changelog. A deletion's value is None."""
    return encode_key(write.table, write.key), None if write.row is None else _encode(write.row)


def decode_row(table: Table, value: bytes) -> Any:
    return _TABLES[table][1].decode(value)


def decode_pair(key: bytes, value: bytes | None) -> Write:
    parts = decode_key(key)
    if not parts or parts[0] not in _TABLES:
        raise ValueError("its key names no table")
    table, rows = _TABLES[parts[0]]
    return Write(table, parts[1:], None if value is None else rows.decode(value))


def decode_write(record: ConsumerRecord) -> Write:
    try:
        return decode_pair(record.key or b"", record.value)
    except ValueError as error:
        raise _unreadable(record, error) from None


def _decode(record: ConsumerRecord, type_: type) -> Any:
    try:
        return _decoder(type_).decode(record.value or b"")
    except ValueError as error:
        raise _unreadable(record, error) from None


@cache
def _decoder(type_: type) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(type_)


def _unreadable(record: ConsumerRecord, error: Exception, cure: str = _FOREIGN) -> InputError:
    return InputError(
        f"cannot read offset {record.offset} of {record.topic}, partition {record.partition}: "
        f"{error}. {cure}"
    )
