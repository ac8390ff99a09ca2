"""Finds the modifiers in a recipe's document, and builds those that set the learning rate."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import NamedTuple

from lrlog.common.arguments import FieldError, number, spelt
from lrlog.common.messages import log, nearest, suggest
from lrlog.recipes.document import (
    LineError,
    Node,
    PathOrText,
    is_modifiers_key,
    name_of,
    read_document,
)
from lrlog.recipes.modifiers import (
    LearningRateFunctionModifier,
    LearningRateModifier,
    Modifier,
    SetLearningRateModifier,
)
from lrlog.recipes.variables import Scope, override_variables

MAX_MODIFIERS = 1000  # The check for overlaps compares them in pairs.

_CLASSES: dict[str, type[Modifier]] = {
    "SetLearningRateModifier": SetLearningRateModifier,
    "LearningRateFunctionModifier": LearningRateFunctionModifier,
    "LearningRateModifier": LearningRateModifier,
}
_EPOCH_RANGE = "EpochRangeModifier"  # It gives the length of the run.
_KNOWN_NAMES = (*_CLASSES, _EPOCH_RANGE)

# How much an unknown tag must resemble a known one to count as its misspelling. Both values let
# SparseML's other modifiers pass. Whole names need more, since all of them end in "Modifier".
_NAME_SIMILARITY = 0.88
_STEM_SIMILARITY = 0.75


class RecipeContent(NamedTuple):
    """A recipe's learning-rate modifiers, and its length in epochs if the file gives one."""

    modifiers: list[Modifier]
    epochs: float | None


def read_recipe(
    source: PathOrText, overrides: Mapping[str, object], root: Node | None = None
) -> RecipeContent:
    """Read a recipe. A mistake in it raises a `ValueError` that names the file and the line.

    Args:
        source: The file, or the YAML itself.
        overrides: New values for the recipe's variables.
        root: The parsed document, if the caller has it already.
    """
    try:
        root = root or read_document(source)
        override_variables(root, overrides)
        return _read_modifiers(root, name_of(source))
    except LineError as error:
        raise error.naming(source) from None


def _read_modifiers(root: Node, document_name: str) -> RecipeContent:
    """Build the learning-rate modifiers, and warn once of all the others."""
    modifiers: list[Modifier] = []
    end_epochs: list[float] = []
    skipped: set[str] = set()
    for count, (node, scope) in enumerate(_modifier_nodes(_as_stage(root), None), start=1):
        if count > MAX_MODIFIERS:
            message = f"The recipe has more modifiers than the limit of {MAX_MODIFIERS:,}."
            raise LineError(node.line, message)
        name = _modifier_name(node)
        if name in _CLASSES:
            modifiers.append(_build_modifier(name, node, scope))
        elif name == _EPOCH_RANGE:
            end_epochs.append(_read_end_epoch(node, scope))
        elif name not in skipped:
            _refuse_misspelling(name, node)
            skipped.add(name)

    if not modifiers:
        raise LineError(
            root.line,
            f"The recipe has no learning-rate modifier. List one of !{', !'.join(_CLASSES)} "
            "under a key that contains 'modifiers'.",
        )
    if skipped:
        log.warning(
            "These modifiers in %s are skipped, because they set no learning rate: %s.",
            document_name,
            ", ".join(sorted(skipped)),
        )
    return RecipeContent(modifiers, max(end_epochs, default=None))


def _as_stage(root: Node) -> Node:
    """Wrap a document that is only one modifier, or only a list of them, in the usual mapping."""
    if root.is_modifier or isinstance(root.value, list):
        return Node({"modifiers": root}, root.line)
    return root


def _modifier_nodes(stage: Node, outer: Scope | None) -> Iterator[tuple[Node, Scope]]:
    """Yield each modifier of a stage and of the stages within it, with the variables it sees."""
    scope = Scope(stage.entries, outer)
    # A modifier may be defined as `warmup: &warmup !Name ...` and then listed as `- *warmup`. Both
    # are the same node, which must count only where it is listed.
    listed = set(_listed_nodes(stage))
    for key, item in stage.entries.items():
        if item.is_stage:
            yield from _modifier_nodes(item, scope)
        elif is_modifiers_key(key) and isinstance(item.value, list):
            for node in item.value:
                yield node, scope
        elif item.is_modifier:
            if item not in listed:
                yield item, scope
        elif is_modifiers_key(key) and item.value:
            message = f"The value of {key} must be a list. Start each of its entries with '- !'."
            raise LineError(item.line, message)
        elif isinstance(item.value, list):
            _refuse_misplaced(key, [node for node in item.value if node not in listed])


def _listed_nodes(stage: Node) -> Iterator[Node]:
    """Yield the items of every list of modifiers in a stage, at any depth."""
    for key, item in stage.entries.items():
        if item.is_stage:
            yield from _listed_nodes(item)
        elif is_modifiers_key(key) and isinstance(item.value, list):
            yield from item.value


def _refuse_misplaced(key: str, nodes: list[Node]) -> None:
    """Raise an error for a learning-rate modifier in a list where it would have no effect."""
    for node in nodes:
        if node.is_modifier and _modifier_name(node) in _CLASSES:
            raise LineError(
                node.line,
                f"{node.tag} is listed under {key!r}, where it would be ignored. "
                "List it under a key that contains 'modifiers'.",
            )


def _modifier_name(node: Node) -> str:
    """Return the class name in a modifier's tag. A known name gets its correct letter case."""
    if not node.tag or not node.is_modifier:
        found = f"the tag {node.tag}" if node.tag else "no tag"
        raise LineError(
            node.line,
            f"This entry is not a modifier, because it has {found}. "
            "Start it with a tag such as !LearningRateModifier.",
        )
    name = node.tag[1:].rpartition(".")[2]  # SparseML also writes !pytorch.LearningRateModifier.
    return str(spelt(name, _KNOWN_NAMES))


def _refuse_misspelling(name: str, node: Node) -> None:
    """Raise an error if an unknown modifier was probably meant to be a known one.

    The whole names are compared first, and then their stems, which lack the ending "Modifier". A
    name that speaks of the learning rate is always refused, however little it resembles a known
    one, since skipping it would silently change the schedule.
    """
    names_by_stem = {known.removesuffix("Modifier"): known for known in _KNOWN_NAMES}
    stem = name.lower().removesuffix("modifier")
    is_about_the_rate = "learningrate" in stem or stem.startswith(("lr", "setlr"))

    meant = nearest(name, _KNOWN_NAMES, _NAME_SIMILARITY)
    if meant is None:
        similarity = 0.0 if is_about_the_rate else _STEM_SIMILARITY
        if nearest_stem := nearest(stem, names_by_stem, similarity):
            meant = names_by_stem[nearest_stem]
    if meant:
        raise LineError(node.line, f"The tag {node.tag} is unknown. Did you mean !{meant}?")


def _given_fields(node: Node) -> dict[str, Node]:
    if node.value and not isinstance(node.value, dict):
        raise LineError(node.line, f"{node.tag} must be followed by its fields, as 'name: value'.")
    return {key.lower(): item for key, item in node.entries.items()}


def _build_modifier(name: str, node: Node, scope: Scope) -> Modifier:
    """Check a modifier's fields against its class, evaluate them, and construct it."""
    given = _given_fields(node)
    class_fields = fields(_CLASSES[name])
    known = [field.name for field in class_fields]
    required = [field.name for field in class_fields if field.default is MISSING]
    for key in given:
        if key not in known:
            key_as_written = spelt(key, node.entries)
            line = node.key_lines.get(key_as_written, node.line)
            raise LineError(line, f"!{name} has no field {key!r}. {suggest(key, known)}")
    for key in required:
        if key not in given:
            raise LineError(node.line, f"!{name} is missing the field {key!r}, which it requires.")

    arguments = {}
    for key, item in given.items():
        if key == "log_types":
            continue  # It is unused, so it need not be a value that lrlog can read.
        value = scope.evaluate(item, key)
        is_left_to_default = value is None and key not in required
        if not is_left_to_default:
            arguments[key] = value
    try:
        return _CLASSES[name](**arguments)
    except FieldError as error:
        raise _field_error_at_its_line(error, name, node) from None


def _field_error_at_its_line(error: FieldError, name: str, modifier: Node) -> LineError:
    """Follow a field such as "lr_kwargs.gamma" down from the modifier to the line of its key."""
    node = modifier
    line = modifier.line
    for part in error.field.split("."):
        key = spelt(part, node.entries)  # The file may have the key in another letter case.
        if key in node.entries:
            line = node.key_lines.get(key, node.entries[key].line)
            node = node.entries[key]

    message = f"In !{name}, {error}".removesuffix(".") + "."
    is_alias = node.line < line  # Only an alias has a value that stands above its key.
    if is_alias:
        message += f" The value comes from line {node.line}."
    return LineError(line, message)


def _read_end_epoch(node: Node, scope: Scope) -> float:
    end = _given_fields(node).get("end_epoch")
    if end is None:
        message = f"{node.tag} is missing the field 'end_epoch', which it requires."
        raise LineError(node.line, message)
    try:
        return number("end_epoch", scope.evaluate(end, "end_epoch"))
    except FieldError as error:
        raise LineError(end.line, f"In {node.tag}, {error}") from None
