"""A log folder: on a disk, where a file can grow, or in an object store, where it cannot."""

import importlib
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from lrlog.common import credentials
from lrlog.common.packages import require
from lrlog.common.paths import local_path
from lrlog.integrations.tensorboard.events import encode_start
from lrlog.sinks.files import append

_UPLOADS_PER_FILE = 12  # so a byte is sent 6.5 times on average, and never more than 12
_BYTES_PER_FILE = 1 << 20
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 60.0  # seconds between uploads: a tenth of the run so far


def folder_at(location: str | os.PathLike[str]) -> "Folder":
    path = local_path(location)
    return RemoteFolder(str(location).rstrip("/")) if path is None else LocalFolder(path)


def before_threads_end(call: Callable[[], object]) -> None:
    """The drivers of object stores need thread pools, which Python ends before `atexit` begins.

    Only this private hook comes sooner. Its calls run last to first, so the pools' must be there.
    """
    importlib.import_module("concurrent.futures.thread")
    threading._register_atexit(call)  # type: ignore[attr-defined]


class Folder(ABC):
    """Its event files, and one stream of records that is being added to them."""

    location: Path | str

    @abstractmethod
    def files(self) -> dict[str, int]:
        """The size of each event file, by its name."""

    @abstractmethod
    def tree(self) -> list[str]:
        """The path of each event file in or below it, from here."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def add(self, records: bytes, suffix: str) -> None:
        """All or nothing. It begins a new file: a torn record hides all that follows it."""

    def send(self, now: bool) -> None:  # noqa: B027
        """Store what `add` held back, if that is due."""

    def is_gone(self) -> bool:
        """Whether the file that it was writing has been deleted."""
        return False

    def _new_name(self, suffix: str) -> str:
        """Readers take files in the order of their names, even if the clock has stepped back."""
        stamps = (name.split(".")[3:5] for name in self.files() if name.endswith(suffix))
        taken = (int("".join(stamp)) for stamp in stamps if "".join(stamp).isdecimal())
        seconds, nanoseconds = divmod(max(time.time_ns(), max(taken, default=0) + 1), 10**9)
        return f"events.out.tfevents.{seconds}.{nanoseconds:09d}{suffix}"


class LocalFolder(Folder):
    location: Path

    def __init__(self, path: Path) -> None:
        self.location = path
        self.file: Path | None = None

    def files(self) -> dict[str, int]:
        if self.location.is_file():  # one event file, which is being read
            return {"": self.location.stat().st_size}
        found = sorted(self.location.glob("*tfevents*"))
        return {path.name: path.stat().st_size for path in found if path.is_file()}

    def tree(self) -> list[str]:
        found = self.location.rglob("*tfevents*") if self.location.is_dir() else ()
        return [path.relative_to(self.location).as_posix() for path in found]

    def open(self, name: str) -> IO[bytes]:
        return (self.location / name).open("rb")

    def add(self, records: bytes, suffix: str) -> None:
        if self.file is None or self.is_gone():
            self.location.mkdir(parents=True, exist_ok=True)
            append(file := self.location / self._new_name(suffix), encode_start())
            self.file = file
        append(self.file, records)

    def is_gone(self) -> bool:
        return self.file is not None and not self.file.exists()


class RemoteFolder(Folder):
    """It stores a file anew each time that it has grown, and soon goes on in another."""

    location: str

    def __init__(self, url: str) -> None:
        credentials.remember(url)
        self.location = url
        # This is where fsspec names the package of a missing driver.
        self._system, self._path = require("fsspec", "remote").core.url_to_fs(url)
        self._name = ""
        self._content = bytearray()
        self._sent = self._uploads = 0
        self._began = self._due = time.monotonic()

    def files(self) -> dict[str, int]:
        found = self._found(maxdepth=1)
        return {name: details["size"] for name, details in sorted(found.items())}

    def tree(self) -> list[str]:
        return list(self._found(maxdepth=None))

    def _found(self, maxdepth: int | None) -> dict[str, Any]:
        self._system.invalidate_cache()
        found = self._system.find(self._path, maxdepth=maxdepth, detail=True)
        named = {path.removeprefix(self._path).lstrip("/"): it for path, it in found.items()}
        return {name: it for name, it in named.items() if "tfevents" in name.rpartition("/")[2]}

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._system.open(f"{self._path}/{name}", "rb")
        return file

    def add(self, records: bytes, suffix: str) -> None:
        if len(self._content) >= _BYTES_PER_FILE:
            self.send(now=True)  # raises in an outage, which keeps the content within its bound
        if not self._content:
            self._name, self._sent, self._uploads = self._new_name(suffix), 0, 0
            self._content += encode_start()
        self._content += records

    def send(self, now: bool) -> None:
        if len(self._content) > self._sent and (now or time.monotonic() >= self._due):
            self._system.pipe_file(f"{self._path}/{self._name}", bytes(self._content))
            self._sent, self._uploads = len(self._content), self._uploads + 1
            wait = (time.monotonic() - self._began) / 10
            self._due = time.monotonic() + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)
            if self._uploads >= _UPLOADS_PER_FILE or self._sent >= _BYTES_PER_FILE:
                self._content = bytearray()
