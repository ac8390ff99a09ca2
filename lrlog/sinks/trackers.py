"""The table of trackers, which serves `read`, `sync`, following a program's runs, and the commands.

The core must not import the integrations, so their classes are named here as text, and loaded on
first use. None of them imports its tracker until it must.
"""

import functools
import importlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from lrlog.readers.base import Readable
from lrlog.sinks.base import Sink

# One sink or several. Any stands for what a program holds: a writer, a run or a trainer's logger.
Sinks = Sink | Sequence[Sink] | Any

_Class = TypeVar("_Class", bound=type[Readable])

# If one folder has several kinds of run, the earliest here is read.
_BUILT_IN = (
    ("lrlog.integrations.mlflow.sink", "MLflowSink"),
    ("lrlog.integrations.wandb.sink", "WandbSink"),
    ("lrlog.integrations.tensorboard.sink", "TensorBoardSink"),
    ("lrlog.integrations.loggers", "LoggerSink"),
)


@functools.cache
def table() -> list[type[Readable]]:
    """Return the class of each tracker, those that the user has registered first."""
    return [getattr(importlib.import_module(module), name) for module, name in _BUILT_IN]


def register_sink(cls: _Class) -> _Class:
    """Add a class of yours to the table of trackers. Use it as a decorator.

    Args:
        cls: A sink. Its `at`, `target`, `active` and `through` then serve as those of lrlog's do.
    """
    table().insert(0, cls)  # The list is cached, so every later call returns this one.
    return cls


def writable() -> list[type[Sink]]:
    """Return the trackers that can be written to."""
    return [cls for cls in table() if issubclass(cls, Sink)]


def target(address: str) -> Sink:
    """Return the sink that the option `--to` names."""
    _, _, place = address.partition(":")
    if place:
        for cls in writable():
            sink = cls.target(address)
            if sink is not None:
                return sink
    raise ValueError(
        f"--to must be tensorboard:DIR, mlflow:RUN_ID or wandb:PROJECT, but it is {address!r}."
    )


def as_sinks(given: Sinks) -> list[Any] | None:
    """Check the argument `sinks`, and return its sinks, and the objects to write through."""
    if given is None:
        return None
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for sink in listed:
        if not isinstance(sink, Sink) and not _tracker_for(sink):
            raise TypeError(
                f"sinks must be one lrlog.Sink or a list of them, but it has {sink!r}. Pass, for "
                'example, lrlog.TensorBoardSink("runs/a"). A SummaryWriter, a W&B run, an '
                "Accelerator, a Fabric or a Lightning logger will do too."
            )
    distinct = {id(sink): sink for sink in listed}
    return list(distinct.values())


def through(held: object) -> Iterable[Sink]:
    """Return the sinks that write through an object of the program's, if any tracker knows it."""
    tracker = _tracker_for(held)
    return tracker.through(held) if tracker else ()


def _tracker_for(held: object) -> type[Sink] | None:
    return next((cls for cls in writable() if isinstance(held, cls.held_types())), None)
