"""Parses YAML, JSON or Markdown into a tree of text that remembers its line numbers.

The tree is built from the YAML parser's events, and not by its loader. So no tag ever builds an
object, and a limit is noticed as soon as the file passes it.
"""

import functools
import json
import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from lrlog.common.messages import Warnings

# These limits lie far above any published recipe, and keep a damaged file cheap to refuse.
MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000  # Each alias counts as the values that it stands for.
_CHARACTERS_PER_VALUE = 100  # A long text counts as several values.

_LEADING_HTML_COMMENTS = re.compile(r"(\s*<!--.*?-->)*", re.DOTALL)
_FRONT_MATTER_FENCE = re.compile(r"^---+[ \t]*$", re.MULTILINE)
# YAML has what no path has: a line break, a leading tag, or a key with its value.
_SIGN_OF_YAML = re.compile(r"\n|^\W*!\w|: ")
# JSON escapes an emoji as two code units, which YAML refuses.
_SURROGATE_PAIR = re.compile(r"(?i)\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}")

_ADVICE_BY_SLIP = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break space with a plain one.",
    "```": "Remove the lines with ```.",
}
_KEYWORDS = {
    **dict.fromkeys(("", "~", "null"), None),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}

PathOrText = Path | str
"""The path of a file, or the YAML itself as a string."""


@dataclass(eq=False)
class Node:
    """One value of a document. An alias is the same `Node` as its anchor.

    Attributes:
        value: A scalar's text, a list's items, or a mapping's values by their keys.
        line: The line on which the value starts, counted from 1.
        tag: The YAML tag, such as "!LearningRateModifier".
        size: The number of values in the node, itself included, with aliases expanded.
        depth: The number of levels below the node.
        key_lines: The line of each key of a mapping. An aliased value stands on another line.
    """

    value: "str | list[Node] | dict[str, Node]"
    line: int
    tag: str | None = None
    size: int = 1
    depth: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)

    @property
    def entries(self) -> dict[str, "Node"]:
        """The entries of a mapping. Any other node has none."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def is_modifier(self) -> bool:
        """Whether the node has a tag such as "!Name", which is how a recipe marks a modifier."""
        return self.tag is not None and self.tag.startswith("!")

    @functools.cached_property
    def is_stage(self) -> bool:
        """Whether the node is a plain mapping that holds a list of modifiers, at any depth.

        SparseML calls that a stage: a named part of a recipe, with its own modifiers and variables.
        """
        if self.is_modifier:
            return False
        return any(is_modifiers_key(key) or item.is_stage for key, item in self.entries.items())


def is_modifiers_key(key: str) -> bool:
    """Return whether SparseML looks for modifiers under `key`, as under "training_modifiers"."""
    return "modifiers" in key.lower()


class LineError(ValueError):
    """A mistake on one line of a document, whose name the caller adds with `naming`."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line

    def naming(self, source: PathOrText) -> ValueError:
        """Return the error for the user, which starts with the file and the line."""
        message = str(self)
        if not message.endswith((".", "?")):
            message += "."
        return ValueError(f"{name_of(source)}, line {self.line}: {message}")


def parse_scalar(text: str) -> str | float | bool | None:
    """Convert a scalar to what its author means. Unlike in YAML 1.1, `5E-4` is a number."""
    word = text.strip().lower()
    if word in _KEYWORDS:
        return _KEYWORDS[word]
    try:
        return float(text)
    except ValueError:
        return text


def to_plain_values(node: Node) -> Any:
    """Convert a node to dicts, lists and scalars."""
    if isinstance(node.value, dict):
        return {key: to_plain_values(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [to_plain_values(item) for item in node.value]
    return parse_scalar(node.value)


def as_path_or_text(given: str | os.PathLike[str]) -> PathOrText:
    """Decide whether the user gave the YAML itself or the path of a file."""
    looks_like_yaml = isinstance(given, str) and _SIGN_OF_YAML.search(given)
    # `Path.exists` would raise for text that is too long to be a path.
    if looks_like_yaml and not os.path.exists(given):  # noqa: PTH110
        return str(given)
    return Path(given).expanduser()


def name_of(source: PathOrText) -> str:
    """Return the name by which messages refer to a document."""
    return str(source) if isinstance(source, Path) else "the YAML text"


def read_document(source: PathOrText) -> Node:
    """Parse a document, and return its root.

    Raises:
        LineError: If it is not valid YAML in UTF-8, or passes a limit.
    """
    may_be_markdown = isinstance(source, str) or source.suffix.lower() in (".md", ".markdown")
    text = _yaml_within(_read_text(source), may_be_markdown)
    may_be_json = text.lstrip().startswith("{")
    if may_be_json:
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # PyYAML may be built without libyaml.
    try:
        return _TreeBuilder(name_of(source), yaml.parse(text, loader)).build()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        message = "This is not valid YAML, as it has a control character. Save it as UTF-8 text."
        raise LineError(line, message) from None


def _read_text(source: PathOrText) -> str:
    """Return the document's text, with plain newlines."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    else:
        data = textwrap.dedent(source).encode()
    if len(data) > MAX_BYTES:
        raise LineError(1, f"The file is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        # The position counts within `error.object`, which lacks any byte order mark.
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LineError(line, "This is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def _yaml_within(text: str, may_be_markdown: bool) -> str:
    """Return the YAML part of a text, with blank lines before it that keep its line numbers.

    In Markdown, that is the front matter: the lines between the first two `---`. HTML comments,
    such as a licence, may stand above it, and they mark a file of any name as Markdown.
    """
    comments = _LEADING_HTML_COMMENTS.match(text)
    start = comments.end() if comments else 0
    has_comments = start > 0
    is_markdown = may_be_markdown or has_comments

    opening = _FRONT_MATTER_FENCE.search(text, start)
    if is_markdown and opening and not text[start : opening.start()].strip():
        start = opening.end()
        if closing := _FRONT_MATTER_FENCE.search(text, start):
            text = text[: closing.start()]
    return "\n" * text.count("\n", 0, start) + text[start:]


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> LineError:
    """Describe the parser's error, with advice if a common slip is on its line or just above."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"This is not valid YAML: {error.problem}."
    nearby = "".join(text.split("\n")[max(line - 2, 0) : line])
    for slip, advice in _ADVICE_BY_SLIP.items():
        if slip in nearby:
            return LineError(line, f"{message} {advice}")
    return LineError(line, message)


class _Child(NamedTuple):
    """A node in a list or mapping, with the line that names it. For an alias, the two differ."""

    line: int
    node: Node


class _TreeBuilder:
    """Turns the parser's events into nodes, and counts them against the limits."""

    def __init__(self, name: str, events: Iterator[yaml.Event]) -> None:
        self._name = name
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._value_count = 0
        self._warnings = Warnings()

    def build(self) -> Node:
        """Return the root of the one document that is not empty."""
        root: Node | None = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            node = self._read_node(event, depth=0)
            if node.value == "":  # A closing `---` begins an empty document.
                continue
            if root is not None:
                raise LineError(
                    node.line,
                    "A second YAML document begins here. Keep only one, or if the file is "
                    "Markdown, end its name in .md.",
                )
            root = node
        return root or Node("", line=1)

    def _read_node(self, event: Any, depth: int) -> Node:
        """Build the node that starts with `event`, and consume the events within it."""
        line = _line_of(event)
        if isinstance(event, yaml.AliasEvent):
            return self._read_alias(str(event.anchor), line, depth)
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            self._count(line, size, depth)
            node = Node(event.value, line, event.tag, size)
        else:
            node = self._read_collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _read_alias(self, anchor: str, line: int, depth: int) -> Node:
        node = self._anchors.get(anchor)
        if node is None:
            raise LineError(line, f"The alias *{anchor} is undefined. Define &{anchor} above it.")
        self._count(line, node.size, depth + node.depth)
        return node

    def _read_collection(self, start: yaml.CollectionStartEvent, line: int, depth: int) -> Node:
        """Build a list or a mapping from the events up to its end."""
        count_before = self._value_count
        self._count(line, 1, depth)
        children = []
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            children.append(_Child(_line_of(event), self._read_node(event, depth + 1)))

        items = [child.node for child in children]
        size = self._value_count - count_before
        levels_below = 1 + max((item.depth for item in items), default=0)
        if isinstance(start, yaml.SequenceStartEvent):
            return Node(items, line, start.tag, size, levels_below)

        keys = children[::2]  # A mapping's children are its keys and values in turn.
        entries = self._as_entries(keys, items[1::2])
        key_lines = {str(key.node.value): key.line for key in keys}
        return Node(entries, line, start.tag, size, levels_below, key_lines)

    def _as_entries(self, keys: list[_Child], values: list[Node]) -> dict[str, Node]:
        """Pair keys with values. Entries that are written out override those merged with `<<`."""
        merged: dict[str, Node] = {}
        written: dict[str, Node] = {}
        for key, value in zip(keys, values, strict=True):
            name = key.node.value
            if not isinstance(name, str):
                raise LineError(key.line, "A key must be a name, not a list or a mapping.")
            if name == "<<":
                merged |= _entries_to_merge(value, key.line)
                continue
            if name in written:
                self._warnings.once(
                    "%s, line %d: %r is given twice. The last value counts, as in SparseML.",
                    self._name,
                    key.line,
                    name,
                )
            written[name] = value
        return merged | written

    def _count(self, line: int, values: int, depth: int) -> None:
        self._value_count += values
        if depth > MAX_DEPTH:
            raise LineError(
                line, f"The file is nested deeper than the limit of {MAX_DEPTH} levels."
            )
        if self._value_count > MAX_VALUES:
            raise LineError(
                line,
                f"With its aliases expanded, the file has more values than the limit of "
                f"{MAX_VALUES:,}.",
            )


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _entries_to_merge(value: Node, line: int) -> dict[str, Node]:
    """Return the entries that `<<` brings in. Of several mappings, the first wins, as in YAML."""
    mappings = value.value if isinstance(value.value, list) else [value]
    entries: dict[str, Node] = {}
    for mapping in reversed(mappings):
        if not isinstance(mapping.value, dict):
            raise LineError(line, "The key << must be followed by the alias of a mapping.")
        entries |= mapping.value
    return entries
