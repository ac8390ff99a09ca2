"""Finds the count and the rate among the leaves of a pytree that holds optax's state."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import optax
from jax import tree_util

from lrlog.common.guard import ReachesUser
from lrlog.integrations.optax.picking import PyTree

KeyPath = tuple[Any, ...]  # The way from the root of a pytree to one of its nodes.

_RATE = "learning_rate"
_INJECTED_STATES = (optax.InjectHyperparamsState, optax.InjectStatefulHyperparamsState)
# These optimizers multiply the rate by a step size that they estimate. Older optax lacks some.
_ADAPTIVE_PREFIXES = ("DAdapt", "DoG", "DoWG", "Mechanic", "Momo", "Prodigy")


class UnreadableState(ReachesUser, TypeError):
    """What was given to `observe` does not show the optimizer's updates."""


@dataclass(frozen=True)
class Layout:
    """Where one optimizer's numbers are. Each is given as the index of a leaf, if it exists.

    Attributes:
        suffix: What tells this optimizer's tag from the others'.
        count: The updates so far, and the skipped calls too if `counts_skips` says so.
        rate: The injected rate of the latest call, unless the optimizer scales it further.
        is_rate_constant: Whether that rate is a number, and no schedule.
        scales: The factors that `reduce_on_plateau` put on the latest call.
        mini_step: The batches that `MultiSteps` has accumulated towards the next update.
        total_skips: The calls that `apply_if_finite` has skipped.
        skip_flags: Numbers that are not 0 if the latest call was skipped.
        counts_skips: Whether `apply_if_finite` lies within `inject_hyperparams`. A skipped call
            then advances the count and the schedule.
    """

    suffix: str
    count: int
    rate: int | None
    is_rate_constant: bool
    scales: tuple[int, ...]
    mini_step: int | None
    total_skips: int | None
    skip_flags: tuple[int, ...]
    counts_skips: bool = False

    @property
    def leaves(self) -> set[int]:
        """The indices of all these leaves."""
        singles = (self.count, self.rate, self.mini_step, self.total_skips)
        return {leaf for leaf in singles if leaf is not None} | {*self.scales, *self.skip_flags}


class _Node(NamedTuple):
    """The state of one transformation, and where it lies in the whole."""

    path: KeyPath
    state: Any

    @property
    def part(self) -> tuple[str, ...]:
        """The dict keys on its path, which tell the parts of a `multi_transform` apart."""
        return tuple(str(key.key) for key in self.path if isinstance(key, tree_util.DictKey))

    def contains(self, other: "_Node") -> bool:
        return other.path[: len(self.path)] == self.path

    def acts_on(self, other: "_Node") -> bool:
        """Return whether this transformation gets all the parameters that the other gets."""
        return other.part[: len(self.part)] == self.part


def layouts_in(state: PyTree, is_rate_given: bool) -> list[Layout]:
    """Return the layout of each optimizer in a state, or raise if there is none.

    Args:
        state: What was given to `observe`.
        is_rate_given: Whether the user gave `rate=`, so that the state need only hold a count.
    """
    tree = _StateTree(state)
    if injected := tree.find(_has_injected_rate):
        return [tree.injected_layout(node, _suffix_of(node, injected)) for node in injected]
    if not is_rate_given:
        raise UnreadableState(
            "This state does not hold the rate. Give StateRecorder the optimizer's schedule or "
            "number as rate=, or build the optimizer with optax.inject_hyperparams."
        )
    for has_count, field in _COUNTS:
        if counters := tree.find(has_count):
            return [tree.counted_layout(counters, field)]
    raise UnreadableState(
        "This state holds no count of updates. Give the optimizer its rate as a schedule, such as "
        "optax.constant_schedule(0.1), or build it with optax.inject_hyperparams."
    )


class _StateTree:
    """A state, in which to look for transformations and their leaves."""

    def __init__(self, state: PyTree) -> None:
        self._state = state
        leaves = tree_util.tree_flatten_with_path(state)[0]
        if any(isinstance(leaf, jax.core.Tracer) for _, leaf in leaves):
            raise UnreadableState(
                "observe() was called inside a traced function, where the state has no values. "
                "Call it outside jit and scan, with the state that they return."
            )
        self._leaf_paths = [path for path, _ in leaves]

    def find(self, is_wanted: Callable[[Any], bool]) -> list[_Node]:
        """Return the outermost nodes that `is_wanted` accepts."""
        return _find(self._state, is_wanted)

    def injected_layout(self, node: _Node, suffix: str) -> Layout:
        """Return the layout of an optimizer that was built with `inject_hyperparams`."""
        # The node counts calls, which are not updates if there is accumulation within it.
        accumulations = [found for found in self.find(_is_accumulation) if node.contains(found)]
        if accumulations:
            count = self._leaf(accumulations[0], ".gradient_step")
        else:
            count = self._leaf(node, ".count")

        # schedule_free_sgd has a schedule within it, and a user may chain one to it.
        schedules = self.find(_is_schedule)
        is_scheduled = any(node.contains(found) or found.acts_on(node) for found in schedules)
        is_scaled = is_scheduled or _find(node.state, _adapts_rate)
        rate = None if is_scaled else self._leaf(node, f".hyperparams[{_RATE!r}]")
        # Only a scheduled hyperparameter has a state. The older `InjectHyperparamsState` does not
        # list those, so there the rate has to be taken for a schedule.
        scheduled_names = getattr(node.state, "hyperparams_states", [_RATE])
        is_constant = _RATE not in scheduled_names
        layout = self._layout([node], suffix, count, rate, is_constant)
        skips_within = any(node.contains(found) for found in self.find(_is_finite_check))
        return replace(layout, counts_skips=skips_within and not accumulations)

    def counted_layout(self, counters: Sequence[_Node], field: str) -> Layout:
        """Return the layout of an optimizer whose state shows only a count."""
        return self._layout(counters, "", self._leaf(counters[0], field), None, False)

    def _layout(
        self, nodes: Sequence[_Node], suffix: str, count: int, rate: int | None, is_constant: bool
    ) -> Layout:
        """Add the transformations around these nodes, which share one series."""
        # A plateau's scale belongs in the series only if it applies to every one of the nodes.
        plateaus = [found for found in self.find(_is_plateau) if all(map(found.acts_on, nodes))]
        accumulations = self._nested_with(nodes[0], _is_accumulation)
        finite_checks = self._nested_with(nodes[0], _is_finite_check)
        skip_flags = [self._leaf(check, ".notfinite_count") for check in finite_checks]
        for accumulation in accumulations:
            if "should_skip" in accumulation.state.skip_state:
                skip_flags.append(self._leaf(accumulation, ".skip_state['should_skip']"))
        return Layout(
            suffix,
            count,
            rate,
            is_constant,
            scales=tuple(self._leaf(plateau, ".scale") for plateau in plateaus),
            mini_step=self._leaf(accumulations[0], ".mini_step") if accumulations else None,
            total_skips=self._leaf(finite_checks[0], ".total_notfinite") if finite_checks else None,
            skip_flags=tuple(skip_flags),
        )

    def _nested_with(self, node: _Node, is_wanted: Callable[[Any], bool]) -> list[_Node]:
        """Return the wanted nodes that lie around this node, or within it."""
        candidates = self.find(is_wanted)
        return [other for other in candidates if other.contains(node) or node.contains(other)]

    def _leaf(self, node: _Node, field: str) -> int:
        """Return the index of the leaf in a node's field. Flax's NNX wraps that leaf once more."""
        depth = len(node.path)
        return next(
            index
            for index, path in enumerate(self._leaf_paths)
            if path[:depth] == node.path and tree_util.keystr(path[depth:]).startswith(field)
        )


def _find(tree: PyTree, is_wanted: Callable[[Any], bool]) -> list[_Node]:
    found = tree_util.tree_flatten_with_path(tree, is_leaf=is_wanted)[0]
    return [_Node(path, state) for path, state in found if is_wanted(state)]


def _suffix_of(node: _Node, optimizers: Sequence[_Node]) -> str:
    """Return what names one of several optimizers: its innermost key, or else its index."""
    if len(optimizers) == 1:
        return ""
    all_keys = [key for optimizer in optimizers for key in optimizer.part]
    if node.part and all_keys.count(node.part[-1]) == 1:
        return f"/{node.part[-1]}"
    paths = [optimizer.path for optimizer in optimizers]
    return f"/{paths.index(node.path)}"


def _has_injected_rate(state: Any) -> bool:
    return isinstance(state, _INJECTED_STATES) and _RATE in state.hyperparams


def _is_schedule(state: object) -> bool:
    return isinstance(state, optax.ScaleByScheduleState)


def _is_accumulation(state: object) -> bool:
    return isinstance(state, optax.MultiStepsState)


def _is_finite_check(state: object) -> bool:
    return isinstance(state, optax.ApplyIfFiniteState)


def _is_plateau(state: object) -> bool:
    return isinstance(state, optax.contrib.ReduceLROnPlateauState)


def _adapts_rate(state: object) -> bool:
    return type(state).__name__.startswith(_ADAPTIVE_PREFIXES)


def _counts_updates(state: object) -> bool:
    """Return whether it has a `count` of updates. A plateau's count is of something else."""
    return "count" in getattr(state, "_fields", ()) and not _is_plateau(state)


def _is_train_state(state: Any) -> bool:
    """Return whether it is Flax's, and skips nothing, so that its `step` counts updates."""
    is_flax_state = hasattr(state, "step") and hasattr(state, "opt_state")
    return is_flax_state and not _find(state.opt_state, _is_finite_check)


# Where to find a count, with the best first: the very count that the schedule is given.
_COUNTS: tuple[tuple[Callable[[Any], bool], str], ...] = (
    (_is_schedule, ".count"),
    (_is_accumulation, ".gradient_step"),
    (_counts_updates, ".count"),
    (_is_train_state, ".step"),
)
