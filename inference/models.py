"""Open the language models that `--lm`, `--rank-lm` and `--judge` name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tidemem.inference.account import Account
from tidemem.inference.circuit_breaker import CircuitBreaker
from tidemem.inference.client import DirectClient, LmClient
from tidemem.inference.lm import Backend
from tidemem.inference.reply_cache import ReplyCache
from tidemem.schemas.methods import Scoring


@dataclass(slots=True, eq=False)
class Model:
    """A backend, its cache, and what has been learned of it."""

    backend: Backend
    cache: ReplyCache
    scoring: Scoring = "scores"
    thinking_tokens: int = 0  # added to every prompt's cap
    breaker: CircuitBreaker = field(default_factory=CircuitBreaker)

    def charged_to(self, account: Account) -> LmClient:
        return LmClient(self, account)

    def direct_client(self, account: Account) -> DirectClient:
        return DirectClient(self, account)


@dataclass(frozen=True, slots=True)
class Models:
    """The language models of a run, by role."""

    memory: Model | None = None
    rank: Model | None = None  # where it is not the same
    judge: Model | None = None

    def by_role(self) -> dict[str, Model]:
        roles = {"memory": self.memory, "rank": self.rank, "judge": self.judge}
        return {role: model for role, model in roles.items() if model}

    def names(self) -> dict[str, str]:
        return {role: model.backend.name for role, model in self.by_role().items()}

    def outage(self) -> str | None:
        """Return why a model cannot be asked now, if one cannot."""
        return next(filter(None, (m.breaker.why_down() for m in self.by_role().values())), None)

    @contextmanager
    def hurried(self) -> Iterator[None]:
        """Have slow calls given up meanwhile, because an erasure waits behind them."""
        breakers = [model.breaker for model in self.by_role().values()]
        for breaker in breakers:
            breaker.waiting_erasures += 1
        try:
            yield
        finally:
            for breaker in breakers:
                breaker.waiting_erasures -= 1


@dataclass(frozen=True, slots=True)
class ModelLimits:
    concurrency: int = 16  # of a server
    timeout: float = 300.0
    gpu_share: float | None = None  # of vLLM in this process
    context: int | None = None


def is_url(where: str) -> bool:
    return where.lower().startswith(("http://", "https://"))


def open_model(where: str, key_variable: str, cache: Path, limits: ModelLimits) -> Model:
    """Open a server's URL, `vllm:MODEL`, or a model that transformers runs.

    No server is contacted. A backend's libraries take seconds to import, so only its own are.
    """
    backend: Backend
    if is_url(where):
        from tidemem.inference.backends.server import Server

        key = os.environ.get(key_variable, "").strip()
        backend = Server(where, key, key_variable, limits.concurrency, limits.timeout)
    elif where.startswith("vllm:"):
        from tidemem.inference.backends.vllm_engine import Vllm

        backend = Vllm(where.removeprefix("vllm:"), limits.gpu_share, limits.context)
    else:
        from tidemem.inference.backends.transformers_model import Transformers

        backend = Transformers(where)
    return Model(backend, ReplyCache(backend, cache))
