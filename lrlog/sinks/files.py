"""What the sinks that write files share."""

import contextlib
import itertools
from collections.abc import Callable
from pathlib import Path


def append(path: Path, data: bytes) -> int:
    """Add all of `data`, or none of it if the disk is full, so that a retry repeats nothing.

    Nothing is buffered and no file stays open, so a fork or a kill has nothing to corrupt.
    Returns the size that the file had before.
    """
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(size)
            raise
    return size


def first_free(numbered: Callable[[int], Path]) -> Path:
    """The first of `numbered(2)`, `numbered(3)` and so on that does not exist."""
    return next(path for path in map(numbered, itertools.count(2)) if not path.exists())
