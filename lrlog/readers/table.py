"""A table with a header: CSV and its relatives, as tools and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from lrlog.common.messages import log
from lrlog.common.tags import DEFAULT_TAG, has_rate_word, names_a_rate
from lrlog.readers.log_file import head_of
from lrlog.readers.names import is_place
from lrlog.readers.rows import NumberedRow
from lrlog.readers.text_file import TextFile

_DELIMITERS = ",;\t| "
_MAX_TITLE = 30  # lines above the header
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?|nan", re.IGNORECASE)


class Table(TextFile):
    order = 3

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        return _header(head) is not None

    def rows(self) -> Iterator[NumberedRow]:
        above, delimiter, header = _header(head_of(self.path)) or (0, ",", [])
        names = exported_names(self.path, list(map(_usual_case, header)))
        if twice := {it for it in names if names.count(it) > 1 and names_a_rate(it)}:
            raise ValueError(f"{self!r} has two columns named {min(twice)}; rename one")
        lines: Iterator[str] = itertools.islice(self.lines(), above + 1, None)
        if delimiter == " ":
            lines = (line.strip() for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                line = above + 1 + reader.line_num
                if len(cells) > len(names) and "".join(cells[len(names) :]).strip():
                    raise ValueError(f"{self!r}, line {line}: more cells than the header has names")
                if len(cells) < len(names) and line == self._cut_line:
                    log.warning("%r: skipped line %d, which looks cut off", self, line)
                elif cells and not _is_decoration(cells, header):
                    yield line, dict(zip(names, cells, strict=False))
        except csv.Error as error:
            raise ValueError(f"{self!r} is not valid CSV: {error}") from None


def exported_names(path: Path, names: list[str]) -> list[str]:
    """TensorBoard exports one series at a time, and leaves its name out."""
    if [name.lower() for name in names] != ["wall time", "step", "value"]:
        return names
    if not has_rate_word(path.name):
        log.warning("%s does not name its series, which is taken for the rate", path)
    return ["wall time", "step", DEFAULT_TAG]


def _header(head: str) -> tuple[int, str, list[str]] | None:
    """The first line of names that has a number below a step's or a rate's.

    Returns how many lines stand above it, the delimiter and the names.
    """
    lines = [line[:100_000].replace("\0", "") for line in head.split("\n", 300)[:300]]
    for index, delimiter in itertools.product(range(min(len(lines), _MAX_TITLE)), _DELIMITERS):
        names = _cells(lines[index], delimiter)
        known = [i for i, it in enumerate(names) if is_place(it) or names_a_rate(it)]
        is_split = len(names) > 1 or not set(lines[index]) & set(_DELIMITERS)
        if known and is_split and not any(map(_NUMBER.fullmatch, names)):
            rows = (_cells(line, delimiter) for line in lines[index + 1 :])
            below = next((it for it in rows if it and not _is_decoration(it, names)), [])
            is_aligned = delimiter != " " or len(below) == len(names)
            if is_aligned and any(_NUMBER.fullmatch(below[i]) for i in known if i < len(below)):
                return index, delimiter, names
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_decoration(cells: list[str], header: list[str]) -> bool:
    """A rule, a comment, or the header, which appending repeats."""
    first = cells[0].strip()
    if first[:1].isdigit():
        return False
    is_header = first == header[0] and [cell.strip() for cell in cells] == header
    return is_header or first.startswith("#") or not "".join(cells).strip(" -:=")


def _usual_case(name: str) -> str:
    """The rest of `lr-AdamW` or `learning_rate/Head` is a name of the user's."""
    return re.sub(r"(?i)^(lr|learning_rate)\b", lambda word: word[0].lower(), name)
