"""`lrlog.plot`."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from lrlog.common.arguments import flag, positive
from lrlog.common.messages import suggesting
from lrlog.common.packages import needs_extra
from lrlog.loading.locating import Source
from lrlog.plotting.runs import PlotOptions, chart_of_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@suggesting
def plot(
    source: Source,
    *more_sources: Source,
    tags: str | Collection[str] | None = None,
    epochs: bool = False,
    steps_per_epoch: float | None = None,
    log: bool = False,
    out: str | os.PathLike[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rates of one or more runs, as the command `lrlog plot` does.

    A notebook shows the picture below the cell. In a script, pass `out=`, or call
    `matplotlib.pyplot.show()`. This function needs the `plot` extra.

    Args:
        source: Anything that `lrlog.check` takes, such as a logger or the path of a log. A folder
            may hold several runs.
        *more_sources: Further runs for the same chart.
        tags: The series to draw. The default is the same as for `lrlog.read`.
        epochs: Whether the x axis counts epochs instead of steps.
        steps_per_epoch: The updates in an epoch, for `epochs=True` and a log that stores no epochs.
        log: Whether to use a log scale for the rate.
        out: A file in which to save the picture as well, such as `"rate.png"` or `"rate.svg"`.
        ax: The Matplotlib axes to draw on. The default is those of a new pyplot figure.

    Returns:
        The axes that hold the chart.
    """
    with needs_extra("plot"):
        from matplotlib import pyplot
    from lrlog.charts import picture

    if _is_list_of_paths(source):
        raise TypeError(
            "lrlog.plot reads a list as the points of one run, but this list holds paths. "
            "Pass each run as an argument of its own, as in lrlog.plot(*paths)."
        )
    if steps_per_epoch is not None:
        steps_per_epoch = positive("steps_per_epoch", steps_per_epoch)
    options = PlotOptions(
        tags=[tags] if isinstance(tags, str) else list(tags or ()),
        epochs=flag("epochs", epochs),
        steps_per_epoch=steps_per_epoch,
        log=flag("log", log),
    )
    # The runs are read first, so that an error leaves no empty figure for a notebook to show.
    chart = chart_of_runs([source, *more_sources], options)

    if ax is None:
        _, ax = pyplot.subplots(**picture.figure_options(chart))
    picture.draw(chart, ax)
    if out is not None:
        picture.save(ax.figure.figure, out)  # The figure of a subfigure is the whole picture.
    return ax


def _is_list_of_paths(source: object) -> bool:
    if not isinstance(source, list | tuple):
        return False
    return any(isinstance(item, str | os.PathLike) for item in source)
