"""Every schedule draws itself as the value of a notebook's cell."""

import sys

import numpy as np
import pytest

from lrlog import schedules as s
from lrlog.schedules.base import notebook_chart
from support import python
from support.shapes import SHAPES


class Harmonic(s.Schedule):
    def __call__(self, step):
        return 1 / (step + 1)


def drawn(schedule, *positions):
    """Return the label of the x axis, and the height of the line at each position."""
    chart = notebook_chart(schedule)
    (line,) = chart.lines
    return chart.x_label, pytest.approx(np.interp(positions, line.x, line.y).tolist(), abs=2e-3)


@pytest.mark.parametrize("schedule", [SHAPES["one cycle"], s.Cosine(3e-4).with_warmup("3%")])
def test_a_notebook_gets_a_picture(schedule):
    assert "<svg" in schedule._repr_svg_()


@pytest.mark.parametrize("schedule", [*SHAPES.values(), Harmonic()], ids=[*SHAPES, "a subclass"])
def test_a_schedule_in_updates_is_drawn_against_steps(schedule):
    assert drawn(schedule, 0.5, 30.5) == ("step", [schedule(0), schedule(30)])


def test_a_schedule_in_shares_is_drawn_against_the_share_of_the_run():
    schedule = s.Cosine(1).with_warmup("3%")
    assert drawn(schedule, 1.5, 3, 51.5, 100) == ("share of the run (%)", [0.5, 1, 0.5, 0])
    assert notebook_chart(schedule).lines[0].x[[0, -1]].tolist() == [0, 100]


def test_a_schedule_in_epochs_is_drawn_against_epochs():
    schedule = s.Piecewise(["30 epochs"], [1, 0.1]).with_warmup("5 epochs")
    assert drawn(schedule, 2.5, 29.999, 30.001) == ("epoch", [0.5, 1, 0.1])


@pytest.mark.parametrize(
    ("schedule", "label", "peak"),
    [
        (s.Linear(1).with_warmup(2000), "share of the run (%), assuming 10,000 updates", 20),
        (s.Linear(1).with_warmup("2 epochs"), "share of the run (%), assuming 10 epochs", 20),
        (s.Linear(1, "9 epochs").with_warmup(200), "epoch, assuming 1,000 updates in each", 0.2),
        (
            s.Chain([s.LinearWarmup(1, 200), s.Linear(1)], ["1 epoch"]),
            "share of the run (%), assuming 10 epochs of 1,000 updates",
            2,
        ),
        (Harmonic().with_warmup("3%"), "share of the run (%), assuming 10,000 updates", 3),
    ],
)
def test_a_picture_that_depends_on_the_run_says_which_run_it_assumes(schedule, label, peak):
    chart = notebook_chart(schedule)
    (line,) = chart.lines
    assert (chart.x_label, line.x[line.y.argmax()]) == (label, pytest.approx(peak, abs=0.02))


def test_without_matplotlib_a_notebook_falls_back_to_the_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert s.Cosine(1)._repr_svg_() is None


def test_importing_the_schedules_loads_no_drawing_code():
    loaded = python("import sys, lrlog.schedules\nprint(*sys.modules)").stdout.split()
    assert not {"numpy", "matplotlib", "lrlog.charts"} & set(loaded)
