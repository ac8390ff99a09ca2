"""Watches an optimizer's first updates. Many make no more, and those leave nothing behind."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from lrlog.common.messages import Unknown
from lrlog.integrations.autolog import _compat, output
from lrlog.integrations.autolog.positions import LoadedScheduler
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.autolog.summary import MIN_UPDATES
from lrlog.integrations.diagnosis.observer import Diagnosis
from lrlog.integrations.torch_adapters import TorchAdapter, adapters_to_attach
from lrlog.options import Options
from lrlog.planning.info import ScheduleInfo
from lrlog.recording.recorder import Recorder


class _Update(NamedTuple):
    """The arguments of one `Recorder.report_all`."""

    step: int
    tags: Sequence[str]
    values: Sequence[float]


class _Backlog:
    """Stands in for the adapters' recorder, and keeps their updates for a real one."""

    saves_state = False
    epoch_length = None

    def __init__(self, options: Options, give_way: Callable[[], None]) -> None:
        self.options = options
        self.guard = output.guard()
        self.updates: list[_Update] = []
        self.give_way = give_way

    def note_new_logger(self) -> None:
        """Give way to a logger that the script has attached itself."""
        self.give_way()

    def report_all(
        self, step: int, tags: Sequence[str], values: Sequence[float], sampled: bool
    ) -> None:
        """Keep an update."""
        self.updates.append(_Update(step, tags, values))

    def leave_out(self, tag: str, why: str | Exception) -> None:
        """Warn at once, because no later update may come, as in a CUDA graph."""
        reason = str(why) if isinstance(why, str | Unknown) else repr(why)
        output.warnings.once("%s is left out: %s.", tag, reason, about=tag)

    def warn(self, message: str, *details: object) -> None:
        """Warn at once."""
        output.warnings.once(message, *details)

    def resume(self, step: int, tags: Iterable[str]) -> None:
        """Drop the updates that a loaded checkpoint has undone."""
        self.updates = [update for update in self.updates if update.step < step]

    def samples(self, step: int) -> bool:
        """Ask for no sampled series."""
        return False

    def describe(self, info: ScheduleInfo) -> None:
        """Do nothing. Diagnosis has nothing to describe during these updates."""

    def write_local(self) -> None:
        """Do nothing, as there are no sinks yet."""


class PendingOptimizer:
    """An optimizer that has not yet made enough updates to be logged.

    Attributes:
        options: The options for its logger.
        adapters: One for each optimizer within it.
        label: Its class, and the line where the script steps it.
        has_one_parameter: Whether it updates a single tensor.
        is_closed: Whether it is no longer watched.
    """

    def __init__(self, optimizer: Any, options: Options) -> None:
        self.options = options
        self.adapters: list[TorchAdapter] = adapters_to_attach(optimizer, options)
        self.label = " at ".join(filter(None, [type(optimizer).__name__, _compat.calling_line()]))
        self.is_closed = False
        self._backlog = _Backlog(options, self.close)
        self._recorder: WatchingRecorder | None = None
        self.has_one_parameter = sum(len(group["params"]) for group in optimizer.param_groups) == 1

        self._has_lost_count = any(adapter.probe.has_lost_count for adapter in self.adapters)
        self._scheduler = LoadedScheduler.of(self.adapters[0]) if self._has_lost_count else None
        for adapter in self.adapters:
            adapter.probe.has_lost_count = False  # Autolog has a warning of its own for that.
            if self._scheduler:  # Its count is taken on trust until `knows_position` is asked.
                adapter.place_in_run(self._scheduler.count_at_load, offset=0, is_new=False)
            if isinstance(adapter.observer, Diagnosis):
                adapter.observer.quiet_updates = MIN_UPDATES - 1
            adapter.attach(cast(Recorder, self._backlog))
        self._first_step = self.count

    @property
    def count(self) -> int:
        """The step of its next update."""
        return max(adapter.count for adapter in self.adapters)

    @property
    def has_updates(self) -> bool:
        """Whether it has made any update."""
        return self.count != self._first_step

    def note_step(self) -> bool:
        """Learn that it is about to be stepped, and return whether that makes it worth logging."""
        for adapter in self.adapters:
            adapter.read_pending(wait=True)
        if self._scheduler:
            self._scheduler.note_step(self.count)
        # The step that is about to be made is not in the count yet.
        return self.count - self._first_step >= MIN_UPDATES - 1

    @property
    def knows_position(self) -> bool:
        """Whether its steps are those of the whole run, which after a resume they may not be."""
        if not self._has_lost_count:
            return True
        return self._scheduler is not None and self._scheduler.is_stepped_by_update

    def count_from_zero(self) -> None:
        """Renumber its updates from 0, because the count that it began with has proved wrong."""
        shift = self._first_step
        updates = [update._replace(step=update.step - shift) for update in self._backlog.updates]
        for adapter in self.adapters:
            adapter.resume(adapter.count - shift)
        self._backlog.updates = updates  # This comes last, because `resume` drops updates there.

    def repeats(self, other: "PendingOptimizer") -> bool:
        """Return whether both are among the optimizers that a script makes, one per parameter."""
        are_side_by_side = abs(other.count - self.count) <= 1 and not other.is_closed
        are_per_parameter = self.has_one_parameter and other.has_one_parameter
        return are_side_by_side and are_per_parameter and self.first_rates == other.first_rates

    @property
    def first_rates(self) -> list[Sequence[float]]:
        """The values of its first updates."""
        return [update.values for update in self._backlog.updates]

    @property
    def is_gone(self) -> bool:
        """Whether the script has dropped the optimizer."""
        return all(adapter.probe.optimizer is None for adapter in self.adapters)

    def rename(self, tag: str) -> None:
        """Name its series after another `tag`."""
        self.options.tag = tag
        new_tags: dict[str, str] = {}
        for adapter in self.adapters:
            old_tags = adapter.tags
            adapter.rebuild_tags(tag)
            new_tags |= {old: adapter.tags[series] for series, old in old_tags.items()}
        self._backlog.updates = [
            update._replace(tags=[new_tags[old] for old in update.tags])
            for update in self._backlog.updates
        ]

    def hand_over_to(self, recorder: WatchingRecorder) -> None:
        """Report the updates so far to a real recorder, which gets all later ones directly."""
        recorder.label = self.label
        self._recorder = recorder
        self._backlog.give_way = recorder.note_new_logger
        for adapter in self.adapters:
            recorder.adopt(adapter)
        for update in self._backlog.updates:
            recorder.report_all(*update)

    def close(self) -> None:
        """Stop watching. If it has a recorder, that finishes in the background."""
        self.is_closed = True
        if self._recorder is not None:
            self._recorder.close_soon()
        for adapter in self.adapters:
            adapter.detach()
