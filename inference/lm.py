"""What operators ask of a language model, and what a backend must do to answer."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from tidemem.schemas.errors import InputError
from tidemem.schemas.methods import Scoring

CHARACTERS_PER_TOKEN = 4  # of English, for packing and estimates

_PLAIN = str.maketrans("<>[]", "()()") | dict.fromkeys(range(32), " ")

Json = dict[str, Any]
Messages = tuple[dict[str, str], ...]


class LmUnavailableError(InputError):
    """No prompt can be answered now. The work is to be done later, not counted as failed."""


class LmSetupError(LmUnavailableError):
    """The server is up, and refuses our key or the model's name."""


class BadReplyError(ValueError):
    """A reply cannot be used. The model is shown this message at its second try."""


class Prompt(Struct, frozen=True, omit_defaults=True):
    """One request to a model. Its JSON is hashed into the reply cache's key.

    With `continuations` or `answers`, the reply is `{"logprobs": [...]}`. That has a number for
    each answer, or for each continuation a list, with a number for each token.
    """

    purpose: str
    messages: Messages  # the fixed ones first, for a server's prefix cache
    schema: Json
    max_tokens: int
    temperature: float
    seed: int
    continuations: tuple[str, ...] = ()  # of the one message, as plain text with no chat template
    answers: tuple[str, ...] = ()  # that the reply's first word could be

    @property
    def asks_for_logprobs(self) -> bool:
        return bool(self.continuations or self.answers)


class Reply(Struct, frozen=True):
    text: str
    cut_off: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    refusal: str = ""  # why the backend would not run this prompt
    thought: bool = False  # whether reasoning took some of its tokens
    calls: int = 1  # that it took to get


class Meter(Protocol):
    """One prompt's share of the budget. A backend asks it before each request."""

    def charge(self) -> bool:
        """Count a request, or return False if it must not be sent."""

    def refund(self) -> None:
        """Take back the count of a request that never reached the model."""


class Backend(Protocol):
    """Completes prompts: a server, or a model in this process."""

    name: str  # of the model, as recorded on each note that it writes; settled by `connect`
    source: str  # where it runs: two models of one name in two places share no cached reply
    adjustments: Sequence[str]  # how requests had to be changed for this model to take them

    def connect(self) -> None:
        """Settle the name, if that has not been done."""
        return

    def ping(self) -> str | None:
        """Return why the model cannot be reached, if it cannot. It costs no call."""
        return None

    def complete(
        self, prompts: Sequence[Prompt], meters: Sequence[Meter]
    ) -> Generator[dict[int, Reply], None, None]:
        """Yield the replies that have come since the last step, by position. It may be none."""


@dataclass(frozen=True, slots=True)
class Question:
    """A prompt, and how to judge its reply."""

    prompt: Prompt
    users: tuple[str, ...] = ()  # whose data the prompt holds
    check: Callable[[Json], None] | None = None  # for what a schema cannot say
    ground: Callable[[Json], int] | None = None  # empties the parts that cite nothing; how many


class LanguageModel(Protocol):
    """A model as operators meet it: questions in, and validated JSON out."""

    @property
    def name(self) -> str: ...

    @property
    def scoring(self) -> Scoring:
        """The way that this model ranks."""

    def ask(self, questions: Sequence[Question]) -> list[Json | None]:
        """Return each question's valid answer, or None where it failed or was over budget."""

    def answers(self, questions: Sequence[Question]) -> Generator[dict[int, Json], None, None]:
        """Yield the valid answers as they come, by their questions' positions."""


def as_text(text: str) -> str:
    """Return the text as one quoted line, without the brackets that mark a chat's turns."""
    return msgspec.json.encode(" ".join(text.translate(_PLAIN).split())).decode()


def logprobs_reply(
    logprobs: Sequence[float] | Sequence[Sequence[float]], prompt_tokens: int, written: int = 0
) -> Reply:
    text = msgspec.json.encode({"logprobs": logprobs}).decode()
    return Reply(text, False, prompt_tokens, written)


def without_system_role(messages: Messages) -> Messages:
    """Fold the system's message into the user's first, for a template with no such role."""
    if messages[0]["role"] != "system":
        return messages
    system, first, *rest = messages
    return (first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest)
