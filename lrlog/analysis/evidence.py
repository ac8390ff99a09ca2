"""What is known of an optimizer's rate besides its curve. The checks name causes by it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Evidence:
    """A scheduler's lengths are in its own steps. What is not known is None.

    Attributes:
        scheduler: Its name.
        pace: Its steps for each update, as measured or as a trainer has them configured.
        by_epoch: Whether it is stepped once an epoch.
        why_often: What a pace above 1 equals: "accumulation", "ranks" or Keras's "batches".
        length: At which it ends.
        warmup: The length of that.
        start: The run's step at which, at this pace, its count was 0.
        base_rate: What it scales.
        may_stop_early: Whether the run's length is only a limit.
        adapts: Whether the rate follows a metric.
        metric: That one's name, and "min" or "max".
        vain_cuts: Of the rate, while that metric never beat its first value.
        idle_since: The update since which it has stood still too long to finish.
        is_orphan: Whether it belongs to another optimizer of the same parameters.
        resumed_at: The trainer's step, where the scheduler began anew from 0.
        bent: The checkpoint's rate, and another that the scheduler has for the same step.
        replaced: What did so, the setting, the value that was asked for, and the one in use.
        not_checked: Why lrlog could not look ahead, as a clause that can follow "because".
    """

    scheduler: str | None = None
    pace: float | None = None
    by_epoch: bool = False
    why_often: str | None = None
    length: int | None = None
    warmup: int | None = None
    start: int = 0
    base_rate: float | None = None
    may_stop_early: bool = False
    adapts: bool = False
    metric: tuple[str, str] | None = None
    vain_cuts: int = 0
    idle_since: int | None = None
    is_orphan: bool = False
    resumed_at: int | None = None
    bent: tuple[float, float] | None = None
    replaced: tuple[str, str, Any, Any] | None = None
    not_checked: str | None = None

    @property
    def end(self) -> int | None:
        """The run's step at which the scheduler ends."""
        return self.start + round(self.length / self.pace) if self.length and self.pace else None

    def to_dict(self) -> dict[str, Any]:
        return {name: it for name, it in vars(self).items() if it != getattr(Evidence, name)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Evidence":
        return cls(**{it.name: saved[it.name] for it in fields(cls) if it.name in saved})
