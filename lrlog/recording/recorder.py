"""The one recorder: it takes each update's numbers from its adapters."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from time import time as now
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, overload

from lrlog.analysis.findings import Finding
from lrlog.common.arguments import as_rate, as_step
from lrlog.common.messages import Unknown, Warnings, suggesting
from lrlog.delivery.outputs import Outputs, deadline_in
from lrlog.delivery.updates import Route, Updates
from lrlog.options import EVERY_STEP, Checks, Journal, Options, as_window
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.planner import Planner
from lrlog.recipes.sources import ScheduleLike
from lrlog.recording import exit
from lrlog.recording.adapter import Adapter
from lrlog.recording.manual import ManualAdapter
from lrlog.recording.monitor import Monitor
from lrlog.recording.verdicts import Verdicts
from lrlog.rule import Cadence, OnChange, UpdateFreq
from lrlog.sinks.base import Run, Sink, Status, TrainerRuns
from lrlog.sinks.trackers import Sinks, as_sinks

if TYPE_CHECKING:
    from typing_extensions import Self

_BACKPRESSURE_EVERY = 250  # values between looks at the buffers' sizes
_MAX_PENDING = 10_000  # values; past that, training has outrun the workers
_CATCH_UP = 0.05  # seconds that it then waits for the local sinks, at most
_MAX_STORED = 8  # findings; MLflow's tags are short


class Recorder:
    """Logs the rates that it is told of. `lrlog.attach` returns one, and each callback holds one.

    Make one yourself for `GradientTape` or any other loop, and call `record`. The arguments are
    those of `lrlog.attach` that need no optimizer.

    Attributes:
        options: The arguments, checked.
        epoch_length: In updates: as given, or else that of the first epoch.
        has_updates: Whether any value has been reported.
        is_excused: Whether a warning has said that some series is left out.
    """

    _manual: ManualAdapter | None = None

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
                "a Recorder has no optimizer to read extras or a rate from; "
                "use lrlog.attach, or pass the numbers to record()"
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
    ) -> "Recorder":
        """A recorder that `adapters` report to: one for each optimizer.

        Args:
            adapters: Built, but not yet watching anything. Their `attach` is called here.
            sinks: As for `lrlog.attach`.
            options: The options, checked.
            trainer: Where a trainer logs.
            total_steps: The run's length, as far as it is known.
        """
        recorder = cls.__new__(cls)
        recorder.start(sinks, options, trainer, total_steps)
        recorder._planner.has_several = len(adapters) > 1
        try:
            for adapter in adapters:
                recorder.add(adapter)
        except BaseException:
            recorder.is_excused = True
            recorder.close()
            raise
        return recorder

    def start(
        self,
        sinks: Sinks,
        options: Options,
        trainer: TrainerRuns | None = None,
        total_steps: int | None = None,
    ) -> None:
        """Open the sinks. A subclass with its own arguments calls this, and not `__init__`."""
        listed, trainer = as_sinks(sinks), trainer or TrainerRuns()
        self.options, self.epoch_length = options, options.steps_per_epoch
        self._adapters: list[Adapter] = []
        self._epoch: int | None = 0
        self._counts_epochs = True  # until someone says which epoch it is
        self._until_backpressure = self._backpressure_every = _BACKPRESSURE_EVERY
        self.has_updates = self.is_excused = self._has_begun = self._is_closed = False
        self._warn, self._old_errors = Warnings(), exit.errors_in_sight()
        self._settings: dict[str, Any] = {}
        self._run = Run(
            trainer=trainer, drain=self._drain, tag=options.tag, key_prefix=options.key_prefix
        )
        self._updates = Updates(options.steps_per_epoch, self._warn)
        self._outputs = Outputs(listed, options, self._run, self._updates)
        self._verdicts = Verdicts(options.actions, trainer.warnings, self._tell)
        self._planner = Planner(options, total_steps, self._verdicts, self._outputs.send_plan)
        self._monitor = Monitor(self._verdicts, self._planner, self._catch_up)
        self._monitor.rest.sleepers.append(self._outputs.sleepers)
        self._next_verdict = 0 if self._verdicts.may_raise else math.inf  # a step
        self._amending, self._is_settling = threading.RLock(), False
        exit.close_at_exit(self)

    # What every user of a logger has.

    @property
    def step(self) -> int:
        """The number of updates so far."""
        self._settle()
        return self._count()

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        self._settle()
        return dict(self.latest)

    @property
    def journal(self) -> Path | None:
        """The journal's path, if this process writes one."""
        return self._outputs.journal

    @property
    def findings(self) -> list[Finding]:
        """What the checks have found so far; all of it, after `flush`."""
        return list(self._verdicts.findings)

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
        return (self._manual or self._add_manual(ManualAdapter(self.options))).record(step, lr)

    def end_epoch(self) -> None:
        """Say that the latest update was the last of an epoch."""
        self._end_epoch()
        if self._epoch == 0 and not self._run.first_step:
            self.epoch_length = self.epoch_length or self._count()
        self._amend(**self._planner.settings())
        if self._epoch is not None:
            self._epoch += 1
        elif not self.options.steps_per_epoch:
            self.warn(
                "the points have no epoch, as a resumed logger cannot tell which one it is; pass "
                "steps_per_epoch=, or call begin_epoch(number)"
            )

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the sinks, and return whether they have every point.

        Args:
            timeout: The seconds to wait at most; by default, 30.
        """
        if self._is_closed:
            return self.close(timeout)
        self._settle()
        if self._planner.has_plan:
            self._begin(self._count())
        self._monitor.flush()
        return self._outputs.flush(timeout)

    def close(self, timeout: float | None = None) -> bool:
        """End the epoch, deliver what is left, and return whether the sinks have every point.

        Args:
            timeout: The seconds to wait at most. By default 30, and 3 for a failing sink.
        """
        self._release(timeout)
        return self._wait(deadline_in(timeout))

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # What an adapter has too.

    def add(self, adapter: Adapter) -> None:
        """Take on the adapter of one more optimizer, and call its `attach`."""
        self.adopt(adapter)
        adapter.attach(self)

    def adopt(self, adapter: Adapter) -> None:
        """As `add`, for one that is watching already."""
        self._run.has_model, adapter.recorder = True, self
        self._adapters.append(adapter)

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
        self.report_all(as_step(step), (tag,), (as_rate(value),), sampled)

    def report_all(
        self, step: int, tags: Sequence[str], values: Sequence[float], sampled: bool = False
    ) -> None:
        """As `report`, for several series at once, whose values are floats already."""
        if not self.has_updates or self._is_closed:
            if self._is_closed:
                self.warn("step %d and later are not logged: the Recorder is closed", step)
                return
            self._begin(step)
            self.has_updates = bool(tags)
        if tags:
            update = step, tuple(tags), tuple(values), now(), self._epoch, sampled
            self._updates.pending.append(update)
        if self._outputs.sleepers:
            self._outputs.wake()
        if self._outputs.sharing and not sampled:
            self._outputs.hand_over(trainer_logs=False)
        self._until_backpressure -= len(tags)
        if self._until_backpressure <= 0:
            self._apply_backpressure(len(tags))
        if step >= self._next_verdict and not sampled and not self._is_settling:
            self._judge(step)

    def describe(self, info: ScheduleInfo) -> None:
        """Say what is known of an optimizer's rate ahead. Call it again to revise that."""
        for rate in list(info.driven.values())[:1]:
            self._updates.always += rate.bound.logged_constantly()
        self._planner.describe(info)
        self._amend(**self._planner.settings())
        if self._planner.is_busy:
            self._monitor.start()
            self._outputs.wake()

    @property
    def latest(self) -> dict[str, float]:
        """As `last`, but without waiting for numbers that are on their way from a device."""
        self._updates.apply()
        return self._updates.latest

    @property
    def shares_rows(self) -> bool:
        """Whether any sink puts its points into the user's rows."""
        return bool(self._outputs.sharing)

    def hand_over(self) -> None:
        """Call it just before a trainer logs, so that its row gets the latest update's rate."""
        if self._outputs.sharing:
            self._settle()
            self._outputs.hand_over(trainer_logs=True)

    @property
    def may_raise(self) -> bool:
        """Whether a report may raise `ScheduleError`. All ranks must then report in step."""
        return self._verdicts.may_raise

    def samples(self, step: int) -> bool:
        """Whether any sink would record a sampled series at `step`."""
        length = self.options.steps_per_epoch
        ends_epoch = length is not None and (step + 1) % length == 0
        return step in self.options.window and (ends_epoch or self._outputs.samples(step))

    def begin_epoch(self, epoch: int) -> None:
        """Say which epoch the next updates belong to."""
        self._epoch, self._counts_epochs = as_step(epoch), False

    def resume(self, step: int, tags: Iterable[str]) -> None:
        """Say that these series go on from `step`, as a checkpoint was loaded."""
        self._updates.restart(set(tags))
        self._next_verdict = step if self._verdicts.may_raise else math.inf
        self._amend(first_step=step)
        self._count_epochs_from(step)

    def compare_with_checkpoint(self, step: int, rates: Mapping[str, float]) -> None:
        """Before update `step` is reported: the rates that a checkpoint says it should have."""
        self._begin(step)
        self._amend(checkpoint={"step": step, "rates": dict(list(rates.items())[:8])})

    def write_local(self) -> None:
        """As a checkpoint is taken: if the process is killed next, a resume leaves no gap."""
        if self._has_begun and not self._is_closed:
            self._outputs.write_local()

    def leave_out(self, tag: str, why: str | Exception) -> None:
        """Warn, once for each tag, that its value in this update cannot be known."""
        self.is_excused = True
        reason = why if isinstance(why, str | Unknown) else repr(why)
        self._warn.once("%s is left out: %s", tag, reason, about=tag)
        if not self._settings.get("gaps") and tag in self.latest:
            self.note_gap()

    def note_gap(self) -> None:
        """Say that some updates were not reported, so that nothing is known between points."""
        self._amend(gaps=True)

    def warn(self, message: str, *details: object) -> None:
        """Give a warning, unless this one was given before."""
        self._warn.once(message, *details)

    def set_status(self, status: Status) -> None:
        """Say how the run ends, unless an exception says otherwise."""
        self._run.status = status

    # The inside.

    def _count(self) -> int:
        return max((adapter.count for adapter in self._adapters), default=0)

    def _add_manual(self, manual: ManualAdapter) -> ManualAdapter:
        self._manual = manual
        self._adapters.append(manual)
        manual.attach(self)
        return manual

    def _count_epochs_from(self, step: int) -> None:
        if self._counts_epochs:
            self._epoch = None if step else 0

    def _settle(self) -> None:
        self._is_settling = True  # which one rank may do alone
        try:
            for adapter in self._adapters if not self._is_closed else ():
                adapter.settle()
        finally:
            self._is_settling = False

    def _catch_up(self) -> dict[str, int]:
        # First, so that none of those updates is still to come.
        last_steps = {adapter.stem: adapter.count - 1 for adapter in self._adapters}
        self._updates.apply()
        return last_steps

    def _judge(self, step: int) -> None:
        """At each of the first updates, and then ever more rarely."""
        done, total = step - self._settings["first_step"], self._settings.get("total_steps")
        self._next_verdict = step + (1 if done < 20 else min(max(done // 10, 5), 1000))
        self._monitor.check()
        if not total or step < total - 1:  # or else it would cost the model
            self._verdicts.raise_if_asked()

    def _tell(self, finding: Finding) -> None:
        if self._outputs.writes:
            self._run.trainer.warnings.once("%s", finding, about=finding[:2])
        self._amend()

    def _end_epoch(self) -> None:
        self._settle()
        for adapter in self._adapters if not self._is_closed else ():
            adapter.sample()
        self._updates.end_epoch()
        self._outputs.wake()

    def _begin(self, step: int) -> None:
        if self._has_begun or self._is_closed:
            return
        self._has_begun, self._run.first_step = True, step
        if step:
            self._count_epochs_from(step)
        self._outputs.begin()
        if self._verdicts.may_raise or (self._outputs.writes and self._verdicts.are_wanted):
            take = self._monitor.points.extend
            self._updates.routes.append(Route(Cadence(), EVERY_STEP, [take], only_rates=True))
        exit.close_at_exit(self)
        if self._outputs.has_inline_sink:
            self._until_backpressure = self._backpressure_every = 1
        own: dict[str, Any] = {"tag": self.options.tag, "first_step": step}
        own["key_prefix"] = self.options.key_prefix
        if self._run.has_model:
            own["checkpoint"] = None
        if len(self._adapters) > 1:
            own["optimizers"] = [adapter.stem for adapter in self._adapters]
        self._amend(**own, **self._planner.settings(), **self._planner.driving())
        self._monitor.start()

    def _apply_backpressure(self, series: int) -> None:
        self._until_backpressure = self._backpressure_every
        if len(self._updates.pending) * series > _MAX_PENDING:
            # Taking turns costs less than a fight for the GIL with a loop that is this tight.
            self._updates.apply()
            self._outputs.write_local(_CATCH_UP)
        self._outputs.apply_backpressure()
        self._monitor.apply_backpressure()
        self._mention_flood()

    def _amend(self, **changes: Any) -> None:
        """Tell the sinks of settings that differ from those that they have."""
        with self._amending:  # a finding comes from another thread
            if findings := self._verdicts.findings[:_MAX_STORED]:
                changes["findings"] = [finding._asdict() for finding in findings]
            if self._has_begun and (settings := self._settings | changes) != self._settings:
                self._settings = settings
                self._monitor.note(settings)
                self._outputs.send_settings(settings | {"time": time.time()})

    def _mention_flood(self) -> None:
        updates, length = self._count() - self._run.first_step, self.options.steps_per_epoch
        self._outputs.mention_flood(updates, updates // length if length else self._epoch or 0)

    def _drain(self, sink: Sink) -> bool:
        self._end_epoch()
        return self._outputs.flush(None, only=sink)

    def _release(self, timeout: float | None) -> None:
        if self._is_closed:
            return
        for error in exit.errors_in_sight():
            if all(error is not old for old in self._old_errors):
                self._run.status = exit.status_after(error) or self._run.status
        with contextlib.ExitStack() as finally_:
            finally_.callback(self._outputs.release, timeout)
            for adapter in self._adapters:
                finally_.callback(adapter.detach)
            finally_.callback(setattr, self, "_is_closed", True)
            self._old_errors = []
            finally_.callback(self._monitor.stop, self._run.status == "finished")
            self._end_epoch()
            for adapter in self._adapters if self._run.status == "finished" else ():
                adapter.finish()
            if self._planner.has_plan:
                self._begin(self._count())
            self._mention_flood()
            self._warn_if_silent()

    def _warn_if_silent(self) -> None:
        if self.is_excused or self._run.status != "finished" or not self._outputs.writes:
            return
        if self.options.only_watches and not self.has_updates:  # it may have yielded
            return
        window = as_window(self.options.start_step, self.options.end_step)
        if not self.has_updates:
            self.warn(
                "nothing was logged: %s",
                (self._adapters[0] if self._adapters else ManualAdapter).silence,
            )
        elif self._count() <= window.start or self._run.first_step >= window.stop:
            self.warn(
                "nothing was logged: updates %d to %d lie outside start_step= and end_step=",
                *(self._run.first_step, self._count() - 1),
            )

    def _wait(self, deadline: float) -> bool:
        delivered = self._outputs.wait(deadline)
        if exit.forget(self) and self.options.only_watches and self._outputs.writes:
            self._monitor.sum_up(self._outputs.places)
        return delivered
