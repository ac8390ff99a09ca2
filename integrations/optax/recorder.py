"""The logger for optax, which the user gives the optimizer's state after each step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from lrlog.analysis.evidence import Evidence
from lrlog.common.arguments import is_number
from lrlog.common.messages import suggesting
from lrlog.integrations.optax.picking import LeafPicker, PyTree
from lrlog.integrations.optax.probe import OptaxProbe
from lrlog.integrations.optax.states import layouts_in
from lrlog.integrations.schedule_blocks import ScheduleBlocks, Steps, steps_ahead
from lrlog.options import Checks, Journal, Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.info import PlanRow, ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import OptimizerAdapter
from lrlog.recording.recorder import Recorder
from lrlog.rule import OnChange, UpdateFreq
from lrlog.schedules.base import Schedule
from lrlog.schedules.curves import as_resolved
from lrlog.sinks.trackers import Sinks

_SILENCE = "observe() never saw the state after an update"


class StateRecorder(Recorder):
    """Logs the rate of each update that optax's state shows, without waiting for the device.

    Args:
        rate: The schedule or number that the optimizer was given. It is not needed under
            `optax.inject_hyperparams`, unless a call makes several updates, as with `scan`.

    The other arguments are those of `lrlog.attach`.
    """

    @suggesting
    def __init__(
        self,
        sinks: Sinks = None,
        *,
        rate: float | Callable[[Any], Any] | None = None,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool = False,
        start_step: int | None = None,
        end_step: int | None = None,
        steps_per_epoch: int | None = None,
        total_steps: int | None = None,
        tag: str | None = None,
        journal: Journal = True,
        plan: bool = False,
        checks: Checks = True,
    ) -> None:
        options = Options.among(locals())
        self._given = None if rate is None else _GivenRate(rate)
        self._probes: list[OptaxProbe] = []
        self._wanted_leaves: list[int] = []
        self._picker: LeafPicker | None = None
        self.start(sinks, options)
        self._observe_guard = self.guard.for_part("The rate is not logged from here on.")
        with self.guard:
            self.describe(self._schedule_info())

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        latest = super().last
        with self.guard:
            for probe in self._probes:
                rate = probe.held_rate()
                if rate is not None:
                    latest[probe.adapter.stem] = rate
        return latest

    def observe(self, state: PyTree) -> None:
        """Log the updates that led to this state. Call it after each step of training.

        Args:
            state: The optimizer's state, or any pytree that holds it, such as Flax's `TrainState`.
        """
        with self._observe_guard:
            if self._observe_guard.has_failed:
                return
            if self._picker is None:
                self._picker = self._watch_optimizers_in(state)
            copies = _copy_scalars(self._picker.pick(state))
            leaves = dict(zip(self._wanted_leaves, copies, strict=True))
            for probe in self._probes:
                probe.take(leaves)

    def _watch_optimizers_in(self, state: PyTree) -> LeafPicker:
        """Add an adapter for each optimizer, and return the picker of the leaves that they read."""
        layouts = layouts_in(state, is_rate_given=self._given is not None)
        # With several optimizers, nothing says which one `rate=` belongs to.
        given_rate = self._given.rate_at if self._given and len(layouts) == 1 else None
        for layout in layouts:
            probe = OptaxProbe(layout, given_rate)
            adapter = OptimizerAdapter(probe, self.options, layout.suffix)
            adapter.silence = _SILENCE
            self.add(adapter)
            self._probes.append(probe)
        self._wanted_leaves = sorted({leaf for layout in layouts for leaf in layout.leaves})
        return LeafPicker(state, self._wanted_leaves)

    def _schedule_info(self) -> ScheduleInfo:
        """Return what `rate=` says about the run ahead, which is known before any state is."""
        options = self.options
        given = self._given
        if given and isinstance(given.source, Schedule):
            schedule = BoundSchedule(options, given.source, RunLength())
            return ScheduleInfo(driven={options.tag: schedule.rate(None)})
        if not given or not options.total_steps:
            return ScheduleInfo(unknown="StateRecorder needs rate= and total_steps= for it")
        is_from_optax = getattr(given.source, "__module__", "").startswith("optax.")
        steps = steps_ahead(0, options.total_steps, is_for_plan=bool(options.plan))
        return ScheduleInfo(
            given.rows(steps, options.tag),
            evidence={options.tag: Evidence("The schedule", pace=1)},
            is_pure=is_from_optax or is_number(given.source),
        )


class _GivenRate:
    """What the user gave as `rate=`: a number, an lrlog schedule, or a function written in JAX."""

    def __init__(self, source: float | Callable[[Any], Any]) -> None:
        self.source = source
        self._schedule = as_resolved(source)
        self._blocks = None
        is_plain_python = is_number(source) or isinstance(source, Schedule)
        if not is_plain_python:
            self._compiled = jax.jit(jax.vmap(self._schedule))
            self._blocks = ScheduleBlocks(self._evaluate)

    def rate_at(self, step: int) -> float:
        return self._blocks.rate_at(step) if self._blocks else float(self._schedule(step))

    def rows(self, steps: Sequence[int], tag: str) -> Iterator[PlanRow]:
        rates = self._blocks.rates_at(steps) if self._blocks else map(self.rate_at, steps)
        for step, rate in zip(steps, rates, strict=True):
            yield step, None, {tag: rate}

    def _evaluate(self, steps: Steps) -> list[float]:
        """Evaluate on the CPU, so as not to queue behind the training on the device."""
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return list(self._compiled(steps.astype(np.int32)).tolist())


@jax.jit
def _copy_scalars(leaves: list[jax.Array]) -> list[jax.Array]:
    """Copy the leaves, because the next step may be given these very arrays to overwrite.

    Under `pmap`, a leaf has the same number once for each device.
    """
    return [jax.numpy.copy(jax.numpy.ravel(leaf)[0]) for leaf in leaves]
