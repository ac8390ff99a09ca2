"""Points and settings as TensorBoard's events."""

import functools
import json
import operator
import textwrap
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lrlog.analysis.findings import messages_in
from lrlog.common.packages import require
from lrlog.integrations.tensorboard.records import as_bytes, frame
from lrlog.points import TAGS, Point, PointArray, Settings

SETTINGS_TAG = "lrlog/settings"
PREFIX = "lrlog/"  # of our tags, in a run where the user has taken them
UNMARKED = "unmarked"  # in settings that were read
_FINDING = "lrlog/finding/"
_MARK = "lrlog"  # on our points in another's file, in a field that TensorBoard no longer reads
_WALL_TIME, _STEP = b"\x09\x10"  # the keys of these fields of an event


@functools.cache
def event_class() -> Any:
    return require("tensorboard.compat.proto.event_pb2", "tensorboard").Event


def encode_points(
    points: PointArray, latest: dict[int, float], unseen: float, is_marked: bool
) -> bytes:
    """Brings `latest`, each tag's latest step, up to date. `unseen` is for one that it lacks."""
    steps, tags = points["step"].tolist(), points["tag"].tolist()
    records: list[bytes] = []
    purging = False
    for step, tag, scalar in zip(steps, tags, _scalars(points, is_marked), strict=True):
        # TensorBoard's server drops a tag's stale points when its step goes back. The Python
        # readers do so only in a file of version 1, and only for a step below the last one
        # they saw. (SessionLog.START would drop the user's other series too.)
        if (step <= latest.get(tag, unseen)) != purging:
            purging = not purging
            records.append(_version(1 if purging else 2))
        if purging:
            records.append(_record(step=step + 1, summary={}))
        latest[tag] = step
        records.append(scalar)
    if purging:
        records.append(_version(2))
    return frame(records)


def _scalars(points: PointArray, is_marked: bool) -> Iterator[bytes]:
    """An event for each. protobuf would take four times as long, as it makes one at a time.

    A message is its fields, one after another, and a varint may be longer than it has to be.
    """
    steps, tags = points["step"].astype(np.uint64), points["tag"].tolist()
    shifts = np.arange(0, int(steps.max(initial=0)).bit_length() + 1, 7, dtype=np.uint64)
    heads = np.empty(len(points), f"u1, <f8, u1, ({len(shifts)},)u1")
    heads["f0"], heads["f1"], heads["f2"] = _WALL_TIME, points["wall_time"], _STEP
    heads["f3"] = steps[:, None] >> shifts & 0x7F
    heads["f3"][:, :-1] |= 0x80
    with np.errstate(over="ignore"):
        values = as_bytes(points["value"].astype("<f4"))
    around = {number: _around_value(TAGS[number], is_marked) for number in set(tags)}
    summaries = map(bytes.join, values, map(around.__getitem__, tags))
    return map(operator.add, as_bytes(heads), summaries)


@functools.lru_cache(maxsize=10_000)
def _around_value(tag: str, is_marked: bool) -> list[bytes]:
    """An event's summary of one scalar: its bytes before the number, and those after."""
    scalar = {"tag": tag, "node_name": _MARK * is_marked, "simple_value": 1.0}
    summary: bytes = event_class()(summary={"value": [scalar]}).SerializeToString()
    return summary.rsplit(np.array(1, "<f4").tobytes(), 1)


def encode_start() -> bytes:
    return frame([_version(2)])


def encode_settings(settings: Settings) -> bytes:
    values = [
        {
            "tag": tag,
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": "DT_STRING", "string_val": [text.encode(errors="replace")]},
        }
        for tag, text in texts_of(settings).items()
    ]
    return frame([_record(step=settings["first_step"], summary={"value": values})])


def texts_of(settings: Settings) -> dict[str, str]:
    """By tag. TensorBoard shows text as Markdown, where what is indented stays as it is."""
    texts = {SETTINGS_TAG: json.dumps(settings, indent=2)}
    texts |= {_FINDING + code: textwrap.fill(it) for code, it in messages_in(settings).items()}
    return {tag: textwrap.indent(text, "    ") for tag, text in texts.items()}


def decode(records: Iterable[bytes]) -> Iterator[tuple[Point, bool] | Settings]:
    """Every tool's scalars, each with whether it is marked as ours; and lrlog's settings."""
    parse = event_class().FromString
    for event in map(parse, records):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                point = Point(event.step, value.tag, value.simple_value, event.wall_time, None)
                yield point, value.node_name == _MARK
            elif value.tag.startswith(SETTINGS_TAG):  # a SummaryWriter adds to the tag
                # Points that went through `add_scalar` have no mark.
                unmarked = {} if value.tag == SETTINGS_TAG else {UNMARKED: True}
                yield json.loads(value.tensor.string_val[0]) | unmarked
            elif value.HasField("tensor"):  # as tf.summary.scalar writes it
                array = require("tensorboard.util.tensor_util").make_ndarray(value.tensor)
                if array.size == 1 and array.dtype.kind in "fiu":
                    number = float(array.item())
                    yield Point(event.step, value.tag, number, event.wall_time, None), False


def _version(number: int) -> bytes:
    return _record(file_version=f"brain.Event:{number}")


def _record(**fields: Any) -> bytes:
    return bytes(event_class()(wall_time=time.time(), **fields).SerializeToString())
