"""lrlog's journal: a JSON Lines file with one point a line. docs/trackers.md has the format."""

import json
import math
from collections.abc import Iterable, Iterator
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

_LINE_START = '{"step":'


class Line(msgspec.Struct, gc=False):
    step: Annotated[int, msgspec.Meta(gt=-(2**63), le=2**63 - 1)]
    tag: str
    value: float | Literal["Infinity", "-Infinity"] | None
    wall_time: float = 0.0
    epoch: int | None = None
    settings: Any = msgspec.UNSET
    plan: Any = msgspec.UNSET


_decode_lines = msgspec.json.Decoder(Line).decode_lines


class JournalFile(LogFile):
    """A damaged line costs that line only."""

    order = 0

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        first, ending, _ = head.lstrip().partition("\n")
        is_torn = may_begin_a_line(first) and not (ending or first.endswith("}"))
        return is_torn or bool(parse(first))

    @classmethod
    def at(cls, address: str) -> list["JournalFile"]:
        """In a folder, those among the `.jsonl` files."""
        if (path := local_path(address)) is None:
            return []
        files = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
        return [cls(file) for file in files if file.is_file() and cls.is_form_of(head_of(file))]

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        special: list[Line] = []

        def wanted(lines: list[Line]) -> list[tuple[Any, ...]]:
            special.extend([line for line in lines if line.settings or line.plan])
            own = lines if tags is None else [line for line in lines if line.tag in tags]
            return list(map(msgspec.structs.astuple, own))

        written = gather(map(wanted, progress(self._chunks())))
        settings = list(map(Settings.from_dict, _settings(special)))
        return RunLog.of(written, settings, gather(batches(_plan(special))))

    def read(self, tags: Tags = None) -> Iterator[Point]:
        for it in (line for lines in self._chunks() for line in lines):
            if tags is None or it.tag in tags:
                value = math.nan if it.value is None else float(it.value)
                yield Point(it.step, it.tag, value, it.wall_time, it.epoch)

    def read_settings(self) -> Iterator[StoredSettings]:
        return _settings(self._lines_with('"settings"'))

    def read_plan(self) -> Iterator[Point]:
        return _plan(self._lines_with('"plan"'))

    def _lines_with(self, field: str) -> Iterator[Line]:
        with open_text(self.path) as file:
            lines = iter(lambda: file.readline(MAX_LINE_BYTES), "")
            yield from filter(None, (parse(line) for line in lines if field in line))

    def _chunks(self) -> Iterator[list[Line]]:
        damaged: list[int] = []
        first = 1
        with open_text(self.path) as file:
            while text := file.read(MAX_LINE_BYTES // 2) + file.readline(MAX_LINE_BYTES):
                try:
                    yield _decode_lines(text)
                except (ValueError, msgspec.DecodeError, RecursionError):
                    lines = {
                        n: parse(it) for n, it in enumerate(text.split("\n"), first) if it.strip()
                    }
                    damaged += [number for number, line in lines.items() if line is None]
                    yield list(filter(None, lines.values()))
                first += text.count("\n")
        self._warn_of_damage(damaged)


def parse(text: str) -> Line | None:
    """More leniently: pandas may have saved a count as 3.0."""
    try:
        return msgspec.convert(json.loads(text), Line, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError):
        return None


def may_begin_a_line(text: str) -> bool:
    return _LINE_START.startswith(text[: len(_LINE_START)])


def _settings(lines: Iterable[Line]) -> Iterator[StoredSettings]:
    for own in (line.settings for line in lines if isinstance(line.settings, dict)):
        yield {key: value if key == "tag" else numeric(value) for key, value in own.items()}


def _plan(lines: Iterable[Line]) -> Iterator[Point]:
    plans = (line for line in lines if isinstance(line.plan, list))
    return (
        Point(step, it.tag, value, it.wall_time, None) for it in plans for step, value in it.plan
    )
