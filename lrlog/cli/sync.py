"""`lrlog sync`, which delivers the points of a journal that a tracker is missing."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from lrlog.analysis.curves import batches
from lrlog.analysis.runs import RunLog, points_of
from lrlog.analysis.settings import Settings
from lrlog.cli import sources
from lrlog.common.credentials import redact
from lrlog.points import Point
from lrlog.readers.base import Readable
from lrlog.readers.journal import JournalFile
from lrlog.sinks import trackers
from lrlog.sinks.base import Refused, Sink

_TIME_TOLERANCE = 0.0006  # Seconds. MLflow rounds a time to the nearest millisecond.
# TensorBoard stores float32, which has a precision of 1.2e-7 and normal values down to 1.2e-38.
_RELATIVE_TOLERANCE = 2e-7
_ABSOLUTE_TOLERANCE = 1e-37


class _Entry(NamedTuple):
    """A point, and whether the tracker lacks it."""

    point: Point
    is_missing: bool


def sync(journal: Path, target: str) -> None:
    """Send what `target` lacks of the journal's settings, plan and points, and print the count."""
    run = _read_journal(journal)
    try:
        sink = trackers.target(target)
        stored = _read_all(sink)
        sink.open()
        _deliver_settings(run, stored, sink)
        if run.plan and not stored.plan:
            sink.write_plan(list(points_of(run.plan)))
        delivered = _deliver_points(run, stored, sink)
        sink.write_held(True)
        sink.close()
    except Refused as refusal:
        raise ValueError(f"The journal cannot be delivered to {target}. {refusal}") from refusal
    # For `mlflow:new`, the user needs to learn which run was made.
    place = sink.run_address() if target.endswith(":new") else target
    click.echo(f"delivered {delivered} of {len(run)} points to {redact(str(place))}")


def _read_all(source: Readable) -> RunLog:
    return source.read_run(tags=None, with_plan=True, progress=sources.with_progress)


def _read_journal(journal: Path) -> RunLog:
    if not JournalFile.at(str(journal)):
        raise ValueError(
            f"{journal} is not a journal, judging by its first lines. Give a file that lrlog "
            "wrote, such as one in lrlog_runs/."
        )
    run = _read_all(JournalFile(journal))
    if not run.curves:
        raise ValueError(f"{journal} holds no points, so there is nothing to deliver.")
    return run


def _deliver_settings(run: RunLog, stored: RunLog, sink: Sink) -> None:
    known = {_identity(settings) for settings in stored.settings}
    for settings in run.settings:
        if _identity(settings) not in known:
            sink.write_settings(settings.to_dict())


def _identity(settings: Settings) -> tuple[object, ...]:
    """Return what tells one logger's settings from another's."""
    return settings.tag, settings.first_step, settings.began


def _deliver_points(run: RunLog, stored: RunLog, sink: Sink) -> int:
    """Write the points that the tracker needs, and return how many of them it was missing."""
    all_series = [_entries_to_send(run, stored, tag) for tag in run.tags]
    entries = heapq.merge(*all_series, key=_step_of)
    batch_size = min(sink.batch_size, Sink.batch_size)  # Small batches keep the progress moving.
    missing = 0
    for batch in sources.with_progress(batches(entries, batch_size), "delivering"):
        sink.write([entry.point for entry in batch])
        missing += sum(entry.is_missing for entry in batch)
    return missing


def _entries_to_send(run: RunLog, stored: RunLog, tag: str) -> Iterator[_Entry]:
    """Return one series, from the first point that the tracker is missing.

    TensorBoard drops a series' later points when its step goes back, so the later points that it
    has are sent again. MLflow's sink leaves out those that its run has.
    """
    curve = run.curves[tag]
    # The times decide which attempt is the latest, so they must not follow a clock that went back.
    curve = replace(curve, times=np.maximum.accumulate(curve.times))
    stored_points = stored.curves[tag].points(tag) if tag in stored.curves else ()
    entries = _merge(stored_points, curve.points(tag))
    return itertools.dropwhile(lambda entry: not entry.is_missing, entries)


def _merge(stored_points: Iterable[Point], journal_points: Iterable[Point]) -> Iterator[_Entry]:
    """Yield a series as the tracker would have it, if every point had arrived in time.

    Where both have a point at one step, the newer one wins. If a point is older than one at a
    lower step, a resume went back and abandoned the attempt that it belongs to, so it is left out.
    """
    stored_entries = (_Entry(point, is_missing=False) for point in stored_points)
    journal_entries = (_Entry(point, is_missing=True) for point in journal_points)
    # At equal steps, `merge` yields the stored entry first.
    in_step_order = heapq.merge(stored_entries, journal_entries, key=_step_of)
    newest_time = -math.inf
    for _, same_step in itertools.groupby(in_step_order, _step_of):
        winner, *others = same_step
        for entry in others:
            if _replaces(entry.point, winner.point):
                winner = entry
        if winner.point.wall_time >= newest_time - _TIME_TOLERANCE:
            newest_time = max(newest_time, winner.point.wall_time)
            yield winner


def _step_of(entry: _Entry) -> int:
    return entry.point.step


def _replaces(journal_point: Point, stored_point: Point) -> bool:
    """Return whether the journal's point is later, or as late and has another value."""
    seconds_later = journal_point.wall_time - stored_point.wall_time
    if abs(seconds_later) > _TIME_TOLERANCE:
        return seconds_later > 0
    if not math.isfinite(journal_point.value):
        # The values cannot be compared: NaN equals nothing, and MLflow's databases store a large
        # number in place of infinity.
        return False
    return not math.isclose(
        journal_point.value,
        stored_point.value,
        rel_tol=_RELATIVE_TOLERANCE,
        abs_tol=_ABSOLUTE_TOLERANCE,
    )
