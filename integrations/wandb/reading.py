"""Lets `lrlog.read` and the commands open a W&B run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lrlog.analysis.curves import batches, gather
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.integrations.wandb import layout, storage
from lrlog.integrations.wandb.history import RunHistory
from lrlog.integrations.wandb.steps import DEFAULT_UNIT
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Progress, Readable, Tags

if TYPE_CHECKING:
    import wandb
    from typing_extensions import Self


class WandbRun(Readable):
    """A W&B run to read: one that the program holds, or one that `at` has found.

    Attributes:
        run: The program's run, if it is one of those.
    """

    run: wandb.Run | None = None
    _stored: storage.Location | None = None  # Where `at` found it.

    def read(self, tags: Tags = None) -> Iterator[Point]:
        """Yield the points from the run's rows and charts."""
        with self._open_history() as history:
            yield from history.points(tags)

    def read_settings(self) -> Iterator[StoredSettings]:
        """Yield the settings from the run's summary."""
        with self._open_history() as history:
            yield from history.settings()

    def read_plan(self) -> Iterator[Point]:
        """Yield the plan from the run's overview chart."""
        with self._open_history() as history:
            yield from history.plan()

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """Open the run only once, which is slow, and keep the unit of another tool's steps."""
        with self._open_history() as history:
            curves = gather(progress(batches(history.points(tags))))
            plan = gather(batches(history.plan())) if with_plan else {}
            settings = [Settings.from_dict(stored) for stored in history.settings()]
        if history.unit != DEFAULT_UNIT:
            settings.append(Settings(axis=history.unit))
        return RunLog.of(curves, settings, plan)

    def run_address(self) -> str | None:
        """Return `wandb:` with the run's file, or with its path on the server."""
        location = self._location()
        return None if location is None else f"{layout.SCHEME}{location}"

    @classmethod
    def at(cls, address: str) -> Sequence[Self]:
        """Return the run in a file or on the server. Of a folder's runs, return the latest."""
        location = storage.locate(address)
        if location is None:
            return []
        found = cls()
        found._stored = location
        return [found]

    def _location(self) -> storage.Location | None:
        if self._stored is None and self.run is not None:
            return Path(self.run.settings.sync_file).resolve()
        return self._stored

    @contextlib.contextmanager
    def _open_history(self) -> Iterator[RunHistory]:
        with storage.open_segments(self._location()) as segments:
            yield RunHistory(segments)
