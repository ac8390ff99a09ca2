"""Writes through the loggers of Lightning and accelerate, whatever tracker is behind them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, Protocol

from lrlog.common.messages import log
from lrlog.common.packages import loaded
from lrlog.integrations import FABRIC_LOGGERS
from lrlog.points import Point
from lrlog.sinks import trackers
from lrlog.sinks.base import Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

_FABRIC_PACKAGES = "lightning.fabric lightning_fabric"  # `loaded` takes names between spaces.


class LogRow(Protocol):
    """A logger's method that takes the values of one step."""

    def __call__(self, values: dict[str, float], /, *, step: int) -> object:
        """Log `values`, by key."""


class LoggerSink(Sink):
    """Gives a logger one row for each recorded update, under keys that the script does not use.

    Args:
        logger: A Lightning logger, or a tracker of accelerate.
        log_row: The logger's method that takes a row.
        save: The logger's method that stores its rows, if it has one.
    """

    is_charted = True
    thread_safe = False
    interval = 1e-9  # Writing at each update keeps lrlog's rows in order among the user's.

    def __init__(
        self, logger: object, log_row: LogRow, save: Callable[[], object] | None = None
    ) -> None:
        super().__init__()
        self._logger = logger
        self._log_row = log_row
        self._save = save
        self._keys = SharedKeys()
        self._has_unsaved_rows = False

    def begin_run(self, run: Run) -> None:
        """Learn whether the keys get the prefix `lrlog/`."""
        self._keys.add_logger(run.tag, run.key_prefix)

    def write(self, points: Sequence[Point]) -> None:
        """Log the points of each step as one row."""
        self._has_unsaved_rows = True
        for step, update in itertools.groupby(points, attrgetter("step")):
            row = {self._keys.key_of(point.tag): point.value for point in update}
            self._log_row(row, step=step)

    def write_held(self, now: bool) -> None:
        """Have the logger save its rows if someone waits. At other times it keeps its own pace."""
        if now and self._has_unsaved_rows and self._save:
            self._save()
            self._has_unsaved_rows = False

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterator[Sink]:
        """Yield a sink for each `CSVLogger` of the trainer.

        No other logger is followed unasked, since in some trackers a row at lrlog's step would move
        the step of the user's rows.
        """
        for logger in trainer.reporters:
            if isinstance(logger, loaded(FABRIC_LOGGERS, "CSVLogger")):
                yield from cls.through(logger)

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return the classes of Lightning's loggers, of `Fabric` and of `Accelerator`."""
        return (
            *loaded(FABRIC_LOGGERS, "Logger"),
            *loaded(_FABRIC_PACKAGES, "Fabric"),
            *loaded("accelerate", "Accelerator"),
        )

    @classmethod
    def through(cls, held: Any) -> Iterator[Sink]:
        """Yield the sink for a logger, or one for each logger of a `Fabric` or an `Accelerator`."""
        if isinstance(held, loaded(FABRIC_LOGGERS, "Logger")):
            yield cls(held, held.log_metrics, held.save)
        elif isinstance(held, loaded(_FABRIC_PACKAGES, "Fabric")):
            if not held.loggers:
                log.warning(
                    "The Fabric has no logger, so it cannot be given the learning rate. Create it "
                    "with Fabric(loggers=...)."
                )
            for logger in held.loggers:
                yield from _sinks_for(logger) or [cls(logger, logger.log_metrics)]
        else:
            if not held.trackers:
                log.warning(
                    "The Accelerator has no tracker, so it cannot be given the learning rate. Call "
                    "init_trackers before the first update."
                )
            for tracker in held.trackers:
                yield from _sinks_for(tracker.tracker) or [cls(tracker, tracker.log)]

    def __repr__(self) -> str:
        return type(self._logger).__name__


def _sinks_for(held: object) -> list[Sink]:
    """Return the sinks for an object of a class that lrlog knows, and none for any other.

    They are better than plain rows, since a tracker's sink stores the settings and the plan too.
    """
    return list(trackers.through(held))
