"""The public TensorBoard sink, which is also TensorBoard's entry in the table of trackers."""

import os
import threading
from collections.abc import Iterator
from pathlib import Path

from lrlog.common.credentials import redact
from lrlog.integrations.tensorboard import writers
from lrlog.integrations.tensorboard.base import EventSink
from lrlog.integrations.tensorboard.file_output import FileOutput
from lrlog.integrations.tensorboard.folders import SUFFIX, folder_at, writing_order
from lrlog.integrations.tensorboard.keys import ContinuedKeys, PlainKeys
from lrlog.integrations.tensorboard.reading import SCHEME, TensorBoardRun
from lrlog.integrations.tensorboard.stream import Stream
from lrlog.integrations.tensorboard.writer_sink import sink_for
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink, TrainerRuns


class TensorBoardSink(EventSink):
    """Writes scalars to an event file of its own, with each series under its plain tag.

    Args:
        log_dir: A folder, or a URL that fsspec knows, such as `s3://bucket/run`. If the sink is
            used again for another model, that run goes to `run-2` within it, and so on.
        update_freq: As for `Sink`.
        on_change: As for `Sink`.
        corners: As for `Sink`.
    """

    batch_size = 20_000  # Such a batch is one write of about 1 MB.

    # Older pickles lack these two attributes.
    _first_dir: Path | str | None = None  # The folder of the first run, once there has been one.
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

    def begin_run(self, run: Run) -> None:
        """Choose the run's folder, unless another logger is using this sink already."""
        if self._stream is None:
            if self._first_dir is None:
                self._first_dir = self.log_dir
            elif run.is_new_model:
                self._runs += 1
                self.log_dir = folder_at(f"{self._first_dir}/run-{self._runs}").location
            self._stream = Stream(FileOutput(folder_at(self.log_dir)), PlainKeys())
        self._drain_before_exit(run)

    @classmethod
    def target(cls, address: str) -> "TensorBoardSink | None":
        """Return the sink for an address of the form `tensorboard:DIR`."""
        return cls(address.removeprefix(SCHEME)) if address.startswith(SCHEME) else None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterator[Sink]:
        """Yield a sink for each writer of the trainer or the script."""
        for reporter in trainer.reporters:
            yield from cls.through(reporter)

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return the classes `SummaryWriter` and Lightning's `TensorBoardLogger`."""
        return writers.summary_writer_types() + writers.lightning_logger_types()

    @classmethod
    def through(cls, held: object) -> list[Sink]:
        """Return the sink that writes through the writer of `held`."""
        sink = sink_for(held)
        return [sink] if sink else []

    def _new_stream(self) -> Stream:
        """Return a stream that continues whatever run the folder holds, as `lrlog sync` needs."""
        folder = folder_at(self.log_dir)
        newest = max(folder.file_sizes(), key=writing_order, default=None)
        return Stream(FileOutput(folder, follows=newest), ContinuedKeys(self))

    def _has_other_writer(self) -> bool:
        return super()._has_other_writer() or self._seems_to_have_idle_writer()

    def _seems_to_have_idle_writer(self) -> bool:
        """Tell whether this process has an open writer, and a writer's file in this folder.

        A writer may buffer its events for minutes, so that its file does not grow. But it has a
        thread while it is open, and the name of its file has the id of the process.
        """
        thread_modules = (type(thread).__module__ for thread in threading.enumerate())
        has_open_writer = any(module.endswith("event_file_writer") for module in thread_modules)
        if not (has_open_writer and self.is_local):
            return False
        names = folder_at(self.log_dir).file_sizes()
        return any(f".{os.getpid()}." in name and not name.endswith(SUFFIX) for name in names)

    def __repr__(self) -> str:
        return f"TensorBoardSink({redact(str(self.log_dir))!r})"
