"""The one model of a run: what was configured, what is planned, and what was applied."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lrlog.analysis.curves import LINE, UNKNOWN, Curve, downsample, gather, surviving
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.settings import Settings
from lrlog.common.tags import belongs_to, is_rate
from lrlog.points import Point

_ROUNDING = 0.001  # seconds; MLflow keeps times to the millisecond


@dataclass
class RunLog:
    """What a reader returns and a recorder keeps. Checking, comparing and drawing all take it.

    Attributes:
        curves: By tag, the rates that were applied.
        settings: In the order of writing.
        plan: By tag, the rates that were planned, if they were asked for.
        overwritten: By step and tag, the value that a resume found where it began.
        last_step: Of the latest update that is known, with a point or without.
        thinned_until: The step before which its points have been downsampled.
        is_over: Whether it has ended, and not in a crash.
        is_planned: Whether its curves are what will happen, and not what has.
        last_steps: As `last_step`, for each optimizer of a live run, by its prefix.
        names: Where no series was found, the names that the log has.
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
        """From all that was written: the latest run of each tag, and its latest attempt."""
        began = _beginnings(settings)
        run = cls({}, [it for it in settings if it.time >= began.get(it.tag, 0)])
        for tag, curve in _since(began, written):
            run.overwritten |= {(step, tag): value for step, value in _overwritten(curve)}
            run.curves[tag] = run._with_gaps(tag, surviving(curve))
        run.plan = {tag: surviving(curve) for tag, curve in _since(began, plan or {})}
        return run

    def __len__(self) -> int:
        return sum(map(len, self.curves.values()))

    @property
    def tags(self) -> list[str]:
        return list(self.curves)

    @property
    def rate_tags(self) -> list[str]:
        """Without the extras, unless those are all that was asked for."""
        return [tag for tag in self.curves if is_rate(tag)] or self.tags

    @property
    def latest_settings(self) -> Settings:
        """The settings that were written last, or the defaults if the log has none."""
        return self.settings[-1] if self.settings else Settings()

    @property
    def unit(self) -> str:
        """What its steps count: an update, or in another tool's log an epoch, timestep or row."""
        return self.latest_settings.axis

    @property
    def is_in_epochs(self) -> bool:
        return self.unit == "epoch"

    @property
    def total(self) -> int | None:
        """The step at which it is meant to end."""
        total = self.latest_settings.total_steps
        return total and max(total, self.last_step + 1)

    @property
    def evidence(self) -> Evidence:
        """Of one optimizer's rates. lrlog's own schedules give only a length."""
        for prefix, evidence in self.latest_settings.evidence.items():
            if all(belongs_to(prefix, tag) for tag in self.curves):
                return evidence
        end = self.latest_settings.schedule_length
        start = -min(self.latest_settings.schedule_shift, 0)
        if self.latest_settings.optimizers or not (end or self.is_driven):
            return Evidence()
        return Evidence("The schedule", pace=1, length=end and end - start, start=start)

    @property
    def is_sparse(self) -> bool:
        return not self.settings or gap_of(self.settings[-1]) == UNKNOWN

    @property
    def is_driven(self) -> bool:
        return bool(self.latest_settings.schedule) and self.latest_settings.drive_until is None

    @property
    def is_whole(self) -> bool:
        """Skipped updates leave a whole run a little short, and a sparse log ends at a multiple."""
        total = self.latest_settings.total_steps or math.inf
        steps = max((curve.steps for curve in self.curves.values()), key=lambda it: it[-1])
        unseen = np.diff(steps[-2:], prepend=-1)[-1] - 1 if self.is_sparse else 0
        return self.is_over and bool(self.last_step + 1 + total // 100 + unseen >= total)

    def segments(self, tag: str) -> list[Settings]:
        """The settings of a series, one for each time that it was begun or resumed, in order."""
        kept: list[Settings] = []
        for own in self.settings:
            if belongs_to(own.tag or tag, tag):
                kept = [it for it in kept if it.first_step < own.first_step] + [own]
        return kept

    def epoch_ends(self, tag: str) -> dict[int, int]:
        """For each epoch that the series knows of, the number of updates at its end."""
        curve = self.curves[tag]
        ends = curve[np.append(curve.epochs[1:] != curve.epochs[:-1], True) & (curve.epochs >= 0)]
        return dict(zip(ends.epochs.astype(int).tolist(), (ends.steps + 1).tolist(), strict=True))

    def _with_gaps(self, tag: str, curve: Curve) -> Curve:
        gaps, segments = np.full(len(curve), UNKNOWN, np.float32), self.segments(tag)
        starts = np.searchsorted(curve.steps, [it.first_step for it in segments]).tolist()
        if "layer_rates" not in tag.split("/"):  # those are sampled
            for own, start, end in zip(segments, starts, [*starts[1:], None], strict=False):
                gaps[start + 1 : end] = gap_of(own)  # before it, a kill may have cost some points
        gaps[curve.gaps == UNKNOWN] = UNKNOWN
        gaps[1:][np.diff(curve.steps) == 1] = 0
        return replace(curve, gaps=gaps)


class History:
    """The curves of a run that is under way. `thin` keeps its memory bounded."""

    def __init__(self) -> None:
        self.curves: dict[str, Curve] = {}
        self.pending: list[Sequence[Any]] = []
        self.thinned_until = 0

    def collect(self) -> dict[str, Curve]:
        """Take in the points that are `pending`, and return the curves so far."""
        for tag, curve in gather([self.pending]).items():
            earlier = self.curves.get(tag)
            self.curves[tag] = surviving(earlier.followed_by(curve) if earlier else curve)
        self.pending.clear()
        return self.curves

    def run(self, settings: Sequence[Settings], last_step: int, is_over: bool) -> RunLog:
        """Of the points that have been collected."""
        run = RunLog.of(self.curves, settings)
        return replace(run, last_step=last_step, thinned_until=self.thinned_until, is_over=is_over)

    def thin(self, limit: int = 16_000, to: int = 2000) -> None:
        """Downsample each curve that has more than `limit` points."""
        for tag, curve in self.curves.items():
            if len(curve) > limit:
                kept, self.thinned_until = downsample(curve, to), int(curve.steps[-1])
                self.curves[tag] = replace(kept, gaps=np.full(len(kept), UNKNOWN))


def points_of(curves: Mapping[str, Curve]) -> Iterator[Point]:
    return in_step_order(curve.points(tag) for tag, curve in curves.items())


def in_step_order(series: Iterable[Iterable[Point]]) -> Iterator[Point]:
    return heapq.merge(*series, key=lambda point: point.step)


def gap_of(settings: Settings) -> float:
    """What a log that was made with these settings says of the updates between its points."""
    change = False if settings.gaps else settings.on_change
    if isinstance(change, bool):
        return 0.0 if change else UNKNOWN
    return LINE if change == "shape" else float(change)


def are_rivals(one: Settings, other: Settings) -> bool:
    """Whether two loggers' settings are for the same steps of the same series."""
    start = max(it.start_step or 0 for it in (one, other))
    end = min(it.end_step or math.inf for it in (one, other))
    return one.tag == other.tag and start < end


def _beginnings(settings: Sequence[Settings]) -> dict[Any, float]:
    """By tag, when the latest run began, if it hides another. Separate windows share one run."""
    latest: list[Settings] = []
    for own in settings:
        if own.began is not None:
            latest = [other for other in latest if not are_rivals(own, other)] + [own]
    return {it.tag: it.began or 0 for it in sorted(latest, key=lambda it: -(it.began or 0))}


def _since(began: Mapping[str, float], written: Mapping[str, Curve]) -> Iterator[tuple[str, Curve]]:
    """Each curve from its first point in the latest run on, whatever the clock did later."""
    for tag, curve in written.items():
        times = (time for prefix, time in began.items() if belongs_to(prefix, tag))
        if (is_later := curve.times >= min(times, default=-math.inf) - _ROUNDING).any():
            yield tag, curve[is_later.argmax() :]


def _overwritten(written: Curve) -> Iterator[tuple[int, float]]:
    """Where it went back to a step, at which the attempt before had a known value."""
    resumes = (np.flatnonzero(written.steps[1:] < written.steps[:-1]) + 1).tolist()
    for start, end in itertools.pairwise([0, *resumes]):
        attempt, step = written[start:end], int(written.steps[end])
        after = attempt.values[min(np.searchsorted(attempt.steps, step), len(attempt) - 1)]
        if step and attempt.held_at(step) == after:  # from 0, it is another run
            yield step, float(after)
