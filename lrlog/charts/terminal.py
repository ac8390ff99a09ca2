"""Draws a chart as text.

A braille character is a grid of 2 by 4 pixels, so it draws a finer line than a plain character.
Only colour tells braille lines apart. Without a colour for each line, each gets a marker instead.
"""

import shutil
from dataclasses import dataclass

import click
import numpy as np
from numpy.typing import NDArray

from lrlog.charts.chart import Chart, Floats, Line

_MIN_WIDTH = 40
_MAX_WIDTH = 120
_HEIGHT = 16  # With the frame, the x axis and a short key, this fits a terminal of 24 rows.
_TICK_COUNT = 5

_COLORS = ("bright_blue", "bright_red", "bright_green", "bright_magenta", "bright_cyan", "yellow")
_MARKERS = "•*+xo#@%=&"  # There is one for each line that the key can have.
_TO_ASCII = str.maketrans("•─│┌┐└┘┤┬", ".-|++++++")

_BLANK_BRAILLE = 0x2800
# Unicode gives each pixel of a braille character one bit of its code. These are by row and column.
_BRAILLE_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))


def as_text(chart: Chart, color: bool, encoding: str = "utf-8") -> str:
    """Return the chart with its axes and its key, as wide as the terminal allows.

    Args:
        chart: What to draw.
        color: Whether to use the terminal's colours.
        encoding: The encoding of the output. If it has no braille, the chart is drawn in ASCII.
    """
    lines = chart.lines_in_key()
    has_braille = bool(chr(_BLANK_BRAILLE).encode(encoding, errors="ignore"))
    max_braille_lines = len(_COLORS) if color else 1
    uses_braille = has_braille and len(lines) <= max_braille_lines
    pens = [_Pen.for_line(index, uses_braille, color) for index in range(len(lines))]

    x_axis = _Axis.covering([line.x for line in lines], is_log=False)
    y_axis = _Axis.covering([line.y for line in lines], is_log=chart.log)
    height = _HEIGHT - len(lines) // 2  # A longer key takes some of the rows.
    y_labels = _y_labels(y_axis, height)
    margin = max(map(len, y_labels.values()))
    terminal_width = min(max(shutil.get_terminal_size().columns, _MIN_WIDTH), _MAX_WIDTH)
    width = terminal_width - margin - len("││")

    canvas = _Canvas(width, height, x_axis, y_axis)
    for line, pen in zip(lines, pens, strict=True):
        canvas.draw_line(line, pen)
    for line, pen in zip(lines, pens, strict=True):
        canvas.draw_dots(line, pen)  # They come last, so that no line hides them.

    rows = [" " * margin + "┌" + "─" * width + "┐"]
    for index, cells in enumerate(canvas.rows()):
        edge = "┤" if index in y_labels else "│"
        rows.append(y_labels.get(index, "").rjust(margin) + edge + cells + "│")
    has_whole_steps = all((line.x % 1 == 0).all() for line in lines)
    rows += _x_axis_rows(x_axis, has_whole_steps, margin, width)
    rows.append(" " * margin + chart.x_label.center(width + len("││")).rstrip())

    rows += [f"  {pen.swatch()} {line.label}" for line, pen in zip(lines, pens, strict=True)]
    if hidden := len(chart.lines) - len(lines):
        rows.append(
            f"  and {hidden} more between these. Choose with --tag, or draw all with --out."
        )
    text = "\n".join(rows)
    return text if has_braille else text.translate(_TO_ASCII)


@dataclass(frozen=True)
class _Axis:
    """The range of values that an axis shows."""

    lowest: float
    highest: float
    is_log: bool

    @classmethod
    def covering(cls, arrays: list[Floats], is_log: bool) -> "_Axis":
        values = np.concatenate(arrays)
        return cls(float(np.nanmin(values)), float(np.nanmax(values)), is_log)

    def shares(self, values: Floats) -> Floats:
        """Map values to their share of the way along the axis. A lone value is in the middle."""
        scale = np.log if self.is_log else np.asarray
        start = scale(self.lowest)
        extent = scale(self.highest) - start
        offsets: Floats = scale(np.asarray(values, dtype=float)) - start
        if extent == 0:
            return offsets + 0.5  # Each offset is 0, or a NaN that must stay one.
        shares: Floats = offsets / extent
        return shares

    def ticks(self) -> Floats:
        """Return values that are evenly spread along the axis, from one end to the other."""
        if self.lowest == self.highest:
            return np.array([self.lowest])
        spread = np.geomspace if self.is_log else np.linspace
        return spread(self.lowest, self.highest, _TICK_COUNT)


def _to_indices(shares: Floats, count: int) -> list[int]:
    """Cut the range from 0 to 1 into `count` equal slots, and return the slot of each share."""
    indices: list[int] = np.clip(shares * count, 0, count - 1).astype(int).tolist()
    return indices


def _y_labels(axis: _Axis, height: int) -> dict[int, str]:
    """Return the label of each row that has a tick. Rows count from the top."""
    ticks = axis.ticks()
    rows = _to_indices(1 - axis.shares(ticks), height)
    return {row: f"{tick:.3g}" for row, tick in zip(rows, ticks, strict=True)}


def _x_axis_rows(axis: _Axis, has_whole_steps: bool, margin: int, width: int) -> list[str]:
    """Return the bottom of the frame, and the row of labels below it.

    A label is centred below its tick, as far as the row's ends allow. A tick whose label would
    touch the previous label is left out.
    """
    ticks = np.unique(axis.ticks().round(0 if has_whole_steps else 2))
    columns = _to_indices(axis.shares(ticks), width)
    frame = ["─"] * width
    labels = ""
    first_column = margin + len("└")
    row_length = first_column + width + len("┘")
    for column, tick in zip(columns, ticks, strict=True):
        label = f"{tick:.10g}"
        centred_start = first_column + column - len(label) // 2
        start = max(min(centred_start, row_length - len(label)), 0)
        is_clear_of_last_label = not labels or start > len(labels)
        if is_clear_of_last_label:
            frame[column] = "┬"
            labels = labels.ljust(start) + label
    return [" " * margin + "└" + "".join(frame) + "┘", labels]


@dataclass(frozen=True)
class _Pen:
    """How one line is drawn. A `marker` of None means braille."""

    marker: str | None
    color: str | None

    @classmethod
    def for_line(cls, index: int, uses_braille: bool, uses_color: bool) -> "_Pen":
        marker = None if uses_braille else _MARKERS[index]
        color = _COLORS[index % len(_COLORS)] if uses_color else None
        return cls(marker, color)

    def styled(self, text: str) -> str:
        return click.style(text, fg=self.color) if self.color else text

    def swatch(self) -> str:
        """Return a short piece of the line, for the key."""
        return self.styled((self.marker or "⠤") * 2)


class _Canvas:
    """A grid of characters. Where lines meet in a cell, the one that is drawn last shows."""

    def __init__(self, width: int, height: int, x_axis: _Axis, y_axis: _Axis) -> None:
        self._width = width
        self._height = height
        self._x_axis = x_axis
        self._y_axis = y_axis
        self._cells = [[" "] * width for _ in range(height)]

    def rows(self) -> list[str]:
        return ["".join(row) for row in self._cells]

    def draw_line(self, line: Line, pen: _Pen) -> None:
        if pen.marker:
            for row, column in self._pixels_on(line, self._height, self._width):
                self._cells[row][column] = pen.styled(pen.marker)
            return

        codes: dict[tuple[int, int], int] = {}
        for pixel_row, pixel_column in self._pixels_on(line, 4 * self._height, 2 * self._width):
            cell = (pixel_row // 4, pixel_column // 2)
            bit = _BRAILLE_BITS[pixel_row % 4][pixel_column % 2]
            codes[cell] = codes.get(cell, _BLANK_BRAILLE) | bit
        for (row, column), code in codes.items():
            self._cells[row][column] = pen.styled(chr(code))

    def draw_dots(self, line: Line, pen: _Pen) -> None:
        rows = _to_indices(1 - self._y_axis.shares(line.dot_y), self._height)
        columns = _to_indices(self._x_axis.shares(line.dot_x), self._width)
        for row, column in zip(rows, columns, strict=True):
            self._cells[row][column] = pen.styled(pen.marker or "•")

    def _pixels_on(self, line: Line, height: int, width: int) -> set[tuple[int, int]]:
        """Find the row and column of each pixel that a line crosses, on a grid of the given size.

        Each segment is sampled at least once for every pixel of its longer side, so it has no gaps.
        """
        across = self._x_axis.shares(line.x)
        down = 1 - self._y_axis.shares(line.y)
        lengths = np.maximum(abs(np.diff(across)) * width, abs(np.diff(down)) * height)
        segments = np.flatnonzero(np.isfinite(lengths))
        if not len(segments):
            return set()

        positions = _sample_positions(segments, counts=lengths[segments].astype(int) + 2)
        corners = np.flatnonzero(np.isfinite(down))
        rows = _to_indices(np.interp(positions, corners, down[corners]), height)
        columns = _to_indices(np.interp(positions, corners, across[corners]), width)
        return set(zip(rows, columns, strict=True))


def _sample_positions(segments: NDArray[np.integer], counts: NDArray[np.integer]) -> Floats:
    """Join `np.linspace(segment, segment + 1, count)` for all segments, without a slow loop.

    A position counts corners, so 2.5 lies halfway between the corners 2 and 3. For example, the
    segments [0, 2] with the counts [2, 3] give [0, 1, 2, 2.5, 3].
    """
    first_samples = np.cumsum(counts) - counts
    index_in_segment = np.arange(counts.sum()) - np.repeat(first_samples, counts)
    share_of_segment = index_in_segment / np.repeat(counts - 1, counts)
    positions: Floats = np.repeat(segments, counts) + share_of_segment
    return positions
