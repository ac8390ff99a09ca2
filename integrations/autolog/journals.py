"""Gives each trial and each model a journal of its own."""

import itertools
from pathlib import Path

from lrlog.options import Journal
from lrlog.sinks.journal import JournalSink


class Journals:
    """Numbers the journals beside a path that the user gave.

    Args:
        given: The option `journal`.
    """

    def __init__(self, given: Journal | JournalSink) -> None:
        self._given = given
        self._numbers = itertools.count(1)

    def next_option(self) -> Journal | JournalSink:
        """Return the option `journal` for one more run."""
        number = next(self._numbers)
        if isinstance(self._given, bool) or number == 1:
            return self._given
        first = self._given.path if isinstance(self._given, JournalSink) else Path(self._given)
        return first.with_stem(f"{first.stem}-{number}")
