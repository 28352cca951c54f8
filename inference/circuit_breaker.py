"""The circuit breaker of one language model, which every thread that asks the model shares."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from tidemem.inference.lm import LmUnavailableError, Prompt

SILENCE = "the language model takes calls, and has stopped answering them. Check its server."

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 60.0
_SILENT_SECONDS = 30.0  # of calls with no answer, after which a model counts as down
_LISTENING_SECONDS = 1.0  # a call that waits reports more often than this
_HURRIED_SECONDS = 2.0  # that a call may hold up an erasure
_READING_SECONDS = 10.0  # that it may hold up what a user said, which can be read without it


class LmTimeoutError(LmUnavailableError):
    """Other work could not wait for the model any longer. It may only be slow."""


@dataclass(slots=True)
class Outage:
    cause: str  # it holds no user's data
    probe: Prompt | None  # whose valid reply ends the outage; None while the start-up check must
    pause: float
    next_probe_at: float


@dataclass(slots=True)
class CircuitBreaker:
    """Stops calls to a model that is down, until it is time to try again."""

    outage: Outage | None = None  # set while the circuit is open
    unreachable: str | None = None  # why the server failed the last ping
    silence: float = 0.0  # seconds that calls have waited since the model last answered one
    listened_at: float = -math.inf
    waiting_erasures: int = 0

    @property
    def is_silent(self) -> bool:
        return self.silence >= _SILENT_SECONDS

    @property
    def is_awaited(self) -> bool:
        return time.monotonic() - self.listened_at < _LISTENING_SECONDS

    def why_down(self) -> str | None:
        if self.outage:
            return self.outage.cause
        return SILENCE if self.is_silent else self.unreachable

    def listen(self, *, is_answered: bool) -> None:
        """Record that a call is still waiting, or that one has been answered."""
        now = time.monotonic()
        if is_answered:
            self.silence, self.unreachable = 0.0, None
        elif self.is_awaited:
            self.silence += now - self.listened_at
        self.listened_at = now

    def trip(self, cause: str, probe: Prompt | None) -> Outage:
        """Open the circuit, or double its pause if it is open."""
        pause = 2 * self.outage.pause if self.outage else _FIRST_PAUSE_SECONDS
        pause = min(pause, _LONGEST_PAUSE_SECONDS)
        self.outage = outage = Outage(cause, probe, pause, time.monotonic() + pause)
        return outage

    def due_probe(self) -> Prompt | None:
        """Return None if the circuit is closed. If it is open, return a due probe, or raise."""
        if not (outage := self.outage):
            return None
        if outage.probe is None or time.monotonic() < outage.next_probe_at:
            raise LmUnavailableError(outage.cause)
        outage.next_probe_at = time.monotonic() + outage.pause  # so other threads send none
        return outage.probe

    def timeout(self, purpose: str) -> Callable[[], None]:
        """Return a check that raises once a call that begins now should be given up."""
        if self.is_silent and self.is_awaited:  # the call under way will tell when it is back
            raise LmTimeoutError(SILENCE)
        began = time.monotonic()

        def check() -> None:
            waited = time.monotonic() - began
            if self.waiting_erasures and max(waited, self.silence) > _HURRIED_SECONDS:
                raise LmTimeoutError("an erasure could not wait for the language model")
            if purpose == "understand" and waited > _READING_SECONDS:
                raise LmTimeoutError(f"the language model took over {_READING_SECONDS:g} s to read")

        return check
