"""A chart as PNG or SVG."""

import io
from pathlib import Path
from typing import Any

from lrlog.charts.chart import Chart
from lrlog.messages import needs_extra

with needs_extra("plot"):
    from matplotlib.figure import Figure


def save(chart: Chart, path: Path) -> None:
    _figure(chart).savefig(path, dpi=150)


def svg(chart: Chart) -> str:
    text = io.StringIO()
    _figure(chart).savefig(text, format="svg")
    return text.getvalue()


def draw(chart: Chart, axes: Any) -> None:
    outlines = chart.outlines(2000)
    # Thinner and thinner, so that equal curves all stay in sight.
    widths = [max(1.6 + 1.2 * (min(len(outlines), 3) - 1 - i), 1.6) for i in range(len(outlines))]
    handles = [
        axes.plot(x, y, linewidth=width, marker="o" if len(x) == 1 else "")[0]
        for (_, x, y), width in zip(outlines, widths, strict=True)
    ]
    for mark in chart.marks:
        axes.axvline(mark, color="0.8", linewidth=0.8, zorder=0)
    axes.set(xlabel=chart.x_label, ylabel="learning rate", yscale="log" if chart.log else "linear")
    axes.yaxis.set_major_formatter("{x:.4g}")
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(
        handles, [label for label, _, _ in outlines], frameon=False
    ).get_texts():
        text.set_parse_math(False)


def _figure(chart: Chart) -> Figure:
    figure = Figure(figsize=(7, 3.5), layout="constrained")  # no pyplot, so no global state
    draw(chart, figure.subplots())
    return figure
