"""Writing files so that a failure leaves no half of a record behind."""

import contextlib
import errno
import itertools
from collections.abc import Callable
from io import FileIO
from pathlib import Path

# The disk is full, the user's quota is used up, or the file has reached the process's limit.
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def append(path: Path, data: bytes) -> int:
    """Add all of `data` to a file, or none of it, so that a retry repeats nothing.

    Nothing is buffered and no file stays open, so a fork or a kill has nothing to corrupt.

    Returns:
        The size that the file had before.
    """
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            _write_all(file, data)
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(size)
            raise
    return size


def create(path: Path, data: bytes) -> None:
    """Make a new file that holds all of `data`, or leave no file.

    Unlike `append`, this works on every mounted object store.
    """
    file = path.open("xb", buffering=0)
    try:
        with file:  # A mounted store uploads the file when it is closed, so that can fail too.
            _write_all(file, data)
    except OSError:
        with contextlib.suppress(OSError):
            path.unlink()
        raise


def is_out_of_space(error: OSError) -> bool:
    """Tell whether a write failed for lack of space, so that it may work later."""
    return error.errno in _OUT_OF_SPACE


def first_free(numbered: Callable[[int], Path]) -> Path:
    """Return the first of `numbered(2)`, `numbered(3)` and so on that does not exist."""
    return next(path for path in map(numbered, itertools.count(2)) if not path.exists())


def _write_all(file: FileIO, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        written = file.write(remaining)
        remaining = remaining[written:]
