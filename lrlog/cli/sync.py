"""`lrlog sync`."""

import math
import sys
from pathlib import Path

import click

import lrlog
from lrlog.points import Point, surviving
from lrlog.sinks.base import Refused, Sink, TrainerRuns
from lrlog.sinks.journal import read_journal


def sync(journal: Path, target: str) -> None:
    tracker, _, name = target.partition(":")
    if tracker not in _PLANNERS or not name:
        raise ValueError(
            f"--to must be tensorboard:DIR, mlflow:RUN_ID or wandb:PROJECT, got {target!r}"
        )
    if not (points := surviving(read_journal(journal))):
        raise ValueError(f"{journal} holds no points")
    try:
        sink, to_write, missing = _PLANNERS[tracker](name, points)
        sink.open()
        starts = range(0, len(to_write), sink._batch_size)
        with click.progressbar(
            starts, label=f"to {tracker}", file=sys.stderr, hidden=not sys.stderr.isatty()
        ) as bar:
            for start in bar:
                sink.write(to_write[start : start + sink._batch_size])
        sink.close()
    except Refused as error:
        raise ValueError(f"cannot deliver to {target}: {error}") from error
    if target == "mlflow:new":
        target = f"mlflow:{getattr(sink, 'run_id', name)}"
    click.echo(f"delivered {missing} of {len(points)} points to {target}")


def _tensorboard(folder: str, points: list[Point]) -> tuple[Sink, list[Point], int]:
    from lrlog.integrations.tensorboard.reading import read_run

    sink = lrlog.TensorBoardSink(folder)
    there = surviving(read_run(sink.log_dir, None))
    missing = _missing(points, there)
    # TensorBoard drops a series' later points when its step goes back, so those are sent again.
    first = {point.tag: point.step for point in reversed(missing)}
    later = [point for point in there if point.step >= first.get(point.tag, math.inf)]
    return sink, _merged(later + missing), len(missing)


def _mlflow(run_id: str, points: list[Point]) -> tuple[Sink, list[Point], int]:
    from lrlog.integrations.mlflow.reading import is_key_taken, read_run

    if run_id == "new":
        return lrlog.MLflowSink(), points, len(points)
    missing = _missing(points, surviving(read_run(run_id, None)))
    sink = lrlog.MLflowSink(run_id)
    sink._fit_in(TrainerRuns(logs_rate_to_mlflow=is_key_taken(run_id)))
    return sink, missing, len(missing)


def _wandb(project: str, points: list[Point]) -> tuple[Sink, list[Point], int]:
    return lrlog.WandbSink(project=project), points, len(points)


_PLANNERS = {"tensorboard": _tensorboard, "mlflow": _mlflow, "wandb": _wandb}


def _missing(points: list[Point], there: list[Point]) -> list[Point]:
    """The points that are not there, but for those that a later resume has overwritten."""
    values = {(point.tag, point.step): point.value for point in there}

    def is_there(point: Point) -> bool:
        value = values.get((point.tag, point.step))
        if value is None or not math.isfinite(point.value):
            return value is not None and not math.isfinite(value)
        return math.isclose(value, point.value, rel_tol=2e-7, abs_tol=1e-37)  # float32

    absent = [point for point in points if not is_there(point)]
    kept = set(map(id, _merged(there + absent)))
    return [point for point in absent if id(point) in kept]


def _merged(points: list[Point]) -> list[Point]:
    """As if all had arrived in time. MLflow keeps times to the millisecond."""
    return surviving(sorted(points, key=lambda p: (round(p.wall_time * 1000), p.step)))
