"""What the logs of other tools share: they are text, of a bounded size, that has rows."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from lrlog.analysis.curves import batches
from lrlog.analysis.runs import RunLog
from lrlog.common.tags import has_rate_word
from lrlog.readers.base import Progress, Search, Tags
from lrlog.readers.log_file import LogFile, head_of, open_text
from lrlog.readers.rows import NumberedRow, Rows

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_CHARACTERS = 1_000_000


class TextFile(LogFile):
    """A subclass says which text is of its form, and gives the rows."""

    _cut_line = 0  # the last, if it has no newline

    def rows(self) -> Iterator[NumberedRow]:
        return iter(())

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        if tags is None:  # lrlog has written nothing here
            return RunLog({})
        rows = Rows(repr(self), itertools.chain.from_iterable(progress(batches(self.rows()))), tags)
        return rows.run(may_be_cut=rows.last_line == self._cut_line)

    def lines(self) -> Iterator[str]:
        if self.path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{self!r} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        with open_text(self.path) as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(lines, 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise ValueError(
                        f"{self!r}, line {number}: longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters"
                    )
                if line[-1] != "\n":
                    self._cut_line = number
                yield line

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> Sequence[LogFile]:
        """Those that soon show a rate."""
        return [file for file in map(cls, files) if file._has_rate()]

    def _has_rate(self) -> bool:
        with contextlib.suppress(ValueError, OSError):
            if has_rate_word(head_of(self.path)):
                return bool(Rows("", itertools.islice(self.rows(), 2000), Search()).last_line)
        return False
