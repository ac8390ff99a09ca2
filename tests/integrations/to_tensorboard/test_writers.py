"""Writing through a script's writer while it is closed, replaced, or short of space."""

import itertools
import shutil
import threading
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.sinks.base import Run, TrainerRuns
from support import pairs, python, wait_until
from support.tensorboard_readers import in_both_readers
from support.torch_training import parameter

KEY = "lrlog/learning_rate"
PACKAGES = ["torch.utils.tensorboard", "tensorboardX"]


@pytest.fixture(autouse=True)
def _files_in_order(monkeypatch):
    """Within one second, TensorBoard takes a process's tenth file before its ninth."""
    numbers = itertools.count(1000)
    monkeypatch.setattr(
        "tensorboard.summary.writer.event_file_writer._global_uid.get", lambda: next(numbers)
    )


def rate(step):
    return 1 - step / 256


def curve(updates):
    return [(step, rate(step)) for step in range(updates)]


def record(log, span):
    for step in span:
        log.record(step, rate(step))


@pytest.mark.parametrize("package", PACKAGES)
def test_one_event_holds_all_groups_of_an_update_and_keeps_its_time(package):
    optimizer = torch.optim.SGD([{"params": [parameter()]} for _ in range(3)], 0.5)
    with (
        pytest.importorskip(package).SummaryWriter("tb") as writer,
        lrlog.attach(optimizer, writer, update_freq="batch") as log,
    ):
        optimizer.step()
        optimizer.step()
    (file,) = Path("tb").iterdir()
    events = LegacyEventFileLoader(str(file)).Load()
    updates = [event for event in events if KEY in [value.tag for value in event.summary.value]]
    assert [(event.step, len(event.summary.value)) for event in updates] == [(0, 3), (1, 3)]
    assert lrlog.read("tb") == [point._replace(epoch=None) for point in lrlog.read(log.journal)]


@pytest.mark.parametrize("package", PACKAGES)
def test_a_closed_writer_stays_closed_and_the_later_points_arrive(package, warned):
    writer = pytest.importorskip(package).SummaryWriter("tb")
    with lrlog.Recorder(writer) as log:
        record(log, range(5))
        assert log.flush()
        record(log, range(5, 10))
        writer.close()
        record(log, range(10, 15))
    assert writer.file_writer is None
    assert in_both_readers("tb") == {KEY: curve(15)}
    assert (pairs(lrlog.read("tb")), warned()) == (curve(15), [])


def test_a_writer_that_closes_in_the_middle_of_a_batch_loses_and_repeats_nothing(warned):
    def add_event_and_close(event, *arguments):
        if event.step == 5:
            writer.close()
        add_event(event, *arguments)

    writer = SummaryWriter("tb")
    add_event = writer.file_writer.add_event
    writer.file_writer.add_event = add_event_and_close
    with lrlog.Recorder(writer) as log:
        record(log, range(10))
    assert (in_both_readers("tb"), warned()) == ({KEY: curve(10)}, [])


def test_a_writer_that_is_half_way_through_closing_has_not_failed(warned):
    writer = SummaryWriter("tb")
    with lrlog.Recorder(writer) as log:
        record(log, range(5))
        assert log.flush()
        writer.file_writer.close()  # `writer.close` does this, and then lets go of the file writer.
        record(log, range(5, 10))
    assert (in_both_readers("tb"), warned()) == ({KEY: curve(10)}, [])


def test_a_writer_that_fails_costs_one_warning_and_no_point(warned):
    with SummaryWriter("tb") as writer, lrlog.Recorder(writer) as log:
        writer.file_writer.add_event = lambda *arguments: 1 / 0
        for first in (0, 5):
            record(log, range(first, first + 5))
            assert log.flush()
    assert in_both_readers("tb") == {KEY: curve(10)}
    assert ["ZeroDivisionError" in warning for warning in warned()] == [True]


@pytest.fixture
def validation_writer():
    with SummaryWriter("validation"):
        yield


@pytest.mark.usefixtures("validation_writer")
@pytest.mark.parametrize("hostname", ["0host", "zhost"])
@pytest.mark.parametrize("is_replaced", [False, True], ids=["reopened", "replaced"])
@pytest.mark.parametrize("is_brief", [False, True], ids=["all epoch", "for a moment"])
def test_a_writer_that_is_closed_each_epoch_gets_all_points_to_a_live_reader(
    is_brief, is_replaced, hostname, monkeypatch, warned
):
    def write(span):
        sink.write([lrlog.Point(step, "learning_rate", rate(step), 1.0, None) for step in span])
        sink.write_held(False)

    monkeypatch.setattr("socket.gethostname", lambda: hostname)
    reporters = [SummaryWriter("tb")]
    (sink,) = lrlog.TensorBoardSink.active(trainer := TrainerRuns(reporters))
    sink.open()
    sink.begin_run(Run(trainer=trainer))
    live = EventAccumulator("tb", size_guidance={"tensors": 0})
    for epoch in range(4):
        if epoch and is_replaced:
            reporters[:] = [SummaryWriter(str(Path("tb").absolute()))]
        reporters[0].add_scalar("loss", 2, epoch)
        if is_brief:
            reporters[0].close()
        write(range(10 * epoch, 10 * epoch + 7))
        reporters[0].close()
        write(range(10 * epoch + 7, 10 * epoch + 10))
        live.Reload()
    assert in_both_readers("tb") == {KEY: curve(40), "loss": [(epoch, 2) for epoch in range(4)]}
    assert (len(live.Tensors(KEY)), len(live.Tensors("loss"))) == (40, 4)
    assert (pairs(lrlog.read("tb")), warned()) == (curve(40), [])


def test_a_writer_that_reopens_while_lrlog_looks_for_another_gets_no_warning(monkeypatch, warned):
    def reopen_and_list_threads():
        writer.add_scalar("loss", 2, 1)
        return list_threads()

    writer = SummaryWriter("tb")
    (sink,) = lrlog.TensorBoardSink.through(writer)
    sink.open()
    sink.begin_run(Run())
    writer.close()
    sink.write([lrlog.Point(0, "learning_rate", 1.0, 1.0, None)])
    writer.add_scalar("loss", 2, 0)
    writer.close()
    list_threads = threading.enumerate
    with monkeypatch.context() as patch:
        patch.setattr(threading, "enumerate", reopen_and_list_threads)
        sink.write_held(False)
    assert writer.file_writer is not None
    writer.close()
    assert warned() == []


@pytest.mark.usefixtures("validation_writer")
def test_a_sink_in_the_folder_of_a_closed_writer_gets_no_warning(warned):
    with SummaryWriter("tb") as writer:
        writer.add_scalar("loss", 2, 0)
    with lrlog.Recorder(lrlog.TensorBoardSink("tb")) as log:
        record(log, range(5))
    assert warned() == []


def test_a_file_of_another_process_beside_the_side_file_gets_a_warning(warned):
    with SummaryWriter("tb") as writer, lrlog.Recorder(writer) as log:
        writer.add_scalar("loss", 2, 0)
        writer.close()
        (writers_file,) = Path("tb").iterdir()
        record(log, range(5))
        assert log.flush() and warned() == []
        shutil.copy(writers_file, "tb/events.out.tfevents.9999999999.host.0.0")
        record(log, range(5, 10))
    assert ["your open SummaryWriter" in warning for warning in warned()] == [True]


def test_a_new_writer_that_lrlog_was_not_given_keeps_its_live_curve_and_gets_a_warning(warned):
    with SummaryWriter("tb") as first, lrlog.Recorder(first) as log:
        record(log, range(5))
        assert log.flush()
        first.close()
        with SummaryWriter("tb") as second:
            live = EventAccumulator("tb")
            for step in range(5, 8):
                second.add_scalar("loss", 2, step)
                second.flush()
                record(log, [step])
                assert log.flush()
                live.Reload()
    assert len(live.Tensors("loss")) == 3 and in_both_readers("tb")[KEY] == curve(8)
    assert ["your open SummaryWriter" in warning for warning in warned()] == [True]


def test_a_resume_through_a_writer_drops_only_lrlogs_stale_points():
    with SummaryWriter("tb") as writer:
        with lrlog.Recorder(writer) as log:
            record(log, range(10))
        writer.add_scalar("loss", 2, 9)
    with SummaryWriter("tb") as writer, lrlog.Recorder(writer) as log:
        log.record(5, 0.25)
    assert in_both_readers("tb") == {KEY: [*curve(5), (5, 0.25)], "loss": [(9, 2)]}


def test_tensorboardx_is_written_to_on_the_training_thread_and_without_tensorboard():
    pytest.importorskip("tensorboardX")
    python("""
    import sys, threading, time
    sys.modules["tensorboard"] = None
    import lrlog, tensorboardX
    with tensorboardX.SummaryWriter("tb") as writer, lrlog.Recorder(writer) as log:
        add_event, threads = writer.file_writer.add_event, set()
        def spy(*arguments):
            threads.add(threading.current_thread())
            add_event(*arguments)
        writer.file_writer.add_event = spy
        log.record(0, 0.5)
    assert threads == {threading.main_thread()}
    """)
    assert in_both_readers("tb") == {KEY: [(0, 0.5)]}


def test_a_file_size_limit_that_is_reached_for_a_while_costs_no_point():
    python("""
    import resource, signal, sys
    sys.modules["tensorflow"] = None  # so that the writer stores each event at once
    import lrlog
    from torch.utils.tensorboard import SummaryWriter
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with SummaryWriter("tb") as writer, lrlog.Recorder(writer, journal=False) as log:
        writer.add_scalar("loss", 2, 0)
        log.record(0, 1)
        assert log.flush()
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, resource.RLIM_INFINITY))
        for step in range(1, 200):
            log.record(step, 1 - step / 256)
        assert not log.flush(0.3)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert log.flush()
        writer.add_scalar("loss", 2, 1)
    """)
    assert in_both_readers("tb") == {KEY: curve(200), "loss": [(0, 2), (1, 2)]}


@pytest.mark.parametrize("total", [10**12, 0], ids=["a full disk", "a mount without sizes"])
def test_nothing_is_added_to_a_writer_while_the_disk_is_full(total, monkeypatch, warned):
    usage = shutil.disk_usage(".")._replace(total=total, free=0)
    with SummaryWriter("tb") as writer, lrlog.Recorder(writer) as log:
        with monkeypatch.context() as full:
            full.setattr(shutil, "disk_usage", lambda path: usage)
            record(log, range(5))
            if total:
                log.flush(0)
                wait_until(warned)
            else:
                assert log.flush()
            writer.flush()
            assert len(list(lrlog.TensorBoardSink("tb").read())) == (0 if total else 5)
        assert log.flush()
    assert in_both_readers("tb") == {KEY: curve(5)}
    assert len(warned()) == (1 if total else 0)
