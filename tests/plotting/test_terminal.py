"""The chart as text."""

import click
import numpy as np
import pytest

from lrlog.charts.chart import Chart, Line
from lrlog.charts.terminal import as_text


@pytest.fixture(autouse=True)
def _narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")


def line(x, y, label="a", dots=((), ())):
    return Line(label, *(np.array(values, dtype=float) for values in (x, y, *dots)))


def cells(text):
    """Return the rows inside the frame."""
    rows = text.replace("┤", "│").splitlines()
    return [row.split("│")[1] for row in rows if "│" in row]


def test_a_drop_is_a_vertical_line_between_two_levels():
    text = as_text(Chart([line([0, 50, 50, 100], [3, 3, 1, 1])]), color=False)
    top, *middle, bottom = cells(text)
    assert top == "⠉" * 17 + "⢹" + " " * 17
    assert set(middle) == {" " * 17 + "⢸" + " " * 17}
    assert bottom == " " * 17 + "⢸" + "⣀" * 17
    rows = text.splitlines()
    assert [row.split("┤")[0].strip() for row in rows if "┤" in row] == [
        "3",
        "2.5",
        "2",
        "1.5",
        "1",
    ]
    assert rows[-3].split() == ["0", "25", "50", "75", "100"]


def test_nothing_is_drawn_across_a_break():
    broken = line([0, 1, 2, 9, 10], [1, 1, np.nan, 1, 1])
    (row,) = filter(str.strip, cells(as_text(Chart([broken]), color=False)))
    assert len(row.split()) == 2 and row[5:-5].isspace()


def test_a_log_scale_makes_an_exponential_straight():
    text = as_text(Chart([line([0, 1, 2], [1, 1e-4, 1e-8])], log=True), color=False)
    first_columns = [len(row) - len(row.lstrip()) for row in cells(text)]
    assert first_columns == pytest.approx(range(0, 32, 2), abs=1)
    assert "1e-06┤" in text


def test_a_lone_point_is_a_dot_with_its_value_and_its_step():
    text = as_text(Chart([line([7], [2.5e-8], dots=([7], [2.5e-8]))]), color=False)
    assert "".join(cells(text)).strip() == "•"
    assert "2.5e-08┤" in text and text.splitlines()[-3].strip() == "7"


def test_lines_differ_by_colour_or_else_by_marker():
    chart = Chart([line([0, 1], [1, 1], "low"), line([0, 1], [2, 2], "high")])
    plain = as_text(chart, color=False)
    assert [set(row) for row in cells(plain) if row.strip()] == [{"*"}, {"•"}]
    assert plain.endswith("•• low\n  ** high")
    colored = as_text(chart, color=True)
    assert click.style("⣀", fg="bright_blue") in cells(colored)[-1]
    assert click.style("⠤⠤", fg="bright_blue") + " low" in colored


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_an_encoding_without_braille_gets_ascii(encoding):
    text = as_text(Chart([line([0, 1], [0, 1])]), color=False, encoding=encoding)
    assert text.isascii() and text.count(".") > 30


def test_long_labels_of_steps_neither_collide_nor_overflow():
    rows = as_text(Chart([line([10**9, 2 * 10**9], [0, 1])]), color=False).splitlines()
    assert max(map(len, rows)) == 40
    assert rows[-3].split() == ["1000000000", "1500000000", "2000000000"]
