"""Finds the event writers of a script or a trainer, and adds events to them.

A writer is the `SummaryWriter` of torch or tensorboardX, or a `tf.summary` writer. A reporter is a
writer, or a trainer's logger or callback that has one.
"""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Protocol

from lrlog.common.packages import loaded
from lrlog.integrations import FABRIC_LOGGERS, KERAS_CALLBACKS, TRAINER_CALLBACKS
from lrlog.integrations.tensorboard import _compat
from lrlog.integrations.tensorboard.events import TENSORBOARDX_EVENTS, event_class
from lrlog.integrations.tensorboard.folders import SUFFIX

if TYPE_CHECKING:
    from tensorboard.compat.proto.event_pb2 import Event


class FileWriter(Protocol):
    """The part of a writer that writes one event file. A writer that is reopened gets a new one."""

    def add_event(self, event: "Event", step: int, walltime: float) -> None:
        """Queue an event for the file."""

    def flush(self) -> None:
        """Write the queued events to the file."""


def summary_writer_types() -> tuple[type[Any], ...]:
    """Return the `SummaryWriter` classes that the program has imported."""
    return loaded("torch.utils.tensorboard tensorboardX", "SummaryWriter")


def lightning_logger_types() -> tuple[type[Any], ...]:
    """Return the `TensorBoardLogger` classes that the program has imported."""
    return loaded(FABRIC_LOGGERS, "TensorBoardLogger")


def folder_of(reporter: object) -> str | None:
    """Return the folder that a reporter writes to, or None if it does not log to TensorBoard."""
    if isinstance(reporter, summary_writer_types() + lightning_logger_types()):
        # In tensorboardX, the name is `logdir`.
        return str(getattr(reporter, "log_dir", None) or reporter.logdir)
    if isinstance(reporter, loaded(TRAINER_CALLBACKS, "TensorBoardCallback")):
        return folder_of(reporter.tb_writer)
    if isinstance(reporter, loaded(KERAS_CALLBACKS, "TensorBoard")):
        return f"{reporter.log_dir}/train"
    return None


def open_first_writer(reporter: object) -> None:
    """Have a trainer's logger or callback make its writer, if it puts that off until it logs."""
    if isinstance(reporter, loaded(KERAS_CALLBACKS, "TensorBoard")):
        _compat.open_keras_writer(reporter)
    else:
        writer_of(reporter)  # Lightning's logger makes its only writer when it is first asked.


def writer_of(reporter: object) -> object | None:
    """Return a reporter's writer, which may be closed, or None if it has let go of it."""
    writer = reporter
    if isinstance(reporter, lightning_logger_types()):
        writer = reporter.experiment
    elif isinstance(reporter, loaded(TRAINER_CALLBACKS, "TensorBoardCallback")):
        writer = reporter.tb_writer
    elif isinstance(reporter, loaded(KERAS_CALLBACKS, "TensorBoard")):
        writer = _compat.keras_writer(reporter)
    return writer


def file_writer_of(writer: object) -> FileWriter | None:
    """Return a writer's file writer, or None if the writer is closed.

    The methods of a `SummaryWriter` itself, such as `add_scalar`, would reopen a closed one.
    """
    if isinstance(writer, summary_writer_types()):
        file_writer: FileWriter | None = writer.file_writer
        return file_writer
    return _compat.tensorflow_file_writer(writer)


def is_from_tensorboardx(writer: object) -> bool:
    """Tell whether a writer is tensorboardX's."""
    return isinstance(writer, loaded("tensorboardX", "SummaryWriter"))


def is_any_open(names: Iterable[str]) -> bool:
    """Tell whether a torch writer in this process is known to have any of these files open."""
    return not _compat.open_event_files().isdisjoint(names)


def is_finished(name: str) -> bool:
    """Tell whether a torch writer in this process is known to have closed this event file."""
    # None stands for an open file whose name is unknown, and which may therefore be this one.
    return is_file_of_this_process(name) and _compat.open_event_files().isdisjoint({name, None})


def is_file_of_this_process(name: str) -> bool:
    """Tell whether a torch writer in this process has made this event file.

    Such a name contains the id of the process. Two other kinds of file have that id too, and do not
    count: TensorFlow's, which end with ".v2", and the side files that lrlog names after a writer's.
    """
    return f".{os.getpid()}." in name and not name.endswith((SUFFIX, ".v2"))


def events_for(writer: object, records: Iterable[bytes]) -> "list[Event]":
    """Return records as events of the class that `writer` takes, with one event for each update.

    A writer spends about as long on an event with many values as on an event with one.
    """
    if is_from_tensorboardx(writer):
        parse = sys.modules[TENSORBOARDX_EVENTS].Event.FromString
    else:
        parse = event_class().FromString
    events: list[Event] = []
    for event in map(parse, records):
        if events and _are_of_one_update(events[-1], event):
            events[-1].summary.value.extend(event.summary.value)
        else:
            events.append(event)
    return events


def _are_of_one_update(first: "Event", second: "Event") -> bool:
    is_same_moment = first.step == second.step and first.wall_time == second.wall_time
    return bool(is_same_moment and first.summary.value and second.summary.value)
