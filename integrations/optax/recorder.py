import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from lrlog.analysis.curves import sample_steps
from lrlog.analysis.evidence import Evidence
from lrlog.common.arguments import is_number
from lrlog.common.messages import suggesting
from lrlog.integrations.optax.adapter import StateAdapter
from lrlog.integrations.optax.picking import Picker
from lrlog.integrations.optax.states import places_in
from lrlog.options import Checks, Journal, Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.recorder import Recorder
from lrlog.rule import OnChange, UpdateFreq
from lrlog.schedules.base import Schedule
from lrlog.schedules.curves import as_resolved
from lrlog.sinks.trackers import Sinks

_BLOCK = 4096  # steps of a schedule that are worked out together; they cost about as much as one


class StateRecorder(Recorder):
    """Logs the rate of each update that optax's state shows. It never waits for the device.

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
        own = as_resolved(rate) if is_number(rate) or isinstance(rate, Schedule) else None
        self._rate = own or (None if rate is None else _in_blocks(as_resolved(rate)))
        self._watched: list[StateAdapter] = []
        self.start(sinks, options)
        tag = options.tag
        info = ScheduleInfo(unknown="StateRecorder needs rate= and total_steps= for it")
        if isinstance(rate, Schedule):
            info.driven = {tag: BoundSchedule(options, rate, RunLength()).rate(None)}
        elif (known := self._rate) and total_steps:
            steps = sample_steps(0, total_steps, (), 5000 if plan else 100)
            info.is_pure = getattr(rate, "__module__", "").startswith("optax.")
            info.evidence = {tag: Evidence("The schedule", pace=1)}
            info.rows = ((step, None, {tag: known(step)}) for step in steps)
        self.describe(info)

    def observe(self, state: Any) -> None:
        """Call it after each step of training.

        Args:
            state: The optimizer's state, or any pytree that holds it, such as Flax's `TrainState`.
        """
        if not self._watched:
            self._find_places(state)
        # Copies, because the next step may be given these very arrays to overwrite.
        copies = dict(zip(self._wanted, _copy(self._picker.pick(state)), strict=True))
        for adapter in self._watched:
            adapter.take(copies)

    def _find_places(self, state: Any) -> None:
        places = places_in(state, knows_rate=self._rate is not None)
        rate = self._rate if len(places) == 1 else None
        self._wanted = sorted(
            {i for p in places for i in (p.count, p.rate, p.scale) if i is not None}
        )
        self._picker = Picker(state, self._wanted)
        self._watched = [StateAdapter(self.options.tag + p.suffix, p, rate) for p in places]
        for adapter in self._watched:
            self.add(adapter)


@jax.jit
def _copy(leaves: list[Any]) -> list[Any]:
    """Under `pmap` each device has the same number."""
    return [jax.numpy.copy(jax.numpy.ravel(leaf)[0]) for leaf in leaves]


def _in_blocks(schedule: Schedule) -> Callable[[int], float]:
    @functools.lru_cache(maxsize=2)
    def block(index: int) -> list[float]:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            steps = np.arange(index * _BLOCK, (index + 1) * _BLOCK, dtype=np.int32)
            return list(evaluate(steps).tolist())

    evaluate = jax.jit(jax.vmap(schedule))
    return lambda step: block(step // _BLOCK)[step % _BLOCK]
