"""Schedules from configurations, with the type names and defaults of eight_mile."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from lrlog.common.arguments import FieldError, number, numeric, spelt, whole
from lrlog.common.messages import log, nearest, suggest
from lrlog.schedules import composition, curves, trainer_words
from lrlog.schedules.base import (
    MAX_NESTING,
    TYPE_KEY,
    TYPE_NAMES,
    Schedule,
    Shape,
    WithWarmup,
    saved,
    too_deep,
)

_Factory = TypeVar("_Factory", bound=Callable[..., Any])


def _composite(warm: Any, rest: Any, plateau_steps: int = 0) -> Schedule:
    shipped_warmup = isinstance(warm, curves.LinearWarmup)
    users_warmup = not isinstance(warm, Shape) and hasattr(warm, "warmup_steps")
    if not shipped_warmup and not users_warmup:
        raise FieldError("the first of two schedulers", "a warmup, such as 'warmup_linear'", warm)
    boundary = warm.warmup_steps
    if plateau := whole("plateau_steps", plateau_steps):
        boundary = whole("warmup_steps, before plateau_steps,", boundary) + plateau
    return composition.Chain([warm, rest], [boundary])


def _with_warmup(schedule: Any, warmup_steps: Any, start: Any = 0.0, peak: Any = None) -> Schedule:
    return WithWarmup(curves.as_schedule(schedule), warmup_steps, start, peak)


# Type name: what builds it, and the defaults that only configurations have.
_TYPES: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "default": (curves.Constant, {}),
    "warmup_linear": (curves.LinearWarmup, {"warmup_steps": 16000}),
    "linear": (curves.Linear, {"decay_steps": 1000}),
    "cosine": (curves.Cosine, {"decay_steps": 1000}),
    "clr": (curves.Triangular, {"max_lr": 0.01, "decay_steps": 1000}),
    "piecewise": (composition.Piecewise, {}),
    "zaremba": (composition.Zaremba, {}),
    "invtime": (curves.InverseTime, {"decay_steps": 16000, "decay_rate": 0.05}),
    "exponential": (curves.Exponential, {"decay_steps": 16000, "decay_rate": 0.5}),
    "composite": (_composite, {}),
    "polynomial": (curves.Polynomial, {"decay_steps": 1000}),
    "invsqrt": (curves.InverseSqrt, {"decay_steps": 16000}),
    "sawtooth": (curves.Sawtooth, {}),
    "cosine_restarts": (composition.CosineRestarts, {}),
    "one_cycle": (composition.OneCycle, {}),
    "warmup_stable_decay": (composition.WarmupStableDecay, {}),
    "mlperf": (composition.PolynomialDecayWithWarmup, {}),
    "chain": (composition.Chain, {}),
    "cosine_cycles": (curves.CosineCycles, {}),
    "with_warmup": (_with_warmup, {}),
}
TYPE_NAMES.update({cls: name for name, (cls, _) in _TYPES.items()} | {WithWarmup: "with_warmup"})
# Without "lr", these would peak at 1, so beside "learning_rate" they can only be a mistake.
_PEAK_AT_LR = set(_TYPES) - {"piecewise", "composite", "mlperf", "chain", "with_warmup"}


def create_lr_scheduler(**config: Any) -> Any:
    """The schedule that `lr_scheduler_type` names, or None without that key.

    Args:
        **config: The type and its parameters. It may describe a whole training set-up, so
            unrelated keys are ignored. With `learning_rate` and no `lr` or `eta`, it is read in
            the words of the Hugging Face Trainer.
    """
    _check_nesting(config)
    config = _with_type(config)
    names = config.get(TYPE_KEY)
    if names is None:
        _warn_of_misspellings(config, {TYPE_KEY})
        return None
    names = [
        spelt(name, _TYPES) for name in (names if isinstance(names, list | tuple) else [names])
    ]
    if trainer_words.are_used_in(config) and len(names) == 1:
        name = getattr(names[0], "value", names[0])  # the Trainer's own is an enum
        if not isinstance(name, str) or name in _PEAK_AT_LR or name not in _TYPES:
            return trainer_words.build(name, config)
    if names == ["composite"] and isinstance(config.get("warm"), str):
        names = [spelt(config.get(part), _TYPES) for part in ("warm", "rest")]
    if len(names) not in (1, 2):
        raise FieldError(TYPE_KEY, "one type, or a warmup and one more", names)
    known = {TYPE_KEY, "plateau_steps"}.union(*map(_keys, names))
    config = _respelt(config, known)
    _warn_of_misspellings(config, known)
    parts = [_build(name, config) for name in names]
    if len(parts) == 1:
        return parts[0]
    return _composite(parts[0], parts[1], _value(config.get("plateau_steps", 0)))


def from_config(config: Mapping[str, Any]) -> Schedule:
    """As `create_lr_scheduler`, where a schedule is expected. The Trainer's default is linear."""
    config = _with_type(config)
    default = "linear" if trainer_words.are_used_in(config) else ""
    return curves.as_schedule(
        create_lr_scheduler(**config | {TYPE_KEY: config.get(TYPE_KEY) or default})
    )


def from_dict(config: Mapping[str, Any]) -> Schedule:
    """The schedule that `Schedule.to_dict` saved as `config`. Here an unknown key is an error."""
    if not isinstance(config, Mapping) or TYPE_KEY not in config:
        raise FieldError("a saved schedule", f"a mapping with the key {TYPE_KEY!r}", config)
    _check_nesting(config)
    known = _keys(name := spelt(config[TYPE_KEY], _TYPES)) | {TYPE_KEY}
    for key in config:
        if key not in known:
            raise ValueError(f"unknown parameter {key!r}. {suggest(str(key), known)}")
    return curves.as_schedule(_build(name, config))


@overload
def register_lr_scheduler(cls: _Factory, name: str | None = None) -> _Factory: ...
@overload
def register_lr_scheduler(*, name: str | None = None) -> Callable[[_Factory], _Factory]: ...


def register_lr_scheduler(cls: Any = None, name: str | None = None) -> Any:
    """Make a class of yours known to configurations, so that it saves and loads. A decorator.

    Args:
        cls: A class whose instances map a step to a rate.
        name: Its `lr_scheduler_type`; by default, the name of the class.
    """
    if cls is None:
        return lambda cls: register_lr_scheduler(cls, name)
    if not callable(cls):
        raise TypeError(f"expected a class; to choose its name, write name={cls!r}")
    name = name or cls.__name__
    if name in _TYPES:
        raise ValueError(f"the scheduler type {name!r} is taken; choose another with name=")
    _TYPES[name], TYPE_NAMES[cls] = (cls, {}), name
    if isinstance(cls, type) and not hasattr(cls, "to_dict"):
        cls.to_dict = saved  # type: ignore[attr-defined]
    return cls


def _parameters(name: Any) -> Mapping[str, inspect.Parameter]:
    if not isinstance(name, str) or name not in _TYPES:
        raise ValueError(f"unknown {TYPE_KEY} {name!r}. {suggest(str(name), _TYPES)}")
    return inspect.signature(_TYPES[name][0]).parameters


def _keys(name: Any) -> set[str]:
    keys = set(_parameters(name))
    return keys | {alias for alias, key in (("eta", "lr"), ("alpha", "end_lr")) if key in keys}


def _build(name: str, config: Mapping[str, Any]) -> Any:
    factory, defaults = _TYPES[name]
    parameters = _parameters(name)
    given = defaults | dict(config)
    given.setdefault("lr", given.get("eta", 1.0))
    if "end_lr" in parameters and "alpha" in given and "end_lr" not in given:
        given["end_lr"] = number("alpha", _value(given["alpha"])) * number(
            "lr", _value(given["lr"])
        )

    arguments: dict[str, Any] = {}
    for key, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            arguments = {k: v for k, v in given.items() if k != TYPE_KEY} | arguments
        elif key in given:
            arguments[key] = _value(given[key])
        elif (
            parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL
        ):
            raise ValueError(f"the scheduler type {name!r} needs the parameter {key!r}")
    return factory(**arguments)


def _value(value: Any) -> Any:
    """A nested schedule built, and a number read."""
    if isinstance(value, Mapping) and TYPE_KEY in value:
        return create_lr_scheduler(**value)
    if isinstance(value, list):
        return [_value(item) for item in value]
    return numeric(value)


def _with_type(config: Mapping[str, Any]) -> dict[str, Any]:
    """Axolotl and diffusers give the Trainer's types under the key `lr_scheduler`."""
    own = _respelt(config, {TYPE_KEY, "lr_scheduler", "learning_rate", "lr", "eta"})
    if trainer_words.are_used_in(own) and own.get(TYPE_KEY) in (None, own.get("lr_scheduler")):
        own[TYPE_KEY] = own.pop("lr_scheduler", None)
    return own


def _respelt(config: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """With each known key in its own letter case. One that is there as such wins."""
    return {spelt(key, known - config.keys()): value for key, value in config.items()}


def _check_nesting(config: Mapping[str, Any]) -> None:
    level: list[Any] = [config]
    for _ in range(MAX_NESTING + 1):
        values = [value for outer in level for value in outer.values()]
        values += [item for value in values if isinstance(value, list) for item in value]
        if not (level := [v for v in values if isinstance(v, Mapping) and TYPE_KEY in v]):
            return
    raise too_deep()


def _warn_of_misspellings(config: Mapping[str, Any], known: set[str]) -> None:
    unset = known - set(config)
    for key in sorted(set(config) - known):
        meant = nearest(key, unset, cutoff=0.8)
        if key == "learning_rate" and {"lr", "eta"} <= unset:  # in a list, or a user's type
            meant = "lr"
        if meant:
            log.warning("the key %r is ignored; did you mean %r?", key, meant)
