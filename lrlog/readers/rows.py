"""Finds the rates and their steps in rows of named numbers, whatever form of file held them."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np

from lrlog.analysis.curves import Array, Curve
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.messages import log
from lrlog.readers.names import EPOCH, LENGTH, MODE, STEPS, role_of

NumberedRow = tuple[int, Mapping[str, Any]]  # with the number of its line

MAX_SERIES = 10_000

_MISSING = {"", "-", "na", "n/a", "none", "null"}
_WRAPPED = re.compile(r"(?:tensor\(|np\.float\d+\(|\[)([^,]*)[)\]]")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+")


@dataclass
class _Column:
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    printed: list[str] = field(default_factory=list)  # a sample
    fault: str = ""

    def add(self, row: int, line: int, name: str, cell: Any, is_count: bool) -> None:
        try:
            value = float(cell)
        except (ValueError, TypeError, OverflowError):
            try:
                value = float(cell := _plain(str(cell), is_count))
            except ValueError:
                fault = f"line {line}: {name} must be a number, got {str(cell)[:40]!r}"
                self.fault = self.fault or fault
                return
        self.rows.append(row)
        self.values.append(value)
        if not is_count and (len(self.values) < 2000 or row % 499 == 0) and math.isfinite(value):
            self.printed.append(str(cell))

    def spread(self, count: int) -> Array:
        """With NaN in the rows that lack it."""
        values = np.full(count, np.nan)
        values[self.rows] = self.values
        return values


class Rows:
    """The rows of a log that have any of the `wanted` series. `source` names it in messages."""

    def __init__(self, source: str, rows: Iterable[NumberedRow], wanted: Container[str]) -> None:
        self._source, self._count, self.last_line = source, 0, 0
        self._series: defaultdict[str, _Column] = defaultdict(_Column)
        self._roles: defaultdict[str, _Column] = defaultdict(_Column)
        self._evaluations: list[int] = []
        names: tuple[str, ...] = ()
        for line, row in rows:
            if names != (names := tuple(row)):
                rates = [name for name in names if name in wanted]
                roles = {role: name for name in names if (role := role_of(name))}
            if filled := [name for name in rates if _is_filled(row[name])]:
                self._add(line, row, filled, roles)
        for column in (*self._series.values(), *self._roles.values()):
            if column.fault and column.values:  # one without any number is no series
                raise ValueError(f"{source}, {column.fault}")

    def _add(
        self, line: int, row: Mapping[str, Any], rates: list[str], roles: dict[str, str]
    ) -> None:
        for name in rates:
            self._series[name].add(self._count, line, name, row[name], is_count=False)
        for role, name in roles.items():
            if role == MODE:
                if str(row[name]).lower().startswith(("val", "test", "eval")):
                    self._evaluations.append(self._count)
            elif _is_filled(row[name]):
                self._roles[role].add(self._count, line, name, row[name], role != EPOCH)
        if len(self._series) > MAX_SERIES:
            raise ValueError(f"{self._source} has more series than the limit of {MAX_SERIES:,}")
        self._count, self.last_line = self._count + 1, line

    def run(self, may_be_cut: bool = False) -> RunLog:
        """`may_be_cut` says that the last row ends the file, without a newline."""
        is_kept = np.ones(self._count, bool)
        if len(self._evaluations) < self._count:
            is_kept[self._evaluations] = False
        if not any(column.values for column in self._series.values()):
            return RunLog({})
        steps, unit, total = self._axis(is_kept)
        if unit == "row" and self._count == 1:  # a configuration
            return RunLog({})
        if may_be_cut and self._looks_cut(steps):
            log.warning("%s: skipped line %d, which looks cut off", self._source, self.last_line)
            is_kept[-1] = False
        if lacking := (is_kept & np.isnan(steps)).sum():
            log.warning("%s: skipped %d row(s) that have no step", self._source, lacking)
        is_kept &= ~np.isnan(steps)
        epochs = np.full(self._count, np.nan) if unit == "epoch" else self._spread(EPOCH)
        if (epochs % 1 > 0).any():  # the share that is done, so an epoch's last row is whole
            epochs = np.floor((epochs - 1e-9).clip(0))
        curves = {}
        for tag, column in self._series.items():
            rows, values = np.asarray(column.rows), np.asarray(column.values)
            rows, values = rows[is_kept[rows]], values[is_kept[rows]]
            if len(rows):
                curve = Curve.of(steps[rows].astype(np.int64), values, epochs=epochs[rows])
                curves[tag] = self._last_run(replace(curve, rounding=_rounding(column, values)))
        return RunLog.of(curves, [Settings(axis=unit, total_steps=total)])

    def _spread(self, role: str) -> Array:
        return self._roles[role].spread(self._count)

    def _axis(self, is_kept: Array) -> tuple[Array, str, int | None]:
        """Each row's step, the unit, and the run's full length."""
        epochs, lengths = self._spread(EPOCH), self._roles[LENGTH].values
        stated = int(lengths[-1]) if lengths and 0 < lengths[-1] < 2**53 else None
        are_epochs_whole = bool((epochs[is_kept] % 1 == 0).all())
        for role in (it for it in STEPS if 2 * len(self._roles[it].values) >= self._count):
            steps = self._checked(self._spread(role))
            moves, turns = np.diff(steps[is_kept]), np.diff(epochs[is_kept]) > 0
            if are_epochs_whole and turns.any() and (moves[turns] <= 0).mean() > 0.5:
                length = max(stated or 0, np.nanmax(steps[is_kept]) + (np.nanmin(steps) == 0))
                return (epochs - min(np.nanmin(epochs), 1)) * length + steps, STEPS[role], None
            # Within one epoch, "150/640" may be that epoch's length.
            return steps, STEPS[role], None if are_epochs_whole and not turns.any() else stated
        moves = np.diff(epochs[is_kept])
        if are_epochs_whole and 2 * (moves == 0).sum() <= len(moves):
            return self._checked(epochs), "epoch", None
        starts = np.flatnonzero(np.diff(epochs, prepend=math.inf) < 0)
        rows = np.arange(self._count)
        latest_start = np.maximum.accumulate(np.where(np.isin(rows, starts), rows, 0))
        return (rows - latest_start).astype(float), "row", None

    def _checked(self, steps: Array) -> Array:
        known = steps[~np.isnan(steps)]
        for step in known[(known != np.floor(known)) | (known < 0) | (known > 2**53)][:1]:
            raise ValueError(f"{self._source}: a step must be a whole number from 0, got {step:g}")
        return steps

    def _looks_cut(self, steps: Array) -> bool:
        """As 1500 is cut to 15, and 2.0133e-05 to 2.0133."""
        ended = (it.values for it in self._series.values() if self._count - 1 in it.rows[-1:])
        is_high = any(0 < 10 * max(it[:-1], default=0) < it[-1] for it in ended)
        goes_back = self._count > 1 and steps[-1] < steps[-2] and not _is_reversed(steps)
        return is_high or bool(goes_back)

    def _last_run(self, curve: Curve) -> Curve:
        if _is_reversed(curve.steps):
            return curve[::-1]
        falls = np.flatnonzero(np.diff(curve.steps) < 0) + 1
        if len(starts := falls[curve.steps[falls] <= curve.steps[0]]):
            log.warning("%s holds %d runs; the last is read", self._source, len(starts) + 1)
            return curve[starts[-1] :]
        return curve


def _is_reversed(steps: Array) -> bool:
    """As a table is that was sorted with the newest row first."""
    return len(steps) > 2 and bool((np.diff(steps) < 0).all())


def _is_filled(cell: Any) -> bool:
    return cell.strip().lower() not in _MISSING if isinstance(cell, str) else cell is not None


def _plain(text: str, is_count: bool) -> str:
    """A number as Python writes it, from one as a spreadsheet or a `repr` does."""
    text = text.strip().replace("−", "-")
    if is_count and _THOUSANDS.fullmatch(text):
        return re.sub(r"\D", "", text)
    return wrapped[1] if (wrapped := _WRAPPED.fullmatch(text)) else text.replace(",", ".")


def _rounding(column: _Column, values: Array) -> Array:
    """Half a unit in the last place, of the most decimals and the most digits that were printed.

    Which of the two the tool kept fixed is not known, so the coarser counts.
    """
    printed = [Decimal(text).as_tuple() for text in column.printed]
    decimals = max((-int(number.exponent) for number in printed), default=0)
    digits = max([2, *(len(number.digits) for number in printed)])
    if any("e" in text.lower() and not float(text) for text in column.printed):
        decimals = 400  # 0.00e+00 is 0
    with np.errstate(all="ignore"):
        last_digit = np.nan_to_num(
            10 ** (np.floor(np.log10(np.abs(values))) + 1 - digits), posinf=0
        )
    return np.maximum(last_digit, 10.0 ** -max(decimals, 0)) / 2
