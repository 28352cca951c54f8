"""The pipeline's settings. A RUN saves them, so a new field needs a default."""

from msgspec import Struct, field
from msgspec.structs import replace

from tidemem.schemas.feedback import FeedbackSettings
from tidemem.schemas.limits import Limits
from tidemem.schemas.methods import Method
from tidemem.schemas.prompts import Template
from tidemem.schemas.rules import Rules, load_rules
from tidemem.schemas.scenarios import ListSettings

DAY = 86_400.0
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_PREFIX = "tidemem."
DEFAULT_PARTITIONS = 4
DEFAULT_WORKERS = 2
DEFAULT_PORT = 6066

_HALF_LIFE_PERIODS = 90


class MemorySettings(Struct, frozen=True):
    interests_per_user: int = 12  # notes on concepts
    half_life_days: float | None = None  # of a note's strength; by default, 90 periods
    # Of the notes that a language model writes.
    sources_per_note: int = 6
    atoms_per_owner: int = 24
    increments_per_owner: int = 4
    links_per_relation: int = 16

    def half_life(self, period: float) -> float:
        """Return the half-life of a note's strength in seconds, given a period in seconds."""
        days = self.half_life_days
        return _HALF_LIFE_PERIODS * period if days is None else days * DAY


class RankerSettings(Struct, frozen=True):
    hidden: int = 64
    learning_rate: float = 0.002
    examples_per_step: int = 8
    young_until_examples: int = 200_000
    example_share: float = 0.4
    examples_per_batch: int = 512
    hard_negatives: int = 47
    uniform_negatives: int = 16
    # Off, a user is ranked as of their latest event, as leave-one-out requires.
    knows_request_time: bool = True
    instruction_weight: float = 30.0  # the score added per unit of cosine to an instruction


class DriftSettings(Struct, frozen=True):
    detect: bool = True
    threshold: float = 0.6


class Budget(Struct, frozen=True):
    """The most calls and tokens that a language model may be given. None is no limit."""

    calls: int | None = None
    tokens: int | None = None

    def allows(self, calls: int, tokens: int) -> bool:
        caps = ((calls, self.calls), (tokens, self.tokens))
        return all(cap is None or used <= cap for used, cap in caps)

    def less(self, calls: int, tokens: int) -> "Budget":
        left = self.calls and max(self.calls - calls, 0)
        return Budget(left, self.tokens and max(self.tokens - tokens, 0))

    def shared(self, ways: int) -> "Budget":
        return Budget(self.calls and self.calls // ways, self.tokens and self.tokens // ways)


class EncoderPrompts(Struct, frozen=True):
    """The prefixes that the encoder reads before a text. None leaves the encoder's own."""

    query: str | None = None
    document: str | None = None


class Settings(Struct, frozen=True):
    seed: int = 0
    encoder: str = DEFAULT_ENCODER
    rules: Rules = field(default_factory=lambda: load_rules("generic"))
    memory: MemorySettings = MemorySettings()
    ranker: RankerSettings = RankerSettings()
    recommend_after_events: bool = True
    max_clock_skew_seconds: float = 3600.0
    limits: Limits | None = Limits()
    method: Method = Method()
    prompts: dict[str, Template] = field(default_factory=dict)  # in place of the built-in ones
    answer_without_lm: bool = True  # off, a model that is down stops a replay
    drift: DriftSettings = DriftSettings()
    encoder_prompts: EncoderPrompts = EncoderPrompts()  # fixed when the memory begins
    feedback: FeedbackSettings = field(default_factory=FeedbackSettings)
    lists: ListSettings = field(default_factory=ListSettings)
    retention_days: float | None = None  # of a live memory's events; by default, all are kept

    def for_live(self) -> "Settings":
        """Return a replay's settings for live use, with what scoring turned off on again."""
        examples = self.ranker.examples_per_batch or RankerSettings().examples_per_batch
        return replace(
            self,
            ranker=replace(self.ranker, examples_per_batch=examples),
            recommend_after_events=True,
            answer_without_lm=True,
            limits=Limits(),
            drift=replace(self.drift, detect=True),
        )
