"""What a sink is, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from lrlog.common.messages import Warnings
from lrlog.common.tags import DEFAULT_TAG, SHARED_PREFIX
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable
from lrlog.rule import Cadence, OnChange, UpdateFreq

Status = Literal["finished", "failed", "killed"]


class Refused(Exception):
    """Raised by a sink for a failure that no retry can mend. The sink then gets no more points."""


@dataclass
class TrainerRuns:
    """What a trainer's callback knows of where the trainer logs, and keeps from fit to fit."""

    reporters: Sequence[Any] = ()  # the trainer's loggers or callbacks
    logs_rate: bool = False  # whether they get a number named learning_rate from the trainer
    logged_names: Callable[[], Collection[str]] = tuple  # of what the user logs through it
    writes: bool = True  # False where the trainer says that this is not its first rank
    followed: dict[object, "Sink"] = field(default_factory=dict)  # in earlier fits
    warnings: Warnings = field(default_factory=Warnings)


@dataclass
class Run:
    """One logger's part of a run, as its sinks see it.

    Attributes:
        first_step: The step of its first update; above 0 in a resume or a second fit.
        has_model: Whether lrlog sees the optimizer. If so, step 0 means another model.
        trainer: The trainer's loggers or callbacks, as `trainer.reporters`.
        drain: Delivers all that a sink is owed, for a tracker's run that ends before the logger.
        status: How training ended. It is final when the sink's `close` is called.
        tag: What the tags of the logger's series begin with.
        key_prefix: What a sink puts before each tag in a place that the script logs to as well.
            It is `lrlog/`, or empty if the user has chosen the name with `tag=`.
    """

    first_step: int = 0
    has_model: bool = False
    trainer: TrainerRuns = field(default_factory=TrainerRuns)
    drain: Callable[["Sink"], object] = bool
    status: Status = "finished"
    tag: str = DEFAULT_TAG
    key_prefix: str = SHARED_PREFIX

    @property
    def is_new_model(self) -> bool:
        """For a sink that is used again: whether this is another run than the one before."""
        return self.has_model and not self.first_step


class Sink(Readable, ABC):
    """A destination for points. Only `write` is required.

    Args:
        update_freq: As on a logger. This and the next two default to the logger's.
        on_change: As on a logger.
        corners: As on a logger.

    Attributes:
        batch_size: The most points that `write` gets at once.
        interval: The seconds between two rounds of writing.
        is_charted: If True, its `update_freq` is by default `"auto"`, and not `"epoch"`.
        finishes_alone: If True, the points are safe once its `close` has begun, however slow.
        is_local: If True, a checkpoint waits until it has the points so far.
        shares_rows: If True after `begin_run`, its `write_newest` is called too.
        thread_safe: If False, it is called on the training thread, and not on one of its own.
        transient: The names of attributes that a copy or a pickle leaves out.
    """

    update_freq: UpdateFreq | None = None
    on_change: OnChange | None = None
    corners: bool | None = None

    batch_size: int = 1000  # far more would outlive two collections, and so bring on a full one
    interval: float = 0.5
    is_charted: ClassVar[bool] = False
    finishes_alone: ClassVar[bool] = False
    is_local: bool = False
    shares_rows: bool = False
    thread_safe: ClassVar[bool] = True
    transient: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        given = {"update_freq": update_freq, "on_change": on_change, "corners": corners}
        own = {name: value for name, value in given.items() if value is not None}
        checked = Cadence.of(**vars(Cadence()) | own)
        for name in given:
            setattr(self, name, getattr(checked, name) if name in own else None)

    def open(self) -> None:
        """Called on the logger's thread, on rank 0 only, and again for a second `fit`."""

    def begin_run(self, run: Run) -> None:
        """Called on the training thread at each logger's first update, before it gives a point."""

    @abstractmethod
    def write(self, points: Sequence[Point]) -> None:
        """Store all of `points`, or raise to get them again later; `Refused`, to get no more."""

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the rule's options and the schedule. They come before their points."""

    def write_plan(self, points: Sequence[Point]) -> None:
        """Store the planned curve, for `plan=True`."""

    def write_newest(self, points: Sequence[Point], trainer_logs: bool) -> None:
        """Put each series' newest point into the user's next row. `write` gets them as well.

        It is called on either thread, but never on two at once: on the training thread where that
        costs little, and where `trainer_logs` next.
        """

    def write_held(self, now: bool) -> None:
        """Called after each round, for a sink that holds points back; `now` if someone waits."""

    def close(self) -> None:
        """Called after the last write."""

    def earlier_settings(self) -> Iterable[StoredSettings]:
        """As `read_settings`, before a logger's first write: to tell if that would hide a run."""
        return self.read_settings()

    def sync_command(self, journal: str) -> str | None:
        """The shell command that delivers a journal here. `journal` is quoted already."""
        return None

    @classmethod
    def target(cls, address: str) -> "Sink | None":
        """The sink that `lrlog sync --to address` writes to, if `address` is of this kind."""
        return None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable["Sink"]:
        """Sinks for the runs of this kind that the program has, for a logger given no sinks."""
        return ()

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """The classes, among those imported already, of the objects that `through` takes."""
        return ()

    @classmethod
    def through(cls, held: Any) -> Iterable["Sink"]:
        """Sinks that write through an object that the program holds, and leave it open."""
        return ()

    @classmethod
    def beside(cls, sinks: Sequence["Sink"]) -> Iterable["Sink"]:
        """Sinks of this kind that the program has asked for by choosing `sinks`."""
        return ()

    def __repr__(self) -> str:
        return type(self).__name__

    def __getstate__(self) -> dict[str, Any]:
        left_out = type(self).transient
        return {name: value for name, value in vars(self).copy().items() if name not in left_out}
