"""Builds schedules from configurations.

The type names and the defaults are those of eight_mile, the library within mead-baseline, so that
its configurations work unchanged.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from lrlog.common.arguments import FieldError, number, numeric, spelt, whole
from lrlog.common.messages import log, nearest, suggest
from lrlog.schedules import composition, curves
from lrlog.schedules.base import (
    MAX_NESTING,
    TYPE_KEY,
    TYPE_NAMES,
    Schedule,
    Shape,
    WithWarmup,
    configuration_of,
    nesting_error,
)
from lrlog.schedules.lengths import Length
from lrlog.schedules.trainer_config import build_trainer_schedule, has_trainer_keys

_Factory = TypeVar("_Factory", bound=Callable[..., Any])

# eight_mile's keys, which `_with_defaults_and_aliases` converts to lrlog's parameters.
_ALIAS_BY_PARAMETER = {"lr": "eta", "end_lr": "alpha"}

# This similarity takes decay_step for decay_steps, and lets weight_decay pass as unrelated.
_MISSPELLING_SIMILARITY = 0.8


@dataclass(frozen=True)
class _ScheduleType:
    """What one value of `lr_scheduler_type` stands for.

    Attributes:
        factory: The class or function that builds the schedule from keyword arguments.
        defaults: Values for missing keys. They apply only in configurations.
    """

    factory: Callable[..., Any]
    defaults: Mapping[str, float] = field(default_factory=dict)

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.factory).parameters

    @property
    def keys(self) -> set[str]:
        """The keys that a configuration may give for this type."""
        names = set(self.parameters)
        return names | {_ALIAS_BY_PARAMETER[name] for name in names & _ALIAS_BY_PARAMETER.keys()}


def _composite(warm: Any, rest: Any, plateau_steps: int = 0) -> Schedule:
    """Chain a warmup and another schedule, with `plateau_steps` at the peak between them."""
    is_built_in_warmup = isinstance(warm, curves.LinearWarmup)
    is_users_warmup = not isinstance(warm, Shape) and hasattr(warm, "warmup_steps")
    if not is_built_in_warmup and not is_users_warmup:
        raise FieldError("the first of two schedulers", "a warmup, such as 'warmup_linear'", warm)
    boundary = warm.warmup_steps
    if plateau := whole("plateau_steps", plateau_steps):
        # The error reads "warmup_steps, before plateau_steps, must be a whole number".
        boundary = whole("warmup_steps, before plateau_steps,", boundary) + plateau
    return composition.Chain([warm, rest], [boundary])


def _with_warmup(
    schedule: Any, warmup_steps: Length, start: float = 0.0, peak: float | None = None
) -> Schedule:
    return WithWarmup(curves.as_schedule(schedule), warmup_steps, start, peak)


_TYPES = {
    "default": _ScheduleType(curves.Constant),
    "warmup_linear": _ScheduleType(curves.LinearWarmup, {"warmup_steps": 16000}),
    "linear": _ScheduleType(curves.Linear, {"decay_steps": 1000}),
    "cosine": _ScheduleType(curves.Cosine, {"decay_steps": 1000}),
    "clr": _ScheduleType(curves.Triangular, {"max_lr": 0.01, "decay_steps": 1000}),
    "piecewise": _ScheduleType(composition.Piecewise),
    "zaremba": _ScheduleType(composition.Zaremba),
    "invtime": _ScheduleType(curves.InverseTime, {"decay_steps": 16000, "decay_rate": 0.05}),
    "exponential": _ScheduleType(curves.Exponential, {"decay_steps": 16000, "decay_rate": 0.5}),
    "composite": _ScheduleType(_composite),
    "polynomial": _ScheduleType(curves.Polynomial, {"decay_steps": 1000}),
    "invsqrt": _ScheduleType(curves.InverseSqrt, {"decay_steps": 16000}),
    "sawtooth": _ScheduleType(curves.Sawtooth),
    "cosine_restarts": _ScheduleType(composition.CosineRestarts),
    "one_cycle": _ScheduleType(composition.OneCycle),
    "warmup_stable_decay": _ScheduleType(composition.WarmupStableDecay),
    "mlperf": _ScheduleType(composition.PolynomialDecayWithWarmup),
    "chain": _ScheduleType(composition.Chain),
    "cosine_cycles": _ScheduleType(curves.CosineCycles),
    "with_warmup": _ScheduleType(_with_warmup),
}
TYPE_NAMES.update({schedule_type.factory: name for name, schedule_type in _TYPES.items()})
TYPE_NAMES[WithWarmup] = "with_warmup"

_BUILT_IN_TYPES_WITH_LR = {name for name in _TYPES if "lr" in _TYPES[name].parameters}


def create_lr_scheduler(**config: Any) -> Any:
    """Build the schedule that the key `lr_scheduler_type` names, or return None without that key.

    Args:
        **config: The type and its parameters. It may describe a whole training set-up, so
            unrelated keys are ignored. If it has `learning_rate` and neither `lr` nor `eta`, its
            keys and types are read as those of the Hugging Face Trainer.
    """
    _check_nesting(config)
    config = _with_type_key(config)
    given_type = config.get(TYPE_KEY)
    if given_type is None:
        _warn_of_misspellings(config, {TYPE_KEY})
        return None

    listed_types = given_type if isinstance(given_type, list | tuple) else [given_type]
    names = [spelt(name, _TYPES) for name in listed_types]
    if len(names) == 1 and has_trainer_keys(config):
        name = getattr(names[0], "value", names[0])  # `TrainingArguments` holds an enum.
        if _means_a_trainer_type(name):
            return build_trainer_schedule(name, config)
    return _build_listed_types(names, config)


def from_config(config: Mapping[str, Any]) -> Schedule:
    """Build a schedule as `create_lr_scheduler` does, for a caller that cannot accept None.

    Without a type, the Trainer's keys give its default, "linear". Other keys give an error.
    """
    config = _with_type_key(config)
    if not config.get(TYPE_KEY) and has_trainer_keys(config):
        config[TYPE_KEY] = "linear"
    if not config.get(TYPE_KEY):
        raise ValueError(
            f"The configuration names no type of schedule. Set {TYPE_KEY} to one such as 'cosine'."
        )
    return curves.as_schedule(create_lr_scheduler(**config))


def from_dict(config: Mapping[str, Any]) -> Schedule:
    """Rebuild the schedule that `Schedule.to_dict` saved.

    An unknown key of the outermost schedule is an error. The schedules within it are read as
    `create_lr_scheduler` reads them, which ignores unknown keys and warns of misspelt ones.
    """
    if not isinstance(config, Mapping) or TYPE_KEY not in config:
        raise FieldError("a saved schedule", f"a mapping with the key {TYPE_KEY!r}", config)
    _check_nesting(config)
    name = spelt(config[TYPE_KEY], _TYPES)
    known = _type_named(name).keys | {TYPE_KEY}
    for key in config:
        if key not in known:
            raise ValueError(
                f"The scheduler type {name!r} has no parameter {key!r}. {suggest(str(key), known)}"
            )
    return curves.as_schedule(_build(name, config))


@overload
def register_lr_scheduler(cls: _Factory, name: str | None = None) -> _Factory: ...
@overload
def register_lr_scheduler(*, name: str | None = None) -> Callable[[_Factory], _Factory]: ...


def register_lr_scheduler(cls: Any = None, name: str | None = None) -> Any:
    """Register a class of yours, so that configurations can name it and its instances can be saved.

    Use it as a decorator, with or without `name=`.

    Args:
        cls: A class whose instances map a step to a rate.
        name: Its `lr_scheduler_type`. The default is the name of the class.
    """
    if cls is None:
        return lambda decorated: register_lr_scheduler(decorated, name)
    if not callable(cls):
        raise TypeError(
            f"register_lr_scheduler takes a class, but got {cls!r}. To choose the type's name, "
            f"write name={cls!r}."
        )
    name = name or cls.__name__
    if name in _TYPES:
        raise ValueError(f"The scheduler type {name!r} is taken. Choose another with name=.")
    _TYPES[name] = _ScheduleType(cls)
    TYPE_NAMES[cls] = name
    if isinstance(cls, type) and not hasattr(cls, "to_dict"):
        cls.to_dict = configuration_of  # type: ignore[attr-defined]
    return cls


def _means_a_trainer_type(name: object) -> bool:
    """Return whether a type that stands beside `learning_rate` must be one of the Trainer's.

    A built-in type that takes `lr` would ignore `learning_rate` and peak at 1, which nobody means.
    A user's type, or one such as "chain" that has no `lr`, may really be meant. An unknown name
    counts as the Trainer's, so that its error lists the Trainer's types.
    """
    is_registered = isinstance(name, str) and name in _TYPES
    return not is_registered or name in _BUILT_IN_TYPES_WITH_LR


def _type_named(name: object) -> _ScheduleType:
    if not isinstance(name, str) or name not in _TYPES:
        raise ValueError(f"There is no {TYPE_KEY} {name!r}. {suggest(str(name), _TYPES)}")
    return _TYPES[name]


def _build_listed_types(names: list[Any], config: Mapping[str, Any]) -> Any:
    """Build one type, or a warmup and a second type that both take their keys from `config`."""
    if names == ["composite"] and isinstance(config.get("warm"), str):
        # `warm` and `rest` hold the names of types, so this is another way to list two types.
        names = [spelt(config.get(key), _TYPES) for key in ("warm", "rest")]
    if len(names) not in (1, 2):
        raise FieldError(TYPE_KEY, "one type, or a warmup and one more", names)

    known = {TYPE_KEY, "plateau_steps"}
    for name in names:
        known |= _type_named(name).keys
    config = _with_known_case(config, known)
    _warn_of_misspellings(config, known)

    schedules = [_build(name, config) for name in names]
    if len(schedules) == 1:
        return schedules[0]
    warmup, rest = schedules
    return _composite(warmup, rest, _read_value(config.get("plateau_steps", 0)))


def _build(name: str, config: Mapping[str, Any]) -> Any:
    """Call a type's factory with those values of `config` that it takes."""
    schedule_type = _TYPES[name]
    given = _with_defaults_and_aliases(config, schedule_type)
    arguments: dict[str, Any] = {}
    for key, parameter in schedule_type.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # A user's class with **kwargs gets every key.
            for other_key, value in given.items():
                if other_key != TYPE_KEY:
                    arguments.setdefault(other_key, value)
        elif key in given:
            arguments[key] = _read_value(given[key])
        elif _is_required(parameter):
            raise ValueError(
                f"The scheduler type {name!r} needs the parameter {key!r}. "
                "Add that key to the configuration."
            )
    return schedule_type.factory(**arguments)


def _with_defaults_and_aliases(
    config: Mapping[str, Any], schedule_type: _ScheduleType
) -> dict[str, Any]:
    """Add the type's defaults, `lr` from `eta`, and `end_lr` from `alpha`, a fraction of `lr`."""
    given: dict[str, Any] = {**schedule_type.defaults, **config}
    given.setdefault("lr", given.get("eta", 1.0))
    lacks_end_lr = "end_lr" in schedule_type.parameters and "end_lr" not in given
    if lacks_end_lr and "alpha" in given:
        alpha = number("alpha", _read_value(given["alpha"]))
        given["end_lr"] = alpha * number("lr", _read_value(given["lr"]))
    return given


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL


def _read_value(value: Any) -> Any:
    """Build the nested schedules in a value, and convert numbers that YAML left as text."""
    if _is_configuration(value):
        return create_lr_scheduler(**value)
    if isinstance(value, list):
        return [_read_value(item) for item in value]
    return numeric(value)


def _is_configuration(value: object) -> bool:
    return isinstance(value, Mapping) and TYPE_KEY in value


def _with_type_key(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy with the type under `TYPE_KEY`. Axolotl and diffusers call it `lr_scheduler`.

    If the two keys disagree, both stay, so that the conflict is reported later.
    """
    config = _with_known_case(given, {TYPE_KEY, "lr_scheduler", "learning_rate", "lr", "eta"})
    if not has_trainer_keys(config) or "lr_scheduler" not in config:
        return config
    is_conflict = config.get(TYPE_KEY) not in (None, config["lr_scheduler"])
    if not is_conflict:
        config[TYPE_KEY] = config.pop("lr_scheduler")
    return config


def _with_known_case(config: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """Correct the letter case of known keys, unless the correct key is there as well."""
    missing = known - config.keys()
    return {spelt(key, missing): value for key, value in config.items()}


def _check_nesting(config: Mapping[str, Any]) -> None:
    """Refuse too deep a configuration, level by level, before building it would recurse."""
    level = [config]
    for _ in range(MAX_NESTING + 1):
        values = [value for outer in level for value in outer.values()]
        list_items = [item for value in values if isinstance(value, list) for item in value]
        level = [value for value in values + list_items if _is_configuration(value)]
        if not level:
            return
    raise nesting_error()


def _warn_of_misspellings(config: Mapping[str, Any], known: set[str]) -> None:
    """Warn of each ignored key that resembles a known key which the configuration lacks."""
    missing = known - set(config)
    for key in sorted(set(config) - known):
        meant = nearest(key, missing, _MISSPELLING_SIMILARITY)
        if key == "learning_rate" and {"lr", "eta"} <= missing:
            meant = "lr"  # A list of types, or a user's type, does not take the Trainer's keys.
        if meant:
            log.warning("The key %r is ignored. Did you mean %r?", key, meant)
