"""What is stored beside a run's points, so that a reader need not guess how they were logged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from lrlog.analysis.evidence import Evidence
from lrlog.analysis.findings import Finding
from lrlog.common.tags import DEFAULT_TAG, SHARED_PREFIX
from lrlog.points import StoredSettings

# These are stored even when they have their default. The others are then left out.
_ALWAYS_STORED = (
    "update_freq",
    "on_change",
    "corners",
    "start_step",
    "end_step",
    "tag",
    "key_prefix",
    "first_step",
    "steps_per_epoch",
    "total_steps",
    "time",
)


@dataclass(frozen=True)
class CheckpointRates:
    """The rates, by tag, that a checkpoint held when the run resumed at `step`."""

    step: int
    rates: Mapping[str, float]


@dataclass(frozen=True)
class Settings:
    """The settings of one logger, from `first_step` until it is resumed.

    Another tool's log has only what its reader can tell, such as `axis` and `total_steps`.

    Attributes:
        update_freq: How often a point was recorded, whether or not the rate had changed.
        on_change: Which changes of the rate were recorded as well. `runs.gap_of` interprets it.
        corners: Whether the update before a change was recorded too.
        start_step: The step at which the logger's window begins, if it has one.
        end_step: The step at which that window ends.
        tag: What the tags of the logger's series begin with. None in another tool's log.
        key_prefix: What precedes a tag in a place that lrlog shares with the script.
        first_step: The step at which the logger began or resumed.
        steps_per_epoch: The updates in an epoch, if the user gave them.
        total_steps: The run's length, as the user gave it or a trainer estimates it.
        time: When these settings were written, in Unix seconds.
        began: When the logger was opened. Only a run that hides an earlier one has it.
        gaps: Whether some updates were never reported, so that nothing is known between points.
        axis: What the steps count, such as "update", "epoch", "timestep" or "row". It is "step"
            if another tool's log does not show what they count.
        schedule: The saved form or the name of what was given as `schedule=`.
        schedule_length: The step at which the schedule ends.
        schedule_shift: What to add to the run's step to get the schedule's own.
        relative: Whether the schedule is a factor on each group's starting rate.
        drive_until: The last update whose rate the schedule sets.
        optimizers: The tag prefix of each optimizer, if there are several.
        sees_checkpoints: Whether lrlog watched the optimizer, and so would have seen a resume.
        checkpoint: The checkpoint's rates, if the run did not go on with them.
        evidence: What is known about each optimizer's scheduler, by tag prefix.
        findings: What the checks have found so far.
    """

    update_freq: int | str | None = None
    on_change: bool | float | str = False
    corners: bool = False
    start_step: int | None = None
    end_step: int | None = None
    tag: str | None = None
    key_prefix: str = SHARED_PREFIX
    first_step: int = 0
    steps_per_epoch: int | None = None
    total_steps: int | None = None
    time: float = 0.0
    began: float | None = None
    gaps: bool = False
    axis: str = "update"
    schedule: Mapping[str, Any] | str | None = None
    schedule_length: int | None = None
    schedule_shift: int = 0
    relative: bool = False
    drive_until: int | None = None
    optimizers: tuple[str, ...] = ()
    sees_checkpoints: bool = False
    checkpoint: CheckpointRates | None = None
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the plain values that sinks store."""
        defaults = vars(Settings())
        stored = {
            name: value
            for name, value in vars(self).items()
            if name in _ALWAYS_STORED or value != defaults[name]
        }
        # The stored form says that lrlog sees checkpoints by having this key at all.
        if stored.pop("sees_checkpoints", False):
            stored["checkpoint"] = None
        if self.checkpoint:
            stored["checkpoint"] = vars(self.checkpoint).copy()
        if self.optimizers:
            stored["optimizers"] = list(self.optimizers)
        if self.evidence:
            stored["evidence"] = {tag: known.to_dict() for tag, known in self.evidence.items()}
        if self.findings:
            stored["findings"] = [finding._asdict() for finding in self.findings]
        return stored

    @classmethod
    def from_dict(cls, stored: StoredSettings) -> "Settings":
        """Read what any version of lrlog has stored. Keys of later versions are passed over."""
        values = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        # Before version 0.4, a tag that the user chose showed only by not being the default.
        has_default_tag = stored.get("tag", DEFAULT_TAG) == DEFAULT_TAG
        values.setdefault("key_prefix", SHARED_PREFIX if has_default_tag else "")
        values["sees_checkpoints"] = "checkpoint" in stored
        if stored.get("checkpoint"):
            values["checkpoint"] = CheckpointRates(**stored["checkpoint"])
        values["optimizers"] = tuple(stored.get("optimizers", ()))
        evidence = stored.get("evidence", {})
        values["evidence"] = {tag: Evidence.from_dict(known) for tag, known in evidence.items()}
        values["findings"] = tuple(map(_finding_from, stored.get("findings", ())))
        return cls(**values)


def _finding_from(stored: Mapping[str, Any]) -> Finding:
    values = {name: stored[name] for name in Finding._fields}
    return Finding(**values, cause=stored.get("cause"))
