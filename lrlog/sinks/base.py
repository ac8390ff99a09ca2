"""What a sink is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from lrlog.points import Point
from lrlog.rule import Cadence, UpdateFreq


class Refused(Exception):
    """Raised by a sink for a failure that no retry can mend."""


@dataclass
class TrainerRuns:
    """Where a trainer already logs."""

    tensorboard_dirs: list[str] = field(default_factory=list)
    mlflow_runs: list[tuple[str, str]] = field(default_factory=list)  # run id, tracking URI
    wandb_run: Any = None
    logs_rate_to_mlflow: bool = False  # under the name `learning_rate`, in the active run


class Sink(ABC):
    """A destination for points. Subclass it and write `write`.

    `update_freq`, `on_change` and `corners` default to the logger's.
    """

    update_freq: UpdateFreq | None = None
    on_change: bool | float | None = None
    corners: bool | None = None

    _interval: ClassVar[float] = 0.5  # seconds between batches
    _batch_size: ClassVar[int] = 10_000
    _local: ClassVar[bool] = False  # limited by the CPU, not by a tracker
    _handles: ClassVar[tuple[str, ...]] = ()  # attributes that a copy must not share

    def __init__(
        self,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: bool | float | None = None,
        corners: bool | None = None,
    ) -> None:
        self.update_freq, self.on_change, self.corners = update_freq, on_change, corners
        self._cadence(Cadence())  # a bad value raises here, not at the first update

    def open(self) -> None:  # noqa: B027
        """Called on the logger's thread before the first write, on rank 0 only.

        It is called again after `close` when a callback serves a second `fit`.
        """

    @abstractmethod
    def write(self, points: Sequence[Point]) -> None:
        """Store all of `points`, or raise to get them again later. Runs on the sink's thread."""

    def close(self) -> None:  # noqa: B027
        """Called on the sink's thread after the last write."""

    def _cadence(self, default: Cadence) -> Cadence:
        """The sink's own settings over `default`; the very same object if it has none."""
        own: dict[str, Any] = {
            name: value
            for name in ("update_freq", "on_change", "corners")
            if (value := getattr(self, name)) is not None
        }
        return replace(default, **own) if own else default

    def _fit_in(self, trainer: TrainerRuns) -> None:  # noqa: B027
        """Learn, before `open`, what the trainer logs itself."""

    def _sync_command(self, journal: str) -> str | None:
        """The shell command that delivers a journal here."""
        return None

    def __repr__(self) -> str:
        return type(self).__name__

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).copy().items() if name not in self._handles
        }
