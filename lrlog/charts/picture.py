"""Draws a chart with Matplotlib."""

import io
import os
from typing import Any

from lrlog.charts.chart import Chart, Line
from lrlog.common.packages import needs_extra

with needs_extra("plot"):
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_DOTS_PER_INCH = 150
_GREY = "0.8"
_MAX_LABEL_LENGTH = 59  # A longer label would squeeze the curves out of the picture.
_MAX_LINES_WITH_KEY_INSIDE = 3

# The first lines are drawn wider, so that curves that nearly agree all stay in sight.
_WIDE = 4.0
_MEDIUM = 2.8
_THIN = 1.6


def figure_options(chart: Chart) -> dict[str, Any]:
    """Return the arguments for a figure with room for the chart and its key."""
    has_key_beside = len(chart.lines) > _MAX_LINES_WITH_KEY_INSIDE
    return {"figsize": (10 if has_key_beside else 7, 3.5), "layout": "constrained"}


def draw_on_new_figure(chart: Chart) -> Figure:
    """Draw on a figure that pyplot does not know, so that no window or notebook shows it."""
    figure = Figure(**figure_options(chart))
    draw(chart, figure.add_subplot())
    return figure


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure to a file, in the format that the end of its name stands for."""
    figure.savefig(path, dpi=_DOTS_PER_INCH)


def as_svg(chart: Chart) -> str:
    """Return the chart as the text of an SVG file."""
    text = io.StringIO()
    draw_on_new_figure(chart).savefig(text, format="svg")
    return text.getvalue()


def draw(chart: Chart, axes: Axes) -> None:
    """Draw the chart on `axes`. Lines that are there already keep their place in the key."""
    earlier_handles, _ = axes.get_legend_handles_labels()
    named_lines = chart.lines_in_key()
    unnamed_lines = [line for line in chart.lines if line not in named_lines]
    for line in unnamed_lines:
        axes.plot(line.x, line.y, color=_GREY, linewidth=0.5)
        axes.plot(line.dot_x, line.dot_y, ".", color=_GREY)
    new_handles = _draw_named_lines(named_lines, axes)
    for mark in chart.marks:
        axes.axvline(mark, color=_GREY, linewidth=0.8, zorder=0)

    axes.set(xlabel=chart.x_label, ylabel="learning rate")
    if chart.log:
        axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:.4g}")
    axes.spines[["top", "right"]].set_visible(False)
    _draw_key(axes, earlier_handles, new_handles, len(unnamed_lines))


def _draw_key(
    axes: Axes, earlier_handles: list[Artist], new_handles: list[Line2D], unnamed_count: int
) -> None:
    """Draw the key inside the axes, or beside them if it is long."""
    handles = [*earlier_handles, *new_handles]
    key_options: dict[str, Any] = {"frameon": False}
    if len(handles) > _MAX_LINES_WITH_KEY_INSIDE:
        key_options |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    if unnamed_count:
        key_options["title"] = f"and {unnamed_count} more, in grey"
    # The texts are filled in afterwards, because Matplotlib before 3.10 would drop a label that
    # starts with an underscore.
    key = axes.legend(handles, [""] * len(handles), **key_options)
    for handle, text in zip(handles, key.get_texts(), strict=True):
        text.set_text(str(handle.get_label()))
        if handle not in earlier_handles:
            text.set_parse_math(False)  # A $ in a tag or a path is only a character.


def _draw_named_lines(lines: list[Line], axes: Axes) -> list[Line2D]:
    """Draw each line and its dots in the next colour, and return the lines for the key."""
    handles = []
    for line, width in zip(lines, _line_widths(len(lines)), strict=True):
        (handle,) = axes.plot(line.x, line.y, linewidth=width, label=_shortened(line.label))
        axes.plot(line.dot_x, line.dot_y, "o", markersize=width + 2, color=handle.get_color())
        handles.append(handle)
    return handles


def _line_widths(count: int) -> list[float]:
    if count == 1:
        return [_THIN]
    if count == 2:
        return [_MEDIUM, _THIN]
    return [_WIDE, _MEDIUM] + [_THIN] * (count - 2)


def _shortened(label: str) -> str:
    """Cut a long label at its start, because the end of a path or a tag tells lines apart."""
    if len(label) <= _MAX_LABEL_LENGTH:
        return label
    return "…" + label[1 - _MAX_LABEL_LENGTH :]
