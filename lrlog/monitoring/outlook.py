"""What the adapters have said about the run ahead: its length, its schedules and its schedulers."""

from dataclasses import replace

from lrlog.analysis.evidence import Evidence
from lrlog.analysis.settings import Settings
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.info import ScheduleInfo


class Outlook:
    """Gathers each `ScheduleInfo`, and fills in the settings that follow from them.

    Args:
        options: The logger's options.
        total_steps: A trainer's estimate of the run's length.

    Attributes:
        total_steps: The run's length, as the user gave it or the trainer first estimated it.
    """

    def __init__(self, options: Options, total_steps: int | None) -> None:
        self.total_steps = options.total_steps or total_steps
        self._options = options
        self._schedules: dict[str, BoundSchedule] = {}  # By the first tag that each one drives.
        self._scheduler_length: int | None = None  # Of the longest schedule that is not lrlog's.
        self._evidence: dict[str, Evidence] = {}

    def add(self, info: ScheduleInfo) -> None:
        """Take in what an adapter knows."""
        if info.driven:
            first_tag = next(iter(info.driven))
            self._schedules = self._schedules | {first_tag: info.driven[first_tag].bound}
            return
        if info.length:
            self._scheduler_length = max(self._scheduler_length or 0, info.length)
        self._evidence = self._evidence | dict(info.evidence)

    def with_lengths(self, settings: Settings) -> Settings:
        """Return the settings with the lengths as they are estimated now, and the evidence."""
        schedules = self._schedules.values()
        totals = [schedule.run_length.total_steps for schedule in schedules]
        lengths = [self._scheduler_length, *(schedule.length for schedule in schedules)]
        known_lengths = [length for length in lengths if length is not None]
        return replace(
            settings,
            steps_per_epoch=self._options.steps_per_epoch,
            total_steps=max(filter(None, totals), default=self.total_steps),
            schedule_length=max(known_lengths, default=None),
            evidence=self._evidence,
        )

    def with_schedule(self, settings: Settings) -> Settings:
        """Return the settings with a description of the lrlog schedule that sets the rate."""
        if not self._schedules:
            return settings
        descriptions = {tag: schedule.description() for tag, schedule in self._schedules.items()}
        first, *others = descriptions.values()
        are_all_alike = all(other == first for other in others)
        latest = list(self._schedules.values())[-1]
        return replace(
            settings,
            schedule=first if are_all_alike else descriptions,
            schedule_shift=latest.shift,
            relative=latest.relative,
            drive_until=None if self._options.drive_until is None else latest.end - 1,
        )
