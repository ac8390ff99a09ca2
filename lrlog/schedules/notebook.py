"""Draws a schedule as the value of a notebook's cell, where no run gives it its lengths.

A schedule with open lengths is resolved for an example run, and drawn against the share of the run
or against epochs. Where the picture depends on that example, as it does for a warmup of 100 updates
before a decay to the end of the run, the label of the x axis says what was assumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lrlog.charts.chart import Chart, Line
from lrlog.schedules.lengths import Length, amount_in, is_in_epochs

_SAMPLES = 4000  # That is several for each pixel of the picture's width.

# With this many updates in an example run or epoch, rounding to whole updates cannot be seen.
_SMOOTH_LENGTH = 10_000
# An example run is at least this many times as long as any length that must fit into it.
_ROOM_FACTOR = 3


class _Schedule(Protocol):
    """What drawing needs of a `Schedule`, whose module imports this one."""

    @property
    def span(self) -> int: ...
    def __call__(self, step: int) -> float: ...
    def phases(self) -> Sequence[tuple[int, object]]: ...
    def resolve(self, total_steps: int | None, steps_per_epoch: float | None) -> "_Schedule": ...


@dataclass(frozen=True)
class _View:
    """A resolved schedule, how many of its updates to draw, and the unit of the x axis."""

    schedule: _Schedule
    steps: int
    steps_per_unit: float
    x_label: str


def chart_of(schedule: _Schedule, label: str, lengths: list[Length], has_users_code: bool) -> Chart:
    """Sample a schedule evenly, and on both sides of each change of phase.

    Args:
        schedule: The schedule, resolved or not.
        label: Its name in the key.
        lengths: All of its lengths and boundaries, as they were written.
        has_users_code: Whether a part of it is a user's function or class.
    """
    view = _view_of(schedule, lengths, has_users_code)
    steps = set(np.linspace(0, view.steps - 1, _SAMPLES).round().astype(int).tolist())
    for start, _ in view.schedule.phases():
        if 0 < start < view.steps:
            steps.update((start - 1, start))
    ordered_steps = sorted(steps)
    rates = np.array([view.schedule(step) for step in ordered_steps], dtype=float)

    # Each rate holds until the next step, so that a drop is drawn as a drop.
    next_steps = [*ordered_steps[1:], view.steps]
    x = np.column_stack([ordered_steps, next_steps]).ravel() / view.steps_per_unit
    line = Line(label, x, np.repeat(rates, 2))
    return Chart([line], view.x_label)


def _view_of(schedule: _Schedule, lengths: list[Length], has_users_code: bool) -> _View:
    """Choose the x axis by the units of the schedule's lengths, and resolve it for that axis."""
    open_lengths = [length for length in lengths if isinstance(length, str)]
    if not open_lengths:
        return _View(schedule, schedule.span, 1, "step")

    longest_in_updates = _longest("update", lengths)
    # A user's function may count updates in ways that cannot be seen from outside.
    counts_updates = longest_in_updates > 0 or has_users_code
    enough_updates = _example_length(longest_in_updates) if longest_in_updates else _SMOOTH_LENGTH

    if all(map(is_in_epochs, open_lengths)):
        steps_per_epoch = enough_updates
        resolved = schedule.resolve(total_steps=None, steps_per_epoch=steps_per_epoch)
        assumption = f", assuming {steps_per_epoch:,} updates in each" if counts_updates else ""
        return _View(resolved, resolved.span, steps_per_epoch, f"epoch{assumption}")

    if any(map(is_in_epochs, open_lengths)):
        steps_per_epoch = enough_updates
        epochs = _example_length(_longest("epoch", lengths))
        total = epochs * steps_per_epoch
        resolved = schedule.resolve(total, steps_per_epoch)
        assumption = f", assuming {epochs:,} epochs"
        if counts_updates:
            assumption += f" of {steps_per_epoch:,} updates"
    else:
        total = enough_updates
        resolved = schedule.resolve(total, steps_per_epoch=None)
        assumption = f", assuming {total:,} updates" if counts_updates else ""
    return _View(resolved, total, total / 100, f"share of the run (%){assumption}")


def _longest(unit: str, lengths: list[Length]) -> float:
    return float(max(amount_in(unit, length) for length in lengths))


def _example_length(longest_part: float) -> int:
    """Return the first of 10, 100, 1000 and so on that has room for the given part."""
    length = 10
    while length < _ROOM_FACTOR * longest_part:
        length *= 10
    return length
