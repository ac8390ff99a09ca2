"""Stores records through the writer of a script or a trainer."""

import errno
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from lrlog.common.messages import Warnings
from lrlog.integrations.tensorboard import writers
from lrlog.integrations.tensorboard.file_output import FileOutput
from lrlog.integrations.tensorboard.folders import Folder, LocalFolder, writing_order
from lrlog.integrations.tensorboard.writers import FileWriter

_ROOM_NEEDED = 1 << 20  # In bytes. A full batch of points takes about a tenth of this.
_EMPTY_FILE_BYTES = 100  # A writer's file has at most 88 bytes until its first value.
_CLOSED_MESSAGE = "Writer is closed"  # Of the OSError from torch's writer, once `close` has begun.


class WriterOutput:
    """Adds records to a writer's event file, so that the rate is in one run with the user's series.

    A closed writer is never reopened. While there is no open one, the records go to a side file,
    which readers take directly after the closed writer's file and before the next writer's.

    Args:
        folder: The folder that the writer writes to.
        find_writer: Gives the folder's current writer. A script may replace it at any time.
    """

    def __init__(self, folder: Folder, find_writer: Callable[[], object | None]) -> None:
        self._folder = folder
        self._find_writer = find_writer
        self._writer: object | None = None
        self._file_writer: FileWriter | None = None  # The latest that was seen, open or not.
        # The latest file of any writer's, which a side file must follow. Only known on a disk.
        self._file_name: str | None = None
        self._has_failed = False  # Whether `_file_writer` has raised an error.
        self._needs_flush = False
        self._side_file: FileOutput | None = None
        self._warnings = Warnings()

    def continues_run(self) -> bool:
        """Return False, since only the settings tell whether a shared file has lrlog's points."""
        return False

    def add_settings(self, record: bytes) -> None:
        """Add the record of the settings, like any other."""
        self.add([record])

    def add(self, records: Sequence[bytes]) -> None:
        """Add the records to the writer while it is open, and the rest to the side file."""
        self.follow_writer()
        if file_writer := self._open_file_writer():
            records = self._add_to_writer(file_writer, records)
        if records:
            self._follow_finished_file()
            self._side_file = self._side_file or FileOutput(self._folder, follows=self._file_name)
            self._side_file.add(records)

    def send(self, now: bool) -> None:
        """Flush the writer if someone waits `now`. At other times it keeps its own pace."""
        if self._side_file:
            self._side_file.send(now)
        file_writer = self._open_file_writer()
        if not (now and self._needs_flush and file_writer):
            return
        self._check_room()
        self._needs_flush = False
        try:
            file_writer.flush()
        except Exception as error:
            self._give_up_on_writer(error)

    def has_other_writer(self) -> bool:
        """Tell whether a writer that lrlog cannot add to is writing beside the side file."""
        if self._side_file is None:
            return False
        sizes = self._side_file.grown_files()
        with_values = [name for name, size in sizes.items() if size > _EMPTY_FILE_BYTES]
        # The script may close and reopen its writer meanwhile, so the order of the checks matters.
        # A file that `grown_files` saw with values, and that `is_any_open` finds open, was open all
        # the time in between. If it is the script's writer's, `_has_new_writer` is therefore True.
        if not with_values or self._has_new_writer():
            return False
        if all(map(writers.is_file_of_this_process, with_values)):
            return writers.is_any_open(with_values)
        return True  # Only for the files of this process can lrlog tell that they are closed.

    def follow_writer(self) -> None:
        """Go on to the folder's current writer, if the script has reopened or replaced it."""
        # If that happens again meanwhile, the file's name may be the wrong one, so look once more.
        while self._has_new_writer():
            self.send(now=True)  # Readers must have the earlier points before the later ones.
            self._side_file = None
            self._writer = self._find_writer() or self._writer
            self._file_writer = writers.file_writer_of(self._writer)
            self._has_failed = False
            self._needs_flush = False
            self._note_file_name()

    def _has_new_writer(self) -> bool:
        writer = self._find_writer() or self._writer
        if writer is not self._writer:
            return True
        file_writer = writers.file_writer_of(writer)
        return file_writer is not None and file_writer != self._file_writer

    def _open_file_writer(self) -> FileWriter | None:
        """Return the file writer that lrlog follows, unless it has failed or been closed."""
        if self._has_failed or writers.file_writer_of(self._writer) != self._file_writer:
            return None
        return self._file_writer

    def _note_file_name(self) -> None:
        """Take the folder's newest file to be the writer's, since no writer names its file."""
        name, size = self._newest_file()
        # If the writer has been closed already, an empty file may be that of its successor.
        may_belong_to_next_writer = self._open_file_writer() is None and size <= _EMPTY_FILE_BYTES
        if not may_belong_to_next_writer:
            self._file_name = name

    def _follow_finished_file(self) -> None:
        """Move the side file behind any file that was opened and closed between two rounds.

        A script leaves such files if it closes its writer after each `add_scalar`.
        """
        name, size = self._newest_file()
        has_new_values = name != self._file_name and size > _EMPTY_FILE_BYTES
        if name and has_new_values and writers.is_finished(name):
            self.send(now=True)
            self._side_file = None
            self._file_name = name

    def _newest_file(self) -> tuple[str | None, int]:
        """Return the name and size of the newest event file on a disk, or None and 0."""
        sizes = self._folder.file_sizes() if isinstance(self._folder, LocalFolder) else {}
        if not sizes:
            return None, 0
        name = max(sizes, key=writing_order)
        return name, sizes[name]

    def _add_to_writer(self, file_writer: FileWriter, records: Sequence[bytes]) -> list[bytes]:
        """Add records to an open writer, and return those that it did not take."""
        self._check_room()
        self._needs_flush = True
        events = writers.events_for(self._writer, records)
        for index, event in enumerate(events):
            try:
                file_writer.add_event(event, event.step, event.wall_time)
            except Exception as error:
                self._give_up_on_writer(error)
                return [remaining.SerializeToString() for remaining in events[index:]]
        return []

    def _give_up_on_writer(self, error: Exception) -> None:
        """Stop using the file writer, and warn unless the script has merely closed it meanwhile."""
        was_closed = str(error) == _CLOSED_MESSAGE or self._open_file_writer() is None
        if not was_closed:
            self._warnings.once(
                "The TensorBoard writer for %s failed with %r, so the learning rate goes to a "
                "separate event file there. If some points are missing, deliver the journal with "
                "lrlog sync.",
                self._folder.location,
                error,
            )
        self._has_failed = True

    def _check_room(self) -> None:
        """Raise OSError if the writer's file has no room to grow, so that the points wait.

        A writer does not survive a failed write. It tears its file, or raises the error at the
        script's next `add_scalar`, so lrlog's points must not be what runs into a full disk.
        """
        if not isinstance(self._folder, LocalFolder) or self._file_name is None:
            return
        path = self._folder.location / self._file_name
        if _room_for(path) < _ROOM_NEEDED:
            raise OSError(errno.ENOSPC, "There is less than 1 MB of space for the event file")


def _room_for(path: Path) -> float:
    """Return by how many bytes a file can grow, or infinity if that is not known."""
    try:
        disk = shutil.disk_usage(path.parent)
        size = path.stat().st_size
    except OSError:
        return math.inf
    free = disk.free if disk.total else math.inf  # Some mounts report no sizes at all.
    return min(free, _file_size_limit() - size)


def _file_size_limit() -> float:
    """Return the size in bytes that `ulimit -f` allows a file of this process."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return math.inf if limit == resource.RLIM_INFINITY else limit
