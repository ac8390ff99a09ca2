"""The public functions `lrlog.read`, `lrlog.check` and `lrlog.explain`."""

from lrlog.analysis.explaining import Explanation, explain_run
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import points_of
from lrlog.checks import check_run
from lrlog.common.arguments import whole
from lrlog.common.messages import log
from lrlog.loading.finding import Names, find_one, in_both_forms, no_curve_message, with_points
from lrlog.loading.locating import Source
from lrlog.points import Point


def read(source: Source, tags: Names = None, *, plan: bool = False) -> list[Point]:
    """Return the points of a run in step order, without those that a resume overwrote.

    If the log has no curve, the list is empty. A warning then lists any names that the log has.

    Args:
        source: Where the run is. This may be a journal, or a logger or callback that writes one;
            any tool's table, JSON, event file, console text or notebook; `-` for standard input;
            a TensorBoard folder or URL; `mlflow:<run id>`; a W&B run, its folder or
            `wandb:<entity>/<project>/<id>`; a sink that has `read`; or a folder with one run.
        tags: The series to read, which any tool may have logged. By default these are lrlog's or,
            in a log without them, those that are named like a rate.
        plan: Whether to read the curve that `plan=True` stored, and not the real one.
    """
    if plan:
        points = points_of(find_one(source, with_plan=True).plan)
        wanted = in_both_forms(tags)
        return [point for point in points if not wanted or point.tag in wanted]

    run = find_one(source, tags)
    if not run.curves and run.names:
        log.warning("%s", no_curve_message(run, source, tags))
    return list(points_of(run.curves))


def check(source: Source, total_steps: int | None = None, *, tags: Names = None) -> list[Finding]:
    """Return the signs that a run's curve is not the one that was meant.

    Args:
        source: Anything that `read` takes, or a list of points.
        total_steps: The run's full length in updates, if its log does not say.
        tags: The series to check, as for `read`.

    Raises:
        ValueError: The source has no curve, so that nothing could be checked.
    """
    if total_steps is not None:
        total_steps = whole("total_steps", total_steps, minimum=1)
    run = with_points(find_one(source, tags), source, tags)
    return check_run(run, total_steps)


def explain(source: Source, tags: Names = None) -> dict[str, Explanation]:
    """Describe the schedule that each of a run's rates shows, and return the results by tag.

    Args:
        source: Anything that `read` takes, or a list of points.
        tags: The series to describe, as for `read`.

    Raises:
        ValueError: The source has no curve.
    """
    run = with_points(find_one(source, tags), source, tags)
    return explain_run(run)
