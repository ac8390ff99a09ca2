"""The sink for the journal, which is lrlog's local copy of a run."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from lrlog.common.paths import local_path
from lrlog.points import Point, StoredSettings
from lrlog.readers.journal import JournalFile
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink
from lrlog.sinks.files import first_free
from lrlog.sinks.journal_writer import JournalWriter


def journal_folder() -> Path:
    """Return the folder in which new journals are made."""
    return Path(os.environ.get("LRLOG_DIR") or "lrlog_runs").expanduser().absolute()


class JournalSink(Sink, JournalFile):
    """Appends to a journal. It also takes the arguments of `Sink`.

    Args:
        path: A local file. The default is a new one under `$LRLOG_DIR`. If the sink is used again
            for another model, that run gets a numbered file beside it.
    """

    is_charted = True
    is_local = True
    batch_size = 20_000  # Each batch opens the file once.
    transient = ("_writer",)

    # An unpickled sink has these defaults.
    _writer: JournalWriter | None = None
    _first_path: Path | None = None  # It is set once the sink has had a run.

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        self._in_own_folder = path is None
        local = _new_path() if path is None else local_path(path)
        if local is None:
            raise ValueError(f"A journal is a local file, which {path!r} is not. Give a path.")
        if os.path.isdir(local):  # noqa: PTH112  (`Path.is_dir` raises without permission.)
            raise ValueError(f"The journal {local} is a folder. Name a file, such as run.jsonl.")
        self.path = local

    def open(self) -> None:
        """Forget what was waiting for a line in an earlier fit."""
        self._writer = None

    def begin_run(self, run: Run) -> None:
        """Go on in another file if the sink is being used again for another model."""
        first = self._first_path
        # `open` drops the writer, but is not called while another logger has this sink open.
        is_shared_with_open_logger = self._writer is not None
        if first is None:
            self._first_path = self.path
        elif run.is_new_model and not is_shared_with_open_logger:
            self.path = _new_path() if self._in_own_folder else _numbered_beside(first)
        self._open_writer()

    def write(self, points: Sequence[Point]) -> None:
        """Append a line for each point."""
        self._open_writer().add_points(points)

    def write_settings(self, settings: StoredSettings) -> None:
        """Put the settings on the next point's line."""
        self._open_writer().add_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Put each series' plan on the line of its next point."""
        self._open_writer().add_plan(points)

    def close(self) -> None:
        """Store the settings and plans that came after the last point."""
        if self._writer is not None:
            self._writer.finish()

    def __repr__(self) -> str:
        return f"JournalSink({str(self.path)!r})"

    def _open_writer(self) -> JournalWriter:
        if self._writer is None:
            self._writer = JournalWriter(self.path, self._in_own_folder)
        return self._writer


def as_journal(option: bool | str | os.PathLike[str] | JournalSink) -> JournalSink | None:
    """Return the sink that the option `journal` asks for, if any."""
    if isinstance(option, JournalSink):
        return option
    if isinstance(option, bool):
        return JournalSink() if option else None
    return JournalSink(option)


def _numbered_beside(path: Path) -> Path:
    return first_free(lambda number: path.with_stem(f"{path.stem}-{number}"))


def _new_path() -> Path:
    return journal_folder() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.jsonl"
