"""Appends lines to a journal file.

Each line of a journal is one point, so that it opens as a table. Settings and plans therefore wait
for a point, and go on its line as one more field.
"""

import contextlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from lrlog.common.messages import Warnings
from lrlog.points import Point, StoredSettings
from lrlog.readers.journal import MAX_LINE_BYTES, Line, may_begin_a_line, parse
from lrlog.sinks.base import Refused
from lrlog.sinks.files import append

_encode = msgspec.json.Encoder().encode_lines


class JournalWriter:
    """One logger's additions to a journal.

    Args:
        path: The file.
        hides_folder_from_git: Whether to put a `.gitignore` into the folder if that is new.
    """

    def __init__(self, path: Path, hides_folder_from_git: bool) -> None:
        self._path = path
        self._hides_folder_from_git = hides_folder_from_git
        self._waiting_settings: list[StoredSettings] = []
        self._waiting_plans: dict[str, list[tuple[int, float]]] = {}
        self._latest_lines: dict[str, Line] = {}  # By tag.
        self._last_line: Line | None = None
        self._last_data = b""
        self._size: int | None = None  # The file's size as this writer left it.
        self._has_other_writer = False
        self._warnings = Warnings()

    def add_settings(self, settings: StoredSettings) -> None:
        """Keep settings for the next line. They replace any waiting ones of the same attempt."""
        earlier = [other for other in self._waiting_settings if not _replaces(settings, other)]
        self._waiting_settings = [*earlier, settings]

    def add_plan(self, points: Sequence[Point]) -> None:
        """Keep each series' planned curve for that series' next line."""
        for point in points:
            self._waiting_plans.setdefault(point.tag, []).append((point.step, point.value))

    def add_points(self, points: Sequence[Point]) -> None:
        """Append a line for each point, or none of them if that fails."""
        self._append([_as_line(point) for point in points])

    def finish(self) -> None:
        """Store the settings and plans that came after their last point.

        They are added to that point's line in the file. Where that is not safe, as when another
        logger writes to the file too, they go on a copy of the line.
        """
        if self._last_line is None:
            return
        self._add_plans_in_place()
        self._add_settings_in_place(self._last_line)

        lines = [line for tag, line in self._latest_lines.items() if tag in self._waiting_plans]
        while len(lines) < len(self._waiting_settings):  # A line holds one set of settings.
            lines.append(self._last_line)
        if lines:
            self._append([_with_point_only(line) for line in lines])

    def _add_plans_in_place(self) -> None:
        for tag in [tag for tag in self._waiting_plans if tag in self._latest_lines]:
            line = self._latest_lines[tag]
            if line.plan is msgspec.UNSET and self._rewrite(line, plan=self._waiting_plans[tag]):
                del self._waiting_plans[tag]

    def _add_settings_in_place(self, line: Line) -> None:
        if not self._waiting_settings:
            return
        settings = self._waiting_settings[0]
        stored = line.settings
        has_room = stored is msgspec.UNSET or _replaces(settings, json.loads(bytes(stored)))
        if has_room and self._rewrite(line, settings=_as_raw(settings)):
            del self._waiting_settings[0]

    def _append(self, lines: list[Line]) -> None:
        """Put the waiting settings and plans on these lines, and add the lines to the file."""
        if self._size is None or not self._path.exists():
            self._prepare_file()
        for line, settings in zip(lines, self._waiting_settings, strict=False):
            line.settings = _as_raw(settings)
        plans = dict(self._waiting_plans)
        if plans:
            for line in lines:
                line.plan = plans.pop(line.tag, msgspec.UNSET)
        data = _encode(lines)
        size_before = append(self._path, data)

        # Nothing is forgotten until now, so that a failed append can be repeated.
        self._waiting_settings = self._waiting_settings[len(lines) :]
        self._waiting_plans = plans
        for line in lines:
            self._latest_lines[line.tag] = line
        if self._size is not None and size_before > self._size:
            self._has_other_writer = True
            with contextlib.suppress(OSError):  # To raise now would have the lines written again.
                self._warn_if_blended(range(self._size, size_before))
        self._size = size_before + len(data)
        self._last_line = lines[-1] if lines else self._last_line
        self._last_data = data

    def _rewrite(self, line: Line, **changes: object) -> bool:
        """Change fields of a line near the end of the file, and return whether that was done."""
        old_line = _encode([line])
        new_line = _encode([msgspec.structs.replace(line, **changes)])
        with contextlib.suppress(OSError), self._path.open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            start = file.seek(max(0, size - MAX_LINE_BYTES))
            before, found, after = file.readall().rpartition(old_line)
            if self._has_other_writer or size != self._size or not found:
                return False
            # The file grows first, so that a full disk fails before any line is touched.
            growth = len(new_line) - len(old_line)
            append(self._path, b"\n" * growth)
            file.seek(start + len(before))
            file.write(new_line + after)
            self._size = file.truncate(size + growth)
            for name, value in changes.items():
                setattr(line, name, value)
            return True
        return False

    def _prepare_file(self) -> None:
        if self._size is not None:
            self._warnings.once("%s was deleted, and begins again with the next point.", self._path)
            self._size = None
        folder = self._path.parent
        folder.mkdir(parents=True, exist_ok=True)
        if self._hides_folder_from_git and not any(folder.iterdir()):
            (folder / ".gitignore").write_text("*\n")
        _mend_last_line(self._path)

    def _warn_if_blended(self, added_bytes: range) -> None:
        """Warn if what was added since this writer's last append has one of its series."""
        with self._path.open("rb") as file:
            file.seek(added_bytes.start)
            added = file.read(min(len(added_bytes), MAX_LINE_BYTES))
        own_tags = [b'"tag":%b,' % msgspec.json.encode(tag) for tag in self._latest_lines]
        with_own_tag = (line for line in added.splitlines() if any(tag in line for tag in own_tags))
        # If two writers appended at the same moment, some of these lines are this writer's own.
        if any(line not in self._last_data for line in with_own_tag):
            self._warnings.once(
                "Another logger writes the same series to %s, so the two curves will blend. Give "
                "each its own journal= or tag=.",
                self._path,
            )


def _as_line(point: Point) -> Line:
    line = Line(*point)
    if math.isinf(point.value):  # JSON has no such number.
        line.value = "Infinity" if point.value > 0 else "-Infinity"
    return line


def _with_point_only(line: Line) -> Line:
    """Return a copy of the line without its settings and its plan."""
    return Line(*msgspec.structs.astuple(line)[: len(Point._fields)])


def _as_raw(settings: StoredSettings) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(settings, separators=(",", ":")))


def _replaces(settings: StoredSettings, earlier: StoredSettings) -> bool:
    """Return whether both are for the same attempt of the same logger."""
    return all(settings.get(key) == earlier.get(key) for key in ("tag", "first_step", "began"))


def _mend_last_line(path: Path) -> None:
    """Remove the half line that a killed run left, or it would swallow the next one."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - MAX_LINE_BYTES))
        _, _, tail = file.read().rpartition(b"\n")
    if not tail:
        return
    text = tail.decode("utf-8-sig", errors="replace")
    if parse(text):
        append(path, b"\n")
    elif may_begin_a_line(text) or not tail.strip(b"\0 \t\r"):
        os.truncate(path, size - len(tail))
    else:
        raise Refused(f"{path} holds something other than a journal.")
