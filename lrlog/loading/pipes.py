"""Copies standard input or a named pipe to a temporary file.

A pipe can be read only once, but a reader looks at a log's beginning before it reads the whole.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from lrlog.common.paths import local_path
from lrlog.readers.log_file import PIPED
from lrlog.readers.text_file import MAX_FILE_BYTES, too_large

STANDARD_INPUT = "-"

_BLOCK_BYTES = 1 << 20


@dataclass
class Copies:
    """The pipes that have been copied into the temporary `folder`, by their addresses."""

    folder: Path
    files: dict[str, Path] = field(default_factory=dict)

    def file_of(self, address: str) -> Path:
        """Return a file that holds what came through a pipe, and read the pipe if need be."""
        if address not in self.files:
            file = Path(tempfile.mkdtemp(dir=self.folder), PIPED)
            if address == STANDARD_INPUT:
                _copy(sys.stdin.buffer, file)
            else:
                with (local_path(address) or Path(address)).open("rb") as pipe:
                    _copy(pipe, file)
            self.files[address] = file
        return self.files[address]


_current_copies: ContextVar[Copies | None] = ContextVar("copies of pipes", default=None)


def pipe_named_by(source: object) -> str | None:
    """Return the address of the pipe that `source` names, or None if it names something else."""
    if not isinstance(source, str | os.PathLike):
        return None
    address: str = os.fspath(source)
    path = local_path(address)
    is_pipe = address == STANDARD_INPUT or (path is not None and path.is_fifo())
    return address if is_pipe else None


@contextlib.contextmanager
def keeping_copies() -> Iterator[Copies]:
    """Keep the copies of pipes until the outermost block of this kind ends.

    Within the block, a pipe that is named twice is read once. After it, a pipe is read anew.
    """
    if copies := _current_copies.get():
        yield copies
        return
    with tempfile.TemporaryDirectory() as folder:
        copies = Copies(Path(folder))
        token = _current_copies.set(copies)
        try:
            yield copies
        finally:
            _current_copies.reset(token)


def _copy(pipe: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        while block := pipe.read(_BLOCK_BYTES):
            file.write(block)
            if file.tell() > MAX_FILE_BYTES:
                raise too_large("The piped log")
