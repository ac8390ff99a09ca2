"""Takes a few leaves from a large pytree. A walk through all can cost a twentieth of a step."""

from collections.abc import Sequence
from typing import Any

from jax import tree_util

_FULL_LOOKS = 10  # first calls that count all leaves, to catch a mix-up of two optimizers' states


class Picker:
    """For states like this one. `wanted` are indices of leaves."""

    def __init__(self, state: Any, wanted: Sequence[int]) -> None:
        self._wanted, self._calls = wanted, 0
        self._size = tree_util.tree_structure(state).num_leaves
        self._prune(state)

    def pick(self, state: Any) -> list[Any]:
        self._calls += 1
        if self._calls <= _FULL_LOOKS:
            self._structure_of(state)
        try:
            parts = self._pruned.flatten_up_to(state)
        except ValueError:  # perhaps only a static field differs
            self._prune(state)
            parts = self._pruned.flatten_up_to(state)
        return [parts[position] for position in self._positions]

    def _structure_of(self, state: Any) -> Any:
        if (structure := tree_util.tree_structure(state)).num_leaves != self._size:
            raise ValueError("observe() got a state of another structure; use a new StateRecorder")
        return structure

    def _prune(self, state: Any) -> None:
        """The structure down to the wanted leaves. Each branch without one counts as a leaf."""
        numbered, wanted = self._structure_of(state).unflatten(range(self._size)), set(self._wanted)
        parts, self._pruned = tree_util.tree_flatten(
            numbered, is_leaf=lambda node: wanted.isdisjoint(tree_util.tree_leaves(node))
        )
        found = {part: position for position, part in enumerate(parts) if type(part) is int}
        self._positions = [found[index] for index in self._wanted]
