"""A chart as text."""

import shutil

import numpy as np
import plotext

from lrlog.charts.chart import Chart

_HEIGHT = 20
_COLORS = ("blue+", "red+", "green+", "magenta+", "cyan+", "orange+")
_MARKERS = "•*+xo#"  # where there is no colour to tell lines apart


def text(chart: Chart, color: bool) -> str:
    width = max(40, min(shutil.get_terminal_size().columns, 120))
    outlines = chart.outlines(2 * width)
    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.theme("colorless")
    figure.plot_size(width, _HEIGHT)
    key = []
    heights = [np.log10(y) if chart.log else y for _, _, y in outlines]
    for index, ((label, x, _), y) in enumerate(zip(outlines, heights, strict=True)):
        fine = color or len(outlines) == 1
        symbol = "braille" if fine else _MARKERS[index % len(_MARKERS)]
        pixel = plotext.pixel(_COLORS[index % len(_COLORS)])
        figure.draw(
            figure.signal(x.tolist(), y.tolist(), marker=plotext.marker(symbol, pixel)).lines()
        )
        swatch = plotext.colorize("⠤⠤" if fine else symbol * 2, pixel).string(colorless=not color)
        key.append(f"  {swatch} {label}")

    # Our own ticks, because plotext would print a rate of 2.5e-08 as 0.
    ticks = np.unique(np.linspace(min(map(min, heights)), max(map(max, heights)), 5)).tolist()
    figure.ruler("y").ticks(ticks, [f"{10**tick if chart.log else tick:.3g}" for tick in ticks])
    ticks = np.linspace(min(x[0] for _, x, _ in outlines), max(x[-1] for _, x, _ in outlines), 5)
    ticks = np.unique(ticks.round(0 if chart.x_label == "step" else 2)).tolist()
    figure.ruler("x").ticks(ticks, [f"{tick:.10g}" for tick in ticks])
    figure.label(chart.x_label, axis="x")
    drawing = figure.build().string(colorless=not color)
    return "\n".join([*map(str.rstrip, drawing.splitlines()), *key])
