"""What a chart shows, whether a terminal or Matplotlib draws it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

MAX_LINES_IN_KEY = 10  # Matplotlib has this many colours by default.


def _no_points() -> Floats:
    return np.empty(0)


@dataclass(frozen=True, eq=False)
class Line:
    """One labelled curve.

    Attributes:
        label: The text in the chart's key.
        x: The position of each corner. Corners are joined by straight segments.
        y: The height of each corner. A NaN breaks the line.
        dot_x: The position of each point that is marked with a dot.
        dot_y: The height of each such point.
    """

    label: str
    x: Floats
    y: Floats
    dot_x: Floats = field(default_factory=_no_points)
    dot_y: Floats = field(default_factory=_no_points)


class Chart:
    """Lines on one pair of axes, without the values that those axes cannot show.

    Args:
        lines: The lines. One that has no value to show is left out.
        x_label: What the x axis counts.
        log: Whether the y axis has a log scale.
        marks: Positions on the x axis at which a picture has a faint vertical line.

    Raises:
        ValueError: If there is nothing to show.
    """

    def __init__(
        self,
        lines: Sequence[Line],
        x_label: str = "step",
        log: bool = False,
        marks: Sequence[float] = (),
    ) -> None:
        self.x_label = x_label
        self.log = log
        self.marks = marks
        visible_parts = [self._visible_part(line) for line in lines]
        self.lines = [line for line in visible_parts if np.isfinite(line.y).any()]
        if not self.lines and log:
            raise ValueError("There is no positive value to draw on a log scale. Use a linear one.")
        if not self.lines:
            raise ValueError("There is nothing to draw, because no value is finite.")

    def lines_in_key(self) -> list[Line]:
        """Choose the lines to name: all, or an even spread from the highest to the lowest."""
        if len(self.lines) <= MAX_LINES_IN_KEY:
            return self.lines
        by_peak = sorted(self.lines, key=lambda line: -np.nanmax(line.y))
        ranks = np.linspace(0, len(by_peak) - 1, MAX_LINES_IN_KEY)
        return [by_peak[round(rank)] for rank in ranks]

    def _visible_part(self, line: Line) -> Line:
        has_dot = self._can_show(line.dot_y)
        y = np.where(self._can_show(line.y), line.y, np.nan)
        return replace(line, y=y, dot_x=line.dot_x[has_dot], dot_y=line.dot_y[has_dot])

    def _can_show(self, values: Floats) -> NDArray[np.bool_]:
        is_finite: NDArray[np.bool_] = np.isfinite(values)
        if self.log:
            return is_finite & (values > 0)
        return is_finite
