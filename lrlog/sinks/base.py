"""The interface of a sink, and what a sink is told about the run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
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
    """What a trainer's callback knows of where the trainer logs, and keeps from fit to fit.

    Attributes:
        reporters: The trainer's loggers or callbacks.
        writes: False if the trainer says that this is not its first rank.
        followed: The sinks that earlier fits found, by the place that they write to.
        expects_tracker: Whether to tell the user if no tracker is found to follow.
        warnings: Those that should be given once for all the fits.
    """

    reporters: Sequence[Any] = ()
    writes: bool = True
    followed: dict[object, "Sink"] = field(default_factory=dict)
    expects_tracker: bool = True
    warnings: Warnings = field(default_factory=Warnings)


def _no_drain(sink: "Sink") -> None:
    """Stand in for `Run.drain` where there is no logger, as in `lrlog sync`."""


@dataclass
class Run:
    """One logger's part of a run, as its sinks see it.

    Attributes:
        first_step: The step of its first update. It is above 0 in a resume or a second fit.
        has_model: Whether lrlog sees the optimizer. If so, step 0 means another model.
        trainer: It has the trainer's loggers or callbacks, as `trainer.reporters`.
        drain: Call it with a sink to deliver all that the sink is owed, when a tracker's run is
            about to end before the logger does.
        status: How training ended. It is final when the sink's `close` is called.
        tag: What the tags of the logger's series begin with.
        key_prefix: What a sink puts before each tag in a place that the script logs to as well.
            It is `lrlog/`, or empty if the user has chosen the name with `tag=`.
    """

    first_step: int = 0
    has_model: bool = False
    trainer: TrainerRuns = field(default_factory=TrainerRuns)
    drain: Callable[["Sink"], object] = _no_drain
    status: Status = "finished"
    tag: str = DEFAULT_TAG
    key_prefix: str = SHARED_PREFIX

    @property
    def is_new_model(self) -> bool:
        """Whether a sink that is used again should take this for another run than the last."""
        return self.has_model and not self.first_step


class Sink(Readable, ABC):
    """A destination for points. A subclass needs only `write`.

    Each sink has a thread of its own, which calls it in rounds.

    Args:
        update_freq: As on a logger. This and the next two default to the logger's.
        on_change: As on a logger.
        corners: As on a logger.

    Attributes:
        batch_size: The most points that `write` gets at once.
        interval: The seconds between two rounds of writing.
        is_charted: If True, its `update_freq` is by default `"auto"`, and not `"epoch"`.
        finishes_alone: If True, its points count as delivered once its `close` has begun.
        is_local: If True, a checkpoint waits until it has the points so far.
        shares_rows: If True after `begin_run`, its `write_newest` is called too.
        thread_safe: If False, it is called on the training thread, and not on one of its own.
        transient: The names of attributes that a copy or a pickle leaves out.
    """

    update_freq: UpdateFreq | None = None
    on_change: OnChange | None = None
    corners: bool | None = None

    batch_size: int = 1000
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
        checked = Cadence.of(update_freq, on_change, False if corners is None else corners)
        self.update_freq = None if update_freq is None else checked.update_freq
        self.on_change = None if on_change is None else checked.on_change
        self.corners = corners

    def open(self) -> None:
        """Prepare to write. This is called on the logger's thread, on rank 0, for each `fit`."""

    def begin_run(self, run: Run) -> None:
        """Learn of a logger's first update. This is called on the training thread."""

    @abstractmethod
    def write(self, points: Sequence[Point]) -> None:
        """Store all of `points`. Raise to get them again later, or `Refused` to get no more."""

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the rule's options and the schedule. They come before their points."""

    def write_plan(self, points: Sequence[Point]) -> None:
        """Store the planned curve, for `plan=True`."""

    def write_newest(self, points: Sequence[Point], trainer_logs: bool) -> None:
        """Put each series' newest point into the user's next row. `write` gets them as well.

        It is called on the training thread where that costs little, or where `trainer_logs` says
        that a trainer's row comes next. Otherwise it is called on the sink's thread. Two calls
        never overlap.
        """

    def write_held(self, now: bool) -> None:
        """Store any points that `write` held back, if that is due or `now` says that someone waits.

        This is called at the end of each round.
        """

    def close(self) -> None:
        """Finish, after the last write."""

    def earlier_settings(self) -> Iterable[StoredSettings]:
        """Return the settings that are stored already, to tell if a logger would hide a run."""
        return self.read_settings()

    def sync_command(self, journal: str) -> str | None:
        """Return the shell command that delivers a journal here. `journal` is quoted already."""
        return None

    def conflicts_with(self, other: "Sink") -> bool:
        """Return whether a sink that lrlog found by itself would do harm beside this one."""
        return False

    @classmethod
    def target(cls, address: str) -> "Sink | None":
        """Return the sink that `lrlog sync --to address` means, if that is of this kind."""
        return None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable["Sink"]:
        """Return sinks for the program's runs of this kind, for a logger that was given none."""
        return ()

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return the classes of the objects that `through` takes, among those imported already."""
        return ()

    @classmethod
    def through(cls, held: Any) -> Iterable["Sink"]:
        """Return sinks that write through an object of the program's, and leave it open."""
        return ()

    @classmethod
    def beside(cls, sinks: Sequence["Sink"]) -> Iterable["Sink"]:
        """Return sinks of this kind that the program has asked for by choosing `sinks`."""
        return ()

    def __repr__(self) -> str:
        return type(self).__name__

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to copy or pickle, without those in `transient`."""
        attributes = vars(self).copy()  # The sink's thread may be adding to them.
        return {name: value for name, value in attributes.items() if name not in self.transient}
