"""Reads a TensorBoard run: lrlog's series, or any tool's."""

import itertools
import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from lrlog.common.tags import belongs_to
from lrlog.integrations.tensorboard import events
from lrlog.integrations.tensorboard.folders import folder_at
from lrlog.integrations.tensorboard.records import unframe
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable

SUFFIX, PLAN_SUFFIX = ".lrlog", ".lrlog-plan"  # end the names of the files that lrlog writes
SCHEME = "tensorboard:"


class TensorBoardRun(Readable):
    """A folder of event files, or one such file."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        events.event_class()  # a missing package or driver raises here, not at the first use
        self.log_dir = folder_at(log_dir).location

    def read(self, tags: Container[str] | None = None) -> Iterator[Point]:
        for name, records in self._files():
            prefixes: set[str] = set()  # that lrlog wrote through the program's own writer
            for item in events.decode(records):
                if not isinstance(item, tuple):
                    prefixes.update([item["tag"]] * (events.UNMARKED in item))
                    continue
                point, is_marked = item
                if tags is not None:
                    yield from [point] if point.tag in tags else ()
                elif is_marked:
                    yield point._replace(tag=point.tag.removeprefix(events.PREFIX))
                elif name.endswith(SUFFIX) or any(belongs_to(it, point.tag) for it in prefixes):
                    yield point

    def read_settings(self) -> Iterator[StoredSettings]:
        return self._settings_within(None)

    def read_plan(self) -> Iterator[Point]:
        files = TensorBoardRun(f"{self.log_dir}/plan")._files()
        items = (item for _, records in files for item in events.decode(records))
        return (item[0] for item in items if isinstance(item, tuple))

    def run_address(self) -> str:
        return f"{SCHEME}{self.log_dir}"

    @classmethod
    def at(cls, address: str) -> list["TensorBoardRun"]:
        folder = folder_at(address.removeprefix(SCHEME))
        if isinstance(folder.location, Path) and _is_event_file(folder.location):
            return [cls(folder.location)]
        # A plan is a run only where its own folder is named.
        paths = (it for it in folder.tree() if "/" not in it or not it.endswith(PLAN_SUFFIX))
        runs = {path.rpartition("/")[0] for path in paths}
        return [cls(f"{folder.location}/{run}") for run in sorted(runs)]

    def _settings_within(self, count: int | None) -> Iterator[StoredSettings]:
        """Among the first `count` records of each file."""
        marker = events.SETTINGS_TAG.encode()
        firsts = (it for _, records in self._files() for it in itertools.islice(records, count))
        items = events.decode(record for record in firsts if marker in record)
        return (item for item in items if not isinstance(item, tuple))

    def _files(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each one's name and records. Within a second, a process's tenth follows its ninth."""
        folder = folder_at(self.log_dir)
        for name in sorted(folder.files(), key=_with_padded_numbers):
            with folder.open(name) as file:
                yield name, unframe(file)


def _with_padded_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _is_event_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return next(unframe(file), None) is not None
