import errno
import os
import struct
import tracemalloc
from pathlib import Path

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

import lrlog
from lrlog.integrations.tensorboard.records import frame
from support import pairs, python, steps
from support.trackers import tensorboard_pairs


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


def header_that_claims(length):
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", masked_crc32c(packed))


@pytest.mark.parametrize("is_first", [True, False])
def test_a_record_that_claims_19_gb_is_an_error_that_names_the_file(is_first):
    record(lrlog.TensorBoardSink("tb"), range(3))
    (file,) = Path("tb").iterdir()
    file.write_bytes((b"" if is_first else file.read_bytes()) + header_that_claims(19 * 10**9))
    for source in ("tb", file):
        with pytest.raises(ValueError, match=f"{file.name} is damaged. A record claims 19.0 GB"):
            lrlog.read(source)


def test_a_large_record_that_is_still_being_written_ends_the_file_and_takes_no_memory():
    record(lrlog.TensorBoardSink("tb"), range(3))
    (file,) = Path("tb").iterdir()
    file.write_bytes(file.read_bytes() + header_that_claims(10**9) + b"video")
    tracemalloc.start()
    try:
        assert steps(lrlog.read("tb")) == [0, 1, 2]
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()


def test_a_record_that_is_no_event_is_an_error_that_names_the_file():
    Path("other.tfevents").write_bytes(frame([b"\xff\xff"]))
    with pytest.raises(ValueError, match=r"other\.tfevents is damaged"):
        lrlog.read("other.tfevents")


def test_a_resume_is_read_last_even_if_the_clock_has_stepped_back():
    record(lrlog.TensorBoardSink("tb"), range(4), lambda step: 1, update_freq="batch")
    (file,) = Path("tb").iterdir()
    file.rename("tb/events.out.tfevents.9999999999.000000000.lrlog")
    for first, rate in ((2, 0.5), (3, 0.25)):
        record(lrlog.TensorBoardSink("tb"), range(first, 4), lambda step, rate=rate: rate)
    expected = [(0, 1), (1, 1), (2, 0.5), (3, 0.25)]
    assert tensorboard_pairs("tb") == pairs(lrlog.read("tb")) == expected


@pytest.mark.parametrize("code", [errno.EPERM, errno.EINVAL, errno.EOPNOTSUPP, errno.ESPIPE])
def test_every_point_reaches_a_mount_that_cannot_reopen_a_file_to_write(code, monkeypatch, warned):
    def open_on_mount(path, mode="r", *arguments, **keywords):
        if "tfevents" in path.name and mode != "rb" and path.exists():
            raise OSError(code, os.strerror(code))
        return open_on_disk(path, mode, *arguments, **keywords)

    open_on_disk = Path.open
    monkeypatch.setattr(Path, "open", open_on_mount)
    with lrlog.Recorder(lrlog.TensorBoardSink("tb"), checks=False) as log:
        for step in range(20):
            log.record(step, 2.0**-step)
            assert step % 8 or log.flush()
    expected = [(step, 2.0**-step) for step in range(20)]
    assert tensorboard_pairs("tb") == pairs(lrlog.read("tb")) == expected
    assert warned() == []
