"""Builds the Hugging Face Trainer's curve from a configuration that uses the Trainer's keys.

Such a file usually describes a whole training set-up, so unrelated keys are ignored. A key that
would change the curve, in a way that lrlog cannot follow, is an error.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, cast

from lrlog.common.arguments import FieldError, is_number, number, numeric, one_of, whole
from lrlog.common.messages import nearest
from lrlog.schedules.base import TYPE_KEY, Schedule
from lrlog.schedules.composition import WarmupStableDecay
from lrlog.schedules.curves import Constant, Cosine, CosineCycles, InverseSqrt, Linear, Polynomial
from lrlog.schedules.lengths import REST, Length, as_length

_KWARGS_KEY = "lr_scheduler_kwargs"
_KEYS = ("learning_rate", TYPE_KEY, "warmup_ratio", "warmup_steps", "max_steps", _KWARGS_KEY)

# Keys that shape a curve in lrlog's own configurations, or only inside lr_scheduler_kwargs.
_MISPLACED_KEYS = {
    *("alpha", "cycle_steps", "decay_rate", "decay_shape", "decay_steps", "end_lr", "max_lr"),
    *("plateau_steps", "total_steps", "warmup", "warmup_epochs", "warmup_fraction"),
    *("decay_type", "lr_end", "min_lr", "min_lr_rate", "min_lr_ratio", "num_cycles", "power"),
    *("num_decay_steps", "num_stable_steps", "num_training_steps", "num_warmup_steps", "timescale"),
}
# Such keys in other tools, like Axolotl's cosine_min_lr_ratio or diffusers' lr_warmup_steps.
_OTHER_TOOLS_KEY = re.compile(
    r"(lr|learning_rate)_(warmup|decay|sched|num_cycles|power|div|quadratic|min|end).*"
    r"|(cosine|warmup|scheduler)(_.*)?|(min|minimum|end|final)_(lr|learning_rate).*"
)
# This similarity catches a slip of one letter, and lets neighbours such as eval_steps pass.
_MISSPELLING_SIMILARITY = 0.9

# The content of lr_scheduler_kwargs. A builder removes each argument that it follows, so any that
# remain are known to be unsupported.
_Kwargs = dict[str, Any]


def has_trainer_keys(config: Mapping[str, object]) -> bool:
    """Return whether the rate has the Trainer's name `learning_rate`, and not one of lrlog's."""
    return "learning_rate" in config and "lr" not in config and "eta" not in config


def build_trainer_schedule(type_name: object, given: Mapping[str, Any]) -> Schedule:
    """Build the Trainer's schedule of the given type. With `max_steps`, it is also resolved."""
    config = {
        key.strip().lower(): numeric(value) for key, value in given.items() if value is not None
    }
    _refuse_other_curve_keys(config)
    known_type = one_of(f"{TYPE_KEY}, beside learning_rate,", type_name, _BUILDERS)
    kwargs = _kwargs(config)
    lr = number("learning_rate", config.get("learning_rate"))

    schedule = _BUILDERS[known_type](lr, _warmup_length(config), kwargs)
    if kwargs:
        expected = f"limited to the arguments and values that lrlog supports for {known_type}"
        raise FieldError(_KWARGS_KEY, expected, kwargs)

    # The Trainer's default of -1 means that the number of epochs decides.
    max_steps = number("max_steps", config.get("max_steps", -1), minimum=-1)
    if max_steps > 0:
        return schedule.resolve(whole("max_steps", max_steps))
    return schedule


def _refuse_other_curve_keys(config: Mapping[str, Any]) -> None:
    """Raise an error for a key that the Trainer lacks, but that seems meant to shape the curve."""
    for key in sorted(config.keys() - _KEYS):
        is_set_for_another_tool = config[key] and _OTHER_TOOLS_KEY.fullmatch(key)
        is_misspelt = nearest(key, _KEYS, _MISSPELLING_SIMILARITY)
        if key in _MISPLACED_KEYS or is_set_for_another_tool or is_misspelt:
            expected = (
                "left out, because a configuration with learning_rate takes only the Trainer's "
                f"keys ({', '.join(_KEYS)}) and one with lr takes lrlog's"
            )
            raise FieldError(key, expected, config[key])


def _kwargs(config: Mapping[str, Any]) -> _Kwargs:
    given = config.get(_KWARGS_KEY, {})
    if not isinstance(given, Mapping):
        raise FieldError(_KWARGS_KEY, "a mapping such as {min_lr: 1e-5}", given)
    return {key: numeric(value) for key, value in given.items() if value is not None}


def _warmup_length(config: Mapping[str, Any]) -> Length:
    """Read the warmup as the Trainer does: `warmup_steps` wins, and below 1 it is a ratio."""
    steps = config.get("warmup_steps", 0)
    is_ratio_or_zero = is_number(steps) and 0 <= steps < 1
    if not is_ratio_or_zero:
        return as_length("warmup_steps", steps)
    ratio = float(steps)
    if ratio == 0:
        ratio = number("warmup_ratio", config.get("warmup_ratio", 0))
    if ratio > 1:
        raise FieldError("warmup_ratio", "between 0 and 1", ratio)
    return f"{ratio!r} ratio" if ratio else 0


def _remove_defaults(kwargs: _Kwargs, **defaults: object) -> None:
    """Remove arguments that only repeat the Trainer's default, the one value that lrlog follows."""
    for key, default in defaults.items():
        if kwargs.get(key) == default:
            del kwargs[key]


def _constant(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    return Constant(lr)  # The Trainer ignores the warmup for this type.


def _constant_with_warmup(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    return Constant(lr).with_warmup(warmup)


def _linear(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    return Linear(lr).with_warmup(warmup)


def _cosine(lr: float, warmup: Length, kwargs: _Kwargs, end_lr: float = 0.0) -> Schedule:
    _remove_defaults(kwargs, num_cycles=0.5)
    return Cosine(lr, end_lr=end_lr).with_warmup(warmup)


def _cosine_with_restarts(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    return CosineCycles(lr, cycles=kwargs.pop("num_cycles", 1)).with_warmup(warmup)


def _cosine_with_min_lr(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    if ("min_lr" in kwargs) == ("min_lr_rate" in kwargs):
        raise FieldError(_KWARGS_KEY, "a mapping with either min_lr or min_lr_rate", kwargs)
    if "min_lr" in kwargs:
        end_lr = kwargs.pop("min_lr")
    else:
        end_lr = lr * number("min_lr_rate", kwargs.pop("min_lr_rate"))
    return _cosine(lr, warmup, kwargs, end_lr)


def _polynomial(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    end_lr = kwargs.pop("lr_end", 1e-7)
    power = kwargs.pop("power", 1.0)
    return Polynomial(lr, end_lr=end_lr, power=power).with_warmup(warmup)


def _inverse_sqrt(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    timescale = kwargs.pop("timescale", warmup or 10_000)
    return InverseSqrt(lr, timescale).with_warmup(warmup)


def _warmup_stable_decay(lr: float, warmup: Length, kwargs: _Kwargs) -> Schedule:
    """Build the Trainer's variant, whose warmup starts at the final rate and not at 0."""
    _remove_defaults(kwargs, num_cycles=0.5, warmup_type="linear")
    end_lr = lr * number("min_lr_ratio", kwargs.pop("min_lr_ratio", 0))
    decay_steps = whole("num_decay_steps", kwargs.pop("num_decay_steps", None))
    steps_after_warmup: Length = REST
    if "num_stable_steps" in kwargs:
        steps_after_warmup = whole("num_stable_steps", kwargs.pop("num_stable_steps")) + decay_steps
    decay_type = one_of("decay_type", kwargs.pop("decay_type", "cosine"), ("linear", "cosine"))
    after_warmup = WarmupStableDecay(
        lr,
        total_steps=steps_after_warmup,
        decay_steps=decay_steps,
        end_lr=end_lr,
        decay_shape=cast(Literal["linear", "cosine"], decay_type),
    )
    return after_warmup.with_warmup(warmup, start=end_lr)


# The defaults in these builders are those of `transformers.optimization`.
_BUILDERS: dict[str, Callable[[float, Length, _Kwargs], Schedule]] = {
    "linear": _linear,
    "cosine": _cosine,
    "cosine_with_restarts": _cosine_with_restarts,
    "cosine_with_min_lr": _cosine_with_min_lr,
    "polynomial": _polynomial,
    "constant": _constant,
    "constant_with_warmup": _constant_with_warmup,
    "inverse_sqrt": _inverse_sqrt,
    "warmup_stable_decay": _warmup_stable_decay,
}
