"""Reads a table with a header: CSV and its relatives, as tools and spreadsheets save them."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lrlog.common.messages import log
from lrlog.common.tags import DEFAULT_TAG, has_rate_word, names_a_rate
from lrlog.readers.log_file import head_of
from lrlog.readers.names import counter_named
from lrlog.readers.rows import Row
from lrlog.readers.text_file import TextFile

EXPORTED_COLUMNS = ("wall time", "step", "value")  # What TensorBoard's download button writes.

_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 30  # A header that comes later is taken for a part of console text.
_LINES_SEARCHED = 300  # Empty lines and comments may stand between the header and the first row.
_MAX_HEADER_CHARACTERS = 100_000  # Below the csv module's limit for one cell.
_ROWS_SAMPLED = 10  # One line of console text may fit a header by chance, but not half of these.
_ENDS_WITH_VALUE = re.compile(r"[:=][ (\[]{0,9}[-+.\deE]{1,40}[ ,)\]]{0,9}$")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|nan", re.IGNORECASE)


@dataclass(frozen=True)
class _Header:
    """The line of a table that names its columns."""

    line: int
    delimiter: str
    names: list[str]


class Table(TextFile):
    """A table with any common delimiter, and perhaps with a title above its header."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Recognise a table by a header that has numbers below it."""
        return _find_header(head) is not None

    def rows(self) -> Iterator[Row]:
        """Yield the rows below the header."""
        header = _find_header(head_of(self.path))
        if header is None:  # The file was replaced after its form was recognised.
            return
        names = self._column_names(header)
        lines: Iterator[str] = itertools.islice(self.lines(), header.line, None)
        if header.delimiter == " ":
            lines = map(str.strip, lines)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        repeated_counters = _repeated_counters(names)
        damaged = []
        try:
            for cells in reader:
                line = header.line + reader.line_num
                if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                    raise ValueError(
                        f"{self!r}, line {line}: more cells than the header has names. "
                        "If a comma is the decimal mark, put the numbers in quotes."
                    )
                is_short = len(cells) < len(names)
                if is_short and line == self._unfinished_line:
                    message = "%r ends in line %d, which looks cut off and was skipped."
                    log.warning(message, self, line)
                elif not cells or _is_decoration(cells, header.names):
                    continue
                elif is_short and header.delimiter == " ":
                    # Spaces do not show which cell is missing, so the others may have shifted.
                    damaged.append(line)
                else:
                    if repeated_counters:
                        self._refuse_if_copies_differ(repeated_counters, cells, line)
                    yield Row(line, dict(zip(names, cells, strict=False)))
        except csv.Error as error:
            raise ValueError(f"{self!r} is not valid CSV: {error}.") from None
        self._warn_of_damage(damaged)

    def _refuse_if_copies_differ(
        self, indices_by_name: dict[str, list[int]], cells: list[str], line: int
    ) -> None:
        for name, indices in indices_by_name.items():
            if len({cells[index].strip() for index in indices if index < len(cells)}) > 1:
                raise ValueError(
                    f"{self!r} has two columns named {name}, which differ in line {line}. "
                    "Rename one of them."
                )

    def _column_names(self, header: _Header) -> list[str]:
        names = name_exported_series(self.path, [_usual_case(name) for name in header.names])
        for name, count in collections.Counter(names).items():
            if count > 1 and names_a_rate(name):
                raise ValueError(f"{self!r} has two columns named {name}. Rename one of them.")
        return names


def name_exported_series(path: Path, names: Sequence[str]) -> list[str]:
    """Return `names`, but call the values that TensorBoard exported the rate.

    TensorBoard exports one series at a time, and gives its tag only in the file's name.
    """
    if tuple(name.lower() for name in names) != EXPORTED_COLUMNS:
        return list(names)
    if not has_rate_word(path.name):
        log.warning("%s does not name its series, so lrlog takes it for the learning rate.", path)
    return [*EXPORTED_COLUMNS[:-1], DEFAULT_TAG]


def _repeated_counters(names: list[str]) -> dict[str, list[int]]:
    """Return the indices of the columns of each counter that has several."""
    indices_by_name = collections.defaultdict(list)
    for index, name in enumerate(names):
        if counter_named(name):
            indices_by_name[name].append(index)
    return {name: indices for name, indices in indices_by_name.items() if len(indices) > 1}


def _find_header(head: str) -> _Header | None:
    """Return the first line that is a header with any of the delimiters."""
    first_lines = head.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]
    # Python 3.10's csv module rejects zero bytes.
    lines = [line[:_MAX_HEADER_CHARACTERS].replace("\0", "") for line in first_lines]
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            if _is_header(line, lines[number:], delimiter):
                return _Header(number, delimiter, _cells(line, delimiter))
    return None


def _is_header(line: str, lines_below: list[str], delimiter: str) -> bool:
    """Return whether `line` has only names, and numbers stand below a step's or a rate's."""
    names = _cells(line, delimiter)
    has_other_delimiter = len(names) == 1 and not set(line).isdisjoint(_DELIMITERS)
    if has_other_delimiter or any(map(_NUMBER.fullmatch, names)):
        return False
    is_known = [_names_a_known_column(name) for name in names]
    if not any(is_known):
        return False

    rows = (_cells(below, delimiter) for below in lines_below)
    filled_rows = (row for row in rows if row and not _is_decoration(row, names))
    fits = []
    for row in itertools.islice(filled_rows, _ROWS_SAMPLED):
        has_number = any(map(_NUMBER.fullmatch, itertools.compress(row, is_known)))
        fits.append(has_number and (delimiter != " " or _is_row_of_numbers(row, names)))
    first_row_fits = bool(fits) and fits[0]
    return first_row_fits and sum(fits) >= len(fits) / 2


def _is_row_of_numbers(cells: list[str], names: list[str]) -> bool:
    """Return whether cells that spaces separate are a table's row, and not a sentence."""
    numbers = list(filter(_NUMBER.fullmatch, cells))
    return len(cells) == len(names) and len(numbers) >= len(cells) / 2


def _names_a_known_column(cell: str) -> bool:
    """Return whether a cell names a step or a rate, and does not give one, as "lr=0.1" does."""
    is_known = bool(counter_named(cell)) or names_a_rate(cell)
    return is_known and not _ENDS_WITH_VALUE.search(cell)


def _cells(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def _is_decoration(cells: list[str], names: list[str]) -> bool:
    """Return whether a row is a rule, a comment, or the header that an appending run repeated."""
    first = cells[0].strip()
    if first[:1].isdigit():
        return False
    is_header = first == names[0] and [cell.strip() for cell in cells] == names
    is_rule = not "".join(cells).strip(" -:=")
    return is_header or is_rule or first.startswith("#")


def _usual_case(name: str) -> str:
    """Lower the case of "LR" in "LR-AdamW". The rest is a name that the user chose."""
    return re.sub(r"(?i)^(lr|learning_rate)\b", lambda word: word[0].lower(), name)
