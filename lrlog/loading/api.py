"""`lrlog.read`, `lrlog.check` and `lrlog.explain`."""

from typing import Any

from lrlog.analysis.explaining import Explanation, explain_run
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import points_of
from lrlog.checks import check_run
from lrlog.common.arguments import whole
from lrlog.common.messages import log
from lrlog.loading.finding import Names, find_one, in_both_forms, with_points
from lrlog.points import Point


def read(source: Any, tags: Names = None, *, plan: bool = False) -> list[Point]:
    """The points of a run, in step order, without those that a resume overwrote.

    Args:
        source: A journal; any tool's table, JSON, event file or console text, or `-` for standard
            input; a TensorBoard folder or URL; `mlflow:<run id>`; a W&B run or its folder;
            `wandb:<entity>/<project>/<id>`; a sink that has `read`; or a folder with one run.
        tags: The series to read, which any tool may have logged. By default lrlog's, or where it
            has none, those that are named like a rate.
        plan: Read the curve that `plan=True` stored, and not the real one.
    """
    if plan:
        points, wanted = points_of(find_one(source, with_plan=True).plan), in_both_forms(tags)
        return [point for point in points if not wanted or point.tag in wanted]
    run = find_one(source, tags)
    try:
        return list(points_of(with_points(run, source, tags).curves))
    except ValueError as error:
        if run.names:
            log.warning("%s", error)
        return []


def check(source: Any, total_steps: int | None = None, *, tags: Names = None) -> list[Finding]:
    """The signs that a run's curve is not what was meant. Without a curve, it raises `ValueError`.

    Args:
        source: What `read` takes, or a list of points.
        total_steps: The run's full length in updates, where its log does not say.
        tags: As for `read`.
    """
    total = None if total_steps is None else whole("total_steps", total_steps, minimum=1)
    return check_run(with_points(find_one(source, tags), source, tags), total)


def explain(source: Any, tags: Names = None) -> dict[str, Explanation]:
    """For each of a run's rates, by its tag, the schedule that its points show.

    Args:
        source: What `check` takes.
        tags: As for `read`.
    """
    return explain_run(with_points(find_one(source, tags), source, tags))
