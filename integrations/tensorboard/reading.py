"""Reads a TensorBoard run: lrlog's series, or any tool's."""

import itertools
import json
import os
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from lrlog.common.credentials import redact
from lrlog.common.packages import require
from lrlog.common.tags import SHARED_PREFIX, belongs_to
from lrlog.integrations.tensorboard.events import EXACT_MARK, MARK, SETTINGS_TAG, event_class
from lrlog.integrations.tensorboard.folders import (
    PLAN_SUFFIX,
    SUFFIX,
    LocalFolder,
    folder_at,
    writing_order,
)
from lrlog.integrations.tensorboard.records import read_length, unframe
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary

SCHEME = "tensorboard:"
PLAN_FOLDER = "plan"

# Up to version 0.3, lrlog called `add_scalar` and `add_text` on a given `SummaryWriter`. Its points
# there have no mark, and its settings have this tag.
_SETTINGS_TAG_OF_ADD_TEXT = f"{SETTINGS_TAG}/text_summary"

_Item = TypeVar("_Item")


class Scalar(NamedTuple):
    """A number in an event file.

    Attributes:
        point: The number, with the key that TensorBoard shows as its tag.
        lrlog_tag: The tag of its series if lrlog wrote it, and None if another tool did.
    """

    point: Point
    lrlog_tag: str | None


class TensorBoardRun(Readable):
    """A folder of event files, or one such file."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        event_class()  # A missing package is to raise here, and not at the first use.
        folder = folder_at(log_dir)
        folder.check_driver()
        self.log_dir = folder.location

    def read(self, tags: Container[str] | None = None) -> Iterator[Point]:
        """Yield lrlog's series, and then any other tool's that `tags` names and lrlog lacks."""
        lrlog_tags = set()
        for point, tag in self._parse_files(_scalars_from_first_mark):
            if tag is not None and (tags is None or tag in tags):
                lrlog_tags.add(tag)
                yield point if tag == point.tag else point._replace(tag=tag)
        if tags is None:
            return
        for point in self._parse_files(_other_tools_points):
            if point.tag in tags and point.tag not in lrlog_tags:
                yield point

    def scalars(self) -> Iterator[Scalar]:
        """Yield every tool's numbers, in the order of writing."""
        return self._parse_files(_scalars)

    def read_settings(self) -> Iterator[StoredSettings]:
        """Yield the settings in all of the files."""
        return self.settings_within(None)

    def settings_within(self, record_count: int | None) -> Iterator[StoredSettings]:
        """Yield the settings among the first `record_count` records of each file."""
        return self._parse_files(
            lambda name, records: _settings(itertools.islice(records, record_count))
        )

    def read_plan(self) -> Iterator[Point]:
        """Yield the points of the run in the subfolder `plan`."""
        return TensorBoardRun(f"{self.log_dir}/{PLAN_FOLDER}").read()

    def run_address(self) -> str:
        """Return `tensorboard:` and the folder."""
        return f"{SCHEME}{self.log_dir}"

    @classmethod
    def at(cls, address: str) -> list["TensorBoardRun"]:
        """Return the run of an event file, or a run for each folder that has event files."""
        folder = folder_at(address.removeprefix(SCHEME))
        if isinstance(folder, LocalFolder) and _is_event_file(folder.location):
            return [cls(folder.location)]
        subfolders = set()
        for path in folder.nested_files():
            subfolder = path.rpartition("/")[0]
            # A plan counts as a run only if the address names the plan's folder itself.
            if not (subfolder and path.endswith(PLAN_SUFFIX)):
                subfolders.add(subfolder)
        return [cls(f"{folder.location}/{subfolder}") for subfolder in sorted(subfolders)]

    def _parse_files(
        self, parse: Callable[[str, Iterator[bytes]], Iterable[_Item]]
    ) -> Iterator[_Item]:
        """Yield what `parse` makes of each file's name and records, in the order of writing."""
        if isinstance(self.log_dir, Path) and self.log_dir.is_file():
            folder = folder_at(self.log_dir.parent)
            sizes = {self.log_dir.name: self.log_dir.stat().st_size}
        else:
            folder = folder_at(self.log_dir)
            sizes = folder.file_sizes()
        event_class()  # This names the extra to install if protobuf is missing.
        decode_error = require("google.protobuf.message").DecodeError
        for name in sorted(sizes, key=writing_order):
            with folder.open(name) as file:
                try:
                    yield from parse(name, unframe(file, sizes[name]))
                except (ValueError, decode_error) as error:
                    path = redact(f"{folder.location}/{name}")
                    reason = str(error).rstrip(".")
                    raise ValueError(
                        f"The event file {path} is damaged. {reason}. Move it out of its folder "
                        "to read the other files there."
                    ) from error


def _is_event_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return read_length(file) is not None


def _is_own_file(name: str) -> bool:
    return name.endswith((SUFFIX, PLAN_SUFFIX))


def _scalars_from_first_mark(name: str, records: Iterator[bytes]) -> Iterator[Scalar]:
    """Yield a file's numbers, but skip the records before the first that mentions lrlog.

    A search for the word is far quicker than parsing, and another tool's file never has it.
    """
    if not _is_own_file(name):
        word = MARK.encode()
        records = itertools.dropwhile(lambda record: word not in record, records)
    return _scalars(name, records)


def _other_tools_points(name: str, records: Iterator[bytes]) -> Iterator[Point]:
    if not _is_own_file(name):
        yield from (point for point, tag in _scalars(name, records) if tag is None)


def _scalars(name: str, records: Iterator[bytes]) -> Iterator[Scalar]:
    """Yield the numbers in a file, and tell for each whether lrlog wrote it."""
    is_own_file = _is_own_file(name)
    unmarked_loggers: set[str] = set()  # The `tag` of each logger that wrote with `add_scalar`.
    for event in map(event_class().FromString, records):
        for value in event.summary.value:
            key = value.tag
            number = _number_in(value)
            if number is None:
                if key == _SETTINGS_TAG_OF_ADD_TEXT:
                    unmarked_loggers.add(_parse_settings(value)["tag"])
                continue
            mark = value.node_name
            if mark == MARK:
                tag = key.removeprefix(SHARED_PREFIX)
            elif mark == EXACT_MARK or is_own_file or _belongs_to_any(unmarked_loggers, key):
                tag = key
            else:
                tag = None
            yield Scalar(Point(event.step, key, number, event.wall_time, None), tag)


def _belongs_to_any(logger_tags: Iterable[str], key: str) -> bool:
    return any(belongs_to(logger_tag, key) for logger_tag in logger_tags)


def _number_in(value: "Summary.Value") -> float | None:
    """Return the number in a value, or None for text, an image and the like."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if not value.HasField("tensor") or value.tag.startswith(SETTINGS_TAG):
        return None
    # `tf.summary.scalar` writes a tensor of one element.
    array = require("tensorboard.util.tensor_util", "tensorboard").make_ndarray(value.tensor)
    is_number = array.size == 1 and array.dtype.kind in "fiu"
    return float(array.item()) if is_number else None


def _settings(records: Iterable[bytes]) -> Iterator[StoredSettings]:
    encoded_tag = SETTINGS_TAG.encode()
    for record in records:
        if encoded_tag not in record:  # This spares parsing the points.
            continue
        for value in event_class().FromString(record).summary.value:
            if value.tag in (SETTINGS_TAG, _SETTINGS_TAG_OF_ADD_TEXT):
                yield _parse_settings(value)


def _parse_settings(value: "Summary.Value") -> StoredSettings:
    settings: StoredSettings = json.loads(b"".join(value.tensor.string_val))
    return settings
