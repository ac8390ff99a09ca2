"""The recorder, which takes each update's numbers from its adapters or from the user's loop."""

import enum
import itertools
import math
import os
import time
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, SupportsFloat, SupportsIndex, overload

from lrlog.analysis.findings import Finding
from lrlog.analysis.settings import CheckpointRates, Settings
from lrlog.common.arguments import as_rate, as_step
from lrlog.common.guard import Guard
from lrlog.common.messages import Unknown, Warnings, suggesting
from lrlog.common.tags import storable
from lrlog.delivery.choosing import SinkChoice
from lrlog.delivery.outputs import deadline_in
from lrlog.monitoring.outlook import Outlook
from lrlog.options import Checks, Journal, Options, as_window
from lrlog.planning.info import ScheduleInfo
from lrlog.points import Point
from lrlog.recipes.sources import ScheduleLike
from lrlog.recording import exit
from lrlog.recording.adapter import Adapter
from lrlog.recording.epochs import Epochs
from lrlog.recording.manual import ManualAdapter
from lrlog.recording.pipeline import Pipeline
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink, Status, TrainerRuns
from lrlog.sinks.journal import as_journal
from lrlog.sinks.trackers import Sinks, as_sinks

if TYPE_CHECKING:
    from typing_extensions import Self

_MAX_CHECKPOINT_RATES = 8  # The settings must fit into one of MLflow's tags.
_REPORTS_BETWEEN_NOTICES = 250  # How often to check whether a sink gets too many points.


class _State(enum.Enum):
    """Where a recorder is in its life."""

    WAITING = enum.auto()  # For the first update.
    LOGGING = enum.auto()
    CLOSED = enum.auto()


class Recorder:
    """Logs the rates that it is told of. `lrlog.attach` returns one, and each callback holds one.

    Make one yourself for `GradientTape` or any other loop, and call `record`. The arguments are
    those of `lrlog.attach` that need no optimizer.

    Attributes:
        options: The arguments, checked.
        guard: An adapter runs its hooks within `with recorder.guard:`, which turns an unexpected
            error into a warning.
        has_updates: Whether any value has been reported.
        is_excused: Whether a warning has said that some series is left out.
        saves_state: Whether an adapter may keep keys of its own in the optimizer's checkpoints.
    """

    saves_state: ClassVar[bool] = True

    @suggesting
    def __init__(
        self,
        sinks: Sinks = None,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool = False,
        start_step: int | None = None,
        end_step: int | None = None,
        steps_per_epoch: int | None = None,
        total_steps: int | None = None,
        tag: str | None = None,
        journal: Journal = True,
        schedule: ScheduleLike | None = None,
        plan: bool = False,
        checks: Checks = True,
        extras: tuple[()] = (),
        rate_reader: None = None,
    ) -> None:
        options = Options.among(locals())
        if extras or rate_reader:
            raise TypeError(
                "A Recorder has no optimizer to read extras or a rate from. Either use "
                "lrlog.attach, or pass the numbers to record()."
            )
        manual = ManualAdapter(options)
        self.start(sinks, options)
        self._add_manual(manual)
        self.describe(manual.info)

    @classmethod
    def for_adapters(
        cls,
        adapters: Sequence[Adapter],
        sinks: Sinks,
        options: Options,
        trainer: TrainerRuns | None = None,
        total_steps: int | None = None,
    ) -> "Self":
        """Return a recorder that `adapters` report to, one for each optimizer.

        Args:
            adapters: They are built, but not yet watching anything. Their `attach` is called here.
            sinks: As for `lrlog.attach`.
            options: The options, checked.
            trainer: Where a trainer logs.
            total_steps: The run's length, as far as it is known.
        """
        recorder = cls.__new__(cls)
        recorder.start(sinks, options, trainer, total_steps, adapters)
        return recorder

    def start(
        self,
        sinks: Sinks,
        options: Options,
        trainer: TrainerRuns | None = None,
        total_steps: int | None = None,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        """Open the sinks. A subclass with its own arguments calls this in place of `__init__`."""
        trainer = trainer or TrainerRuns()
        self.options = options
        self.guard = self.new_guard(trainer.warnings)
        self.has_updates = False
        self.is_excused = False

        self._state = _State.WAITING
        self._adapters: list[Adapter] = []
        self._manual: ManualAdapter | None = None
        self._epochs = Epochs(options.steps_per_epoch)
        self._latest: dict[str, float] = {}
        self._required_steps: list[range] = []  # A recipe asks for a point at each of these.
        self._reports = 0
        self._is_settling = False
        self._warnings = Warnings()
        self._errors_before_start = exit.current_errors()

        self._run = Run(
            trainer=trainer, drain=self._drain, tag=options.tag, key_prefix=options.key_prefix
        )
        self._outlook = Outlook(options, total_steps)
        choice = SinkChoice(as_sinks(sinks), as_journal(options.journal))
        self._pipeline = self._new_pipeline(choice, options.actions)
        self._pipeline.planner.has_several_optimizers = len(adapters) > 1
        self._pipeline.open_early()
        self._closing = exit.Closing(self._release, self._wait)
        exit.close_at_exit(self._closing)
        _recorders[id(self)] = self
        try:
            for adapter in adapters:
                self.add(adapter)
        except BaseException:
            self.is_excused = True
            self.close()
            raise

    @classmethod
    def new_guard(cls, warnings: Warnings) -> Guard:
        """Return the guard for a logger of this class."""
        return Guard(warnings=warnings)

    # What every user of a logger has.

    @property
    def step(self) -> int:
        """The number of updates so far."""
        self._read_pending_values()
        return self._count()

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        self._read_pending_values()
        return dict(self._latest)

    @property
    def journal(self) -> Path | None:
        """The journal's path, if this process writes one."""
        return self._pipeline.journal

    @property
    def findings(self) -> list[Finding]:
        """What the checks have found so far. After `flush`, that is up to date."""
        return list(self._pipeline.findings.findings)

    @overload
    def record(self, step: SupportsIndex) -> float: ...
    @overload
    def record(self, step: SupportsIndex, lr: SupportsFloat | Mapping[str, Any]) -> None: ...

    def record(self, step: Any, lr: Any = ...) -> float | None:
        """Say which rate an update used.

        Args:
            step: The update's number, from 0: an int, or any framework's integer scalar.
            lr: A number, or a number for each group's name. With `schedule=`, leave it out: the
                schedule's rate is recorded, and returned for you to apply.
        """
        manual = self._manual or self._add_manual(ManualAdapter(self.options))
        return manual.record(step, lr)

    def end_epoch(self) -> None:
        """Say that the latest update was the last of an epoch."""
        with self.guard:
            self._record_latest_update()
            self._epochs.end(self._steps_so_far())
            self._pipeline.refresh_lengths()
            if self._epochs.current is None and not self.options.steps_per_epoch:
                self.warn(
                    "The points have no epoch, because a resumed logger cannot tell which one it "
                    "is. Pass steps_per_epoch=, or call begin_epoch(number)."
                )

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the sinks, and return whether they have every point.

        Args:
            timeout: The most seconds to wait. The default is 30.
        """
        if self._state is _State.CLOSED:
            return self.close(timeout)
        self._read_pending_values()
        with self.guard:
            self._begin_if_planned()
            self._pipeline.monitor.flush()
            return self._pipeline.outputs.flush(timeout)
        return False  # The guard has caught an error.

    def close(self, timeout: float | None = None) -> bool:
        """End the epoch, deliver what is left, and return whether the sinks have every point.

        Args:
            timeout: The most seconds to wait. The default is 30, and 3 for a sink that is failing.
        """
        self._release(timeout)
        return self._wait(deadline_in(timeout))

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # What an adapter has too.

    @property
    def latest(self) -> dict[str, float]:
        """The same as `last`, without waiting for numbers that are on their way from a device."""
        return self._latest

    @property
    def epoch_length(self) -> int | None:
        """The updates in an epoch: as given, or else as the first epoch had them."""
        return self._epochs.length

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._state is _State.CLOSED

    @property
    def shares_rows(self) -> bool:
        """Whether any sink puts its points into the user's rows."""
        return self._pipeline.outputs.shares_rows

    @property
    def sees_optimizer(self) -> bool:
        """Whether an adapter watches an optimizer, as opposed to the user calling `record`."""
        return self._run.has_model

    @property
    def may_raise(self) -> bool:
        """Whether a report may raise `ScheduleError`. All ranks must then report in step."""
        return self._pipeline.findings.may_raise

    def add(self, adapter: Adapter) -> None:
        """Take on the adapter of one more optimizer, and call its `attach`."""
        self._run.has_model = True
        self._adapters.append(adapter)
        adapter.recorder = self
        adapter.attach(self)

    def remove(self, adapter: Adapter) -> None:
        """Let go of the adapter of an optimizer that has been replaced."""
        adapter.settle()
        adapter.detach()
        self._adapters.remove(adapter)

    def report(self, step: int, tag: str, value: float, sampled: bool = False) -> None:
        """Put one value to the rule. An adapter does so for each series at each update.

        Args:
            step: The update's number.
            tag: The whole tag of the series.
            value: What the update used.
            sampled: True for a series that is only reported where `samples` says so.
        """
        if not isinstance(tag, str):
            raise TypeError(f"A tag must be text, such as 'learning_rate', but it is {tag!r}.")
        self.report_all(as_step(step), (tag,), (as_rate(value),), sampled)

    def report_all(
        self, step: int, tags: Sequence[str], values: Sequence[float], sampled: bool = False
    ) -> None:
        """Do as `report` does, for several series at once, whose values are floats already."""
        if self._state is not _State.LOGGING:
            if self._state is _State.CLOSED:
                self.warn("Step %d and later are not logged, because the Recorder is closed.", step)
                return
            self._begin(step)
        if not tags:
            return
        self.has_updates = True

        now = time.time()
        epoch = self._epochs.of(step)
        update = []
        for tag, value in zip(tags, values, strict=True):
            update.append(Point(step, storable(tag), value, now, epoch))
            self._latest[tag] = value
            if math.isnan(value):
                self.warn("%s is NaN at step %d.", tag, step)
        is_required = self._epochs.ends_with(step)
        if self._required_steps and not sampled:
            is_required = is_required or any(step in steps for steps in self._required_steps)
        self._pipeline.send_update(update, is_required, sampled)

        self._reports += 1
        if self._reports % _REPORTS_BETWEEN_NOTICES == 0:
            self._mention_too_many_points()
        # One rank may read pending values alone, as for a checkpoint, and must not stop alone.
        if self._pipeline.findings.may_raise and not sampled and not self._is_settling:
            self._pipeline.stop_on_finding(step)

    def describe(self, info: ScheduleInfo) -> None:
        """Say what is known of an optimizer's rate ahead. Call it again to revise that."""
        with self.guard:
            if info.driven:
                schedule = next(iter(info.driven.values())).bound
                self._required_steps += schedule.logged_constantly()
            self._pipeline.describe(info)

    def hand_over(self) -> None:
        """Give a trainer's next row the latest update's rate. Call it just before the row."""
        if self.shares_rows:
            self._read_pending_values()
            self._pipeline.outputs.hand_over()

    def samples(self, step: int) -> bool:
        """Return whether any sink would record a sampled series at `step`."""
        is_asked_for = self._epochs.ends_with(step) or self._pipeline.outputs.samples(step)
        return is_asked_for and step in self.options.window

    def begin_epoch(self, epoch: int) -> None:
        """Say which epoch the next updates belong to."""
        self._epochs.begin(as_step(epoch))

    def resume(self, step: int, tags: Iterable[str]) -> None:
        """Say that these series go on from `step`, because a checkpoint was loaded."""
        self._pipeline.resume(step, map(storable, tags))
        self._epochs.resume_at(step)

    def compare_with_checkpoint(self, step: int, rates: Mapping[str, float]) -> None:
        """Give the rates that a checkpoint held, before its next update `step` is reported."""
        if self._state is _State.WAITING:
            self._begin(step)
        stored = dict(itertools.islice(rates.items(), _MAX_CHECKPOINT_RATES))
        self._pipeline.change_settings(checkpoint=CheckpointRates(step, stored))

    def write_local(self) -> None:
        """Write the local sinks as a checkpoint is taken, so that a resume leaves no gap."""
        if self._state is _State.LOGGING:
            self._pipeline.outputs.flush_local()

    def leave_out(self, tag: str, why: str | Exception) -> None:
        """Warn, once for each tag, that its value in this update cannot be known."""
        self.is_excused = True
        reason = str(why) if isinstance(why, str | Unknown) else repr(why)
        self._warnings.once("%s is left out: %s.", tag, reason.removesuffix("."), about=tag)
        if tag in self._latest:
            self.note_gap()

    def note_gap(self) -> None:
        """Say that some updates were not reported, so that nothing is known between points."""
        settings = self._pipeline.settings
        if settings is not None and not settings.gaps:
            self._pipeline.change_settings(gaps=True)

    def warn(self, message: str, *details: object) -> None:
        """Give a warning, unless this one was given before."""
        self._warnings.once(message, *details)

    def set_status(self, status: Status) -> None:
        """Say how the run ends, unless an exception says otherwise."""
        self._run.status = status

    def note_new_logger(self) -> None:
        """Learn that another logger has been attached to the same optimizer.

        A recorder goes on logging. Autolog's subclass overrides this to close itself.
        """

    def disconnect(self) -> None:
        """Go on without sinks and checks, as a forked child must: those are its parent's.

        The adapters stay, so that `schedule=` still sets the rate.
        """
        # The old pipeline is kept, because a sink's finalizer might write to the parent's files.
        self._parents_pipeline = self._pipeline
        self._run = replace(self._run, trainer=TrainerRuns(writes=False))
        ignore_all = dict.fromkeys(self.options.actions, "ignore")
        self._pipeline = self._new_pipeline(SinkChoice([], None), ignore_all)

    def _new_pipeline(self, choice: SinkChoice, actions: Mapping[str, str]) -> Pipeline:
        return Pipeline(
            choice, self.options, actions, self._run, self._outlook, self._last_steps, self.guard
        )

    def _add_manual(self, manual: ManualAdapter) -> ManualAdapter:
        self._manual = manual
        self._adapters.append(manual)
        manual.attach(self)
        return manual

    def _count(self) -> int:
        return max((adapter.count for adapter in self._adapters), default=0)

    def _steps_so_far(self) -> range:
        return range(self._run.first_step, self._count())

    def _last_steps(self) -> dict[str, int]:
        return {adapter.stem: adapter.count - 1 for adapter in self._adapters}

    def _begin(self, step: int) -> None:
        self._state = _State.LOGGING
        self._run.first_step = step
        if step:
            self._epochs.resume_at(step)
        has_several = len(self._adapters) > 1
        settings = Settings(
            tag=self.options.tag,
            key_prefix=self.options.key_prefix,
            first_step=step,
            sees_checkpoints=self._run.has_model,
            optimizers=tuple(adapter.stem for adapter in self._adapters) if has_several else (),
        )
        self._pipeline.begin(settings)
        exit.close_at_exit(self._closing)

    def _begin_if_planned(self) -> None:
        """Begin without an update, so that a plan reaches the sinks."""
        if self._state is _State.WAITING and self._pipeline.planner.has_plan:
            self._begin(self._count())

    def _read_pending_values(self) -> None:
        if self._state is _State.CLOSED:
            return
        self._is_settling = True
        try:
            for adapter in self._adapters:
                with self.guard:
                    adapter.settle()
        finally:
            self._is_settling = False

    def _record_latest_update(self) -> None:
        if self._state is _State.CLOSED:
            return
        self._read_pending_values()
        for adapter in self._adapters:
            adapter.sample()
        self._pipeline.end_epoch()

    def _mention_too_many_points(self) -> None:
        steps = self._steps_so_far()
        self._pipeline.outputs.mention_too_many_points(steps, self._epochs.completed_in(len(steps)))

    def _drain(self, sink: Sink) -> bool:
        """Deliver all that a sink is owed, because its tracker's run is about to end."""
        with self.guard:
            self._record_latest_update()
            return self._pipeline.outputs.flush(None, only=sink)
        return False  # The guard has caught an error.

    def _release(self, timeout: float | None) -> None:
        """Do the first half of `close`: stop logging, and have the sinks begin to finish."""
        if self._state is _State.CLOSED:
            return
        try:
            with self.guard:
                self._note_how_run_ended()
                self._finish_run()
            with self.guard:
                self._pipeline.monitor.stop(is_finished=self._run.status == "finished")
        finally:  # Even after Ctrl-C, the hooks must go and the sinks must finish.
            self._state = _State.CLOSED
            for adapter in self._adapters:
                with self.guard:
                    adapter.detach()
            with self.guard:
                self._pipeline.outputs.release(timeout)

    def _wait(self, deadline: float) -> bool:
        """Do the second half of `close`: wait for the sinks."""
        is_delivered = False
        with self.guard:
            is_delivered = self._pipeline.wait(deadline)
        exit.forget(self._closing)
        return is_delivered

    def _note_how_run_ended(self) -> None:
        for error in exit.current_errors():
            if all(error is not earlier for earlier in self._errors_before_start):
                self._run.status = exit.status_after(error) or self._run.status
        self._errors_before_start = []  # A traceback would keep the program's frames alive.

    def _finish_run(self) -> None:
        self._record_latest_update()
        has_ended_well = self._run.status == "finished"
        if has_ended_well:
            for adapter in self._adapters:
                adapter.finish()
        self._begin_if_planned()
        self._mention_too_many_points()
        is_explained = self.is_excused or self.guard.has_warned
        if has_ended_well and self._pipeline.writes and not is_explained:
            self._warn_if_nothing_was_logged()

    def _warn_if_nothing_was_logged(self) -> None:
        # `options.window` may have come from a recipe, but the warning names the user's arguments.
        window = as_window(self.options.start_step, self.options.end_step)
        steps = self._steps_so_far()
        if not self.has_updates:
            reason = self._adapters[0].silence if self._adapters else ManualAdapter.silence
            self.warn("Nothing was logged, because %s.", reason)
        elif steps.stop <= window.start or steps.start >= window.stop:
            self.warn(
                "Nothing was logged, because updates %d to %d lie outside start_step= and "
                "end_step=.",
                steps.start,
                steps.stop - 1,
            )


_recorders: weakref.WeakValueDictionary[int, Recorder] = weakref.WeakValueDictionary()


def all_recorders() -> list[Recorder]:
    """Return the recorders that this process has made, and that are still in use."""
    return list(_recorders.values())


def _disconnect_all() -> None:
    for recorder in all_recorders():
        recorder.disconnect()
    _recorders.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disconnect_all)
