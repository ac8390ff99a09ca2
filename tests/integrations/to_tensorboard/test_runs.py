from pathlib import Path

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator

import lrlog
from support import python, steps
from support.trackers import tensorboard_pairs

AWKWARD = [
    "a[0]",
    "a(0)",
    "a_0_",
    "b@1",
    "голова",
    "頭",
    "x/",
    "/x",
    "../x",
    "a.b",
    "a*",
    "é" * 300,
]


def record(sinks, span, rate=lambda step: 2.0**-step, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step in span:
            log.record(step, rate(step))


@pytest.mark.parametrize("resume_at", [0, 5, 9, 10])
@pytest.mark.parametrize("same_file", [True, False])
def test_both_python_readers_drop_stale_points_of_every_series(resume_at, same_file):
    sink = lrlog.TensorBoardSink("tb", update_freq="batch")
    keeper = lrlog.Recorder(sink if same_file else [])
    record(sink, range(10), lambda step: {"a": 0.5, "b": 0.5})
    record(sink, range(resume_at, 12), lambda step: {"a": 0.25, "b": 0.25})
    keeper.close()
    servers = plugin_event_accumulator.EventAccumulator("tb").Reload()
    for tag in ("learning_rate/a", "learning_rate/b"):
        assert tensorboard_pairs("tb", tag) == [
            (s, 0.5 if s < resume_at else 0.25) for s in range(12)
        ]
        assert [event.step for event in servers.Tensors(tag)] == list(range(12))
    assert len(list(Path("tb").iterdir())) == 2 - same_file


def test_tensorboard_is_written_and_read_without_tensorflow():
    python("""
    import sys, lrlog
    with lrlog.Recorder(lrlog.TensorBoardSink("tb")) as log:
        log.record(0, 0.5)
    assert len(lrlog.read("tb")) == 1 and "tensorflow" not in sys.modules
    """)


def test_a_torn_event_file_hides_no_later_one():
    record(lrlog.TensorBoardSink("tb"), range(3))
    (file,) = Path("tb").iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    record(lrlog.TensorBoardSink("tb"), range(3, 5))
    assert steps(lrlog.read("tb")) == [step for step, _ in tensorboard_pairs("tb")] == [0, 1, 3, 4]


def test_reading_a_folder_of_several_runs_asks_which():
    record(lrlog.TensorBoardSink("runs/a"), [0])
    assert steps(lrlog.read("runs")) == [0]
    record(lrlog.TensorBoardSink("runs/b"), [0])
    with pytest.raises(ValueError, match="holds 2 runs"):
        lrlog.read("runs")
