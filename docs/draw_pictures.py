"""Draws the manual's pictures from the code: `make pictures`."""

import textwrap
from pathlib import Path

from matplotlib.figure import Figure

import lrlog
from lrlog import schedules as s
from lrlog.charts.chart import Chart
from lrlog.charts.picture import draw
from lrlog.plotting.lines import NamedCurve, lines_of, sample_schedule

FOLDER = Path(__file__).with_name("pictures")
SHAPES = [
    s.Constant(0.1),
    s.LinearWarmup(0.1, 30),
    s.Linear(0.1, 80, 0.01),
    s.Cosine(0.1, 80),
    s.Polynomial(0.1, 80),
    s.InverseSqrt(0.1, 10),
    s.Exponential(0.1, 20, 0.5),
    s.Exponential(0.1, 20, 0.5, staircase=True),
    s.InverseTime(0.1, 20, 1.0),
    s.InverseTime(0.1, 20, 1.0, staircase=True),
    s.Piecewise([30, 70], [0.1, 0.05, 0.01]),
    s.Zaremba(0.1, [40, 60, 80], 2.0),
    s.Triangular(0.01, 20, 0.1),
    s.Sawtooth(0.1, 25, 0.01),
    s.CosineRestarts(0.1, 15, cycle_mult=2, peak_mult=0.8),
    s.CosineCycles(0.1, 90, cycles=3),
    s.OneCycle(0.1, 100),
    s.WarmupStableDecay(0.1, 100, 10, 30),
    s.PolynomialDecayWithWarmup(4096, 4, 100),
    s.Chain([s.LinearWarmup(0.1, 10), s.Cosine(0.1, 60)], [30]),
]
STEPS_SHOWN = 101


def draw_shapes():
    """Draw each shape in a panel of its own, with its arguments below it."""
    figure = Figure(figsize=(13, 13), layout="constrained")
    for schedule, axes in zip(SHAPES, figure.subplots(5, 4).flat, strict=True):
        name, _, arguments = repr(schedule).removesuffix(")").partition("(")
        curve = sample_schedule(schedule, STEPS_SHOWN, samples=2 * STEPS_SHOWN)
        draw(Chart(lines_of([NamedCurve(name, curve)])), axes)
        axes.get_legend().remove()
        axes.set(ylabel=None, ylim=(0, 1.1 * curve.values.max()))
        axes.set_title(name, loc="left", weight="bold", fontsize=11)
        axes.set_xlabel(textwrap.fill(arguments, 48), fontsize=8, color="0.3")
    figure.savefig(FOLDER / "shapes.png", dpi=90)


def draw_rule():
    """Log a short run, and draw which of its updates get a point, and why."""
    rates = [0.1] * 6 + [0.01] * 6
    sink = lrlog.MemorySink(update_freq=5)
    with lrlog.Recorder(sink, start_step=2, end_step=11, steps_per_epoch=4, journal=False) as log:
        for step, rate in enumerate(rates):
            log.record(step, rate)

    figure = Figure(figsize=(8, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(1.5, 10.5, color="0.94")
    axes.text(1.6, 0.004, "the window", color="0.4")
    axes.plot(rates, "o", color="0.6", fillstyle="none", label="an update")
    logged_steps = [point.step for point in sink.points]
    logged_rates = [point.value for point in sink.points]
    axes.plot(logged_steps, logged_rates, "o", label="a point")
    reasons = ["first", "epoch end", "multiple", "change", "epoch end", "multiple"]
    for point, reason in zip(sink.points, reasons, strict=True):
        axes.text(point.step, point.value + 0.008, reason, ha="center", fontsize=8)
    axes.set(xlabel="step", ylabel="learning rate", xticks=range(12), ylim=(0, 0.125))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center left")
    figure.savefig(FOLDER / "rule.png", dpi=110)


if __name__ == "__main__":
    draw_shapes()
    draw_rule()
