import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lrlog.integrations.tensorboard.records import SUFFIX, frame
from lrlog.messages import needs_extra
from lrlog.points import Point
from lrlog.sinks.base import Sink
from lrlog.sinks.files import append

with needs_extra("tensorboard"):
    from tensorboard.compat.proto.event_pb2 import Event


class TensorBoardSink(Sink):
    """Writes scalars into exactly the folder `log_dir`, in an event file of its own."""

    _local = True
    _handles = ("_file",)
    _file: Path | None = None
    _latest: dict[str, float]  # each tag's latest step in this file
    _unseen: float  # what that is taken to be for a tag that is new to the file

    def __init__(self, log_dir: str | os.PathLike[str], **cadence: Any) -> None:
        super().__init__(**cadence)
        if "://" in str(log_dir):
            raise ValueError("TensorBoardSink writes to local folders only; give a path, not a URL")
        self.log_dir = Path(log_dir).expanduser().absolute()

    def open(self) -> None:
        self._file = None  # always a new one: a torn record hides all that follows it

    def write(self, points: Sequence[Point]) -> None:
        if self._file is None:
            self._file = self._start_file()
        latest = dict(self._latest)
        unseen = self._unseen
        event = Event()
        scalar = event.summary.value.add()
        records: list[bytes] = []
        purging = False
        for step, tag, value, wall_time, _ in points:
            # TensorBoard's server drops a tag's stale points when its step goes back. The Python
            # readers do so only in a file of version 1, and only for a step below the last one
            # they saw. (SessionLog.START would drop the user's other series too.)
            if (step <= latest.get(tag, unseen)) != purging:
                purging = not purging
                records.append(_version(1 if purging else 2))
            if purging:
                records.append(_record(step=step + 1, summary={}))
            latest[tag] = step
            event.step, event.wall_time = step, wall_time
            scalar.tag, scalar.simple_value = tag, value
            records.append(frame(event.SerializeToString()))
        if purging:
            records.append(_version(2))
        append(self._file, b"".join(records))
        self._latest = latest

    def _start_file(self) -> Path:
        self.log_dir.mkdir(parents=True, exist_ok=True)
        self._latest = {}
        # Where older files stand, a tag that is new to this one may have points at any step.
        self._unseen = float("inf") if any(self.log_dir.glob(f"*{SUFFIX}")) else -1.0
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # readers take files in name order
        path = self.log_dir / f"events.out.tfevents.{seconds}.{nanoseconds:09d}{SUFFIX}"
        append(path, _version(2))
        return path

    def _sync_command(self, journal: str) -> str:
        return f"lrlog sync {journal} --to {shlex.quote(f'tensorboard:{self.log_dir}')}"

    def __repr__(self) -> str:
        return f"TensorBoardSink({str(self.log_dir)!r})"


def _version(number: int) -> bytes:
    return _record(file_version=f"brain.Event:{number}")


def _record(**fields: Any) -> bytes:
    return frame(Event(wall_time=time.time(), **fields).SerializeToString())
