"""`Recipe`, a list of modifiers that compiles to one schedule for each param group."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from lrlog.common.arguments import number, positive, whole
from lrlog.common.messages import log
from lrlog.recipes.modifiers import NO_END, Modifier, SetLearningRateModifier
from lrlog.recipes.timeline import find_overlap, split_into_stretches
from lrlog.schedules.base import Schedule
from lrlog.schedules.composition import Chain
from lrlog.schedules.curves import Constant


class Recipe:
    """A list of learning-rate modifiers, which count in epochs.

    Args:
        modifiers: One or more modifiers.
        epochs: The length of the run. The default is the last epoch that a modifier names.
    """

    def __init__(self, modifiers: Iterable[Modifier], epochs: float | None = None) -> None:
        self.modifiers = tuple(modifiers)
        if not self.modifiers or not all(isinstance(item, Modifier) for item in self.modifiers):
            raise ValueError(
                "A Recipe takes a list of one or more learning-rate modifiers. "
                "To read a file, use Recipe.load(path)."
            )
        if epochs is None:
            epochs = max(max(item.start_epoch, item.end_epoch, 0) for item in self.modifiers)
        epochs = number("epochs", epochs)
        # A whole number is kept as an int, so that `range(recipe.epochs)` works.
        self.epochs: float = int(epochs) if epochs.is_integer() else epochs

        if overlap := find_overlap(self.modifiers):
            log.warning(
                "Two learning-rate modifiers overlap from epoch %g: %r and %r. Where both act, the "
                "one that ends last sets the rate.",
                overlap.epoch,
                overlap.first,
                overlap.second,
            )

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], variables: Mapping[str, Any] | None = None
    ) -> "Recipe":
        """Read a recipe in SparseML's format.

        Args:
            path: A YAML or Markdown file, or the YAML itself as text.
            variables: Values that override the recipe's own variables.
        """
        from lrlog.recipes import document, reading  # They load the YAML parser.

        content = reading.read_recipe(document.as_path_or_text(path), variables or {})
        return cls(content.modifiers, content.epochs)

    def to_yaml(self) -> str:
        """Return the recipe in SparseML's format, with its variables filled in."""
        import yaml

        entries = [("EpochRangeModifier", {"start_epoch": 0, "end_epoch": self.epochs})]
        for modifier in self.modifiers:
            entries.append((type(modifier).__name__, _fields_to_write(modifier)))

        lines = ["modifiers:"]
        for tag, values in entries:
            body = yaml.safe_dump(values, sort_keys=False)
            lines.append(f"  - !{tag}")
            lines.extend(f"    {line}" for line in body.splitlines())
        return "\n".join(lines) + "\n"

    def schedule(
        self, steps_per_epoch: float, initial_lr: float | None = None, group: int = 0
    ) -> Schedule:
        """Compile the recipe to the schedule of one param group.

        Args:
            steps_per_epoch: The updates in an epoch.
            initial_lr: The group's rate until a modifier acts.
            group: The group's index.
        """
        positive("steps_per_epoch", steps_per_epoch)
        # Where no modifier acts, the rate stays where the previous modifier left it.
        held_rate = None if initial_lr is None else number("initial_lr", initial_lr)
        group = whole("group", group)
        modifiers = [modifier for modifier in self.modifiers if modifier.covers(group)]

        curves: list[Schedule] = []
        starts: list[int] = []
        offsets: list[int] = []
        for steps, modifier in split_into_stretches(modifiers, steps_per_epoch):
            if modifier is not None:
                curve = modifier.as_schedule(steps_per_epoch)
                # A modifier that takes over from another may be partway through its curve.
                offset = steps.start - modifier.acts_on(steps_per_epoch).start
                if steps.stop != NO_END:
                    held_rate = curve(offset + len(steps) - 1)
            elif held_rate is not None:
                curve = Constant(held_rate)
                offset = 0
            else:
                raise ValueError(
                    f"No modifier sets the rate of group {group} at step 0. For the rate until "
                    "one does, give initial_lr."
                )
            previous_curve = curves[-1] if curves else None
            repeats_a_constant = isinstance(curve, Constant) and curve == previous_curve
            if not repeats_a_constant:
                curves.append(curve)
                starts.append(steps.start)
                offsets.append(offset)
        return Chain(curves, starts[1:], offsets)

    def named_groups(self) -> set[int]:
        """Return the indices that some modifier lists in its `param_groups`."""
        return {group for modifier in self.modifiers for group in modifier.param_groups or ()}

    def logged_constantly(self, steps_per_epoch: float) -> list[range]:
        """Return the steps at which `constant_logging` asks for a point at every update.

        For a `SetLearningRateModifier`, those last until another modifier starts.
        """
        starts = [modifier.acts_on(steps_per_epoch).start for modifier in self.modifiers]
        ranges = []
        for modifier in self.modifiers:
            if not modifier.constant_logging:
                continue
            steps = modifier.acts_on(steps_per_epoch)
            if isinstance(modifier, SetLearningRateModifier):
                later_starts = [start for start in starts if start > steps.start]
                steps = range(steps.start, min(later_starts, default=NO_END))
            ranges.append(steps)
        return ranges

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Recipe({list(self.modifiers)!r}, epochs={self.epochs!r})"


def _fields_to_write(modifier: Modifier) -> dict[str, Any]:
    """Return the fields that have an effect and differ from their defaults, in signature order."""
    values = {}
    for field in sorted(fields(modifier), key=lambda field: bool(field.kw_only)):
        value = getattr(modifier, field.name)
        has_effect = field.repr  # The modifiers declare their unused fields with `repr=False`.
        if has_effect and value != field.default:
            values[field.name] = value
    return values
