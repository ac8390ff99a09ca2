from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from lrlog.integrations.tensorboard.records import SUFFIX, unframe
from lrlog.messages import needs_extra
from lrlog.points import Point

with needs_extra("tensorboard"):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray


def read_folder(folder: Path, tags: Collection[str] | None) -> list[Point]:
    """The points of the run in `folder`, or of the one run below it that has any."""
    if points := list(read_run(folder, tags)):
        return points
    below = sorted({file.parent for file in folder.rglob("*tfevents*")} - {folder})
    runs = {run: points for run in below if (points := list(read_run(run, tags)))}
    if len(runs) > 1:
        names = ", ".join(str(run) for run in list(runs)[:5])
        raise ValueError(f"{folder} holds {len(runs)} runs; name one of them: {names}")
    return next(iter(runs.values()), [])


def read_run(folder: Path, tags: Collection[str] | None) -> Iterator[Point]:
    """In the order of writing: lrlog's series, or any tool's that `tags` names."""
    for file in sorted(folder.glob("*tfevents*" if tags else f"*tfevents*{SUFFIX}")):
        for data in unframe(file) if file.is_file() else ():
            event = Event.FromString(data)
            for value in event.summary.value:
                if (not tags or value.tag in tags) and (number := _scalar(value)) is not None:
                    yield Point(event.step, value.tag, number, event.wall_time, None)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    if value.HasField("tensor"):  # as tf.summary.scalar writes it
        array = make_ndarray(value.tensor)
        if array.size == 1 and array.dtype.kind in "fiu":
            return float(array.item())
    return None
