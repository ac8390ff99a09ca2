"""Reads a Jupyter notebook as the console text of its cells' outputs."""

import io
import re
from collections.abc import Iterator

from lrlog.readers.console import ConsoleText
from lrlog.readers.json_rows import load_document

# Jupyter sorts the keys, so that "cells" comes first. Colab begins with the format or the metadata.
_BEGINNING = re.compile(r'\s*\{\s*"(cells|metadata|nbformat|nbformat_minor)"\s*:')


class Notebook(ConsoleText):
    """An `.ipynb` file. Line numbers in messages count the lines of its outputs."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Recognise a notebook by the keys that its format requires."""
        return bool(_BEGINNING.match(head)) and ('"cell_type"' in head or '"nbformat"' in head)

    def lines(self) -> Iterator[str]:
        """Yield the lines that the cells printed or displayed. Their source code is left out."""
        for cell in _objects_in(load_document(self), "cells"):
            text = "".join(map(_text_of, _objects_in(cell, "outputs")))
            # A progress bar redraws itself after a carriage return, which also ends a line here.
            yield from io.StringIO(text, newline=None)


def _objects_in(parent: object, key: str) -> list[dict[str, object]]:
    """Return the JSON objects in the list `parent[key]`, or none if there is no such list."""
    items = parent.get(key) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _text_of(output: dict[str, object]) -> str:
    """Return the plain text of an output, which the format stores whole or as a list of lines."""
    data = output.get("data")
    stored = data.get("text/plain") if isinstance(data, dict) else output.get("text")
    text = "".join(map(str, stored)) if isinstance(stored, list) else str(stored or "")
    # A stream may be cut anywhere and go on in the next output, but a displayed value is whole.
    return text if data is None else f"\n{text}\n"
