"""SparseML's three learning-rate modifiers, each of which compiles to an ordinary schedule."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from lrlog.common.arguments import FieldError, flag, number, one_of, positive, spelt, whole
from lrlog.common.messages import suggest
from lrlog.schedules.base import Schedule
from lrlog.schedules.composition import Chain, CosineRestarts
from lrlog.schedules.curves import Constant, Cosine, Exponential, Linear, Sawtooth

NO_END = sys.maxsize
"""The `stop` of a range of steps that never ends."""

_MAX_EPOCH = 1e9  # With up to a billion updates in an epoch, each step stays below NO_END.

_REQUIRED = None
# For each lr_class, its lr_kwargs and their defaults.
_LR_KWARGS: dict[str, dict[str, Any]] = {
    "StepLR": {"step_size": _REQUIRED, "gamma": 0.1},
    "MultiStepLR": {"milestones": _REQUIRED, "gamma": 0.1},
    # SparseML writes a step_size for ExponentialLR, and ignores it.
    "ExponentialLR": {"gamma": 0.1, "step_size": 1.0},
    "CosineAnnealingWarmRestarts": {"lr_min": _REQUIRED, "cycle_epochs": _REQUIRED, "T_mult": 1.0},
}


@dataclass
class Modifier(ABC):
    """A rule that sets the rate of some param groups over a range of epochs.

    Each subclass declares the fields `start_epoch`, `end_epoch` and `param_groups` itself, because
    their order and their defaults differ. A negative start is the start of training, and a
    negative end is no end.

    A subclass overrides `_acting_steps`, `_logged_steps` and `_curve`. They are behind `acts_on`,
    `logs_over` and `as_schedule`, which thus stay out of the subclass's API reference.

    Attributes:
        constant_logging: Whether to log a point at every update in the modifier's range.
        update_frequency: Accepted because SparseML's files have it, and unused.
        log_types: Accepted because SparseML's files have it, and unused.
    """

    _: KW_ONLY
    constant_logging: bool = False
    update_frequency: float = field(default=-1.0, repr=False, compare=False)
    log_types: object = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.start_epoch: float = _as_epoch("start_epoch", self.start_epoch)
        self.end_epoch: float = _as_epoch("end_epoch", self.end_epoch)
        self.param_groups: Sequence[int] | None = _as_group_indices(self.param_groups)
        flag("constant_logging", self.constant_logging)
        if 0 <= self.end_epoch < self.start_epoch:
            expected = f"-1 or at least start_epoch ({self.start_epoch:g})"
            raise FieldError("end_epoch", expected, self.end_epoch)

    def covers(self, group: int) -> bool:
        """Return whether the modifier applies to the param group with this index."""
        return not self.param_groups or group in self.param_groups

    def acts_on(self, steps_per_epoch: float) -> range:
        """Return the updates whose rate the modifier sets."""
        return self._acting_steps(self._steps(steps_per_epoch))

    def logs_over(self, steps_per_epoch: float) -> range:
        """Return the updates that a Keras callback logs when this is its only modifier."""
        return self._logged_steps(self._steps(steps_per_epoch))

    def as_schedule(self, steps_per_epoch: float) -> Schedule:
        """Return the modifier's rate as a schedule, whose step 0 is the modifier's first update."""
        return self._curve(steps_per_epoch)

    def _steps(self, steps_per_epoch: float) -> range:
        """Convert the range from `start_epoch` up to `end_epoch` to steps."""
        start = round(max(self.start_epoch, 0) * steps_per_epoch)
        end = NO_END if self.end_epoch < 0 else round(self.end_epoch * steps_per_epoch)
        return range(start, end)

    def _acting_steps(self, steps: range) -> range:
        return steps

    def _logged_steps(self, steps: range) -> range:
        return self._acting_steps(steps)

    @abstractmethod
    def _curve(self, steps_per_epoch: float) -> Schedule: ...


@dataclass
class SetLearningRateModifier(Modifier):
    """Sets the rate once. The rate then stays until another modifier changes it.

    Args:
        learning_rate: The new rate.
        start_epoch: The epoch at which to set it. A negative value is the start of training.
        param_groups: The indices of the groups to set. The default is all groups.
        end_epoch: Accepted because SparseML's files have it. It has no effect.
    """

    learning_rate: float
    start_epoch: float = -1.0
    param_groups: Sequence[int] | None = None
    end_epoch: float = field(default=-1.0, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.end_epoch = -1.0
        super().__post_init__()
        self.learning_rate = number("learning_rate", self.learning_rate)

    def _acting_steps(self, steps: range) -> range:
        return steps[:1]  # It sets the rate at its first update only.

    def _logged_steps(self, steps: range) -> range:
        return steps

    def _curve(self, steps_per_epoch: float) -> Schedule:
        return Constant(self.learning_rate)


@dataclass
class LearningRateFunctionModifier(Modifier):
    """Moves the rate from one value to another.

    Args:
        lr_func: The shape of the move: "linear", "cosine" or "cyclic_linear".
        init_lr: The rate at `start_epoch`.
        final_lr: The rate at `end_epoch`.
        start_epoch: The epoch at which the move begins.
        end_epoch: The epoch at which the rate reaches `final_lr`.
        cycle_epochs: The length of a cycle, for "cyclic_linear".
        param_groups: The indices of the groups to set. The default is all groups.
    """

    lr_func: str
    init_lr: float
    final_lr: float
    start_epoch: float
    end_epoch: float
    cycle_epochs: float = 1.0
    param_groups: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.lr_func = one_of("lr_func", self.lr_func, ("linear", "cosine", "cyclic_linear"))
        self.init_lr = number("init_lr", self.init_lr)
        self.final_lr = number("final_lr", self.final_lr)
        self.cycle_epochs = _as_positive("cycle_epochs", self.cycle_epochs)
        if self.end_epoch < 0:
            raise FieldError("end_epoch", "the epoch at which final_lr is reached", self.end_epoch)

    def _acting_steps(self, steps: range) -> range:
        return range(steps.start, steps.stop + 1)  # The step at `end_epoch` gets `final_lr`.

    def _curve(self, steps_per_epoch: float) -> Schedule:
        length = len(self._steps(steps_per_epoch))
        if self.lr_func == "linear":
            return Linear(self.init_lr, length, self.final_lr)
        if self.lr_func == "cosine":
            return Cosine(self.init_lr, length, self.final_lr)

        cycle = _period_in_steps(self.cycle_epochs, steps_per_epoch)
        remainder = length % cycle
        whole_cycles = Sawtooth(self.init_lr, cycle, self.final_lr)
        shorter_cycle = Sawtooth(self.init_lr, max(remainder, 1), self.final_lr)
        return Chain([whole_cycles, shorter_cycle, self.final_lr], [length - remainder, length])


@dataclass
class LearningRateModifier(Modifier):
    """Moves the rate as one of torch's schedulers would.

    Args:
        lr_class: "StepLR", "MultiStepLR", "ExponentialLR" or "CosineAnnealingWarmRestarts".
        lr_kwargs: That scheduler's arguments, with lengths in epochs.
        init_lr: The rate at `start_epoch`.
        start_epoch: The epoch at which the scheduler starts.
        end_epoch: The epoch at which it stops. With -1, it never does.
        param_groups: The indices of the groups to set. The default is all groups.
    """

    lr_class: str
    lr_kwargs: Mapping[str, Any]
    init_lr: float
    start_epoch: float
    end_epoch: float = -1.0
    param_groups: Sequence[int] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.init_lr = number("init_lr", self.init_lr)
        self.lr_class = one_of("lr_class", self.lr_class, _LR_KWARGS)
        kwargs = self._kwargs_with_checked_keys()
        self.lr_kwargs = {key: self._checked_value(key, value) for key, value in kwargs.items()}
        try:
            self._curve(steps_per_epoch=1)  # MultiStepLR's rates overflow here, if gamma is huge.
        except OverflowError:
            expected = "such that the rate stays finite"
            raise FieldError("lr_kwargs", expected, self.lr_kwargs) from None

    def _kwargs_with_checked_keys(self) -> dict[str, Any]:
        """Return `lr_kwargs` with its keys in the right case. Refuse unknown or missing keys."""
        if not isinstance(self.lr_kwargs, Mapping):
            raise FieldError("lr_kwargs", "a mapping such as {gamma: 0.1}", self.lr_kwargs)
        defaults = _LR_KWARGS[self.lr_class]
        kwargs = {spelt(key, defaults): value for key, value in self.lr_kwargs.items()}
        for key in kwargs:
            if key not in defaults:
                expected = f"an argument of {self.lr_class} ({suggest(str(key), defaults)})"
                raise FieldError(f"lr_kwargs.{key}", expected, key)
        for key, default in defaults.items():
            if default is _REQUIRED and key not in kwargs:
                raise FieldError("lr_kwargs", f"a mapping with {key!r} for {self.lr_class}", kwargs)
        return kwargs

    def _checked_value(self, key: str, value: object) -> float | list[float]:
        name = f"lr_kwargs.{key}"
        if key == "T_mult":
            return whole(name, value, minimum=1)
        if key == "lr_min":
            return number(name, value)
        if key == "milestones":
            return self._checked_milestones(name, value)
        return _as_positive(name, value)

    def _checked_milestones(self, name: str, milestones: object) -> list[float]:
        if not isinstance(milestones, list | tuple):
            raise FieldError(name, "a list of epochs", milestones)
        start = self.start_epoch
        end = self.end_epoch if self.end_epoch >= 0 else math.inf
        for milestone in milestones:
            epoch = _as_epoch(name, milestone)
            if epoch < 0 or not start < epoch < end:
                expected = f"epochs strictly inside the modifier's range, {start:g} to {end:g}"
                raise FieldError(name, expected, milestone)
        return sorted(map(float, milestones))

    def _curve(self, steps_per_epoch: float) -> Schedule:
        kwargs = _LR_KWARGS[self.lr_class] | dict(self.lr_kwargs)
        if self.lr_class == "CosineAnnealingWarmRestarts":
            cycle = _period_in_steps(kwargs["cycle_epochs"], steps_per_epoch)
            return CosineRestarts(self.init_lr, cycle, kwargs["lr_min"], kwargs["T_mult"])

        if self.lr_class == "MultiStepLR":
            # Milestones count from the start of the run, and the curve from the modifier's start.
            start = self._steps(steps_per_epoch).start
            drops = [round(epoch * steps_per_epoch) - start for epoch in kwargs["milestones"]]
            rates = [self.init_lr * kwargs["gamma"] ** count for count in range(len(drops) + 1)]
            return Chain(rates, drops)

        epochs_per_drop = kwargs["step_size"] if self.lr_class == "StepLR" else 1
        period = _period_in_steps(epochs_per_drop, steps_per_epoch)
        return Exponential(self.init_lr, period, kwargs["gamma"], staircase=True)


def _period_in_steps(epochs: float, steps_per_epoch: float) -> int:
    return max(round(epochs * steps_per_epoch), 1)


def _as_epoch(name: str, value: object) -> float:
    epoch = number(name, value, minimum=-math.inf)
    if epoch > _MAX_EPOCH:
        raise FieldError(name, f"at most {_MAX_EPOCH:g}", value)
    return epoch


def _as_positive(name: str, value: object) -> float:
    """Check a length in epochs or a factor, which is above 0 and has the same limit as an epoch."""
    return _as_epoch(name, positive(name, value))


def _as_group_indices(indices: object) -> list[int] | None:
    if indices is None:
        return None
    if not isinstance(indices, list | tuple):
        raise FieldError("param_groups", "a list of group indices such as [0, 2]", indices)
    return [whole("param_groups", index) for index in indices]
