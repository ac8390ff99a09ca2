"""What all log files share: they are text, and their beginning shows their form."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from lrlog.common.messages import log
from lrlog.readers.base import Readable

PIPED = "standard input"  # The name of the temporary file that holds what came through a pipe.

_HEAD_CHARACTERS = 200_000  # Enough to get past the settings that a training script prints first.


class LogFile(Readable):
    """A log in one file. Each subclass is a form of file, and is listed in `forms.FORMS`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Return whether a file that begins with the text `head` has this form."""
        return False

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> Sequence["LogFile"]:
        """Return the runs among the files of this form that a folder holds."""
        return [cls(file) for file in files]

    def run_address(self) -> str:
        """Return the file's path."""
        return str(self.path)

    def _warn_of_damage(self, line_numbers: Sequence[int]) -> None:
        if line_numbers:
            log.warning(
                "%s has %d damaged line(s), which were skipped. The first is line %d.",
                _name_in_messages(self.path),
                len(line_numbers),
                line_numbers[0],
            )

    def __repr__(self) -> str:
        return _name_in_messages(self.path)


def _name_in_messages(path: Path) -> str:
    return PIPED if path.name == PIPED else str(path)


def open_text(path: Path) -> IO[str]:
    """Open a file of UTF-8 or UTF-16 text.

    A byte that is invalid cannot be part of a number, so it is replaced and raises no error.
    """
    with path.open("rb") as file:
        # Zero bytes at the start are left by a crash, and say nothing about the encoding.
        first_bytes = file.read(4).lstrip(b"\0")
    return path.open(encoding=json.detect_encoding(first_bytes), errors="replace")


def head_of(path: Path) -> str:
    """Return the beginning of a file, from which its form is recognised."""
    with open_text(path) as file:
        return file.read(_HEAD_CHARACTERS)
