"""Encodes points and settings as TensorBoard's events. A record is one serialized event."""

import functools
import json
import math
import sys
import textwrap
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lrlog.analysis.findings import messages_in
from lrlog.common.packages import require
from lrlog.common.tags import SHARED_PREFIX
from lrlog.points import Point, StoredSettings

if TYPE_CHECKING:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary

SETTINGS_TAG = "lrlog/settings"
_FINDING_PREFIX = "lrlog/finding/"

# A mark tells lrlog's points from the script's. It stands in the field `node_name`, which
# TensorBoard ignores in a value that has a tag.
MARK = "lrlog"  # To get the series' tag, a reader removes any prefix `lrlog/` from the key.
EXACT_MARK = "lrlog-exact"  # A reader keeps that prefix, because the user's `tag=` has it.

_CURRENT_VERSION = "brain.Event:2"
_PURGING_VERSION = "brain.Event:1"

TENSORBOARDX_EVENTS = "tensorboardX.proto.event_pb2"


@functools.cache
def event_class() -> "type[Event]":
    """Return TensorBoard's class `Event`, or the copy of it for a script with only tensorboardX."""
    try:
        module = require("tensorboard.compat.proto.event_pb2", "tensorboard")
    except ModuleNotFoundError:
        if TENSORBOARDX_EVENTS not in sys.modules:
            raise
        module = sys.modules[TENSORBOARDX_EVENTS]
    found: type[Event] = module.Event
    return found


@dataclass(slots=True)
class _Series:
    """What the encoder keeps for one tag.

    Attributes:
        event: An event that is filled in again for each point. A new one costs five times as much.
        scalar: The one value within `event`.
        last_step: The highest step at which TensorBoard may hold a point of this series.
    """

    event: "Event"
    scalar: "Summary.Value"
    last_step: float


class PointEncoder:
    """Encodes points so that both readers show only the latest attempt after a resume.

    The default server drops a series' stale points by itself when its step goes back. The Python
    reader does so only while it takes the file to be of version 1, and only for an event whose step
    is below that of the event before. So a point that goes back is written between two changes of
    version, and after an empty event with a higher step. The documented way, `SessionLog.START`,
    would drop the points of the user's series too.

    Args:
        key_of: Gives the key under which TensorBoard shows the series of a tag.

    Attributes:
        continues_run: Whether the folder may hold earlier points of a series, at any step.
    """

    def __init__(self, key_of: Callable[[str], str]) -> None:
        self.continues_run = False
        self._key_of = key_of
        self._series: dict[str, _Series] = {}

    def encode(self, points: Iterable[Point]) -> list[bytes]:
        """Return a record for each point, and those that drop stale points among them."""
        records = []
        is_purging = False
        for step, tag, value, wall_time, _ in points:
            series = self._series.get(tag) or self._add_series(tag)
            goes_back = step <= series.last_step
            if goes_back != is_purging:
                is_purging = goes_back
                version = _PURGING_VERSION if is_purging else _CURRENT_VERSION
                records.append(_record(file_version=version))
            if goes_back:
                records.append(_record(step=step + 1, summary={}))  # The empty event.
            series.last_step = step
            series.scalar.simple_value = value
            event = series.event
            event.step = step
            event.wall_time = wall_time
            records.append(event.SerializeToString())
        if is_purging:
            records.append(_record(file_version=_CURRENT_VERSION))
        return records

    def _add_series(self, tag: str) -> _Series:
        key = self._key_of(tag)
        prefix_belongs_to_tag = key == tag and tag.startswith(SHARED_PREFIX)
        mark = EXACT_MARK if prefix_belongs_to_tag else MARK
        event = event_class()()
        scalar = event.summary.value.add(tag=key, node_name=mark)
        self._series[tag] = _Series(event, scalar, math.inf if self.continues_run else -math.inf)
        return self._series[tag]


def encode_file_start() -> bytes:
    """Return the record that every event file begins with."""
    return _record(file_version=_CURRENT_VERSION)


def encode_settings(settings: StoredSettings) -> bytes:
    """Return a record that shows the settings, and each finding, on TensorBoard's Text tab."""
    values = [_text_value(SETTINGS_TAG, json.dumps(settings, indent=2))]
    for code, message in messages_in(settings).items():
        values.append(_text_value(_FINDING_PREFIX + code, textwrap.fill(message)))
    return _record(step=settings["first_step"], summary={"value": values})


def _text_value(tag: str, text: str) -> dict[str, object]:
    # TensorBoard renders text as Markdown, which leaves an indented block as it is.
    code_block = textwrap.indent(text, "    ")
    return {
        "tag": tag,
        "metadata": {"plugin_data": {"plugin_name": "text"}},
        "tensor": {"dtype": "DT_STRING", "string_val": [code_block.encode(errors="replace")]},
    }


def _record(**fields: object) -> bytes:
    return bytes(event_class()(wall_time=time.time(), **fields).SerializeToString())
