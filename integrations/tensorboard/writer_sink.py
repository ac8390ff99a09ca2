"""The sink for a writer that belongs to the script or its trainer."""

from lrlog.common.credentials import redact
from lrlog.integrations.tensorboard import writers
from lrlog.integrations.tensorboard.base import EventSink
from lrlog.integrations.tensorboard.folders import folder_at
from lrlog.integrations.tensorboard.stream import Stream
from lrlog.integrations.tensorboard.writer_output import WriterOutput
from lrlog.sinks.base import Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys


def sink_for(reporter: object) -> "WriterSink | None":
    """Return a sink for the writer of a reporter, or None if it does not log to TensorBoard."""
    log_dir = writers.folder_of(reporter)
    if log_dir is None:
        return None
    writers.open_first_writer(reporter)
    if writers.is_from_tensorboardx(writers.writer_of(reporter)):
        return TensorBoardXSink(log_dir, reporter)
    return WriterSink(log_dir, reporter)


class WriterSink(EventSink):
    """Writes through whichever writer the script or its trainer has for one folder.

    The writers of torch and TensorFlow have a lock and refuse events once they are closed, so this
    sink can use them from a thread of its own.

    Args:
        log_dir: The folder.
        reporter: The writer, or the trainer's logger or callback that has it.
    """

    def __init__(self, log_dir: str, reporter: object) -> None:
        Sink.__init__(self)
        # Unlike `TensorBoardRun`, this asks for no driver, since the writer has its own.
        self.log_dir = folder_at(log_dir).location
        self._log_dir_as_given = log_dir
        self._reporter = reporter
        self._trainer = TrainerRuns()

    def begin_run(self, run: Run) -> None:
        """Learn the logger's keys, and where to look for later writers on the same folder."""
        self._trainer = run.trainer
        self._current_stream().keys.add_logger(run.tag, run.key_prefix)
        self._drain_before_exit(run)

    def _new_stream(self) -> Stream:
        output = WriterOutput(folder_at(self.log_dir), self._find_writer)
        output.follow_writer()
        return Stream(output, SharedKeys())

    def _find_writer(self) -> object | None:
        """Return the writer of the latest reporter that was seen to write to this folder."""
        for reporter in list(self._trainer.reporters):  # The script's thread may change the list.
            if self._is_this_folder(writers.folder_of(reporter)):
                self._reporter = reporter
        return writers.writer_of(self._reporter)

    def _is_this_folder(self, log_dir: str | None) -> bool:
        if log_dir is None:
            return False
        return log_dir == self._log_dir_as_given or folder_at(log_dir).location == self.log_dir

    def __repr__(self) -> str:
        return f"SummaryWriter({redact(str(self.log_dir))!r})"


class TensorBoardXSink(WriterSink):
    """Writes through tensorboardX's writer, on the training thread.

    That writer has no lock. While the script closes it, another thread's event would be lost, or
    that thread would wait for ever.
    """

    thread_safe = False
    interval = 0.05  # In seconds. Short rounds keep down the delay of any one update.
