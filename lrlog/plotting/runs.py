"""Builds the chart of one or more runs."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lrlog.analysis.curves import Floats, Ints, downsample
from lrlog.analysis.explaining import explain_run
from lrlog.analysis.runs import RunLog
from lrlog.charts.chart import Chart
from lrlog.common.credentials import redact
from lrlog.loading import finding, pipes
from lrlog.loading.locating import Source
from lrlog.plotting.lines import MAX_POINTS, NamedCurve, lines_of, sample_schedule
from lrlog.readers.base import Progress

# A run with many series shares this many points among them, so that memory does not grow with it.
_POINTS_PER_RUN = 10 * MAX_POINTS
_MIN_POINTS = 300  # That is about one for each column of dots in a terminal.

_MAX_FITTED_SERIES = 4  # With its fit, each series takes two of the ten places in the key.


@dataclass(frozen=True)
class PlotOptions:
    """The options that `lrlog.plot` and the command share. `lrlog.plot` describes them."""

    tags: Collection[str] = ()
    epochs: bool = False
    steps_per_epoch: float | None = None
    log: bool = False


@dataclass(frozen=True)
class _RunToDraw:
    """What is kept of a run until all runs are read: its name, its axis and its thinned curves."""

    name: str
    x_label: str
    curves: list[NamedCurve]


def chart_of_runs(
    sources: Sequence[Source], options: PlotOptions, progress: Progress = iter
) -> Chart:
    """Read every run at each of `sources`, and put their curves on one chart.

    Args:
        sources: Anything that `lrlog.read` takes. A folder may hold several runs.
        options: What to draw.
        progress: Wraps the batches that are read, so that a command can show a progress bar.
    """
    runs: list[_RunToDraw] = []
    with pipes.keeping_copies():  # The check of the tags may read standard input a second time.
        for position, source in enumerate(sources, start=1):
            runs += _read_source(source, position, options, progress)
        _check_tags_were_found(runs, sources[0], options.tags)

    x_labels = sorted({run.x_label for run in runs})
    if len(x_labels) > 1:
        raise ValueError(
            f"The runs have different axes: {' and '.join(x_labels)}. To draw all of them against "
            "epochs, give --epochs, or epochs=True in Python."
        )

    curves = []
    for run in runs:
        for tag, curve in run.curves:
            label = f"{run.name}: {tag}" if len(runs) > 1 else tag
            curves.append(NamedCurve(label, curve))
    return Chart(lines_of(curves), x_labels[0], options.log)


def _read_source(
    source: Source, position: int, options: PlotOptions, progress: Progress
) -> list[_RunToDraw]:
    """Read the runs at a source. A lone run gets the source's name, and others their addresses."""
    source_name = _name_of_source(source, position)
    runs = []
    for found in finding.find(source, options.tags, progress=progress):
        run = finding.with_points(found, source, options.tags)
        runs.append(_prepare(run, source_name, options))
    if len(runs) == 1:
        return [replace(runs[0], name=source_name)]
    return runs


def _name_of_source(source: Source, position: int) -> str:
    if isinstance(source, str | os.PathLike):
        return redact(os.fspath(source))
    return f"run {position}"


def _prepare(run: RunLog, source_name: str, options: PlotOptions) -> _RunToDraw:
    """Thin a run's curves, convert them to epochs if asked, and add the fits of a sparse log."""
    limit = max(min(_POINTS_PER_RUN // len(run.curves), MAX_POINTS), _MIN_POINTS)
    curves = []
    for tag, whole_curve in run.curves.items():
        curve = downsample(whole_curve, limit)
        if options.epochs and not run.is_in_epochs:
            epochs = _in_epochs(curve.steps, run, tag, options.steps_per_epoch, source_name)
            curve = replace(curve, steps=epochs)  # type: ignore[arg-type]  # It is only drawn.
        curves.append(NamedCurve(tag, curve))

    shows_fits = run.is_sparse and len(run.curves) <= _MAX_FITTED_SERIES and not options.epochs
    if shows_fits:
        curves += _fitted_curves(run)

    short_name = run.address.removeprefix("tensorboard:").removeprefix(f"{Path.cwd()}/")
    x_label = "epoch" if options.epochs else run.unit.replace("update", "step")
    return _RunToDraw(redact(short_name), x_label, curves)


def _in_epochs(
    steps: Ints, run: RunLog, tag: str, steps_per_epoch: float | None, source_name: str
) -> Floats:
    """Convert steps to epochs, by the given length of an epoch or by the epochs in the log."""
    if steps_per_epoch:
        return steps / steps_per_epoch

    end_by_epoch = run.epoch_ends(tag)  # Each end is the step after the epoch's last point.
    last_point_has_epoch = steps[-1] < max(end_by_epoch.values(), default=0)
    if not last_point_has_epoch:
        raise ValueError(
            f"{source_name} does not store epochs. For the length of an epoch, give "
            "--steps-per-epoch, or steps_per_epoch= in Python."
        )
    end_steps = list(end_by_epoch.values())
    epochs_done = [epoch + 1 for epoch in end_by_epoch]
    if len(end_steps) > 1:
        # The last epoch may have been cut short, so it is taken to be as long as the others.
        mean_length = end_steps[-2] / epochs_done[-2]
        end_steps[-1] = max(end_steps[-1], math.ceil(end_steps[-2] + mean_length))
    return np.interp(steps, [0, *end_steps], [0, *epochs_done])


def _fitted_curves(run: RunLog) -> Iterator[NamedCurve]:
    """Yield the schedule that explains each series with gaps, over the steps that it covers."""
    for tag, explanation in explain_run(run).items():
        steps = run.curves[tag].steps
        has_gaps = (np.diff(steps) > 1).any()
        if explanation.schedule and has_gaps:
            fit = sample_schedule(explanation.schedule, int(steps[-1]) + 1, MAX_POINTS)
            yield NamedCurve(f"{tag}, fitted ({explanation.shape})", fit[fit.steps >= steps[0]])


def _check_tags_were_found(runs: list[_RunToDraw], source: Source, tags: Collection[str]) -> None:
    """Raise the error that lists a log's names, if no run has a series that was asked for."""
    found_tags = {named.label for run in runs for named in run.curves}
    for tag in sorted(tags):
        if not finding.in_both_forms(tag) & found_tags:
            # Read for this tag alone, the run has no curve, so `with_points` raises that error.
            empty_run = next(finding.find(source, [tag]))
            finding.with_points(empty_run, source, [tag])
