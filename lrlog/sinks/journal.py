"""Writes the journal."""

import json
import math
import os
import time
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import msgspec

from lrlog.common.messages import Warnings
from lrlog.common.paths import local_path
from lrlog.points import Point, StoredSettings
from lrlog.readers.journal import MAX_LINE_BYTES, JournalFile, Line, may_begin_a_line, parse
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Refused, Run, Sink
from lrlog.sinks.files import append, first_free

_encode_lines = msgspec.json.Encoder().encode_lines


def journal_folder() -> Path:
    return Path(os.environ.get("LRLOG_DIR") or "lrlog_runs").expanduser().absolute()


class JournalSink(Sink, JournalFile):
    """Appends to a journal. It also takes the arguments of `Sink`.

    Args:
        path: A local file; by default, a new one under `$LRLOG_DIR`. If the sink is used again for
            another model, that run gets a numbered file beside it.
    """

    is_charted = is_local = True
    batch_size = 20_000
    transient = ("_file",)
    _file: "_OpenJournal | None" = None
    _first_path: Path | None = None  # once it has had a run

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        self._in_own_folder = path is None
        if (local := _new_path() if path is None else local_path(path)) is None:
            raise ValueError(f"a journal is a local file, which {path!r} is not; give a path")
        self.path = local
        if os.path.isdir(self.path):  # noqa: PTH112  (Path.is_dir raises without permission)
            raise ValueError(f"the journal {self.path} is a folder; name a file such as run.jsonl")

    def open(self) -> None:
        self._file = None

    def begin_run(self, run: Run) -> None:
        if (first := self._first_path) and run.is_new_model and not self._file:
            numbered = first_free(lambda number: first.with_stem(f"{first.stem}-{number}"))
            self.path = _new_path() if self._in_own_folder else numbered
        self._first_path = first or self.path
        self._opened()

    def write(self, points: Sequence[Point]) -> None:
        self._opened().append(list(map(_as_line, points)))

    def write_settings(self, settings: StoredSettings) -> None:
        self._opened().settings.append(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        for point in points:
            self._opened().plans.setdefault(point.tag, []).append((point.step, point.value))

    def close(self) -> None:
        if self._file:
            self._file.finish()

    def _opened(self) -> "_OpenJournal":
        self._file = self._file or _OpenJournal(self.path, self._in_own_folder)
        return self._file

    def __repr__(self) -> str:
        return f"JournalSink({str(self.path)!r})"


class _OpenJournal:
    """The settings and the plans wait here for a point, on whose line they go as one more field."""

    def __init__(self, path: Path, hide_from_git: bool) -> None:
        self.settings: list[StoredSettings] = []
        self.plans: dict[str, list[tuple[int, float]]] = {}
        self._latest: dict[str, Line] = {}  # by tag
        self._path = path
        self._hide_from_git = hide_from_git
        self._size: int | None = None  # as it was left
        self._warn = Warnings()

    def append(self, lines: list[Line]) -> None:
        if self._size is None or not self._path.exists():
            self._prepare()
        plans = dict(self.plans)
        for line, settings in zip(lines, self.settings, strict=False):
            line.settings = msgspec.Raw(json.dumps(settings, separators=(",", ":")))
        for line in lines if plans else ():
            line.plan = plans.pop(line.tag, msgspec.UNSET)
        data = _encode_lines(lines)
        found = append(self._path, data)
        self.settings, self.plans = self.settings[len(lines) :], plans
        self._latest.update(zip(map(attrgetter("tag"), lines), lines, strict=True))
        left, self._size = self._size, found + len(data)
        if left is not None and found > left:
            self._warn_if_blended(left, found, {line.tag for line in lines})

    def finish(self) -> None:
        """What came after a series' last point goes on a copy of that point's line."""
        lines = [self._latest[tag] for tag in self.plans if tag in self._latest]
        lines += list(self._latest.values())[-1:] * (len(self.settings) - len(lines))
        if lines:
            self.append([Line(it.step, it.tag, it.value, it.wall_time, it.epoch) for it in lines])

    def _prepare(self) -> None:
        if self._size is not None:
            self._warn.once("%s was deleted, and begins again with the next point", self._path)
        folder, self._size = self._path.parent, None
        folder.mkdir(parents=True, exist_ok=True)
        if self._hide_from_git and not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        _mend_last_line(self._path)

    def _warn_if_blended(self, start: int, end: int, tags: set[str]) -> None:
        with self._path.open("rb") as file:
            file.seek(start)
            others = file.read(min(end - start, MAX_LINE_BYTES))
        if any(b'"tag":%b,' % msgspec.json.encode(tag) in others for tag in tags):
            self._warn.once(
                "another logger writes the same series to %s, so the two curves will blend; "
                "give each its own journal= or tag=",
                self._path,
            )


def _as_line(point: Point) -> Line:
    line = Line(*point)
    if math.isinf(point.value):  # JSON has no such number.
        line.value = "Infinity" if point.value > 0 else "-Infinity"
    return line


def _new_path() -> Path:
    return journal_folder() / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}.jsonl"


def _mend_last_line(path: Path) -> None:
    """Remove the half line that a killed run left, or it would swallow the next one."""
    if not path.is_file():
        return
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - MAX_LINE_BYTES))
        tail = file.read().rpartition(b"\n")[2]
        if not tail:
            return
        if parse(text := tail.decode("utf-8-sig", errors="replace")):
            file.write(b"\n")
        elif may_begin_a_line(text) or not tail.strip(b"\0 \t\r"):
            file.truncate(size - len(tail))
        else:
            raise Refused(f"{path} holds something other than a journal")
