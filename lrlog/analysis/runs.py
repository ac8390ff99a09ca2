"""The model of a run: how it was configured, which rates were planned, and which were applied."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lrlog.analysis.curves import HELD, LINE, UNKNOWN, Curve, downsample, gather, surviving
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.settings import Settings
from lrlog.common.tags import belongs_to, is_rate
from lrlog.points import Point

# A stored time may be this many seconds early, because MLflow keeps times to the millisecond.
_TIME_ROUNDING = 0.001

# A complete run may lack one update in this many, because a gradient scaler skips a few.
_UPDATES_PER_SKIP = 100


@dataclass
class RunLog:
    """Everything that is known about one run.

    A reader returns a `RunLog`, and a live logger builds one from its `History`. Checking,
    comparing, explaining and drawing all work on it.

    Attributes:
        curves: The rates that were applied, by tag.
        settings: The settings of the run's loggers, in the order of writing.
        plan: The rates that were planned, by tag, if the reader was asked for them.
        overwritten: For each step and tag at which the run was resumed, the value that the
            attempt before had there.
        last_step: The latest update that is known to have happened, even if it has no point.
        thinned_until: The step before which the points have been downsampled.
        is_over: Whether the run has ended normally. A crashed run is not over.
        address: Where the run was read from.
        is_planned: Whether `curves` show what will happen, rather than what has happened.
        last_steps: In a live run, the `last_step` of each optimizer, by its tag prefix.
        names: If no series was found, the names that the log does have.
    """

    curves: dict[str, Curve]
    settings: Sequence[Settings] = ()
    plan: dict[str, Curve] = field(default_factory=dict)
    overwritten: dict[tuple[int, str], float] = field(default_factory=dict)
    last_step: int = -1
    thinned_until: int = 0
    is_over: bool = True
    address: str = ""
    is_planned: bool = False
    last_steps: Mapping[str, int] = field(default_factory=dict)
    names: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        written: Mapping[str, Curve],
        settings: Sequence[Settings] = (),
        plan: Mapping[str, Curve] | None = None,
    ) -> "RunLog":
        """Build a run from all that was written to one place.

        The place may hold several runs of a tag, of which only the latest is kept. Within that
        run, the points that a resume has overwritten are dropped.
        """
        start_times = _latest_start_times(settings)
        current = [entry for entry in settings if entry.time >= start_times.get(entry.tag, 0)]
        run = cls({}, current)
        for tag, curve in _curves_since(start_times, written):
            for step, value in _values_at_resumes(curve):
                run.overwritten[step, tag] = value
            run.curves[tag] = _with_gaps(surviving(curve), tag, run.segments(tag))
        for tag, curve in _curves_since(start_times, plan or {}):
            run.plan[tag] = surviving(curve)
        return run

    def __len__(self) -> int:
        return sum(map(len, self.curves.values()))

    @property
    def tags(self) -> list[str]:
        """The tags of all the series."""
        return list(self.curves)

    @property
    def rate_tags(self) -> list[str]:
        """The tags of the rates, or of the extras such as momentum if the run has only those."""
        return [tag for tag in self.curves if is_rate(tag)] or self.tags

    @property
    def latest_settings(self) -> Settings:
        """The settings that were written last, or the defaults if the log has none."""
        return self.settings[-1] if self.settings else Settings()

    @property
    def unit(self) -> str:
        """What the steps count. See `Settings.axis`."""
        return self.latest_settings.axis

    @property
    def is_in_epochs(self) -> bool:
        """Whether the steps count epochs."""
        return self.unit == "epoch"

    @property
    def total(self) -> int | None:
        """The run's full length, if it is known: as stated, or longer if the run went past that."""
        stated = self.latest_settings.total_steps
        if not stated:
            return stated  # None if the length is unknown, and 0 for a run without updates
        return max(stated, self.last_step + 1)

    @property
    def evidence(self) -> Evidence:
        """What is known about the scheduler, if all the curves belong to one optimizer.

        A schedule that was given to lrlog stores no evidence, so that is made from its length.
        """
        settings = self.latest_settings
        for prefix, evidence in settings.evidence.items():
            if all(belongs_to(prefix, tag) for tag in self.curves):
                return evidence
        end = settings.schedule_length
        has_schedule = bool(end) or self.is_driven
        if settings.optimizers or not has_schedule:
            return Evidence()
        start = max(-settings.schedule_shift, 0)
        length = end - start if end else end  # an endless schedule has no length
        return Evidence("The schedule", pace=1, length=length, start=start)

    @property
    def is_sparse(self) -> bool:
        """Whether the log says nothing about the updates between its points."""
        return not self.settings or gap_of(self.settings[-1]) == UNKNOWN

    @property
    def is_driven(self) -> bool:
        """Whether lrlog sets the rates from a schedule, up to the end of the run."""
        return bool(self.latest_settings.schedule) and self.latest_settings.drive_until is None

    @property
    def is_whole(self) -> bool:
        """Whether the run is over and has reached its stated length.

        Two shortfalls are forgiven: a few skipped updates, and the updates after the last point
        of a sparse log, which can be one fewer than its logging interval.
        """
        total = self.latest_settings.total_steps
        if not self.is_over or not total:
            return False
        forgiven = total // _UPDATES_PER_SKIP
        if self.is_sparse:
            longest = max(self.curves.values(), key=lambda curve: curve.steps[-1])
            step_before_last = longest.steps[-2] if len(longest) > 1 else -1
            forgiven += int(longest.steps[-1] - step_before_last) - 1
        return bool(self.last_step + 1 + forgiven >= total)

    def segments(self, tag: str) -> list[Settings]:
        """Return the settings of a series: one for its start and one for each resume, in order.

        A resume replaces the settings that began at its step or later.
        """
        segments: list[Settings] = []
        for settings in self.settings:
            if _covers(settings.tag, tag):
                segments = [kept for kept in segments if kept.first_step < settings.first_step]
                segments.append(settings)
        return segments

    def epoch_ends(self, tag: str) -> dict[int, int]:
        """Return, for each epoch that the series knows, the number of updates at its end."""
        curve = self.curves[tag]
        is_last_of_epoch = np.append(curve.epochs[1:] != curve.epochs[:-1], True)
        is_epoch_known = curve.epochs >= 0  # False for NaN
        ends = curve[is_last_of_epoch & is_epoch_known]
        return dict(zip(ends.epochs.astype(int).tolist(), (ends.steps + 1).tolist(), strict=True))


class History:
    """The curves of a run that is under way.

    Attributes:
        curves: The points that have been collected, by tag.
        pending: New points, which the owner appends and `collect` moves into `curves`.
        thinned_until: The step before which `thin` has downsampled the curves.
    """

    def __init__(self) -> None:
        self.curves: dict[str, Curve] = {}
        self.pending: list[Sequence[Any]] = []
        self.thinned_until = 0

    def collect(self) -> dict[str, Curve]:
        """Add the pending points to the curves, and return the curves."""
        for tag, new_points in gather([self.pending]).items():
            earlier = self.curves.get(tag)
            written = earlier.followed_by(new_points) if earlier else new_points
            self.curves[tag] = surviving(written)
        self.pending.clear()
        return self.curves

    def run(self, settings: Sequence[Settings], last_step: int, is_over: bool) -> RunLog:
        """Build a `RunLog` of the points that have been collected."""
        run = RunLog.of(self.curves, settings)
        return replace(run, last_step=last_step, thinned_until=self.thinned_until, is_over=is_over)

    def thin(self, limit: int = 16_000, to: int = 2000) -> None:
        """Downsample each curve of more than `limit` points to `to` points, to bound the memory."""
        for tag, curve in self.curves.items():
            if len(curve) > limit:
                kept = downsample(curve, to)
                self.curves[tag] = replace(kept, gaps=np.full(len(kept), UNKNOWN))
                self.thinned_until = int(curve.steps[-1])


def points_of(curves: Mapping[str, Curve]) -> Iterator[Point]:
    """Yield the points of all the curves, in step order."""
    return in_step_order(curve.points(tag) for tag, curve in curves.items())


def in_step_order(series: Iterable[Iterable[Point]]) -> Iterator[Point]:
    """Merge several series, each of which is in step order already."""
    return heapq.merge(*series, key=lambda point: point.step)


def gap_of(settings: Settings) -> float:
    """Return the value of `Curve.gaps` for points that were logged with these settings."""
    if settings.gaps or settings.on_change is False:
        return UNKNOWN
    if settings.on_change is True:
        return HELD
    if settings.on_change == "shape":
        return LINE
    return float(settings.on_change)


def are_rivals(first: Settings, second: Settings) -> bool:
    """Tell whether two loggers conflict: they log the same tag, in windows that overlap."""
    overlap_start = max(first.start_step or 0, second.start_step or 0)
    overlap_end = min(first.end_step or math.inf, second.end_step or math.inf)
    return first.tag == second.tag and overlap_start < overlap_end


def _covers(prefix: str | None, tag: str) -> bool:
    """Tell whether a logger's settings apply to a series. Without a prefix, they apply to all."""
    return belongs_to(prefix or tag, tag)


def _with_gaps(curve: Curve, tag: str, segments: Sequence[Settings]) -> Curve:
    """Fill in what the settings of each segment say about the updates between the points."""
    gaps = np.full(len(curve), UNKNOWN, np.float32)
    # The rates of layers are sampled now and then, whatever the settings say.
    is_sampled = "layer_rates" in tag.split("/")
    if not is_sampled:
        starts = np.searchsorted(curve.steps, [segment.first_step for segment in segments]).tolist()
        ends = [*starts[1:], len(curve)]
        for segment, start, end in zip(segments, starts, ends, strict=False):
            # The gap before a segment stays unknown: a killed process may have lost points there.
            gaps[start + 1 : end] = gap_of(segment)
    # A gap that was unknown already stays so, as after thinning, unless it has no update in it.
    gaps[curve.gaps == UNKNOWN] = UNKNOWN
    follows_directly = np.diff(curve.steps) == 1
    gaps[1:][follows_directly] = HELD
    return replace(curve, gaps=gaps)


def _latest_start_times(settings: Sequence[Settings]) -> dict[str | None, float]:
    """Return, by tag prefix, the time at which a run began that hides the runs before it.

    Loggers whose windows do not overlap share one run, which began with the earliest of them.
    """
    visible: list[Settings] = []
    for logger in settings:
        if logger.began is not None:
            visible = [other for other in visible if not are_rivals(logger, other)]
            visible.append(logger)
    start_times: dict[str | None, float] = {}
    for logger in visible:
        start_times[logger.tag] = min(logger.began or 0, start_times.get(logger.tag, math.inf))
    return start_times


def _curves_since(
    start_times: Mapping[str | None, float], written: Mapping[str, Curve]
) -> Iterator[tuple[str, Curve]]:
    """Yield each tag with the part of its curve that belongs to the latest run.

    That part begins at the first point that is late enough. All the points after it are kept,
    because the clock may have been set back during the run.
    """
    for tag, curve in written.items():
        times = [time for prefix, time in start_times.items() if _covers(prefix, tag)]
        is_late_enough = curve.times >= min(times, default=-math.inf) - _TIME_ROUNDING
        if is_late_enough.any():
            yield tag, curve[is_late_enough.argmax() :]


def _values_at_resumes(written: Curve) -> Iterator[tuple[int, float]]:
    """Yield each step that the series went back to, with the value that it had there before.

    That value is known only if the points on both sides of the step agree. A return to step 0 is
    left out, because that is a new run and not a resume.
    """
    resumes = np.flatnonzero(written.steps[1:] < written.steps[:-1]) + 1
    for start, resume in itertools.pairwise([0, *resumes.tolist()]):
        attempt = written[start:resume]
        step = int(written.steps[resume])
        next_point = min(int(np.searchsorted(attempt.steps, step)), len(attempt) - 1)
        next_value = attempt.values[next_point]
        if step and attempt.held_at(step) == next_value:
            yield step, float(next_value)
