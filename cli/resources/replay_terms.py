"""What a replay and the workers that it started tell each other of their language models."""

import os
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from tidemem.inference.account import Account
from tidemem.inference.models import Models
from tidemem.schemas.methods import Scoring
from tidemem.schemas.settings import Budget
from tidemem.schemas.tables import Event

_TERMS = "terms.json"


class ReplayTerms(Struct, frozen=True):
    """What a replay tells its workers of the language models, by a file in a private folder."""

    budget: Budget
    users: frozenset[str] | None
    checked: dict[str, tuple[Scoring, int]]  # by role: how it ranks, and its thinking tokens

    @classmethod
    def read(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / _TERMS).read_bytes(), type=cls)

    def write(self, folder: Path) -> None:
        (folder / _TERMS).write_bytes(msgspec.json.encode(self))

    def reflects_on(self, event: Event) -> bool:
        return self.users is None or event.user_id in self.users

    def connect(self, models: Models) -> None:
        """Connect the models as the replay's check found them, so that no worker checks again."""
        for role, model in models.by_role().items():
            model.backend.connect()
            model.scoring, model.thinking_tokens = self.checked[role]


def report_spend(folder: Path, account: Account) -> None:
    """Leave what this worker spent in the folder of its `ReplayTerms`."""
    spent = (account.by_purpose, account.calls, account.tokens, account.last_fault)
    (folder / f"{os.getpid()}.json").write_bytes(msgspec.json.encode(spent))
