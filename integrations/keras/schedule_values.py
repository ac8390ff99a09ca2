"""Evaluates a Keras schedule object. A plain call of one takes from 0.3 to 70 ms."""

import copy
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np

from lrlog.common.messages import Unknown
from lrlog.common.packages import loaded
from lrlog.integrations.keras.schedule import NativeSchedule
from lrlog.integrations.keras.variables import backend_of, is_keras_3, is_step_compiled
from lrlog.integrations.schedule_blocks import ScheduleBlocks, Steps
from lrlog.schedules.base import is_pure

KerasSchedule: TypeAlias = keras.optimizers.schedules.LearningRateSchedule

_SCHEDULES = "keras.optimizers.schedules tf_keras.optimizers.schedules"
_BUILT_IN = (
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
)
_PLAIN_TYPES = (int, float, str, type(None), np.number)
_MAX_LIST_LENGTH = 1000  # Settings are compared at each batch, and this many take about 5 µs.

_KEEPS_STATE = (
    "the schedule changes its own attributes when it is called, so another call may not give what "
    "the update got. Compute the rate from the step alone"
)


def settings_of(schedule: KerasSchedule) -> dict[str, object]:
    """Return a copy of a schedule's attributes, by which to notice that one has been changed.

    A function or an inner schedule is represented by its id. Tensors and variables are left out.
    """
    settings: dict[str, object] = {}
    for name, value in vars(schedule).items():
        if isinstance(value, _PLAIN_TYPES):
            settings[name] = value
        elif _is_short_plain_list(value):
            settings[name] = tuple(value)
        elif callable(value):
            settings[name] = id(value)
    return settings


def is_built_in(schedule: KerasSchedule) -> bool:
    """Return whether the schedule's class is one of Keras's own, and not a subclass."""
    return any(_is_exactly(schedule, name) for name in _BUILT_IN)


def runs_users_code(schedule: KerasSchedule) -> bool:
    """Return whether to evaluate the schedule calls a class or a function of the user's."""
    if isinstance(schedule, NativeSchedule):
        return not is_pure(schedule.schedule)
    return not is_built_in(schedule)


def warmup_of(schedule: KerasSchedule) -> int | None:
    """Return the length of a `CosineDecay`'s warmup, if it has one."""
    has_warmup = getattr(schedule, "warmup_target", None) is not None
    return int(schedule.warmup_steps) if has_warmup else None


def length_of(schedule: KerasSchedule) -> int | None:
    """Return the counter's value at which one of Keras's own schedules ends, if it has an end."""
    if _is_exactly(schedule, "CosineDecay"):
        return int(schedule.decay_steps) + (warmup_of(schedule) or 0)
    if _is_exactly(schedule, "PolynomialDecay") and not schedule.cycle:
        return int(schedule.decay_steps)
    return None


class ScheduleValues:
    """A schedule's rates by the optimizer's counter, for the attributes that it has now.

    Attributes:
        may_read_variables: Whether a rate must be asked for right after its update.
    """

    may_read_variables = False

    def rate_at(self, counter: int) -> float:
        """Return the rate of an update that has been made."""
        raise NotImplementedError

    def rates_ahead(self, counters: Sequence[int]) -> Iterator[float]:
        """Yield the rates of updates that have yet to be made."""
        return map(self.rate_at, counters)


def values_of(schedule: KerasSchedule, model: keras.Model) -> ScheduleValues:
    """Return the cheapest way to get this schedule's rates."""
    if isinstance(schedule, NativeSchedule):
        return _NativeValues(schedule)
    # `settings_of` leaves out tensors and variables, whose values may change after an evaluation.
    has_only_plain_settings = len(settings_of(schedule)) == len(vars(schedule))
    is_piecewise = _is_exactly(schedule, "PiecewiseConstantDecay")
    # Keras's own schedules accept a vector of steps, except for the piecewise one of Keras 2.
    takes_vectors = is_keras_3(model) if is_piecewise else is_built_in(schedule)
    if takes_vectors and has_only_plain_settings:
        return _BlockValues(schedule, backend_of(model))
    return _CalledValues(schedule, backend_of(model), is_step_compiled(model))


class _NativeValues(ScheduleValues):
    """Evaluates an lrlog schedule in plain Python."""

    def __init__(self, native: NativeSchedule) -> None:
        self._schedule = native.schedule
        self._accumulation = native.accumulation_steps

    def rate_at(self, counter: int) -> float:
        return float(self._schedule(counter // self._accumulation))


class _BlockValues(ScheduleValues):
    """Evaluates one of Keras's own schedules for a vector of steps at a time."""

    def __init__(self, schedule: KerasSchedule, backend: str) -> None:
        self._schedule = copy.deepcopy(schedule)
        self._backend = backend
        self._warmup = warmup_of(schedule)
        self._decay = self._schedule
        if self._warmup is not None:
            # CosineDecay takes no vector if it has a warmup, so the two phases are done apart.
            peak = float(schedule.warmup_target)
            self._decay = type(schedule)(peak, schedule.decay_steps, schedule.alpha)
        if backend == "jax":  # Otherwise JAX would compile each operation by itself.
            self._decay = sys.modules["jax"].jit(self._decay)
        self._blocks = ScheduleBlocks(self._evaluate)

    def rate_at(self, counter: int) -> float:
        return self._blocks.rate_at(counter)

    def rates_ahead(self, counters: Sequence[int]) -> Iterator[float]:
        return self._blocks.rates_at(counters)

    def _evaluate(self, steps: Steps) -> list[float]:
        steps_of_decay = np.maximum(steps - (self._warmup or 0), 0)
        tensor = self._decay(_as_tensor(steps_of_decay, self._backend))
        rates = np.asarray(tensor.cpu() if self._backend == "torch" else tensor)
        if self._warmup:
            start = self._schedule.initial_learning_rate
            rise = self._schedule.warmup_target - start
            rates = np.where(steps < self._warmup, start + rise * steps / self._warmup, rates)
        return list(rates.tolist())


class _CalledValues(ScheduleValues):
    """Calls a copy of any other schedule for each update, compiled if the training step is."""

    may_read_variables = True

    def __init__(self, schedule: KerasSchedule, backend: str, is_compiled: bool) -> None:
        self._schedule = copy.copy(schedule)
        self._backend = backend
        self._compiled: Callable[[Any], Any] | None = None
        if is_compiled and backend == "jax":
            self._compiled = sys.modules["jax"].jit(copy.copy(schedule))
        elif is_compiled and backend == "tensorflow":
            self._compiled = sys.modules["tensorflow"].function(copy.copy(schedule))

    def rate_at(self, counter: int) -> float:
        if self._compiled is not None:
            return self._call(self._compiled, counter)
        schedule = copy.copy(self._schedule)
        rate = self._call(schedule, counter)
        if settings_of(schedule) != settings_of(self._schedule):
            raise Unknown(_KEEPS_STATE)
        return rate

    def rates_ahead(self, counters: Sequence[int]) -> Iterator[float]:
        schedule = self._compiled or copy.copy(self._schedule)
        return map(functools.partial(self._call, schedule), counters)

    def _call(self, schedule: Callable[[Any], Any], counter: int) -> float:
        return float(schedule(_as_tensor(counter, self._backend)))


def _as_tensor(steps: int | Steps, backend: str) -> Any:
    if backend == "tensorflow":  # Keras 2 has no `ops`.
        return sys.modules["tensorflow"].constant(steps, dtype="int64")
    if backend == "jax":  # `convert_to_tensor` would compile a cast.
        return sys.modules["jax"].device_put(np.asarray(steps, np.int32))
    return keras.ops.convert_to_tensor(steps)


def _is_exactly(schedule: KerasSchedule, class_name: str) -> bool:
    return type(schedule) in loaded(_SCHEDULES, class_name)


def _is_short_plain_list(value: Any) -> bool:
    if not isinstance(value, list | tuple) or len(value) > _MAX_LIST_LENGTH:
        return False
    return all(issubclass(kind, _PLAIN_TYPES) for kind in set(map(type, value)))
