import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event

from lrlog import Point
from lrlog.integrations.tensorboard.events import PointEncoder
from lrlog.integrations.tensorboard.records import frame, unframe

edges = st.sampled_from([2**bits + by for bits in (7, 14, 21, 56, 62) for by in (-1, 0)])
points = st.builds(
    Point,
    step=edges | st.integers(-(2**63), 2**63 - 1),
    tag=st.text(st.characters(codec="utf-8"), min_size=1) | st.just("lr" * 200),
    value=st.floats() | st.just(1.0),
    wall_time=st.floats(0, 4e9),
    epoch=st.none(),
)


@given(st.lists(points, unique_by=lambda point: (point.tag, point.step)))
def test_each_point_is_the_event_that_protobuf_would_make(points):
    points.sort(key=lambda point: point.step)
    content = frame(PointEncoder(lambda tag: f"lrlog/{tag}").encode(points))
    records = unframe(io.BytesIO(content), len(content))
    for point, record in zip(points, records, strict=True):
        theirs = Event(step=point.step, wall_time=point.wall_time)
        with np.errstate(over="ignore"):
            value = np.float32(point.value)
        theirs.summary.value.add(tag=f"lrlog/{point.tag}", simple_value=value, node_name="lrlog")
        assert Event.FromString(record).SerializeToString() == theirs.SerializeToString()
