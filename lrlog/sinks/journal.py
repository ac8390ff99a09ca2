"""The journal: a JSON Lines file with one point a line. docs/trackers.md has the format."""

import functools
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lrlog.messages import log
from lrlog.points import Point
from lrlog.sinks.base import Refused, Sink
from lrlog.sinks.files import append

_LINE_START = b'{"step":'
_MAX_LINE_BYTES = 1 << 20

_quote = functools.lru_cache(maxsize=4096)(json.dumps)


def journal_folder() -> Path:
    return Path(os.environ.get("LRLOG_DIR") or "lrlog_runs").expanduser().absolute()


class JournalSink(Sink):
    """Appends to the journal at `path`; by default, to a new file under `$LRLOG_DIR`."""

    _local = True
    _mended = False

    def __init__(self, path: str | os.PathLike[str] | None = None, **cadence: Any) -> None:
        super().__init__(**cadence)
        self._in_own_folder = path is None
        if path is None:
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.jsonl"
            path = journal_folder() / name
        self.path = Path(path).expanduser().absolute()
        if os.path.isdir(self.path):  # noqa: PTH112  (Path.is_dir raises without permission)
            raise ValueError(f"the journal {self.path} is a folder; name a file such as run.jsonl")

    def open(self) -> None:
        self._mended = False

    def write(self, points: Sequence[Point]) -> None:
        if not self._mended:
            self._make_folder()
            _mend_last_line(self.path)
            self._mended = True
        # Formatted by hand because json.dumps would cost more than all the rest of an update.
        lines = [
            f'{{"step":{step},"tag":{_quote(tag)},'
            f'"value":{repr(value) if math.isfinite(value) else _not_finite(value)},'
            f'"wall_time":{wall_time:.6f},"epoch":{"null" if epoch is None else epoch}}}\n'
            for step, tag, value, wall_time, epoch in points
        ]
        append(self.path, "".join(lines).encode())

    def _make_folder(self) -> None:
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if self._in_own_folder and not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")

    def __repr__(self) -> str:
        return f"JournalSink({str(self.path)!r})"


def _not_finite(value: float) -> str:
    return "null" if math.isnan(value) else f'"{json.dumps(value)}"'


def _mend_last_line(path: Path) -> None:
    """Remove the half line that a killed run left, or it would swallow the next one."""
    if not path.is_file():
        return
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _MAX_LINE_BYTES))
        tail = file.read().rpartition(b"\n")[2]
        if not tail:
            return
        if _parse(tail.decode("utf-8-sig", errors="replace")):
            file.write(b"\n")
        elif _may_begin_a_line(tail) or not tail.strip(b"\0 \t\r"):
            file.truncate(size - len(tail))
        else:
            raise Refused(f"{path} holds something other than a journal")


def read_journal(path: Path) -> Iterator[Point]:
    """The points in the order of writing. A damaged line costs that line only."""
    found, damaged, first_damaged = False, 0, 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), ""), 1):
            if point := _parse(line):
                found = True
                yield point
            elif line.strip():
                is_torn = not line.endswith("\n") and _may_begin_a_line(line.encode())
                if not found and not is_torn:
                    raise ValueError(
                        f"{path}, line {number}: not a journal; expected UTF-8 lines such as "
                        '{"step":0,"tag":"learning_rate","value":0.1,"wall_time":0,"epoch":0}'
                    )
                damaged, first_damaged = damaged + 1, first_damaged or number
    if damaged:
        log.warning("%s: skipped %d damaged line(s), first line %d", path, damaged, first_damaged)


def _may_begin_a_line(text: bytes) -> bool:
    return _LINE_START.startswith(text[: len(_LINE_START)])


def _parse(line: str) -> Point | None:
    try:
        row = json.loads(line)
        step, tag, value, epoch = row["step"], row["tag"], row["value"], row.get("epoch")
        if step == int(step) and type(tag) is str:  # pandas may have saved a count as 3.0
            step, epoch = int(step), None if epoch is None else int(epoch)
            value = math.nan if value is None else float(value)
            return Point(step, tag, value, float(row.get("wall_time", 0)), epoch)
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        pass
    return None
