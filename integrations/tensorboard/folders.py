"""A log folder, on a disk or in an object store."""

import functools
import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO, TYPE_CHECKING

from lrlog.common import credentials
from lrlog.common.packages import require
from lrlog.common.paths import local_path
from lrlog.sinks.files import create

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# How the names of lrlog's own event files end.
SUFFIX = ".lrlog"
PLAN_SUFFIX = ".lrlog-plan"

_IN_EVENT_FILE_NAMES = "tfevents"  # TensorBoard reads each file that has this in its name.
_MAX_DIGITS = 20  # No number in the name of an event file has more than 64 bits.


def folder_at(location: str | os.PathLike[str]) -> "Folder":
    """Return the folder that a path or a URL names, without touching it."""
    path = local_path(location)
    if path is None:
        return RemoteFolder(str(location).rstrip("/"))
    return LocalFolder(path)


def writing_order(name: str) -> str:
    """Return a key that sorts the names of event files in the order in which they were made.

    A writer's name has the second and a counter, so numbers must compare by value: 10 after 9.
    """
    return re.sub(r"\d+", lambda number: number[0].zfill(_MAX_DIGITS), name)


class Folder(ABC):
    """A folder of event files. It need not exist yet.

    Attributes:
        location: The absolute path, or the URL.
    """

    location: Path | str

    @abstractmethod
    def file_sizes(self) -> dict[str, int]:
        """Return the size of each event file in the folder itself, by name."""

    @abstractmethod
    def nested_files(self) -> list[str]:
        """Return the relative path of each event file in the folder or below it."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]:
        """Open a file for reading."""

    @abstractmethod
    def store(self, name: str, content: bytes) -> None:
        """Write a whole file at once. Only an object store can replace one that exists."""

    def check_driver(self) -> None:  # noqa: B027
        """Raise an error that names the package to install, if the folder needs one."""


class LocalFolder(Folder):
    """A folder on a disk, or in a store that is mounted like one."""

    location: Path

    def __init__(self, path: Path) -> None:
        self.location = path

    def file_sizes(self) -> dict[str, int]:
        """Return the sizes that the disk reports."""
        paths = self.location.glob(f"*{_IN_EVENT_FILE_NAMES}*")
        return {path.name: path.stat().st_size for path in paths if path.is_file()}

    def nested_files(self) -> list[str]:
        """Return the paths with forward slashes, also on Windows."""
        if not self.location.is_dir():
            return []
        paths = self.location.rglob(f"*{_IN_EVENT_FILE_NAMES}*")
        return [path.relative_to(self.location).as_posix() for path in paths]

    def open(self, name: str) -> IO[bytes]:
        """Open a file on the disk."""
        return (self.location / name).open("rb")

    def store(self, name: str, content: bytes) -> None:
        """Make a new file, and the folder if that is missing."""
        self.location.mkdir(parents=True, exist_ok=True)
        create(self.location / name, content)


class RemoteFolder(Folder):
    """A folder at a URL that fsspec knows, such as `s3://bucket/run`."""

    location: str

    def __init__(self, url: str) -> None:
        credentials.remember(url)
        self.location = url

    def file_sizes(self) -> dict[str, int]:
        """Return the sizes from a fresh listing of the store."""
        return self._find(max_depth=1)

    def nested_files(self) -> list[str]:
        """Return the paths from a fresh listing of the store."""
        return list(self._find(max_depth=None))

    def open(self, name: str) -> IO[bytes]:
        """Open an object in the store."""
        system, path = self._system_and_path
        file: IO[bytes] = system.open(f"{path}/{name}", "rb")
        return file

    def store(self, name: str, content: bytes) -> None:
        """Upload an object, in place of any that has this name."""
        system, path = self._system_and_path
        system.pipe_file(f"{path}/{name}", content)

    def check_driver(self) -> None:
        """Load the driver for the URL. If it is missing, fsspec's error names its package."""
        _ = self._system_and_path

    @functools.cached_property
    def _system_and_path(self) -> "tuple[AbstractFileSystem, str]":
        system, path = require("fsspec", "remote").core.url_to_fs(self.location)
        return system, path

    def _find(self, max_depth: int | None) -> dict[str, int]:
        """Return the size of each event file down to `max_depth`, by its relative path."""
        system, root = self._system_and_path
        system.invalidate_cache()
        sizes = {}
        for path, details in system.find(root, maxdepth=max_depth, detail=True).items():
            relative_path = path.removeprefix(root).lstrip("/")
            if _IN_EVENT_FILE_NAMES in relative_path.rpartition("/")[2]:
                sizes[relative_path] = details["size"]
        return sizes
