"""JSON Lines, or one JSON document that has a list of rows."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from lrlog.readers.log_file import head_of, open_text
from lrlog.readers.rows import NumberedRow
from lrlog.readers.table import exported_names
from lrlog.readers.text_file import TextFile

MAX_DOCUMENT_BYTES = 100_000_000

_MAX_DEPTH = 3  # below that, nothing is looked for
_BEGINNING = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*"|\[\s*\d+(\.\d+)?\s*,))')
_OBJECT_ON_A_LINE = re.compile(r"\s*\{.*\}[ \t]*\n\s*\S")


class JsonRows(TextFile):
    order = 2

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        return bool(_BEGINNING.match(head))

    def rows(self) -> Iterator[NumberedRow]:
        is_lines = _OBJECT_ON_A_LINE.match(head_of(self.path))
        for number, row in self._objects() if is_lines else enumerate(self._listed(), 1):
            if isinstance(row, dict):
                is_flat = {dict, list}.isdisjoint(map(type, row.values()))
                yield number, row if is_flat else dict(_flattened(row, "", _MAX_DEPTH))

    def document(self) -> Any:
        if self.path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise ValueError(
                f"{self!r} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes for one JSON "
                "document"
            )
        try:
            with open_text(self.path) as file:
                return json.load(file)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self!r} is not valid JSON: {error}") from None

    def _objects(self) -> Iterator[tuple[int, Any]]:
        damaged = []
        for number, line in enumerate(self.lines(), 1):
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                damaged += [number] if line.strip() else []
        self._warn_of_damage(damaged)

    def _listed(self) -> list[Any]:
        """The document, or its longest list of rows, or its lists taken as columns."""
        if isinstance(document := self.document(), list):
            if not isinstance(document[0], list):
                return document
            names = exported_names(self.path, ["wall time", "step", "value"])
            triples = (row for row in document if isinstance(row, list) and len(row) == 3)
            return [dict(zip(names, row, strict=True)) for row in triples]
        lists = {name: it for name, it in document.items() if isinstance(it, list) and it}
        longest = max(lists.values(), key=len, default=[])
        if len(longest) < 2 or isinstance(longest[0], dict):
            return longest if longest and isinstance(longest[0], dict) else [document]
        columns = {name: it for name, it in lists.items() if len(it) == len(longest)}
        if len(columns) < 2:  # a configuration, with betas or milestones
            return [document]
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _flattened(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list):
        yield name, value
    elif isinstance(value, list) and len(value) == 1 and depth:
        yield from _flattened(value[0], name, depth - 1)
    elif depth:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in itertools.islice(items, 1000):
            yield from _flattened(item, f"{name}/{key}" if name else str(key), depth - 1)
