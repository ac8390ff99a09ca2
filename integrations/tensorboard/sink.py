import os
import shlex
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lrlog.common.credentials import redact
from lrlog.common.messages import log
from lrlog.common.packages import loaded
from lrlog.common.paths import local_path
from lrlog.integrations import FABRIC_LOGGERS
from lrlog.integrations.tensorboard import events, writers
from lrlog.integrations.tensorboard.folders import (
    LocalFolder,
    before_threads_end,
    folder_at,
)
from lrlog.integrations.tensorboard.reading import PLAN_SUFFIX, SCHEME, SUFFIX, TensorBoardRun
from lrlog.integrations.tensorboard.stream import Stream
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink, TrainerRuns


class TensorBoardSink(Sink, TensorBoardRun):
    """Writes scalars to an event file of its own. It also takes the arguments of `Sink`.

    Args:
        log_dir: A folder, or a URL that fsspec knows, such as `s3://bucket/run`. If the sink is
            used again for another model, that run goes to `run-2` within it, and so on.
    """

    is_charted = True
    batch_size = 20_000
    transient = ("_stream", "_plan")
    _stream: "Stream | None" = None
    _plan: "Stream | None" = None
    _first_dir: Path | str | None = None  # once it has had a run
    _runs = 1

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        TensorBoardRun.__init__(self, log_dir)

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        return isinstance(self.log_dir, Path)

    def open(self) -> None:
        self._stream = self._plan = None

    def begin_run(self, run: Run) -> None:
        if self._first_dir and run.is_new_model and not self._stream:
            self._runs += 1
            self.log_dir = folder_at(f"{self._first_dir}/run-{self._runs}").location
        self._first_dir = self._first_dir or self.log_dir
        self._stream = self._stream or self._new_stream(run.trainer)
        if not isinstance(self._stream.folder, LocalFolder):
            alive = weakref.ref(run)  # which holds the trainer
            before_threads_end(lambda: (still := alive()) and still.drain(self))

    def write(self, points: Sequence[Point]) -> None:
        self._opened().add_points(points)

    def write_settings(self, settings: StoredSettings) -> None:
        self._opened().add_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """As a run of its own with the same tags, which is what puts two curves on one chart."""
        self._plan = self._plan or Stream(folder_at(f"{self.log_dir}/plan"), PLAN_SUFFIX)
        self._plan.add_points(points)

    def write_held(self, now: bool) -> None:
        for stream in filter(None, (self._stream, self._plan)):
            stream.finish_round(now)

    def _opened(self) -> "Stream":
        self._stream = self._stream or self._new_stream(TrainerRuns())
        return self._stream

    def _new_stream(self, trainer: TrainerRuns) -> Stream:
        return Stream(folder_at(self.log_dir), SUFFIX)

    def earlier_settings(self) -> Iterator[StoredSettings]:
        """A run's first settings stand early in its file, and the user's files may be large."""
        return self._settings_within(1000)

    def sync_command(self, journal: str) -> str:
        return f"lrlog sync {journal} --to {shlex.quote(self.run_address())}"

    @classmethod
    def target(cls, address: str) -> "TensorBoardSink | None":
        return cls(address.removeprefix(SCHEME)) if address.startswith(SCHEME) else None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterator[Sink]:
        for folder, _ in writers.writers_of(trainer.reporters):
            try:
                yield _FollowedSink(folder)
            except (ImportError, ValueError) as error:
                log.warning("not following the trainer's TensorBoard folder: %s", error)

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        own = loaded(writers.WRITERS, "SummaryWriter")
        return *own, *loaded(FABRIC_LOGGERS, "TensorBoardLogger")

    @classmethod
    def through(cls, held: Any) -> Iterable[Sink]:
        return [_WriterSink(getattr(held, "experiment", held))]

    def __repr__(self) -> str:
        return f"TensorBoardSink({redact(str(self.log_dir))!r})"


class _FollowedSink(TensorBoardSink):
    """Writes into a trainer's run."""

    def _new_stream(self, trainer: TrainerRuns) -> Stream:
        folder = folder_at(self.log_dir)
        found = writers.writers_of(trainer.reporters)
        own = (writer for place, writer in found if folder_at(place).location == folder.location)
        return Stream(folder, SUFFIX, next(own, None), trainer.logged_names)


class _WriterSink(TensorBoardSink):
    """Writes through a `SummaryWriter`, so that the rate is in one run with the user's series."""

    thread_safe = False

    def __init__(self, writer: Any) -> None:
        Sink.__init__(self)
        self._writer = writer
        self._is_flushed = True
        self.log_dir = local_path(folder := writers.folder_of(writer)) or folder

    def begin_run(self, run: Run) -> None:
        pass

    def write(self, points: Sequence[Point]) -> None:
        self._is_flushed = False
        for step, tag, value, wall_time, _ in points:
            self._writer.add_scalar(tag, value, step, wall_time)

    def write_settings(self, settings: StoredSettings) -> None:
        for tag, text in events.texts_of(settings).items():
            self._writer.add_text(tag, text, settings["first_step"])

    def write_held(self, now: bool) -> None:
        super().write_held(now)
        if now and not self._is_flushed:
            self._writer.flush()
            self._is_flushed = True

    def __repr__(self) -> str:
        return f"SummaryWriter({redact(str(self.log_dir))!r})"
