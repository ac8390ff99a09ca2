"""What is known about an optimizer's rate besides its curve. The checks name causes by it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple


class Ignored(NamedTuple):
    """A setting that the user gave, and that has no effect.

    Attributes:
        setting: Its name, as the user wrote it.
        value: Its value, as text.
        because_of: The value, as text, of the other setting that takes its effect away.
    """

    setting: str
    value: str
    because_of: str


@dataclass(frozen=True)
class Evidence:
    """The facts about one optimizer's scheduler. They are stored with the run's settings.

    A scheduler's lengths are in its own steps. What is not known is None.

    Attributes:
        scheduler: The scheduler's name.
        pace: Its steps per update, as measured or as a trainer has them configured.
        by_epoch: Whether it is stepped once per epoch.
        why_often: What a pace above 1 equals: "accumulation", "ranks" or Keras's "batches".
        length: The step at which it ends.
        warmup: The length of its warmup.
        start: The run's step at which, at this pace, its count was 0.
        base_rate: The first group's "initial_lr", which a torch scheduler scales.
        may_stop_early: Whether the run's length is only a limit.
        adapts: Whether the rate follows a metric.
        metric: That metric's name, and the mode: "min" or "max".
        vain_cuts: The cuts of the rate while that metric never beat its first value, up to 2.
        idle_since: The update since which the scheduler has stood still, too long to finish.
        is_orphan: Whether it belongs to another optimizer of the same parameters.
        resumed_at: The step at which the run was resumed without the scheduler's state.
        bent: The checkpoint's rate, and the other rate that the scheduler has for that step now.
        replaced: What replaced a setting ("checkpoint" or "deepspeed"), the key that did so, what
            was asked for, and what is in use.
        not_checked: Why lrlog could not look ahead, as a clause that can follow "because".
        idle_until: The update at which the scheduler was found to be idle.
        measured_at: The update at which lrlog measured the pace, or at which it will first try.
        length_argument: The name of the argument that sets `length`.
        length_offset: The steps of `length` that come before those which that argument counts.
        warmup_argument: The name of the argument that sets `warmup`.
        is_rebuilt: Whether a `SequentialLR` was given `last_epoch` in place of its saved state.
        is_unregistered: Whether a scheduler was built, and Lightning was given none.
        receives_rate: Whether Keras's `LearningRateScheduler` passes the rate to its function.
        ignored: The settings that have no effect.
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
    replaced: tuple[str, str, str, str] | None = None
    not_checked: str | None = None
    idle_until: int | None = None
    measured_at: int | None = None
    length_argument: str | None = None
    length_offset: int = 0
    warmup_argument: str | None = None
    is_rebuilt: bool = False
    is_unregistered: bool = False
    receives_rate: bool = False
    ignored: tuple[Ignored, ...] = ()

    @property
    def end(self) -> int | None:
        """The run's step at which the scheduler ends."""
        if not (self.length and self.pace):
            return None
        return self.start + round(self.length / self.pace)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as plain values."""
        defaults = vars(Evidence())
        stored = {name: value for name, value in vars(self).items() if value != defaults[name]}
        if self.ignored:
            stored["ignored"] = [list(setting) for setting in self.ignored]
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Evidence":
        """Read what any version of lrlog has stored. Keys of later versions are passed over."""
        values = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        values["ignored"] = tuple(Ignored(*setting) for setting in stored.get("ignored", ()))
        return cls(**values)
