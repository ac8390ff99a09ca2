"""The table of trackers, which serves `read`, `sync`, following a program's runs, and the commands.

The core must not import the integrations, so their classes are named here as text, and loaded on
first use. None of them imports its tracker until it must.
"""

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from lrlog.readers.base import Readable
from lrlog.sinks.base import Sink

# One sink or several. Any stands for what a program holds: a writer, a run or a trainer's logger.
Sinks = Sink | Sequence[Sink] | Any

_Class = TypeVar("_Class", bound=type[Readable])


class _BuiltIn(NamedTuple):
    """One of lrlog's own trackers.

    Attributes:
        module: The module of its sink.
        name: The sink's class.
        client: A package without which a program can have no run there. If this is None, the
            tracker may always be in use.
    """

    module: str
    name: str
    client: str | None = None

    def load(self) -> type[Sink]:
        sink_class: type[Sink] = getattr(importlib.import_module(self.module), self.name)
        return sink_class


# If one folder has several kinds of run, the earliest here is read.
_BUILT_IN = (
    _BuiltIn("lrlog.integrations.mlflow.sink", "MLflowSink", client="mlflow"),
    _BuiltIn("lrlog.integrations.wandb.sink", "WandbSink", client="wandb"),
    _BuiltIn("lrlog.integrations.tensorboard.sink", "TensorBoardSink"),
    _BuiltIn("lrlog.integrations.loggers", "LoggerSink"),
)

_registered: list[type[Readable]] = []


def register_sink(cls: _Class) -> _Class:
    """Add a class of yours to the table of trackers. Use it as a decorator.

    Args:
        cls: A sink. Its `at`, `target`, `active` and `through` then serve as those of lrlog's do.
    """
    _registered.insert(0, cls)
    return cls


def table() -> list[type[Readable]]:
    """Return the class of each tracker, those that the user has registered first."""
    return [*_registered, *(tracker.load() for tracker in _BUILT_IN)]


def writable() -> list[type[Sink]]:
    """Return the trackers that can be written to."""
    return [cls for cls in table() if issubclass(cls, Sink)]


def in_use() -> list[type[Sink]]:
    """Return the writable trackers in which this program may have a run, and load no others."""
    registered = [cls for cls in _registered if issubclass(cls, Sink)]
    built_in = [
        tracker.load()
        for tracker in _BUILT_IN
        if tracker.client is None or tracker.client in sys.modules
    ]
    return registered + built_in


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
