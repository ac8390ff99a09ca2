"""Assembles the columns of another tool's log into the curves of its last run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lrlog.analysis.curves import Curve, Floats
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.messages import Warnings
from lrlog.common.tags import names_a_rate
from lrlog.readers import attempts
from lrlog.readers.axis import Axis, choose_axis
from lrlog.readers.columns import Column, Columns, Rates, check_series_count
from lrlog.readers.series import (
    Group,
    Grouper,
    MainCurve,
    Relation,
    distinguishing_names,
    main_group,
    prominence,
)

_MAX_LENGTH = 2**53  # Above this, a float cannot hold every whole number.
_JUST_BEFORE = 1e-9  # Of an epoch. This is far less than one update.


@dataclass(frozen=True)
class _GroupedRate:
    """The groups of rows that one rate has under one label."""

    column: Column
    tag: str
    main: Group
    groups: list[Group]


def assemble(columns: Columns, unfinished_line: int | None) -> RunLog:
    """Return the run that a log's columns hold. It has no curves if the rows make none.

    Args:
        columns: The rates and the counters of the whole log.
        unfinished_line: The number of the file's last line, if that has no line ending.
    """
    grouper = Grouper(columns)
    grouped_rates = list(_grouped_rates(columns, grouper))
    if not grouped_rates:
        return RunLog({})
    leading = max((rate.main for rate in grouped_rates), key=prominence)
    axis = choose_axis(columns, leading.rates, leading.wording.is_console_text)
    # Printed lines with neither a counter nor a loss are settings, however often they repeat.
    has_no_counter = axis.unit == "row" and np.isnan(axis.epochs).all()
    if has_no_counter and leading.wording.is_console_text and not leading.reports_loss:
        return RunLog({})
    return _Assembler(columns, grouper, axis, unfinished_line).run(grouped_rates, leading)


def _grouped_rates(columns: Columns, grouper: Grouper) -> Iterator[_GroupedRate]:
    count = 0
    for name, column in columns.rates.items():
        parts = grouper.split_by_label(column.as_rates())
        count += len(parts)
        check_series_count(columns.source, count)
        for label, rates in parts.items():
            groups = grouper.groups(rates)
            if main := main_group(groups):
                yield _GroupedRate(column, _joined_tag(name, label), main, groups)


class _Assembler:
    """Puts grouped rates on the log's axis, and warns of the rows that it leaves out."""

    def __init__(
        self, columns: Columns, grouper: Grouper, axis: Axis, unfinished_line: int | None
    ) -> None:
        self._source = columns.source
        self._lines = columns.lines
        self._grouper = grouper
        self._axis = axis
        self._unfinished_line = unfinished_line
        self._warnings = Warnings()

    def run(self, grouped_rates: list[_GroupedRate], leading: Group) -> RunLog:
        """Build a curve for each series, and note the unit and the stated length."""
        curves = {}
        last_row = 0
        for rate in grouped_rates:
            if self._is_only_mentioned(rate, leading):
                continue
            for tag, series in self._series_of(rate):
                last_run = self._last_run(series)
                curves[tag] = self._curve(last_run, rate.column)
                last_row = max(last_row, last_run.rows[-1])
        if not curves:
            return RunLog({})
        total = self._axis.totals[last_row]
        is_stated = self._axis.total_is_run_length and 0 < total < _MAX_LENGTH
        settings = Settings(axis=self._axis.unit, total_steps=int(total) if is_stated else None)
        return RunLog.of(curves, [settings])

    def _is_only_mentioned(self, rate: _GroupedRate, leading: Group) -> bool:
        """Return whether a rate is one that occasional lines print under a name of their own."""
        group = rate.main
        is_in_other_lines = group.wording.fields != leading.wording.fields
        if not is_in_other_lines or not names_a_rate(rate.column.name):
            return False
        if group.is_remark and not leading.is_remark:
            return True
        is_occasional = len(group.rates) < len(leading.rates) / 2
        if is_occasional:
            self._warn_of_other_lines(group.rates, leading.rates)
        return is_occasional

    def _series_of(self, rate: _GroupedRate) -> Iterator[tuple[str, Rates]]:
        """Yield the tag and the rows of each series that a rate's groups make."""
        main_curve = MainCurve(rate.main, self._axis.steps)
        main_parts = [rate.main.rates]
        other_curves = []
        for group in rate.groups:
            if group is rate.main:
                continue
            relation = main_curve.relation_of(group)
            if relation is Relation.SAME_CURVE:
                main_parts.append(group.rates)
            elif relation is Relation.OTHER_CURVE:
                other_curves.append(group)
            elif relation is Relation.UNCLEAR:
                self._warn_of_other_lines(group.rates, rate.main.rates)

        names = distinguishing_names([group.wording for group in (rate.main, *other_curves)])
        curves = [Rates.merged(main_parts), *(group.rates for group in other_curves)]
        for name, rates in zip(names, curves, strict=True):
            placed = self._with_steps(rates)
            is_setting = len(placed) == 1 and self._axis.unit == "row"
            if len(placed) and not is_setting:
                yield from self._split_turns(_joined_tag(rate.tag, name), placed)

    def _with_steps(self, rates: Rates) -> Rates:
        has_step = ~np.isnan(self._axis.steps[rates.rows])
        lacking = rates[~has_step]
        if len(lacking) and len(rates) > 1:
            self._warnings.once(
                "%s has %d row(s) with a rate but without the step that the others have. They were "
                "skipped. The first is line %d.",
                self._source,
                len(lacking),
                self._first_line(lacking),
            )
        return rates.where(has_step)

    def _split_turns(self, tag: str, rates: Rates) -> Iterator[tuple[str, Rates]]:
        """Yield one series, or several if each step has a row for each of several optimizers."""
        steps = self._axis.steps[rates.rows]
        if not attempts.takes_turns(steps, rates.values):
            yield tag, rates
            return
        parts = list(rates.split_by(attempts.turn_numbers(steps)).values())
        # Only the last step may lack a turn. Otherwise a row's turn does not say whose it is.
        if len(parts[0]) - len(parts[-1]) > 1:
            raise ValueError(
                f"{self._source} has different values of {tag} for the same step, and nothing in "
                "their rows tells them apart. Keep the rows of one optimizer or run, or add a "
                "column named run."
            )
        check_series_count(self._source, len(parts))
        names = distinguishing_names([self._grouper.wording_of(part.rows[0]) for part in parts])
        for name, part in zip(names, parts, strict=True):
            yield _joined_tag(tag, name), part

    def _last_run(self, rates: Rates) -> Rates:
        """Return the rows of a series' last run, without those that are no points of it."""
        rates = self._without_cut_row(rates)
        if attempts.is_reversed(self._steps(rates)):
            return rates[::-1]

        is_stray = attempts.find_strays(self._steps(rates), self._axis.totals[rates.rows])
        if is_stray.any():
            self._warnings.once(
                "%s goes back to an earlier step in line %d, but does not continue from there. "
                "%d such line(s) were skipped.",
                self._source,
                self._first_line(rates[is_stray]),
                np.count_nonzero(is_stray),
            )
            rates = rates[~is_stray]

        starts = attempts.run_starts(self._steps(rates), self._axis.totals[rates.rows])
        last_run = rates[starts[-1] :]
        if len(starts) > 1:
            self._warnings.once(
                "%s holds %d runs; the last is read, from line %d on. To read another, "
                "copy its lines into a file.",
                self._source,
                len(starts),
                self._first_line(last_run),
            )
        return last_run

    def _without_cut_row(self, rates: Rates) -> Rates:
        last_line = self._lines[rates.rows[-1]]
        if last_line != self._unfinished_line:
            return rates
        if not attempts.last_row_looks_cut(self._steps(rates), rates.values):
            return rates
        message = "%s ends in line %d, which looks cut off and was skipped."
        self._warnings.once(message, self._source, last_line)
        return rates[:-1]

    def _steps(self, rates: Rates) -> Floats:
        """Return the steps of a series.

        On an axis of rows, the numbers begin again from 0 where the epoch goes back, so that the
        rows from there on count as a new run.
        """
        if self._axis.unit != "row":
            return self._axis.steps[rates.rows]
        epochs = self._axis.epochs[rates.rows]
        return attempts.rows_since(np.diff(epochs, prepend=np.nan) < 0).astype(float)

    def _curve(self, rates: Rates, column: Column) -> Curve:
        epochs = self._axis.epochs[rates.rows]
        epochs = np.where(np.isfinite(epochs), epochs, np.nan)
        if (epochs % 1 > 0).any():
            # Fractions tell how much is done, so the last row of epoch 0 says 1.0.
            epochs = np.floor((epochs - _JUST_BEFORE).clip(0))
        curve = Curve.of(self._steps(rates).astype(np.int64), rates.values, epochs=epochs)
        return replace(curve, rounding=column.precision.rounding(rates.values))

    def _warn_of_other_lines(self, skipped: Rates, read: Rates) -> None:
        self._warnings.once(
            "%s prints a rate in lines of several forms. Those like line %d were read, and the %d "
            "like line %d were not. To read the latter, copy them into a file.",
            self._source,
            self._first_line(read),
            len(skipped),
            self._first_line(skipped),
        )

    def _first_line(self, rates: Rates) -> int:
        return self._lines[int(rates.rows[0])]


def _joined_tag(tag: str, name: str) -> str:
    return f"{tag}/{name}" if name else tag
