"""Where the count and the rate lie among the leaves of a pytree that holds optax's state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import optax
from jax import tree_util

from lrlog.common.messages import CannotFollow

_INJECTED = optax.InjectHyperparamsState, optax.InjectStatefulHyperparamsState
_RATE = "learning_rate"

KeyPath = tuple[Any, ...]


@dataclass
class Place:
    """One optimizer. `count`, `rate` and `scale` are indices of leaves."""

    suffix: str
    count: int
    rate: int | None = None  # of the latest update
    scale: int | None = None  # that `reduce_on_plateau` put on it
    is_constant: bool = False  # within one call of the step


def places_in(state: Any, knows_rate: bool) -> list[Place]:
    """`knows_rate` says that the rate need not be in the state."""
    paths = [path for path, _ in tree_util.tree_flatten_with_path(state)[0]]

    def leaf(path: KeyPath, *names: str) -> int:
        start = tree_util.keystr(path) + "".join(names)
        return next(i for i, own in enumerate(paths) if tree_util.keystr(own).startswith(start))

    plateaus = _nodes(state, lambda node: isinstance(node, optax.contrib.ReduceLROnPlateauState))
    scale = next((leaf(path, ".scale") for path, _ in plateaus), None)
    injected = list(_nodes(state, lambda it: isinstance(it, _INJECTED) and _RATE in it.hyperparams))
    schedules = [path for path, _ in _nodes(state, _is_schedule)]
    places = []
    for index, (path, node) in enumerate(injected):
        within = (leaf(path + own, ".gradient_step") for own, _ in _nodes(node, _is_accumulation))
        names = _keys(path)
        is_named = (
            names and sum(tree_util.keystr(p).count(repr(names[-1])) for p, _ in injected) == 1
        )
        # A schedule within it or chained to it, as in schedule_free_sgd, scales the injected rate.
        is_scaled = any(_nodes(node, _adapts_rate)) or any(
            own[: len(path)] == path or _keys(own) == names[: len(_keys(own))] for own in schedules
        )
        places.append(
            Place(
                "" if len(injected) == 1 else f"/{names[-1]}" if is_named else f"/{index}",
                count=next(within, leaf(path, ".count")),
                rate=None if is_scaled else leaf(path, ".hyperparams", f"[{_RATE!r}]"),
                scale=scale,
                is_constant=_RATE not in getattr(node, "hyperparams_states", [_RATE]),
            )
        )
    if places:
        return places
    if not knows_rate:
        raise CannotFollow(
            "this state does not hold the rate; give StateRecorder the optimizer's schedule or "
            "number as rate=, or build the optimizer with optax.inject_hyperparams"
        )
    for is_wanted, name in _COUNTS:
        for path, _ in _nodes(state, is_wanted):
            return [Place("", leaf(path, name), scale=scale)]
    raise CannotFollow(
        "this state holds no count of updates; give the optimizer its rate as a schedule, such as "
        "optax.constant_schedule(0.1), or build it with optax.inject_hyperparams"
    )


def _nodes(tree: Any, is_wanted: Callable[[Any], bool]) -> Iterator[tuple[KeyPath, Any]]:
    found = tree_util.tree_flatten_with_path(tree, is_leaf=is_wanted)[0]
    return ((path, node) for path, node in found if is_wanted(node))


def _keys(path: KeyPath) -> list[str]:
    """They tell the parts of a `multi_transform` apart."""
    return [str(key.key) for key in path if isinstance(key, tree_util.DictKey)]


def _is_schedule(node: Any) -> bool:
    return isinstance(node, optax.ScaleByScheduleState)


def _adapts_rate(node: Any) -> bool:
    return type(node).__name__.startswith(("DAdapt", "DoG", "DoWG", "Mechanic", "Momo", "Prodigy"))


def _is_accumulation(node: Any) -> bool:
    return isinstance(node, optax.MultiStepsState)


def _is_train_state(node: Any) -> bool:
    """Flax's `step` counts calls, which are updates unless some are skipped."""
    is_one = hasattr(node, "step") and hasattr(node, "opt_state")
    return is_one and not any(
        _nodes(node.opt_state, lambda it: isinstance(it, optax.ApplyIfFiniteState))
    )


# The best count first: the very one that the schedule is given.
_COUNTS: tuple[tuple[Callable[[Any], bool], str], ...] = (
    (_is_schedule, ".count"),
    (_is_accumulation, ".gradient_step"),
    (lambda node: "count" in getattr(node, "_fields", ()), ".count"),
    (_is_train_state, ".step"),
)
