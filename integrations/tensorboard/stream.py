"""Turns what a sink is given into records, and passes them to an output."""

from collections.abc import Sequence
from typing import Protocol

from lrlog.analysis.settings import Settings
from lrlog.integrations.tensorboard.events import PointEncoder, encode_settings
from lrlog.integrations.tensorboard.keys import Keys
from lrlog.points import Point, StoredSettings


class Output(Protocol):
    """Where records go: to lrlog's own event file, or through a writer."""

    def continues_run(self) -> bool:
        """Tell whether the place is known to have earlier points of lrlog's."""

    def add_settings(self, record: bytes) -> None:
        """Add the record of a logger's settings."""

    def add(self, records: Sequence[bytes]) -> None:
        """Add the records of some points."""

    def send(self, now: bool) -> None:
        """Store what has been held back, if that is due or wanted `now`."""

    def has_other_writer(self) -> bool:
        """Tell whether someone else's file is growing beside a file of lrlog's."""


class Stream:
    """The points and settings that one sink adds to one folder, from opening to closing."""

    def __init__(self, output: Output, keys: Keys) -> None:
        self.output = output
        self.keys = keys
        self._encoder = PointEncoder(keys.key_of)

    def add_settings(self, stored: StoredSettings) -> None:
        """Store a logger's settings, and learn from them how to write its points."""
        settings = Settings.from_dict(stored)
        if settings.tag:
            self.keys.add_logger(settings.tag, settings.key_prefix)
        hides_earlier_run = settings.began is not None  # Only such a run records `began`.
        if settings.first_step > 0 or hides_earlier_run:
            self._encoder.continues_run = True
        self.output.add_settings(encode_settings(stored))

    def add_points(self, points: Sequence[Point]) -> None:
        """Store points.

        If this fails midway, the retry repeats their steps. Readers take that for a resume, and
        drop the points of the first attempt.
        """
        if self.output.continues_run():
            self._encoder.continues_run = True
        self.output.add(self._encoder.encode(points))
