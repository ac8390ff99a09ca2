"""Finds the readers for a source, among the forms of file and the trackers."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from lrlog.common.credentials import redact
from lrlog.common.paths import local_path
from lrlog.points import Point
from lrlog.readers.base import Readable
from lrlog.readers.forms import FORMS, form_of
from lrlog.readers.journal import JournalFile
from lrlog.sinks import trackers
from lrlog.sinks.memory import MemorySink

# A path or an address, a logger or a callback, a sink, a list of points, or an object of a tracker,
# such as a W&B run. The last kind has no common type.
Source = object

_LOG_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".log", ".txt", ".out")  # Tried in a folder.


@runtime_checkable
class Logger(Protocol):
    """A logger or a callback, which is read through its journal."""

    @property
    def journal(self) -> Path | None:
        """The journal's path, if it writes one."""

    def flush(self) -> bool:
        """Wait until the points so far are written."""


def readers_by_kind(source: Source) -> list[Sequence[Readable]]:
    """Return the runs at `source`, in one list for each kind of tracker or file that has some."""
    if isinstance(source, Readable):
        return [[source]]
    if isinstance(source, str | os.PathLike):
        return _at_address(os.fspath(source))
    if isinstance(source, list | tuple):
        sink = MemorySink()
        sink.write([Point(*point) for point in source])
        return [[sink]]
    if isinstance(source, Logger):
        return [[_journal_of(source)]]
    if sinks := list(trackers.through(source)):
        return [sinks]
    raise TypeError(
        "The source must be a path, an address such as 'mlflow:<run id>', a logger, a callback, "
        f"a sink or a W&B run, but it is {source!r}."
    )


def _journal_of(logger: Logger) -> Readable:
    logger.flush()
    journal = logger.journal
    if journal is None:
        raise ValueError(
            f"This {type(logger).__name__} has no journal to read. It has none with journal=False, "
            "on ranks other than 0, and in a callback before training begins. Turn the journal "
            "on, or pass a sink or a tracker's run."
        )
    if not journal.exists():
        raise ValueError(
            f"This {type(logger).__name__} has not written its journal {journal} yet. "
            "Read it after the first update."
        )
    return JournalFile(journal)


def _at_address(address: str) -> list[Sequence[Readable]]:
    """Return the runs at a path or an address, or raise an error if there are none."""
    path = local_path(address)
    if kinds := _kinds_at(address, path):
        return kinds
    if path and not path.exists():
        raise FileNotFoundError(f"There is no such file or folder: {address}")
    if path and path.is_file():
        raise ValueError(
            f"{address} holds no run. It is not an event file or a W&B run, and it is not text, "
            "because it has a zero byte near its beginning. If it is compressed, unpack it."
        )
    raise ValueError(
        f"{redact(address)} holds no run. lrlog found no journal, no tracker's run and no "
        "training log with a learning rate there."
    )


def _kinds_at(address: str, path: Path | None) -> list[Sequence[Readable]]:
    """Return all the kinds of run in a folder, or the first kind that fits any other address."""
    runs_by_tracker = (tracker.at(address) for tracker in trackers.table())
    if path and path.is_dir():
        return [*filter(None, runs_by_tracker), *_logs_in_folder(path)]
    for runs in runs_by_tracker:
        if runs:
            return [runs]
    if path is None or not path.is_file():
        return []
    form = form_of(path)
    return [[form(path)]] if form else []


def _logs_in_folder(folder: Path) -> list[Sequence[Readable]]:
    """Return the runs of each form of file that a folder or its subfolders hold."""
    files_by_form = defaultdict(list)
    for file in sorted(path for path in folder.rglob("*") if path.suffix.lower() in _LOG_SUFFIXES):
        with contextlib.suppress(OSError):
            if file.is_file():
                files_by_form[form_of(file)].append(file)
    return [runs for form in FORMS if (runs := form.runs_among(files_by_form[form]))]
