"""The sinks for TensorBoard: one with an event file of its own, and one for the script's writer."""

import os
import shlex
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from lrlog.common.credentials import redact
from lrlog.common.guard import Guard
from lrlog.common.messages import log
from lrlog.integrations.tensorboard import _compat, writers
from lrlog.integrations.tensorboard.file_output import FileOutput
from lrlog.integrations.tensorboard.folders import PLAN_SUFFIX, folder_at, writing_order
from lrlog.integrations.tensorboard.keys import ContinuedKeys, PlainKeys
from lrlog.integrations.tensorboard.reading import PLAN_FOLDER, SCHEME, TensorBoardRun
from lrlog.integrations.tensorboard.stream import Stream
from lrlog.integrations.tensorboard.writer_output import WriterOutput
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

# A run's first settings stand early in their file, and the user's files may be very large.
_RECORDS_SEARCHED_FOR_SETTINGS = 1000


class TensorBoardSink(Sink, TensorBoardRun):
    """Writes scalars to an event file of its own, with each series under its plain tag.

    Args:
        log_dir: A folder, or a URL that fsspec knows, such as `s3://bucket/run`. If the sink is
            used again for another model, that run goes to `run-2` within it, and so on.
        update_freq: As for `Sink`.
        on_change: As for `Sink`.
        corners: As for `Sink`.
    """

    is_charted = True
    batch_size = 20_000  # Such a batch is one write of about 1 MB.
    transient = ("_stream", "_plan_stream", "_has_new_points", "_has_warned")

    # These attributes have their defaults here, because a pickle may lack any of them.
    _first_dir: Path | str | None = None  # The folder of the first run, once there has been one.
    _runs = 1
    _stream: Stream | None = None
    _plan_stream: Stream | None = None
    _has_new_points = False  # Since the last call of `write_held`.
    _has_warned = False  # Of another writer in the folder.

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
        """Whether the folder is on a disk."""
        return isinstance(self.log_dir, Path)

    def open(self) -> None:
        """Forget any earlier logger's files, so that the next points begin a new one."""
        self._stream = None
        self._plan_stream = None
        self._has_warned = False

    def begin_run(self, run: Run) -> None:
        """Choose the run's folder, unless another logger is using this sink already."""
        if self._stream is None:
            self._choose_folder(run)
            self._stream = self._stream_for_logger()
        self._stream.keys.add_logger(run.tag, run.key_prefix)
        if not self.is_local:
            _drain_before_exit(run, self)

    def write(self, points: Sequence[Point]) -> None:
        """Add the points as scalars, which TensorBoard keeps as float32."""
        self._current_stream().add_points(points)
        self._has_new_points = True

    def write_settings(self, settings: StoredSettings) -> None:
        """Add the settings as text."""
        self._current_stream().add_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Store the plan as another run with the same keys, so that it shares the curve's chart."""
        if self._plan_stream is None:
            output = FileOutput(folder_at(f"{self.log_dir}/{PLAN_FOLDER}"), PLAN_SUFFIX)
            self._plan_stream = Stream(output, self._current_stream().keys)
        self._plan_stream.add_points(points)

    def write_held(self, now: bool) -> None:
        """Upload or flush what is due, and warn if another file grows beside lrlog's."""
        for stream in (self._stream, self._plan_stream):
            if stream:
                stream.output.send(now)
        is_worth_checking = self._has_new_points and not self._has_warned
        if is_worth_checking and self._current_stream().output.has_other_writer():
            self._has_warned = True
            log.warning(
                "lrlog's event file in %s is not the only one being written there. TensorBoard's "
                "Python reader follows only one file in a folder, so some curves may stop growing "
                "until it is restarted. Give lrlog your open SummaryWriter as the sink and keep "
                "that open, or give lrlog a separate folder.",
                self.log_dir,
            )
        self._has_new_points = False

    def earlier_settings(self) -> Iterator[StoredSettings]:
        """Yield the settings near the start of each file."""
        return self.settings_within(_RECORDS_SEARCHED_FOR_SETTINGS)

    def sync_command(self, journal: str) -> str:
        """Return the command that delivers a journal to this folder."""
        return f"lrlog sync {journal} --to {shlex.quote(self.run_address())}"

    @classmethod
    def target(cls, address: str) -> "TensorBoardSink | None":
        """Return the sink for an address of the form `tensorboard:DIR`."""
        return cls(address.removeprefix(SCHEME)) if address.startswith(SCHEME) else None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterator[Sink]:
        """Yield a sink for each writer of the trainer or the script."""
        for reporter in trainer.reporters:
            yield from _sinks_for(reporter, is_given=False)

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return the classes `SummaryWriter` and Lightning's `TensorBoardLogger`."""
        return writers.summary_writer_types() + writers.lightning_logger_types()

    @classmethod
    def through(cls, held: object) -> list[Sink]:
        """Return the sink that writes through the writer of `held`."""
        return _sinks_for(held, is_given=True)

    def _choose_folder(self, run: Run) -> None:
        """Go on to a numbered subfolder for another model, whose run would hide the last."""
        if self._first_dir is None:
            self._first_dir = self.log_dir
        elif run.is_new_model:
            self._runs += 1
            self.log_dir = folder_at(f"{self._first_dir}/run-{self._runs}").location

    def _stream_for_logger(self) -> Stream:
        return Stream(FileOutput(folder_at(self.log_dir)), PlainKeys())

    def _stream_for_sync(self) -> Stream:
        """Return a stream that continues whatever run the folder holds, even a trainer's."""
        folder = folder_at(self.log_dir)
        newest = max(folder.file_sizes(), key=writing_order, default=None)
        return Stream(FileOutput(folder, follows=newest), ContinuedKeys(self))

    def _current_stream(self) -> Stream:
        if self._stream is None:  # `lrlog sync` has no logger, and so never calls `begin_run`.
            self._stream = self._stream_for_sync()
        return self._stream

    def __repr__(self) -> str:
        return f"TensorBoardSink({redact(str(self.log_dir))!r})"


class WriterSink(TensorBoardSink):
    """Writes through whichever writer the script or its trainer has for one folder.

    The writers of torch and TensorFlow have a lock and refuse events once they are closed, so this
    sink can use them from a thread of its own.

    Args:
        log_dir: The folder, as the writer names it.
        reporter: The writer, or the trainer's logger or callback that has it.
        is_given: Whether the user gave it as a sink. If not, lrlog has found it.
    """

    batch_size = Sink.batch_size  # The check for room on the disk assumes small batches.

    def __init__(self, log_dir: str, reporter: object, is_given: bool) -> None:
        # Unlike the parent class, this asks for no driver for a URL, since the writer has its own.
        Sink.__init__(self)
        self.log_dir = folder_at(log_dir).location
        self._writers_log_dir = log_dir
        self._reporter = reporter
        self._is_given = is_given
        self._trainer = TrainerRuns()

    def begin_run(self, run: Run) -> None:
        """Also learn where to look for later writers on the same folder."""
        self._trainer = run.trainer
        super().begin_run(run)

    def _choose_folder(self, run: Run) -> None:
        if not self._is_given:  # A writer that the user has chosen gets every run.
            super()._choose_folder(run)

    def _stream_for_logger(self) -> Stream:
        folder = folder_at(self.log_dir)
        is_in_subfolder = self._runs > 1
        if is_in_subfolder:
            # The subfolder has no writer. With the first run's keys, the runs share a chart.
            return Stream(FileOutput(folder), SharedKeys())
        output = WriterOutput(folder, self._find_writer)
        output.follow_writer()
        return Stream(output, SharedKeys())

    def _find_writer(self) -> object | None:
        """Switch to the trainer's latest reporter for this folder, and return its writer."""
        for reporter in list(self._trainer.reporters):  # The script's thread may change the list.
            if self._is_this_folder(writers.folder_of(reporter)):
                self._reporter = reporter
        return writers.writer_of(self._reporter)

    def _is_this_folder(self, log_dir: str | None) -> bool:
        if log_dir is None:
            return False
        return log_dir == self._writers_log_dir or folder_at(log_dir).location == self.log_dir

    def __repr__(self) -> str:
        return f"SummaryWriter({redact(str(self.log_dir))!r})"


class TensorBoardXSink(WriterSink):
    """Writes through tensorboardX's writer, on the training thread.

    That writer has no lock. While the script closes it, another thread's event would be lost, or
    that thread would wait for ever.
    """

    thread_safe = False
    interval = 0.05  # In seconds. Short rounds keep down the delay of any one update.


def _sinks_for(reporter: object, is_given: bool) -> list[Sink]:
    """Return the sink for a reporter's writer, or no sink if it does not log to TensorBoard."""
    log_dir = writers.folder_of(reporter)
    if log_dir is None:
        return []
    writers.open_first_writer(reporter)
    if writers.is_from_tensorboardx(writers.writer_of(reporter)):
        return [TensorBoardXSink(log_dir, reporter, is_given)]
    return [WriterSink(log_dir, reporter, is_given)]


def _drain_before_exit(run: Run, sink: Sink) -> None:
    """Have a remote folder get its last points at exit, while its driver still works."""
    # The hook cannot be removed again, and must not keep a trainer and its model alive.
    run_reference = weakref.ref(run)
    sink_reference = weakref.ref(sink)
    process_id = os.getpid()

    def drain() -> None:
        live_run = run_reference()
        live_sink = sink_reference()
        is_forked_child = os.getpid() != process_id
        if live_run and live_sink and not is_forked_child:
            with Guard("The last points may be missing from TensorBoard."):
                live_run.drain(live_sink)

    _compat.call_before_threads_end(drain)
