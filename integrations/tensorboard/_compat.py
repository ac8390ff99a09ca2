"""The private names of TensorBoard, TensorFlow, Keras and Python that this package uses."""

import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorboard.compat.proto.event_pb2 import Event


@dataclass(frozen=True)
class TensorFlowFileWriter:
    """Gives a `tf.summary` writer the two methods of torch's `FileWriter` that lrlog calls.

    The public `tf.summary.scalar` costs 840 microseconds a point, which a fit would notice. It can
    also neither set a point's time nor mark the point as lrlog's.

    Attributes:
        resource_id: Stands for the resource in comparisons, since `==` on tensors is an operation.
        resource: The handle that TensorFlow's operations take.
    """

    resource_id: int
    resource: object = field(compare=False)

    def add_event(self, event: "Event", step: int, walltime: float) -> None:
        """Add an event, which has its step and its time already."""
        tensorflow = sys.modules["tensorflow"]
        with tensorflow.device("cpu:0"):
            tensorflow.raw_ops.ImportEvent(writer=self.resource, event=event.SerializeToString())

    def flush(self) -> None:
        """Write the queued events to the file."""
        tensorflow = sys.modules["tensorflow"]
        with tensorflow.device("cpu:0"):
            tensorflow.raw_ops.FlushSummaryWriter(writer=self.resource)


def tensorflow_file_writer(writer: object) -> TensorFlowFileWriter | None:
    """Return a way to add events to a `tf.summary` writer, or None if it is closed or unknown.

    TensorFlow's operations need the writer's resource, and no public name says if it is closed.
    """
    resource = getattr(writer, "_resource", None)
    if resource is None or getattr(writer, "_closed", False):
        return None
    return TensorFlowFileWriter(id(resource), resource)


def open_keras_writer(callback: object) -> None:
    """Have Keras's `TensorBoard` callback make its writer for training, if it has none yet.

    Keras would wait until its first value, which by default comes at the end of the first epoch.
    """
    getattr(callback, "_train_writer", None)  # Reading this property makes the writer.


def keras_writer(callback: object) -> object | None:
    """Return the writer for training of Keras's `TensorBoard` callback, without making one."""
    writers: dict[str, object] = getattr(callback, "_writers", {})
    return writers.get("train")


def open_event_files() -> set[str | None]:
    """Return the names of the files that torch's `SummaryWriter`s in this process have open.

    No public name gives a writer's file, or lists the writers. But each open writer has a thread
    of TensorBoard's, which holds the file. None stands for a file whose name cannot be found.
    """
    return {
        _file_name_of(thread)
        for thread in threading.enumerate()
        if type(thread).__module__ == "tensorboard.summary.writer.event_file_writer"
    }


def _file_name_of(thread: threading.Thread) -> str | None:
    record_writer = getattr(thread, "_record_writer", None)
    file = getattr(record_writer, "_writer", None)
    # TensorFlow's file has a `name`, and TensorBoard's stand-in for that class has a `filename`.
    path = getattr(file, "name", None) or getattr(file, "filename", None)
    return PurePath(os.fsdecode(path)).name if path else None


def call_before_threads_end(function: Callable[[], object]) -> None:
    """Call `function` at exit, while thread pools still take work.

    The drivers of object stores need such pools, and Python shuts them down before it runs the
    handlers of `atexit`. Only a private hook comes sooner. Without it, lrlog's usual exit handler
    reports the points that it could not deliver.
    """
    register = getattr(threading, "_register_atexit", None)
    if register is None:
        return
    with contextlib.suppress(RuntimeError):  # Python is exiting already.
        # The hook's functions run last to first, so the pools must register theirs before this.
        importlib.import_module("concurrent.futures.thread")
        register(function)
