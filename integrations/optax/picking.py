"""Takes a few leaves from a large pytree. To list all its leaves can cost a twentieth of a step."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import tree_util

from lrlog.common.guard import ReachesUser

PyTree = Any

# A loop that gives one recorder the states of two optimizers does so from its start. So only this
# many first calls count all the leaves.
_FULLY_CHECKED_CALLS = 10


class OtherStructure(ReachesUser, ValueError):
    """A recorder was given the state of another optimizer."""


class LeafPicker:
    """Takes the same leaves from each of a series of states.

    Args:
        state: The first state.
        wanted: The indices of the leaves.
    """

    def __init__(self, state: PyTree, wanted: Sequence[int]) -> None:
        self._wanted = wanted
        self._calls = 0
        self._leaf_count = tree_util.tree_structure(state).num_leaves
        self._prune(state)

    def pick(self, state: PyTree) -> list[jax.Array]:
        """Return the wanted leaves, in the order in which they were asked for."""
        self._calls += 1
        if self._calls <= _FULLY_CHECKED_CALLS:
            self._checked_structure(state)
        try:
            parts = self._pruned.flatten_up_to(state)
        except ValueError:  # Perhaps only a static field has changed.
            self._prune(state)
            parts = self._pruned.flatten_up_to(state)
        return [parts[position] for position in self._positions]

    def _checked_structure(self, state: PyTree) -> tree_util.PyTreeDef:
        structure = tree_util.tree_structure(state)
        if structure.num_leaves != self._leaf_count:
            raise OtherStructure(
                "observe() was given a state of another structure than before. Use a new "
                "StateRecorder for each optimizer, or pass all their states in one dict."
            )
        return structure

    def _prune(self, state: PyTree) -> None:
        """Keep the state's structure, with each branch that has no wanted leaf cut off.

        Such a branch becomes a single leaf of the pruned structure, so `flatten_up_to` returns it
        whole and does not descend into it. To find the branches, each leaf of the state is replaced
        by its index. `_positions` then says where the wanted leaves are among the parts.
        """
        wanted = set(self._wanted)

        def has_nothing_wanted(branch: PyTree) -> bool:
            return wanted.isdisjoint(tree_util.tree_leaves(branch))

        tree_of_indices = self._checked_structure(state).unflatten(range(self._leaf_count))
        parts, self._pruned = tree_util.tree_flatten(tree_of_indices, is_leaf=has_nothing_wanted)
        positions = {part: position for position, part in enumerate(parts) if type(part) is int}
        self._positions = [positions[index] for index in self._wanted]
