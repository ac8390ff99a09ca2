"""Reads lrlog's journal, a JSON Lines file with one point a line. See docs/trackers.md."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec

from lrlog.analysis.curves import batches, gather
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.arguments import numeric
from lrlog.common.paths import local_path
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Progress, Tags
from lrlog.readers.log_file import LogFile, head_of, open_text

MAX_LINE_BYTES = 1 << 20

_CHUNK_CHARACTERS = MAX_LINE_BYTES // 2  # Some thousand lines, which are decoded in one call.
_LINE_START = '{"step":'
_LINES_SAMPLED = 10  # This many lines after a damaged first line show whether it is a journal.

_Step = Annotated[int, msgspec.Meta(gt=-(2**63), le=2**63 - 1)]
_Value = float | Literal["Infinity", "-Infinity"] | None  # JSON has no infinity, and NaN is null.


class Line(msgspec.Struct, gc=False):
    """A line of the journal: the fields of a `Point`, and on some lines settings or a plan."""

    step: _Step
    tag: str
    value: _Value
    wall_time: float = 0.0
    epoch: int | None = None
    settings: Any = msgspec.UNSET
    plan: Sequence[tuple[_Step, _Value]] | msgspec.UnsetType | None = msgspec.UNSET


_decode_lines = msgspec.json.Decoder(Line).decode_lines


class JournalFile(LogFile):
    """A journal. A damaged line costs that line only, even if it is the first."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Recognise a journal by its first line or, if that is damaged, by the next lines."""
        first, *following = head.lstrip().split("\n", _LINES_SAMPLED + 1)
        if parse(first):
            return True
        if not following:
            return _is_unfinished_line(first)
        sample = [text for text in following[:_LINES_SAMPLED] if text.strip()]
        intact = sum(map(_has_every_field, sample))
        return intact > 0 and intact >= len(sample) / 2

    @classmethod
    def at(cls, address: str) -> list["JournalFile"]:
        """Return the journal at `address`, or the journals among a folder's `.jsonl` files."""
        path = local_path(address)
        if path is None:
            return []
        files = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
        return [cls(file) for file in files if file.is_file() and cls.is_form_of(head_of(file))]

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """Read the points, the settings and the plan in a single pass over the file."""
        lines_with_extras: list[Line] = []

        def wanted_points(lines: list[Line]) -> list[tuple[Any, ...]]:
            lines_with_extras.extend([line for line in lines if line.settings or line.plan])
            if tags is not None:
                lines = [line for line in lines if line.tag in tags]
            # A line begins with the fields of a point, in the order that `gather` expects.
            return list(map(msgspec.structs.astuple, lines))

        written = gather(map(wanted_points, progress(self._chunks())))
        settings = [Settings.from_dict(stored) for stored in _settings_in(lines_with_extras)]
        plan = gather(batches(_plan_in(lines_with_extras)))
        return RunLog.of(written, settings, plan)

    def read(self, tags: Tags = None) -> Iterator[Point]:
        """Yield the point of each intact line."""
        for lines in self._chunks():
            for line in lines:
                if tags is None or line.tag in tags:
                    value = _as_float(line.value)
                    yield Point(line.step, line.tag, value, line.wall_time, line.epoch)

    def read_settings(self) -> Iterator[StoredSettings]:
        """Yield the settings, which share a line with a point."""
        return _settings_in(self._lines_containing('"settings"'))

    def read_plan(self) -> Iterator[Point]:
        """Yield the planned points, which share a line with a point of their series."""
        return _plan_in(self._lines_containing('"plan"'))

    def _lines_containing(self, field: str) -> Iterator[Line]:
        with open_text(self.path) as file:
            while text := file.readline(MAX_LINE_BYTES):
                line = parse(text) if field in text else None
                if line:
                    yield line

    def _chunks(self) -> Iterator[list[Line]]:
        """Yield the intact lines in chunks, and then warn of the damaged ones."""
        damaged: list[int] = []
        first_number = 1
        with open_text(self.path) as file:
            while chunk := file.read(_CHUNK_CHARACTERS) + file.readline(MAX_LINE_BYTES):
                try:
                    lines = _decode_lines(chunk)
                except (ValueError, msgspec.DecodeError, RecursionError):
                    lines, damaged_in_chunk = _parse_each_line(chunk, first_number)
                    damaged += damaged_in_chunk
                yield lines
                first_number += chunk.count("\n")
        self._warn_of_damage(damaged)


def parse(text: str) -> Line | None:
    """Parse one line, or return None if it is damaged.

    This is more lenient than the decoder of chunks, because pandas may save a step as 3.0.
    """
    try:
        return msgspec.convert(json.loads(text), Line, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None


def may_begin_a_line(text: str) -> bool:
    """Return whether `text` could be what a killed run left of a journal's line."""
    return _LINE_START.startswith(text[: len(_LINE_START)])


def _is_unfinished_line(text: str) -> bool:
    """Return whether `text` is a part of a journal's line, and not of another tool's JSON."""
    expected = _LINE_START + '0,"tag":'
    with_step_0 = re.sub(r"-?\d+", "0", text, count=1)
    return expected.startswith(with_step_0[: len(expected)]) and not text.endswith("}")


def _has_every_field(text: str) -> bool:
    """Return whether `text` is a line as lrlog writes it.

    Another tool's line may well have a step, a tag and a value, but not the other fields too.
    """
    return parse(text) is not None and all(f'"{field}"' in text for field in Point._fields)


def _parse_each_line(chunk: str, first_number: int) -> tuple[list[Line], list[int]]:
    """Return the intact lines of a chunk, and the numbers of its damaged lines."""
    intact = []
    damaged = []
    for number, text in enumerate(chunk.split("\n"), first_number):
        if line := parse(text):
            intact.append(line)
        elif text.strip():
            damaged.append(number)
    return intact, damaged


def _settings_in(lines: Iterable[Line]) -> Iterator[StoredSettings]:
    for line in lines:
        if isinstance(line.settings, dict):
            stored = line.settings.items()
            yield {key: value if key == "tag" else numeric(value) for key, value in stored}


def _plan_in(lines: Iterable[Line]) -> Iterator[Point]:
    for line in lines:
        for step, value in line.plan or ():
            yield Point(step, line.tag, _as_float(value), line.wall_time, None)


def _as_float(value: _Value) -> float:
    return math.nan if value is None else float(value)
