"""Valid replies cached on disk, so that a rerun or a resumed replay pays for none twice."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import msgspec

from tidemem.inference.cache import open_cache, overwriting
from tidemem.inference.lm import Backend, Prompt, Reply

_FILE_NAME = "replies-v1.sqlite"
# `users` is a JSON array of those whose data was in the prompt.
_SCHEMA = """CREATE TABLE IF NOT EXISTS replies (
    key BLOB PRIMARY KEY, reply BLOB NOT NULL, users TEXT NOT NULL)"""
_RECEIPTS = "CREATE TABLE IF NOT EXISTS erasures (receipt TEXT PRIMARY KEY)"

_users = msgspec.json.Decoder(set[str]).decode


class ReplyCache:
    """A model's replies on disk, each with the users whose data its prompt held."""

    def __init__(self, backend: Backend, folder: Path) -> None:
        self._backend = backend
        self._path = folder / _FILE_NAME
        self.read({})  # a folder that cannot be used fails before any call is paid for

    def key(self, prompt: Prompt) -> bytes:
        model = (self._backend.source, self._backend.name)
        return hashlib.sha256(msgspec.json.encode((model, prompt))).digest()

    def read(self, askers: Mapping[bytes, Collection[str]]) -> dict[bytes, Reply]:
        """Return the stored replies by key, and add each prompt's users to its reply's."""
        found = {}
        with open_cache(self._path, _SCHEMA) as database:
            for key, users in askers.items():
                query = "SELECT reply, users FROM replies WHERE key = ?"
                if row := database.execute(query, (key,)).fetchone():
                    found[key] = msgspec.json.decode(row[0], type=Reply)
                    if not (known := _users(row[1])).issuperset(users):
                        change = "UPDATE replies SET users = ? WHERE key = ?"
                        database.execute(change, (_listed(known.union(users)), key))
        return found

    def write(self, replies: Mapping[bytes, tuple[Reply, Collection[str]]]) -> None:
        """Store replies with their users, in one commit, which costs more than the rows do."""
        rows = [(key, msgspec.json.encode(r), _listed(us)) for key, (r, us) in replies.items()]
        if rows:
            with open_cache(self._path, _SCHEMA) as database:
                database.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?)", rows)


def forget_replies(
    folder: Path, is_forgotten: Callable[[str], bool], receipts: Collection[str] = ()
) -> int:
    """Delete those users' replies, and every later one that shares a user with a deleted one.

    A reply may have gone into the notes of anyone in its prompt, and from there into others.
    """
    if not (path := folder / _FILE_NAME).exists():
        return 0
    reached: set[str] = set()
    doomed = []
    with open_cache(path, _SCHEMA) as database:
        with overwriting(database):
            for key, listed in database.execute("SELECT key, users FROM replies ORDER BY rowid"):
                users = _users(listed)
                if not reached.isdisjoint(users) or any(map(is_forgotten, users)):
                    reached |= users
                    doomed.append((key,))
            database.executemany("DELETE FROM replies WHERE key = ?", doomed)
        database.execute(_RECEIPTS)
        database.executemany("INSERT OR IGNORE INTO erasures VALUES (?)", zip(receipts))
    return len(doomed)


def users_in(folder: Path) -> set[str]:
    if not (path := folder / _FILE_NAME).exists():
        return set()
    with open_cache(path, _SCHEMA) as database:
        return {
            u for (listed,) in database.execute("SELECT users FROM replies") for u in _users(listed)
        }


def receipts_in(folder: Path) -> set[str]:
    """Return the receipts of the calls to `forget_replies` that finished."""
    if not (path := folder / _FILE_NAME).exists():
        return set()
    with open_cache(path, _RECEIPTS) as database:
        return {receipt for (receipt,) in database.execute("SELECT receipt FROM erasures")}


def _listed(users: Collection[str]) -> str:
    return msgspec.json.encode(sorted(users)).decode()
