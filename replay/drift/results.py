"""What a drift experiment reports. Accuracy is HR@10 throughout."""

from typing import Literal

from msgspec import Struct, field

from tidemem.replay.drift.scenarios import DriftScenario
from tidemem.schemas.estimates import Estimate

Verdict = Literal["too_few", "no_clear_drop", "recovered", "not_recovered"]


class Contrast(Struct, frozen=True):
    """One figure for the changed group and for the controls."""

    changed: Estimate
    control: Estimate
    difference: Estimate  # changed less control
    ratio: Estimate  # changed over control


class Step(Struct, frozen=True):
    since: int  # the user's earlier events since the change, or days; the last step has the rest
    changed_events: int
    control_events: int
    accuracy: Contrast
    kept: Contrast  # the share of the top ten that lies nearer the old taste than the partner's


class Recovery(Struct, frozen=True):
    """How one system fared after the change."""

    curve: list[Step]
    accuracy: Contrast  # over every scored event
    settled: Contrast  # from the third event after the change on
    behind_first: Estimate  # the first system's accuracy on the changed users, less this one's
    drop: Estimate  # the share of the controls' accuracy that is lost as the change arrives
    events_to_recover: Estimate  # a null value or bound: not within the curve
    kept: Contrast  # likewise from the third on
    finding: Verdict
    cost: Estimate = Estimate()  # the share of hits lost before the curve's last step
    cost_beyond: dict[str, Estimate] = field(default_factory=dict)  # less each other system's


class Detection(Struct, frozen=True):
    """The detector's scores, from the users who had an alarm after the change."""

    precision: Estimate  # the share who were changed
    recall: Estimate  # as a share of the changed users
    false_alarms: Estimate  # as a share of the controls
    false_alarms_per_100_events: Estimate  # every alarm on a control
    delay_events: Estimate  # the mean, from the change to the first alarm, counting its event


class DriftResults(Struct, frozen=True):
    scenario: DriftScenario
    change_at: int | float
    changed_users: int
    control_users: int
    planted_events: int
    systems: dict[str, Recovery]
    detector: Detection | None  # null without the tidemem system, and where items change
    changed_items: int = 0
    control_items: int = 0

    @property
    def unit(self) -> str:
        """What the steps of its curves count."""
        days = self.scenario.step_days
        if not self.scenario.is_of_items:
            return "events"
        return "days" if days in (None, 1) else f"steps of {days:.3g} days"


class LiveExperiment(Struct, frozen=True):
    """A live experiment as it stands, for the console."""

    scenario: str
    lead: str  # the system that the others are measured against
    scored: int
    has_ended: bool
    drift: DriftResults | None  # null until both groups have had events
