"""Tells local paths from URLs."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

# What a file URL may have before the path itself: "localhost", and a slash before a drive letter.
_BEFORE_PATH = re.compile(r"^(localhost(?=/))?(/(?=[A-Za-z]:/))?")


def local_path(location: str | os.PathLike[str]) -> Path | None:
    """Return the absolute path that a path or a `file://` URL names, or None for another URL."""
    text = os.fspath(location)
    if "://" not in text:
        return Path(text).expanduser().absolute()
    # A URL parser would cut the name at a "#" or a "?".
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in ("file", "local"):
        return None
    return Path(_BEFORE_PATH.sub("", unquote(rest))).absolute()
