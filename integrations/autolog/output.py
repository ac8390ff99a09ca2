"""Where autolog's messages go. Each is given once in a process, however many optimizers it has."""

import contextlib
import logging
import sys

from lrlog.analysis.findings import ScheduleError
from lrlog.common.guard import Guard
from lrlog.common.messages import Warnings, logger

warnings = Warnings()


class _StandardError(logging.Handler):
    """Writes to whichever stream is standard error at the moment."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message."""
        logging.StreamHandler(sys.stderr).emit(record)


_handler = _StandardError()
_undoing = contextlib.ExitStack()


def guard() -> Guard:
    """Return a guard that only a finding may pass, since the script did not ask for lrlog."""
    return Guard("A part of the script may not be watched.", ScheduleError, warnings)


def use_standard_error() -> None:
    """Keep lrlog's messages from the script's own handlers, which may write to standard output."""
    _undoing.callback(setattr, logger, "propagate", logger.propagate)
    _undoing.callback(logger.removeHandler, _handler)
    logger.addHandler(_handler)
    logger.propagate = False


def restore() -> None:
    """Undo `use_standard_error`, and forget which warnings were given."""
    _undoing.close()
    warnings.clear()
