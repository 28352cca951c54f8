"""The partition of a row or an internal record. All of one user's are in the same partition."""

from tidemem.schemas.hashing import stable_hash
from tidemem.schemas.tables import BY_USER_ID, ERASER, Key, Table, is_user, owner_id
from tidemem.streams.stage import Topic
from tidemem.streams.topology import TOPOLOGY

_BY_USER = {stage.source for stage in TOPOLOGY if stage.keyed_by == "user"}
_BY_OWNER = {
    *(stage.source for stage in TOPOLOGY if stage.keyed_by == "owner"),
    Topic.AMENDMENTS,
    Table.NOTES,
    Table.EDITS,
    Table.MERGES,
}


def partition_of_id(id_: str, partitions: int) -> int:
    return stable_hash(id_) % partitions


def partition_of_row(table: Table, key: Key, partitions: int) -> int:
    return partition_of_record(table, ERASER if table == Table.FORGOTTEN else key[0], partitions)


def partition_of_record(topic: str, key: str, partitions: int) -> int:
    return partition_of_id(owner_id(key) if topic in _BY_OWNER else key, partitions)


def user_of_row(table: Table, key: Key) -> str | None:
    return key[0] if table in BY_USER_ID else user_of_record(table, key[0])


def user_of_record(topic: str, key: str) -> str | None:
    """Return the user whose state a stage needs to run the record, if there is one."""
    if topic in _BY_OWNER:
        return owner_id(key) if is_user(key) else None
    return key if topic in _BY_USER else None
