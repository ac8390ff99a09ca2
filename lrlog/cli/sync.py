"""`lrlog sync`."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from lrlog.analysis.curves import batches
from lrlog.analysis.runs import RunLog, in_step_order, points_of
from lrlog.analysis.settings import Settings
from lrlog.cli import sources
from lrlog.common.credentials import redact
from lrlog.points import Point
from lrlog.readers.journal import JournalFile
from lrlog.sinks import trackers
from lrlog.sinks.base import Refused, Sink

_SAME_MOMENT = 0.0006  # seconds; MLflow rounds times to the millisecond


def sync(journal: Path, target: str) -> None:
    if not JournalFile.at(str(journal)):
        raise ValueError(f"{journal}, line 1: not a journal")
    if not (run := JournalFile(journal).read_run(None, True, sources.with_progress)).curves:
        raise ValueError(f"{journal} holds no points")
    try:
        sink = trackers.target(target)
        there = sink.read_run(None, True, sources.with_progress)
        sink.open()
        known = list(map(_identity, there.settings))
        for settings in run.settings:
            if _identity(settings) not in known:
                sink.write_settings(settings.to_dict())
        if run.plan and not there.plan:
            sink.write_plan(list(points_of(run.plan)))
        delivered = _deliver(run, there, sink)
        sink.write_held(True)
        sink.close()
    except Refused as error:
        raise ValueError(f"cannot deliver to {target}: {error}") from error
    place = sink.run_address() if target.endswith(":new") else target
    click.echo(f"delivered {delivered} of {len(run)} points to {redact(str(place))}")


def _identity(settings: Settings) -> tuple[object, ...]:
    return settings.tag, settings.first_step, settings.began


def _deliver(run: RunLog, there: RunLog, sink: Sink) -> int:
    """Returns how many of the journal's points were missing."""
    missing = 0

    def owed(tag: str) -> Iterator[Point]:
        # TensorBoard drops a series' later points when its step goes back, so all after the first
        # that was missing are sent again. MLflow ignores a point that it already has.
        nonlocal missing
        own = run.curves[tag]
        steady = replace(own, times=np.maximum.accumulate(own.times))  # even if the clock was not
        stored = there.curves[tag].points(tag) if tag in there.curves else ()
        merged = _merged(stored, steady.points(tag))
        for point, is_new in itertools.dropwhile(lambda entry: not entry[1], merged):
            missing += is_new
            yield point

    points, size = in_step_order(map(owed, run.tags)), min(sink.batch_size, Sink.batch_size)
    for batch in sources.with_progress(batches(points, size), "delivering"):
        sink.write(batch)
    return missing


def _merged(there: Iterable[Point], journal: Iterable[Point]) -> Iterator[tuple[Point, bool]]:
    """One series as if all had arrived in time, and whether each point is new to the tracker.

    A point that is older than one at an earlier step belongs to an attempt that was abandoned.
    """
    both = ((p, False) for p in there), ((p, True) for p in journal)
    in_order = heapq.merge(*both, key=lambda entry: entry[0].step)
    newest = -math.inf
    for _, rivals in itertools.groupby(in_order, lambda entry: entry[0].step):
        (point, is_new), *others = rivals
        for own, _ in others:
            ahead = own.wall_time - point.wall_time
            if ahead > _SAME_MOMENT or (ahead > -_SAME_MOMENT and _differ(own.value, point.value)):
                point, is_new = own, True
        if point.wall_time >= newest - _SAME_MOMENT:
            newest = max(newest, point.wall_time)
            yield point, is_new


def _differ(own: float, stored: float) -> bool:
    """Beyond what float32 does, or a database that has no infinity."""
    return math.isfinite(own) and not math.isclose(own, stored, rel_tol=2e-7, abs_tol=1e-37)
