"""Appending to a file without leaving half a batch in it."""

import contextlib
from pathlib import Path


def append(path: Path, data: bytes) -> None:
    """Add all of `data`, or none of it if the disk is full, so that a retry repeats nothing.

    Nothing is buffered and no file stays open, so a fork or a kill has nothing to corrupt.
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
