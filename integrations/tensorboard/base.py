"""What the two TensorBoard sinks have in common."""

import os
import shlex
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from lrlog.common.guard import Guard
from lrlog.common.messages import Warnings
from lrlog.integrations.tensorboard import _compat
from lrlog.integrations.tensorboard.file_output import FileOutput
from lrlog.integrations.tensorboard.folders import PLAN_SUFFIX, folder_at
from lrlog.integrations.tensorboard.reading import PLAN_FOLDER, TensorBoardRun
from lrlog.integrations.tensorboard.stream import Stream
from lrlog.points import Point, StoredSettings
from lrlog.sinks.base import Run, Sink

# A run's first settings stand early in their file, and the user's files may be very large.
_RECORDS_SEARCHED_FOR_SETTINGS = 1000


class EventSink(Sink, TensorBoardRun):
    """A sink that writes events to the folder `log_dir`. A subclass says how they get there."""

    is_charted = True
    transient = ("_stream", "_plan_stream", "_warnings", "_has_new_points")

    # The state from opening to closing. A sink that was unpickled starts from these defaults.
    _stream: Stream | None = None
    _plan_stream: Stream | None = None
    _warnings: Warnings | None = None
    _has_new_points = False

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        """Whether the folder is on a disk."""
        return isinstance(self.log_dir, Path)

    def open(self) -> None:
        """Forget any earlier logger's files, so that the next points begin a new one."""
        self._stream = None
        self._plan_stream = None
        self._warnings = None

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
        if self._has_new_points and self._has_other_writer():
            self._warnings = self._warnings or Warnings()
            self._warnings.once(
                "Something else is writing to %s too. TensorBoard's Python reader follows only one "
                "file in a folder, so some curves may stop growing until it is restarted. Give "
                "lrlog your open SummaryWriter as the sink, or give it a separate folder.",
                self.log_dir,
            )
        self._has_new_points = False

    def earlier_settings(self) -> Iterator[StoredSettings]:
        """Yield the settings near the start of each file."""
        return self.settings_within(_RECORDS_SEARCHED_FOR_SETTINGS)

    def sync_command(self, journal: str) -> str:
        """Return the command that delivers a journal to this folder."""
        return f"lrlog sync {journal} --to {shlex.quote(self.run_address())}"

    @abstractmethod
    def _new_stream(self) -> Stream:
        """Return a stream to `log_dir`, for a sink that is written to without `begin_run`."""

    def _current_stream(self) -> Stream:
        if self._stream is None:
            self._stream = self._new_stream()
        return self._stream

    def _has_other_writer(self) -> bool:
        return self._current_stream().output.has_other_writer()

    def _drain_before_exit(self, run: Run) -> None:
        """Have a remote folder get its last points while its driver still works."""
        if self.is_local:
            return
        # The hook cannot be removed again, and must not keep a trainer and its model alive.
        run_reference = weakref.ref(run)
        sink_reference = weakref.ref(self)
        process_id = os.getpid()

        def drain() -> None:
            live_run = run_reference()
            sink = sink_reference()
            is_forked_child = os.getpid() != process_id
            if live_run and sink and not is_forked_child:
                with Guard("The last points may be missing from TensorBoard."):
                    live_run.drain(sink)

        _compat.call_before_threads_end(drain)
