"""What the logs of other tools share: they are text of a bounded size, which holds rows."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from lrlog.analysis.curves import batches
from lrlog.analysis.runs import RunLog
from lrlog.common.tags import SHARED_PREFIX, has_rate_word, names_a_rate
from lrlog.readers.assembling import assemble
from lrlog.readers.base import Progress, Search, Tags
from lrlog.readers.columns import Columns
from lrlog.readers.log_file import LogFile, head_of, open_text
from lrlog.readers.rows import Row

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_CHARACTERS = 1_000_000

_ROWS_PROBED = 2000  # A file in a folder has to show a rate this soon, to count as a run.


class TextFile(LogFile):
    """Another tool's log. A subclass recognises its form of text, and yields the rows."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._unfinished_line: int | None = None  # The last line's number, if it has no ending.

    def rows(self) -> Iterator[Row]:
        """Yield the rows, in the order of the file."""
        raise NotImplementedError

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """Read the wanted series. A text file has no plan.

        lrlog's series are those that it wrote through a trainer's logger, with its prefix. They
        are returned without the prefix, in place of the script's series of the same name.
        """
        if tags is None and not self.may_hold_lrlogs_series():
            return RunLog({})
        rows = itertools.chain.from_iterable(progress(batches(self.rows())))
        columns = Columns(repr(self), rows, functools.partial(_is_needed, tags))
        with np.errstate(invalid="ignore"):  # A log may have infinities, and inf - inf is NaN.
            run = assemble(columns, self._unfinished_line)
        _drop_unwanted_series(run, columns.rates, tags)
        _remove_shared_prefix(run)
        return run

    def may_hold_lrlogs_series(self) -> bool:
        """Return whether the file is worth reading for the keys that have lrlog's prefix."""
        return SHARED_PREFIX in head_of(self.path)

    def lines(self) -> Iterator[str]:
        """Yield the lines, each with its line ending, within the limits of size."""
        if self.path.stat().st_size > MAX_FILE_BYTES:
            raise too_large(repr(self))
        with open_text(self.path) as file:
            read_line = functools.partial(file.readline, MAX_LINE_CHARACTERS + 1)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise ValueError(
                        f"{self!r}, line {number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters. Shorten or delete that line."
                    )
                if line[-1] != "\n":
                    self._unfinished_line = number
                yield line

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> Sequence[LogFile]:
        """Return the files that show a rate near their beginning."""
        return [log_file for log_file in map(cls, files) if log_file.shows_a_rate()]

    def shows_a_rate(self) -> bool:
        """Return whether the first rows can be read, and have a rate."""
        with contextlib.suppress(ValueError, OSError):
            if has_rate_word(head_of(self.path)):
                first_rows = itertools.islice(self.rows(), _ROWS_PROBED)
                return len(Columns(repr(self), first_rows, names_a_rate)) > 0
        return False


def too_large(source: str) -> ValueError:
    """Return the error for a log that is past the limit of size."""
    return ValueError(
        f"{source} is larger than the limit of {MAX_FILE_BYTES:,} bytes. "
        "Copy the lines that have the rate into a smaller file."
    )


def _drop_unwanted_series(run: RunLog, fields: Iterable[str], tags: Tags) -> None:
    """Keep the series that are wanted, and all that a wanted field has split into.

    To find "lr/G", the whole field "lr" was read, which may have given "lr/D" too.
    """
    wanted_fields = {field for field in fields if _is_wanted(tags, field)}
    for tag in list(run.curves):
        if wanted_fields.isdisjoint(_prefixes(tag)) and not _is_wanted(tags, tag):
            del run.curves[tag]


def _remove_shared_prefix(run: RunLog) -> None:
    """Rename "lrlog/x" to "x", which replaces the script's series of that name."""
    for tag in list(run.curves):
        if tag.startswith(SHARED_PREFIX):
            run.curves[tag.removeprefix(SHARED_PREFIX)] = run.curves.pop(tag)


def _is_wanted(tags: Tags, name: str) -> bool:
    if tags is None:
        return name.startswith(SHARED_PREFIX)
    return name.removeprefix(SHARED_PREFIX) in tags


def _is_needed(tags: Tags, field: str) -> bool:
    """Return whether a field is wanted, or may split into a series that is, as lr into lr/G."""
    if _is_wanted(tags, field):
        return True
    return isinstance(tags, Search) and any(tag.startswith(f"{field}/") for tag in tags.tags)


def _prefixes(tag: str) -> Iterator[str]:
    """Yield "a", "a/b" and "a/b/c" for the tag "a/b/c"."""
    return itertools.accumulate(tag.split("/"), lambda prefix, part: f"{prefix}/{part}")
