"""What all log files share: they are text, and their first lines show their form."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, ClassVar

from lrlog.common.messages import log
from lrlog.readers.base import Readable

PIPED = "standard input"  # the name of the file that holds it
_HEAD = 200_000  # characters that show a file's form


class LogFile(Readable):
    """A form of file. Any subclass in a module of this package is a reader of `lrlog.read`."""

    order: ClassVar[int] = 9  # of the forms that a file or a folder has, the lowest is read

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        return False

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> Sequence["LogFile"]:
        """Of the files of this form in a folder, those that are runs."""
        return list(map(cls, files))

    def run_address(self) -> str:
        return str(self.path)

    def _warn_of_damage(self, lines: Sequence[int]) -> None:
        if lines:
            message = "%s: skipped %d damaged line(s), first line %d"
            log.warning(message, LogFile.__repr__(self), len(lines), lines[0])

    def __repr__(self) -> str:
        return PIPED if self.path.name == PIPED else str(self.path)


def open_text(path: Path) -> IO[str]:
    """A byte that is not UTF-8 is no part of a number, so it may be replaced."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="replace")


def head_of(path: Path) -> str:
    with open_text(path) as file:
        return file.read(_HEAD)
