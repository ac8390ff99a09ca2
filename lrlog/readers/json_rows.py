"""Reads JSON Lines, or one JSON document that has a list of rows."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from lrlog.readers.log_file import LogFile, head_of, open_text
from lrlog.readers.rows import Row
from lrlog.readers.table import EXPORTED_COLUMNS, name_exported_series
from lrlog.readers.text_file import TextFile

MAX_DOCUMENT_BYTES = 100_000_000

# A rate is not looked for below this depth of a row, nor after so many items of a list.
_MAX_DEPTH = 3
_MAX_ITEMS = 1000

# An object, a list of objects, or a list of lists of numbers. "[INFO]" and "[1/10]" are not JSON.
_BEGINNING = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*"|\[\s*\d+(\.\d+)?\s*,))')
_OBJECT_ON_FIRST_OF_SEVERAL_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\S")


class JsonRows(TextFile):
    """JSON whose objects are rows. A nested value is named by its path, as in `train/lr`."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Recognise JSON by its opening brackets."""
        return bool(_BEGINNING.match(head))

    def rows(self) -> Iterator[Row]:
        """Yield each object. In one document, its place in the list serves as its line."""
        if _OBJECT_ON_FIRST_OF_SEVERAL_LINES.match(head_of(self.path)):
            numbered = self._values_of_lines()
        else:
            numbered = enumerate(self._rows_of_document(), 1)
        for number, value in numbered:
            if isinstance(value, dict):
                is_flat = {dict, list}.isdisjoint(map(type, value.values()))
                yield Row(number, value if is_flat else dict(_flattened(value, "", _MAX_DEPTH)))

    def _values_of_lines(self) -> Iterator[tuple[int, object]]:
        damaged = []
        for number, line in enumerate(self.lines(), 1):
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                if line.strip():
                    damaged.append(number)
        self._warn_of_damage(damaged)

    def _rows_of_document(self) -> list[Any]:
        document = load_document(self)
        if isinstance(document, dict):
            return _rows_of_object(document)
        if not isinstance(document[0], list):
            return list(document)
        # TensorBoard exports a series as a list of triples.
        names = name_exported_series(self.path, EXPORTED_COLUMNS)
        triples = (row for row in document if isinstance(row, list) and len(row) == len(names))
        return [dict(zip(names, triple, strict=True)) for triple in triples]


def load_document(log_file: LogFile) -> Any:
    """Parse a whole file as one JSON document."""
    if log_file.path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise ValueError(
            f"{log_file!r} is larger than the limit of {MAX_DOCUMENT_BYTES:,} bytes for one JSON "
            "document. Save its rows as JSON Lines or CSV."
        )
    try:
        with open_text(log_file.path) as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{log_file!r} is not valid JSON: {error}.") from None


def _rows_of_object(document: dict[str, Any]) -> list[Any]:
    """Return the object's longest list of rows, or its lists taken as columns, or else itself."""
    lists = {name: value for name, value in document.items() if isinstance(value, list)}
    longest = max(lists.values(), key=len, default=[])
    if longest and isinstance(longest[0], dict):
        return longest
    columns = {name: values for name, values in lists.items() if len(values) == len(longest)}
    if len(longest) < 2 or len(columns) < 2:  # A lone list is a setting, such as the betas.
        return [document]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _flattened(value: object, path: str, depth_left: int) -> Iterator[tuple[str, object]]:
    """Yield each plain value within `value`, with its path. A list of one item is that item."""
    if not isinstance(value, dict | list):
        yield path, value
    elif depth_left == 0:
        return
    elif isinstance(value, list) and len(value) == 1:
        yield from _flattened(value[0], path, depth_left - 1)
    else:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in itertools.islice(items, _MAX_ITEMS):
            item_path = f"{path}/{key}" if path else str(key)
            yield from _flattened(item, item_path, depth_left - 1)
