"""Stores records in event files that only lrlog writes."""

import itertools
import re
import time
from collections.abc import Callable, Container, Sequence

from lrlog.common.messages import Warnings
from lrlog.integrations.tensorboard import writers
from lrlog.integrations.tensorboard.events import encode_file_start
from lrlog.integrations.tensorboard.folders import SUFFIX, Folder, LocalFolder, writing_order
from lrlog.integrations.tensorboard.records import frame
from lrlog.sinks.files import append, is_out_of_space

_UPLOADS_PER_FILE = 12  # So a byte is sent 6.5 times on average, and never more than 12 times.
_BYTES_PER_FILE = 1 << 20  # A file is held in memory, so an outage takes about this much.

# Between two uploads lies a tenth of the run so far, within these bounds in seconds. A short run
# is then seen soon, and a long one makes few requests.
_WAIT_SHARE = 0.1
_SHORTEST_WAIT = 2.0
_LONGEST_WAIT = 60.0

_PART_ENDING = re.compile(r"\.part\d+\.lrlog(-plan)?$")


class FileOutput:
    """Adds records to a new event file in a folder.

    It never adds to a file from before, since a torn record there would hide all that follows.

    Args:
        folder: Where the file goes.
        suffix: How the file's name ends.
        follows: The name of a file. Readers are to take the new file directly after that one.
    """

    def __init__(self, folder: Folder, suffix: str = SUFFIX, follows: str | None = None) -> None:
        self._folder = folder
        self._suffix = suffix
        self._follows = follows
        self._own_names: list[str] = []
        self._earlier_sizes: dict[str, int] | None = None
        self._settings_record: bytes | None = None
        self._warnings = Warnings()
        self._uploads: _Uploads | None = None  # None while the file can be appended to.
        if not isinstance(folder, LocalFolder):
            self._uploads = _Uploads(folder, self._name_next_file, _UPLOADS_PER_FILE)

    def continues_run(self) -> bool:
        """Tell whether the folder had files that may hold points of lrlog's.

        A file that this one follows may hold them under any name, since it may be a writer's.
        """
        has_lrlog_files = any(name.endswith(self._suffix) for name in self.earlier_files())
        return has_lrlog_files or self._follows is not None

    def add_settings(self, record: bytes) -> None:
        """Add the record of the settings, and keep it in case the file is deleted."""
        self.add([record])
        self._settings_record = record

    def add(self, records: Sequence[bytes]) -> None:
        """Add all of the records, or raise and add none."""
        self.earlier_files()  # The first call notes the sizes, and must precede the first write.
        if self._uploads:
            self._uploads.add(frame(records))
        elif isinstance(self._folder, LocalFolder):
            self._append(self._folder, records)

    def send(self, now: bool) -> None:
        """Store what `add` has held back, if that is due or wanted `now`."""
        if self._uploads:
            self._uploads.send(now)

    def earlier_files(self) -> dict[str, int]:
        """Return the sizes that the folder's files had before the first record was added."""
        if self._earlier_sizes is None:
            self._earlier_sizes = self._folder.file_sizes()
        return self._earlier_sizes

    def has_other_writer(self) -> bool:
        """Tell whether someone else's file has grown since the first record, or is open.

        An open writer may buffer its events for minutes, during which its file does not grow.
        """
        return bool(self.grown_files()) or writers.is_any_open(self.earlier_files())

    def grown_files(self) -> dict[str, int]:
        """Return the sizes of others' files that have appeared or grown since the first record.

        An object store is not asked, since that would cost a request for each round of writing.
        """
        if not isinstance(self._folder, LocalFolder):
            return {}
        earlier = self.earlier_files()
        sizes = self._folder.file_sizes()
        others = sizes.keys() - self._own_names
        return {name: sizes[name] for name in others if sizes[name] != earlier.get(name)}

    def _append(self, folder: LocalFolder, records: Sequence[bytes]) -> None:
        """Add records to the current file on a disk, or begin another where that cannot be done."""
        if not self._own_names:
            self._begin_file(records)
            return
        path = folder.location / self._own_names[-1]
        if not path.exists():
            self._warnings.once(
                "The event file in %s was deleted, so lrlog begins a new one. To get the earlier "
                "points back, deliver the journal there with lrlog sync.",
                folder.location,
            )
            settings = [self._settings_record] if self._settings_record else []
            self._begin_file([*settings, *records])
            return
        try:
            append(path, frame(records))
        except OSError as error:
            if is_out_of_space(error):
                raise
            # Many mounted object stores cannot append, and each says so with another error.
            # If `_begin_file` succeeds, the folder is taken to be one of them.
            self._begin_file(records)
            # Some of them cannot overwrite either, so each upload gets a new file.
            self._uploads = _Uploads(folder, self._name_next_file, uploads_per_file=1)

    def _begin_file(self, records: Sequence[bytes]) -> None:
        name = self._free_name()
        self._folder.store(name, frame([encode_file_start(), *records]))
        self._own_names.append(name)

    def _name_next_file(self) -> str:
        self._own_names.append(self._free_name())
        return self._own_names[-1]

    def _free_name(self) -> str:
        """Return a name that readers take after the files which the new one continues."""
        taken = self._folder.file_sizes()
        if self._follows is not None:
            return _name_after(self._follows, taken, self._suffix)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        by_time = f"events.out.tfevents.{seconds}.{nanoseconds:09d}{self._suffix}"
        lrlog_names = [name for name in taken if name.endswith(self._suffix)]
        last = max([by_time, *lrlog_names], key=writing_order)
        clock_is_behind = last in taken
        return _name_after(last, taken, self._suffix) if clock_is_behind else by_time


def _name_after(previous: str, taken: Container[str], suffix: str) -> str:
    """Return a free name that sorts after `previous`, and before any file that a writer makes next.

    It is `previous` with a numbered ending. The time would not do as a name, because a script may
    close one writer and open the next within a second.
    """
    stem = _PART_ENDING.sub("", previous)
    names = (f"{stem}.part{number:06d}{suffix}" for number in itertools.count(1))
    return next(name for name in names if name > previous and name not in taken)


class _Uploads:
    """Holds records back, and stores them as whole files, for a folder whose files cannot grow.

    Each upload replaces the current file with a longer one. After `uploads_per_file` of them, the
    next file begins, so that the traffic stays in proportion to the run.
    """

    def __init__(self, folder: Folder, next_name: Callable[[], str], uploads_per_file: int) -> None:
        self._folder = folder
        self._next_name = next_name
        self._uploads_per_file = uploads_per_file
        self._name = ""
        self._content = bytearray()  # All of the current file. It is empty between two files.
        self._has_unsent = False
        self._upload_count = 0
        self._began = time.monotonic()
        self._next_upload_at = self._began

    def add(self, framed_records: bytes) -> None:
        """Add to the current file, or raise if that is full and the store cannot be reached."""
        if len(self._content) >= _BYTES_PER_FILE:
            self.send(now=True)
        if not self._content:
            self._name = self._next_name()
            self._upload_count = 0
            self._content += frame([encode_file_start()])
        self._content += framed_records
        self._has_unsent = True

    def send(self, now: bool) -> None:
        """Upload the current file if it has grown, and the upload is due or wanted `now`."""
        is_due = now or time.monotonic() >= self._next_upload_at
        if not (self._has_unsent and is_due):
            return
        self._folder.store(self._name, bytes(self._content))
        self._has_unsent = False
        self._upload_count += 1
        wait = (time.monotonic() - self._began) * _WAIT_SHARE
        self._next_upload_at = time.monotonic() + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)
        is_full = len(self._content) >= _BYTES_PER_FILE
        if is_full or self._upload_count >= self._uploads_per_file:
            self._content = bytearray()
