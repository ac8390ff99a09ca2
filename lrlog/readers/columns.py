"""Collects the rates and the counters of a whole log, so that they can be judged together."""

import functools
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lrlog.analysis.curves import Bools, Floats, Ints
from lrlog.readers.names import Role, counter_named, is_made_up, reports_progress, role_of
from lrlog.readers.numbers import Precision, has_ambiguous_point, in_python_spelling, is_missing
from lrlog.readers.rows import Row, Wording

MAX_SERIES = 10_000

# The first rates show how a tool prints them, and a sample of the later ones covers small values.
# The interval is a prime, so that it falls in with no pattern of alternating rows.
_FIRST_RATES_SAMPLED = 2000
_SAMPLE_INTERVAL = 499

_MAX_LAYOUTS = 1000  # This bounds the memory for a log whose rows all have different names.
_MAX_CELL_SHOWN = 40  # Characters of a bad cell that an error quotes.

_WORD = re.compile(r"[^\W\d]+")


@dataclass(frozen=True)
class Rates:
    """Some values of one rate, in the order of the file.

    Attributes:
        rows: The index in `Columns` of each value's row.
        values: The values.
    """

    rows: Ints
    values: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Ints | Bools | slice) -> "Rates":
        return Rates(self.rows[index], self.values[index])

    def split_by(self, keys: Ints) -> dict[int, "Rates"]:
        """Return the values that have each key, given one key for each value."""
        if len(keys) and (keys == keys[0]).all():  # The usual case needs no copy.
            return {int(keys[0]): self}
        order = np.argsort(keys, kind="stable")
        distinct, starts = np.unique(keys[order], return_index=True)
        parts = (self[indices] for indices in np.split(order, starts[1:]))
        return dict(zip(distinct.tolist(), parts, strict=False))

    def where(self, is_kept: Bools) -> "Rates":
        """Return the values for which `is_kept` is true. If that is all, they are not copied."""
        return self if is_kept.all() else self[is_kept]

    @classmethod
    def merged(cls, parts: Sequence["Rates"]) -> "Rates":
        """Put several parts back into the order of the file."""
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([part.rows for part in parts])
        values = np.concatenate([part.values for part in parts])
        return cls(rows, values)[np.argsort(rows, kind="stable")]


@dataclass
class Column:
    """The numbers that a log has under one name. Most names are missing from some rows.

    Attributes:
        name: The name in the log.
        is_rate: Whether it is a series to read, and not a counter or a length.
        rows: The indices of the rows that have a number.
        values: The numbers.
        printed: A sample of a rate's numbers as the log spells them.
        fault: A description of the first cell that was not a number.
        ambiguous: The line and the text of a counter's first cell such as 2.000.
        has_decimal_point: Whether a cell such as 0.000 shows what a counter's points mean.
    """

    name: str
    is_rate: bool = False
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    printed: list[str] = field(default_factory=list)
    fault: str = ""
    ambiguous: tuple[int, str] | None = None
    has_decimal_point: bool = False

    def add(self, index: int, line: int, cell: Any) -> None:
        """Add the cell of row `index`, unless it is empty."""
        if cell is True or cell is False:  # `float` would turn a flag into a number.
            return
        try:
            value = float(cell)
        except (ValueError, TypeError, OverflowError):
            if is_missing(cell):
                return
            respelt = in_python_spelling(str(cell), is_count=not self.is_rate)
            try:
                value = float(respelt)
            except ValueError:
                shown = str(cell)[:_MAX_CELL_SHOWN]
                fault = f"line {line}: {self.name} must be a number, got {shown!r}"
                self.fault = self.fault or fault
                return
            cell = respelt
        self.rows.append(index)
        self.values.append(value)
        if self.is_rate:
            is_sampled = len(self.rows) < _FIRST_RATES_SAMPLED or index % _SAMPLE_INTERVAL == 0
            if is_sampled and math.isfinite(value):
                self.printed.append(str(cell))
        elif isinstance(cell, str) and "." in cell and not self.has_decimal_point:
            if has_ambiguous_point(cell):
                self.ambiguous = self.ambiguous or (line, cell.strip())
            else:
                self.has_decimal_point = True

    @functools.cached_property
    def precision(self) -> Precision:
        """How exactly the rate is printed. Ask for it only after all cells have been added."""
        return Precision.of(self.printed)

    def at(self, rows: Ints) -> Floats:
        """Return the number in each of `rows`, or NaN where it has none."""
        if not self.rows:
            return np.full(len(rows), np.nan)
        filled_rows = np.asarray(self.rows)
        positions = np.searchsorted(filled_rows, rows).clip(max=len(filled_rows) - 1)
        return np.where(filled_rows[positions] == rows, np.asarray(self.values)[positions], np.nan)

    def in_all_rows(self, row_count: int) -> Floats:
        """Return the number in every row of the log, or NaN where it has none."""
        if len(self.values) == row_count:
            return np.asarray(self.values)
        values = np.full(row_count, np.nan)
        values[self.rows] = self.values
        return values

    def as_rates(self) -> Rates:
        """Return all the numbers."""
        return Rates(np.asarray(self.rows), np.asarray(self.values))


@dataclass(frozen=True)
class _Layout:
    """Where the cells go of all the rows that have the same names."""

    rates: list[Column]
    numbers: list[Column]  # The rates, the counters and the lengths.
    label_names: list[str]
    mode_names: list[str]
    reports_progress: bool

    def has_rate_in(self, cells: dict[str, Any]) -> bool:
        """Return whether any of a row's cells for the rates is filled."""
        for column in self.rates:  # noqa: SIM110  # This runs for each row, and `any` is slower.
            if not is_missing(cells[column.name]):
                return True
        return False


class Columns:
    """The rows of a log that have a wanted rate, stored column by column.

    Attributes:
        source: The log's name in messages.
        rates: The wanted series, by name.
        counters: The numbers that are named like a step or an epoch.
        lengths: The numbers that state where a counter ends.
        lines: The number of each row's line.
        reports_before: For each row, how many earlier rows reported progress without a rate.
        wordings: The distinct wordings, each with its index.
        wording_ids: The index of each row's wording.
        labels: The distinct values of fields such as `run` and `fold`, each with its index.
        label_ids: The index of each row's label.
    """

    def __init__(self, source: str, rows: Iterable[Row], is_wanted: Callable[[str], bool]) -> None:
        self.source = source
        self.rates: dict[str, Column] = {}
        self.counters: dict[str, Column] = {}
        self.lengths: dict[str, Column] = {}
        self.lines = array("q")
        self.reports_before = array("i")
        self.wordings: dict[Wording, int] = {Wording(): 0}
        self.wording_ids = array("i")
        self.labels: dict[tuple[tuple[str, str], ...], int] = {(): 0}
        self.label_ids = array("i")
        self._is_wanted = is_wanted
        self._report_count = 0
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        for row in rows:
            self._add(row)
        for column in self.rates.values():
            self.refuse_if_faulty(column)

    def __len__(self) -> int:
        return len(self.lines)

    def refuse_if_faulty(self, column: Column) -> None:
        """Raise an error if a column mixes numbers with text. A column of text alone is fine."""
        if column.fault and column.values:
            raise ValueError(f"{self.source}, {column.fault}. Correct or delete that line.")

    def refuse_if_ambiguous(self, column: Column) -> None:
        """Raise an error if nothing in a column of steps shows whether 2.000 is 2 or 2000."""
        if column.ambiguous and not column.has_decimal_point:
            line, text = column.ambiguous
            raise ValueError(
                f"{self.source}, line {line}: {column.name} {text} may mean {float(text):g} or "
                f"{text.replace('.', '')}. Write the steps without decimals and without points "
                "between thousands."
            )

    def _add(self, row: Row) -> None:
        """Store a row, if it has a wanted rate."""
        cells = row.cells
        names = tuple(cells)
        layout = self._layouts.get(names) or self._new_layout(names)
        if not layout.has_rate_in(cells):
            if layout.reports_progress:
                self._report_count += 1
            return

        index = len(self.lines)
        self.lines.append(row.line)
        self.reports_before.append(self._report_count)
        for column in layout.numbers:
            column.add(index, row.line, cells[column.name])

        wording_id = 0
        if row.wording or layout.mode_names:
            wording = row.wording or _wording_of_mode(row, layout.mode_names)
            wording_id = self.wordings.setdefault(wording, len(self.wordings))
        label_id = 0
        if layout.label_names:
            label = tuple((name, str(cells[name]).strip()) for name in layout.label_names)
            label_id = self.labels.setdefault(label, len(self.labels))
        self.wording_ids.append(wording_id)
        self.label_ids.append(label_id)

    def _new_layout(self, names: tuple[str, ...]) -> _Layout:
        """Sort a row's names by what they stand for, and make a column for each new number."""
        rates = []
        others = []
        names_by_role = defaultdict(list)
        for name in names:
            if not is_made_up(name) and self._is_wanted(name):
                rates.append(self.rates.setdefault(name, Column(name, is_rate=True)))
            if counter_named(name):
                others.append(self.counters.setdefault(name, Column(name)))
            elif role_of(name) is Role.LENGTH:
                others.append(self.lengths.setdefault(name, Column(name)))
            else:
                names_by_role[role_of(name)].append(name)
        check_series_count(self.source, len(self.rates))

        if len(self._layouts) >= _MAX_LAYOUTS:
            self._layouts.clear()
        layout = _Layout(
            rates=rates,
            numbers=rates + others,
            label_names=names_by_role[Role.LABEL],
            mode_names=names_by_role[Role.MODE],
            reports_progress=reports_progress(names),
        )
        self._layouts[names] = layout
        return layout


def check_series_count(source: str, count: int) -> None:
    """Raise an error if a log has more series than lrlog reads."""
    if count > MAX_SERIES:
        raise ValueError(
            f"{source} has more series than the limit of {MAX_SERIES:,}. "
            "Name the ones to read with --tag or tags=, or split the file."
        )


def _wording_of_mode(row: Row, mode_names: list[str]) -> Wording:
    """Treat a table's "train" or "val" like the words that begin a line of console text."""
    modes = " ".join(str(row.cells[name] or "") for name in mode_names)
    words = tuple(_WORD.findall(modes))
    return Wording(words, lead=words)
