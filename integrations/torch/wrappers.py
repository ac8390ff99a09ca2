"""Finds the optimizers that move the weights, within wrappers and containers of any name."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from lrlog.common.messages import CannotFollow, not_an_optimizer
from lrlog.common.packages import loaded


class Unwrapped(NamedTuple):
    """An optimizer that makes updates.

    Attributes:
        optimizer: The optimizer.
        wrappers: Those around it that have checkpoints of their own, from the outermost on.
    """

    optimizer: Optimizer
    wrappers: tuple[Optimizer, ...] = ()

    @property
    def layers(self) -> tuple[Optimizer, ...]:
        """The wrappers, and then the optimizer."""
        return *self.wrappers, self.optimizer


def unwrap(given: Any, wrappers: tuple[Optimizer, ...] = ()) -> Iterator[Unwrapped]:
    """Yield each optimizer that makes updates: `given` itself, or those within it."""
    if isinstance(given, loaded("transformers.trainer_pt_utils", "LayerWiseDummyOptimizer")):
        raise CannotFollow(
            "A layer-wise optimizer updates each parameter during the backward pass, out of "
            "lrlog's sight. Use its plain form, such as galore_adamw."
        )
    # Accelerate, Lightning and DeepSpeed all keep the real one under this name.
    named_inner = getattr(given, "optimizer", None)
    if _is_like_an_optimizer(named_inner) and named_inner is not given:
        yield from unwrap(named_inner, wrappers)
        return

    outer_ids = {id(outer) for outer in (*wrappers, given)}
    inners = [inner for inner in held_by(given) if id(inner) not in outer_ids]
    if not has_hooks(given):
        if not inners or not hasattr(given, "step"):
            raise not_an_optimizer(given)
        for inner in inners:
            yield from unwrap(inner, wrappers)
    elif len(inners) == 1 and _group_ids(*inners) == _group_ids(given):
        # Such a wrapper, like SAM, may never have its own `step` called.
        yield from unwrap(inners[0], (*wrappers, given))
    else:
        yield from _unwrap_container(given, _stepped_by(given, inners), wrappers)


def _unwrap_container(
    container: Optimizer, inners: list[Any], wrappers: tuple[Optimizer, ...]
) -> Iterator[Unwrapped]:
    """Yield the inner optimizers that have groups of their own, and the container if it is used.

    The container's groups hold a rate that reaches no weight, unless it shares them with the inner
    optimizers or updates some weights itself.
    """
    # This holds for a plain optimizer too, which has no inner ones.
    if _group_ids(*inners) <= _group_ids(container):
        yield Unwrapped(container, wrappers)
        return
    for inner in inners:
        yield from unwrap(inner, wrappers)
    if _weight_ids(container) - _weight_ids(*inners):
        yield Unwrapped(container, wrappers)


def parts_of(optimizer: Optimizer) -> list[Any]:
    """Return the inner optimizers whose groups, in this order, are exactly this optimizer's.

    Loading a state may give them new groups, which are then the ones that move the weights.
    """
    inners = _stepped_by(optimizer, held_by(optimizer))
    if _group_ids(*inners) != _group_ids(optimizer):
        return []
    places = {id(group): index for index, group in enumerate(optimizer.param_groups)}
    return sorted(inners, key=lambda inner: places[id(inner.param_groups[0])])


def held_by(wrapper: object) -> list[Any]:
    """Return the optimizers among an object's attributes, and in its lists and dicts."""
    found: dict[int, Any] = {}
    for value in getattr(wrapper, "__dict__", {}).values():
        if type(value) is dict:
            items = list(value.values())
        elif isinstance(value, list | tuple):
            items = list(value)
        else:
            items = [value]
        found |= {id(item): item for item in items if _is_like_an_optimizer(item)}
    return list(found.values())


def has_hooks(optimizer: object) -> bool:
    """Return whether hooks can be registered. Many wrappers skip `Optimizer`'s constructor."""
    if isinstance(optimizer, torch.optim.Optimizer):
        with contextlib.suppress(AttributeError):
            optimizer.register_state_dict_post_hook(lambda *arguments: None).remove()
            return True
    return False


def _stepped_by(wrapper: Optimizer, inners: list[Any]) -> list[Any]:
    """Return the inner optimizers that update the wrapper's weights at rates of their own."""
    # This one hands its rates on, to an optimizer that has only this rank's weights.
    if isinstance(wrapper, loaded("torch.distributed.optim", "ZeroRedundancyOptimizer")):
        return []
    weight_ids = _weight_ids(wrapper) if inners else set()
    return [inner for inner in inners if _weight_ids(inner) & weight_ids]


def _group_ids(*optimizers: Optimizer) -> set[int]:
    return {id(group) for optimizer in optimizers for group in optimizer.param_groups}


def _weight_ids(*optimizers: Optimizer) -> set[int]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return {id(weight) for group in groups for weight in group["params"]}


def _is_like_an_optimizer(value: object) -> bool:
    return hasattr(type(value), "step") and isinstance(getattr(value, "param_groups", None), list)
