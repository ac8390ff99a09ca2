"""Points and settings as TensorBoard's events."""

import functools
import json
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lrlog.analysis.findings import messages_in
from lrlog.common.packages import require
from lrlog.integrations.tensorboard.records import frame
from lrlog.points import Point, StoredSettings

SETTINGS_TAG = "lrlog/settings"
PREFIX = "lrlog/"  # of our tags, in a run where the user has taken them
UNMARKED = "unmarked"  # in settings that were read
_FINDING = "lrlog/finding/"
_MARK = "lrlog"  # on our points in another's file, in a field that TensorBoard no longer reads


@functools.cache
def event_class() -> Any:
    return require("tensorboard.compat.proto.event_pb2", "tensorboard").Event


def encode_points(
    points: Sequence[Point], latest: dict[str, float], unseen: float, is_marked: bool
) -> bytes:
    """Brings `latest`, each tag's latest step, up to date. `unseen` is for one that it lacks."""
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
        scalar = {"tag": tag, "node_name": _MARK * is_marked, "simple_value": value}
        event = event_class()(wall_time=wall_time, step=step, summary={"value": [scalar]})
        records.append(event.SerializeToString())
    if purging:
        records.append(_version(2))
    return frame(records)


def encode_start() -> bytes:
    return frame([_version(2)])


def encode_settings(settings: StoredSettings) -> bytes:
    values = [
        {
            "tag": tag,
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": "DT_STRING", "string_val": [text.encode(errors="replace")]},
        }
        for tag, text in texts_of(settings).items()
    ]
    return frame([_record(step=settings["first_step"], summary={"value": values})])


def texts_of(settings: StoredSettings) -> dict[str, str]:
    """By tag. TensorBoard shows text as Markdown, where what is indented stays as it is."""
    texts = {SETTINGS_TAG: json.dumps(settings, indent=2)}
    texts |= {_FINDING + code: textwrap.fill(it) for code, it in messages_in(settings).items()}
    return {tag: textwrap.indent(text, "    ") for tag, text in texts.items()}


def decode(records: Iterable[bytes]) -> Iterator[tuple[Point, bool] | StoredSettings]:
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
