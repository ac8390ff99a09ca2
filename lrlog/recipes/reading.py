"""Finds the modifiers in a recipe file, and builds those that set the learning rate."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from lrlog.common.arguments import FieldError, number, spelt
from lrlog.common.messages import log, nearest, suggest
from lrlog.recipes.document import Mistake, Node, Source, name_of, read_document
from lrlog.recipes.modifiers import (
    LearningRateFunctionModifier,
    LearningRateModifier,
    Modifier,
    SetLearningRateModifier,
)
from lrlog.recipes.variables import Scope

MAX_MODIFIERS = 1000

_CLASSES: dict[str, type[Modifier]] = {
    cls.__name__: cls
    for cls in (SetLearningRateModifier, LearningRateFunctionModifier, LearningRateModifier)
}
_EPOCH_RANGE = "EpochRangeModifier"


def read_recipe(
    source: Source, overrides: Mapping[str, Any], root: Node | None = None
) -> tuple[list[Modifier], float | None]:
    """The learning-rate modifiers, and the length of the run if the file gives one."""
    modifiers: list[Modifier] = []
    ends: list[float] = []
    skipped: set[str] = set()
    try:
        root = root or read_document(source)
        _override(root, overrides)
        for count, (node, scope) in enumerate(_entries(root, None), 1):
            if count > MAX_MODIFIERS:
                raise Mistake(node.line, f"more modifiers than the limit of {MAX_MODIFIERS:,}")
            name = _name(node)
            if name in _CLASSES:
                modifiers.append(_modifier(name, node, scope))
            elif name == _EPOCH_RANGE:
                ends.append(_end_epoch(node, scope))
            elif name not in skipped:
                _refuse_misspelling(name, node)
                skipped.add(name)
        if not modifiers:
            raise Mistake(
                root.line,
                f"no learning-rate modifier found; expected !{', !'.join(_CLASSES)} "
                "in a list under a key that contains 'modifiers'",
            )
    except Mistake as mistake:
        raise mistake.within(source) from None
    if skipped:
        log.warning(
            "%s: skipped, as they set no learning rate: %s",
            name_of(source),
            ", ".join(sorted(skipped)),
        )
    return modifiers, max(ends, default=None)


def _is_modifier(node: Node) -> bool:
    return node.tag is not None and node.tag.startswith("!")


def _entries(node: Node, outer: Scope | None) -> Iterator[tuple[Node, Scope]]:
    """Each modifier's node, with the variables that it sees."""
    if _is_modifier(node) or isinstance(node.value, list):  # the whole file is one, or a bare list
        node = Node({"modifiers": node}, node.line)
    if not isinstance(node.value, dict):
        return
    scope = Scope(node.value, outer)
    listed = {id(entry) for entry in _listed(node)}
    for key, item in node.value.items():
        if item.is_stage:
            yield from _entries(item, scope)
        elif "modifiers" in key.lower() and isinstance(item.value, list):
            yield from ((entry, scope) for entry in item.value)
        elif _is_modifier(item):
            if id(item) not in listed:  # else this is only where its anchor stands
                yield item, scope
        elif "modifiers" in key.lower() and item.value:
            raise Mistake(item.line, f"{key} must be a list, each entry starting with '- !'")
        elif isinstance(item.value, list):
            for entry in item.value:
                if _is_modifier(entry) and _name(entry) in _CLASSES and id(entry) not in listed:
                    expected = "expected a key that contains 'modifiers'"
                    raise Mistake(entry.line, f"{entry.tag} is listed under {key!r}; {expected}")


def _listed(node: Node) -> Iterator[Node]:
    for key, item in node.value.items() if isinstance(node.value, dict) else ():
        if item.is_stage:
            yield from _listed(item)
        elif "modifiers" in key.lower() and isinstance(item.value, list):
            yield from item.value


def _name(node: Node) -> str:
    if not node.tag or not _is_modifier(node):
        got = f"the tag {node.tag}" if node.tag else "no tag"
        raise Mistake(node.line, f"expected a modifier such as !LearningRateModifier, got {got}")
    name = node.tag[1:].rpartition(".")[2]  # SparseML also writes !pytorch.LearningRateModifier
    return str(spelt(name, (*_CLASSES, _EPOCH_RANGE)))


def _refuse_misspelling(name: str, node: Node) -> None:
    # Without the suffix that all modifiers share, which would make every name look alike.
    stems = {known.removesuffix("Modifier"): known for known in (*_CLASSES, _EPOCH_RANGE)}
    stem = name.lower().removesuffix("modifier")
    cutoff = 0.0 if "learningrate" in stem or stem.startswith(("lr", "setlr")) else 0.75
    meant = nearest(name, stems.values(), 0.88) or stems.get(nearest(stem, stems, cutoff) or "")
    if meant:
        raise Mistake(node.line, f"unknown tag {node.tag}; did you mean !{meant}?")


def _fields(node: Node) -> dict[str, Node]:
    if node.value and not isinstance(node.value, dict):
        raise Mistake(node.line, f"{node.tag} must be followed by its fields, as 'name: value'")
    given = node.value if isinstance(node.value, dict) else {}
    return {key.lower(): item for key, item in given.items()}


def _modifier(name: str, node: Node, scope: Scope) -> Modifier:
    given = _fields(node)
    known = {field.name: field for field in fields(_CLASSES[name])}
    for key in given:
        if key not in known:
            line = node.key_lines.get(key, node.line)
            raise Mistake(line, f"!{name} has no field {key!r}. {suggest(key, known)}")
    for key, field in known.items():
        if field.default is MISSING and key not in given:
            raise Mistake(node.line, f"!{name} is missing the field {key!r}, which it requires")
    values = {key: scope.value(item, key) for key, item in given.items() if key != "log_types"}
    # A field left empty has its default.
    values = {k: v for k, v in values.items() if v is not None or known[k].default is MISSING}
    try:
        return _CLASSES[name](**values)
    except FieldError as error:
        line = node.line
        for key in error.field.split("."):
            if isinstance(node.value, dict) and key in node.value:
                line, node = node.key_lines.get(key, node.value[key].line), node.value[key]
        source = f" (from line {node.line})" if node.line < line else ""
        raise Mistake(line, f"!{name}: {error}{source}") from None


def _end_epoch(node: Node, scope: Scope) -> float:
    if (end := _fields(node).get("end_epoch")) is None:
        raise Mistake(node.line, f"{node.tag} is missing the field 'end_epoch', which it requires")
    try:
        return number("end_epoch", scope.value(end, "end_epoch"))
    except FieldError as error:
        raise Mistake(end.line, f"{node.tag}: {error}") from None


def _override(root: Node, overrides: Mapping[str, Any]) -> None:
    """Give variables new values, in every stage. The aliases of a variable follow it."""
    names: set[str] = set()
    seen: set[int] = set()
    for holder, name in _variables(root):
        names.add(name)
        node = holder[name]
        if name in overrides:
            new = _as_node(overrides[name], node.line)
            if id(node) in seen:  # itself an alias: what it pointed to stays
                holder[name] = new
            else:
                node.value, node.tag = new.value, None
        seen.add(id(node))
    for name in overrides:
        if name not in names:
            hint = suggest(str(name), names)
            raise Mistake(root.line, f"variables= names the unknown variable {name!r}; {hint}")


def _variables(node: Node) -> Iterator[tuple[dict[str, Node], str]]:
    if isinstance(node.value, dict):
        for key, item in node.value.items():
            if item.is_stage:
                yield from _variables(item)
            elif "modifiers" not in key.lower():
                yield node.value, key


def _as_node(value: Any, line: int) -> Node:
    if isinstance(value, Mapping):
        return Node({str(key): _as_node(item, line) for key, item in value.items()}, line)
    if isinstance(value, list | tuple):
        return Node([_as_node(item, line) for item in value], line)
    return Node("" if value is None else str(value), line)
