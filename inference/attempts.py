"""The tries of one question: what to send next, after each kind of fault."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from tidemem.inference.lm import BadReplyError, Json, Prompt, Question, Reply, as_text
from tidemem.inference.replies import read_reply

_THINKING_TOKENS = (2048, 8192, 32_768)
_NO_DATA = "This is a test, with no data. Reply in the form that was asked for, with any values."


@dataclass(slots=True, eq=False)
class Attempts:
    """The tries of one question so far, and the prompt of the next."""

    question: Question
    thinking_tokens: int
    key: bytes = b""  # in the cache; a probe has none
    left: int = 2
    positions: list[int] = field(default_factory=list)  # of the questions that it answers
    users: set[str] = field(default_factory=set)
    cached: Reply | None = None
    fault: BadReplyError | None = None
    last: Reply | None = None
    total: Reply = field(default_factory=lambda: Reply("", calls=0))  # with the cost of every try
    answer: Json | None = None
    ungrounded: int = 0  # parts dropped from the answer

    @property
    def is_probe(self) -> bool:
        return not self.key

    @property
    def prompt(self) -> Prompt:
        prompt = self.question.prompt
        if prompt.asks_for_logprobs:
            return prompt
        prompt = corrected(prompt, self.fault) if self.fault else prompt
        return replace(prompt, max_tokens=prompt.max_tokens + self.thinking_tokens)

    def take(self, reply: Reply, calls: int) -> None:
        """Read a reply. One whose thinking used up the cap is asked again with more, for free."""
        self.last = reply
        self.total = replace(
            reply,
            prompt_tokens=self.total.prompt_tokens + reply.prompt_tokens,
            completion_tokens=self.total.completion_tokens + reply.completion_tokens,
            calls=self.total.calls + calls,
        )
        try:
            self.answer, self.left = read_reply(reply, self.question), 0
            self.ungrounded = self.question.ground(self.answer) if self.question.ground else 0
        except BadReplyError as fault:
            more = next((room for room in _THINKING_TOKENS if room > self.thinking_tokens), None)
            if reply.cut_off and reply.thought and more:
                self.thinking_tokens = more
            else:
                self.fault, self.left = fault, self.left - 1


def corrected(prompt: Prompt, fault: BadReplyError) -> Prompt:
    """Return the prompt of a second try, since the same prompt would get the same reply."""
    *fixed, last = prompt.messages
    remark = f"\n\nYour last reply was not used: {as_text(str(fault))}. Reply with the JSON alone."
    return replace(
        prompt,
        messages=(*fixed, last | {"content": last["content"] + remark}),
        max_tokens=prompt.max_tokens * 3 // 2,
    )


def probe_for(prompt: Prompt) -> Prompt:
    """Return the prompt without its users' data. If that fails too, the model is at fault."""
    *fixed, last = prompt.messages
    return replace(prompt, messages=(*fixed, last | {"content": _NO_DATA}))
