import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lrlog
from lrlog.delivery import channel as delivery
from support import pairs, python, run, script, steps, wait_until
from support.trackers import tensorboard_pairs


class Faulty(lrlog.Sink):
    """A user's own sink, which does not even call `super().__init__`."""

    def __init__(self, down=False):
        self.down, self.failures, self.closed, self.points = down, 0, 0, []

    def write(self, points):
        if self.down:
            self.failures += 1
            raise ConnectionError("https://user:hunter2@127.0.0.1/api?token=hunter2 is down")
        self.points += points

    def close(self):
        self.closed += 1


class Stuck(lrlog.MemorySink):
    def __init__(self):
        super().__init__()
        self.released = threading.Event()

    def write(self, points):
        self.released.wait(60)
        super().write(points)


def record(log, span):
    for step in span:
        log.record(step, 1 / (step + 1))


def test_each_outage_gets_one_warning_and_every_point_arrives_once(warned):
    sink = Faulty()
    with lrlog.Recorder(sink) as log:
        for outage in (1, 2):
            sink.down = True
            record(log, range(10 * outage - 10, 10 * outage))
            wait_until(
                lambda failures=3 * outage: not log.flush(0.05) and sink.failures >= failures
            )
            sink.down = False
            assert log.flush()
            assert len(warned()) == outage
    assert steps(sink.points) == list(range(20))
    assert "hunter2" not in "".join(warned())


def test_a_stuck_sink_delays_neither_training_nor_another_sink():
    stuck, healthy = Stuck(), lrlog.MemorySink()
    with lrlog.Recorder([stuck, healthy]) as log:
        record(log, range(100))
        wait_until(lambda: len(healthy.points) == 100)  # with no flush
        assert (log.flush(0.05), stuck.points) == (False, [])
        stuck.released.set()
    assert stuck.points == healthy.points


def test_what_close_could_not_deliver_is_counted(warned):
    sink = Faulty(down=True)
    log = lrlog.Recorder(sink)
    record(log, range(7))
    assert not log.close(0.3)
    assert warned()[-1].startswith("7 point(s) were not delivered to Faulty")
    assert str(log.journal) in warned()[-1]
    assert len(lrlog.read(log.journal)) == 7


def test_a_dead_sinks_buffer_is_bounded_and_the_loss_is_counted(monkeypatch, warned):
    monkeypatch.setattr(delivery, "MAX_QUEUED", 2000)
    monkeypatch.setattr(delivery, "_BACKLOG", 200)
    sink = Faulty(down=True)
    log = lrlog.Recorder(sink, journal=False, checks=False)  # they could overrun so small a bound
    record(log, range(10_000))
    sink.down = False
    assert not log.close()
    assert len(sink.points) <= 5000 and steps(sink.points)[-2000:] == list(range(8000, 10_000))
    assert sum("dropping its oldest points" in warning for warning in warned()) == 1
    assert warned()[-1].startswith(f"{10_000 - len(sink.points)} point(s) were not delivered")


def test_loggers_may_share_a_sink():
    sink = Faulty()
    with lrlog.Recorder(sink, tag="a") as a:
        with lrlog.Recorder(sink, tag="b") as b:
            b.record(0, 0.2)
        assert (pairs(sink.points, "b"), sink.closed) == ([(0, 0.2)], 0)
        a.record(0, 0.1)
    assert (pairs(sink.points, "a"), sink.closed) == ([(0, 0.1)], 1)


def test_sinks_that_were_opened_are_closed_when_another_cannot_be():
    class Broken(Faulty):
        def open(self):
            raise ValueError("no such project")

    sink = Faulty()
    with pytest.raises(ValueError, match="no such project"):
        lrlog.Recorder([sink, Broken()])
    assert sink.closed == 1


LOOP = """
    import lrlog
    log = lrlog.Recorder(lrlog.TensorBoardSink("tb"), journal="run.jsonl")
    def train(span):
        for step in span:
            log.record(step, 1 / (step + 1))
"""


def assert_whole(count):
    assert [step for step, _ in tensorboard_pairs("tb")] == list(range(count))
    assert len(Path("run.jsonl").read_text().splitlines()) == count


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("1 / 0", 1), ("__import__('signal').raise_signal(2)", -signal.SIGINT)],
    ids=["no close", "exception", "ctrl-c"],
)
def test_leaving_the_program_loses_nothing(ending, status):
    python(f"{LOOP}\n    train(range(500))\n    {ending}", status=status)
    assert_whole(500)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_keeps_all_but_its_last_second(how):
    source = f"""{LOOP}
    import time
    train(range(500))
    time.sleep(1)
    print(flush=True)
    for step in range(500, 10**6):
        train([step])
        time.sleep(0.0001)
    """
    with subprocess.Popen([sys.executable, script(source)], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(how)
    assert process.returncode == -how
    for found in (steps(lrlog.read("run.jsonl")), [step for step, _ in tensorboard_pairs("tb")]):
        assert found == list(range(max(len(found), 500)))


def test_a_forked_child_writes_nothing_and_does_not_hang():
    python(f"""{LOOP}
    import os, sys
    train(range(100))
    if not os.fork():
        train(range(100, 300_000))
        log.flush()
        sys.exit()
    assert os.wait()[1] == 0
    train(range(100, 200))
    """)
    assert_whole(200)


def test_a_logger_made_in_a_forked_worker_writes_its_own_run():
    python("""
    import multiprocessing, lrlog
    def trial():
        lrlog.Recorder(journal="trial.jsonl").record(0, 0.1)
    worker = multiprocessing.get_context("fork").Process(target=trial)
    worker.start()
    worker.join()
    """)
    assert pairs(lrlog.read("trial.jsonl")) == [(0, 0.1)]


def test_a_full_disk_costs_no_point_once_there_is_room_again():
    done = python(f"""{LOOP}
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    train(range(500))
    assert not log.flush(1)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    train(range(500, 600))
    """)
    assert_whole(600)
    assert done.stderr.count("retrying while training goes on") == 2  # one for each sink


def test_a_read_only_folder_is_reported_with_the_command_that_mends_it(tmp_path):
    Path("read only").mkdir(mode=0o555)
    tmp_path.chmod(0o777)
    done = python("""
    import ctypes, os, lrlog
    if os.geteuid() == 0:  # give up the capabilities that let root write anywhere
        header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, none) == 0
    log = lrlog.Recorder(lrlog.TensorBoardSink("read only"))
    log.record(0, 0.5)
    log.close(0.5)
    """)
    assert "1 point(s) were not delivered" in done.stderr and "PermissionError" in done.stderr
    Path("read only").chmod(0o755)
    run(sys.executable, "-m", *shlex.split(done.stderr.rpartition("run: ")[2]))
    assert tensorboard_pairs("read only") == [(0, 0.5)]


def test_a_sink_may_use_any_name_for_its_own_ends():
    sink = Faulty()
    sink._interval = sink.interval = "10s"
    sink._batch_size = sink.batch_size = None
    with lrlog.Recorder(sink) as log:
        record(log, range(3))
    assert steps(sink.points) == [0, 1, 2]


def test_retries_come_ever_more_rarely(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100.0)
    channel, waits = delivery.Channel(sink := Faulty(down=True)), []
    channel.put([lrlog.Point(0, "a", 0.5, 0.0, 0)])
    for _ in range(8):
        channel.run_round()
        waits.append(channel.alarm.due - 100)
    sink.down = False
    channel.run_round()
    assert [*waits, channel.alarm.due - 100] == pytest.approx(
        [0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 8, 8, 0.5]
    )


def test_a_sink_that_keeps_failing_is_closed_all_the_same():
    log = lrlog.Recorder(sink := Faulty(down=True))
    record(log, range(3))
    assert not log.close(0.3)
    wait_until(lambda: sink.closed == 1)


def test_a_sink_that_exits_gets_a_warning(warned):
    class Quitter(lrlog.Sink):
        def write(self, points):
            sys.exit(3)

    with lrlog.Recorder(Quitter()) as log:
        record(log, range(3))
    assert not log.close()
    assert "SystemExit(3)" in warned()[0] and warned()[1].startswith("3 point(s)")


def test_after_ctrl_c_during_close_a_second_close_tells_the_truth():
    log = lrlog.Recorder(stuck := Stuck())
    record(log, range(3))
    threading.Timer(
        0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)
    ).start()
    with pytest.raises(KeyboardInterrupt):
        log.close()
    assert not log.close(0.1) and not log.flush()
    stuck.released.set()
    wait_until(log.close)
    assert steps(stuck.points) == [0, 1, 2]


def test_threads_may_open_and_close_loggers_on_one_sink(warned):
    def work(number):
        for turn in range(25):
            with lrlog.Recorder(sink, tag=f"{number}-{turn}", journal=False) as log:
                log.record(0, 0.5)
            assert log.close()

    sink = lrlog.MemorySink()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert (len({point.tag for point in sink.points}), len(sink.points), warned()) == (150, 150, [])


def test_loggers_that_are_never_closed_share_one_time_limit():
    done = python("""
    import atexit, time, lrlog
    from lrlog.delivery import outputs
    atexit.register(lambda: print(time.monotonic() - ended < 2 * outputs.TIMEOUT))
    outputs.TIMEOUT = 4

    class Silent(lrlog.Sink):
        def write(self, points):
            time.sleep(600)

    for number in range(500):
        lrlog.Recorder([Silent()] if number < 4 else [], journal=f"{number}.jsonl").record(0, 0.5)
    ended = time.monotonic()
    """)
    assert done.stdout == "True\n" and done.stderr.count("were not delivered") == 4
    assert len(list(Path().glob("*.jsonl"))) == 500


def test_a_deleted_folder_is_made_again(warned):
    with lrlog.Recorder(lrlog.TensorBoardSink("logs/tb"), journal="logs/run.jsonl") as log:
        record(log, range(3))
        log.flush()
        shutil.rmtree("logs")
        record(log, range(3, 6))
    assert (
        steps(lrlog.read(log.journal))
        == [step for step, _ in tensorboard_pairs("logs/tb")]
        == [3, 4, 5]
    )
    assert ["was deleted" in warning for warning in warned()] == [True, True]


@pytest.mark.parametrize("place", ["sink", "folder", "journal"])
def test_two_loggers_with_one_tag_in_one_place_get_a_warning(place, warned):
    sink = lrlog.MemorySink()

    def logger(**options):
        sinks = {"sink": sink, "folder": lrlog.TensorBoardSink("tb"), "journal": []}[place]
        return lrlog.Recorder(sinks, journal=place == "journal" and "run.jsonl", **options)

    for options, expected in (({"tag": "other"}, False), ({"start_step": 9}, False), ({}, True)):
        with logger(end_step=5) as a, logger(**options) as b:
            a.record(0, 0.5), b.record(9, 0.25)
        assert any("will blend" in warning for warning in warned()) == expected


def test_two_processes_on_one_journal_get_a_warning(warned):
    with lrlog.Recorder([], journal="run.jsonl") as log:
        log.record(0, 0.5)
        log.flush()
        python("import lrlog\nlrlog.Recorder(journal='run.jsonl').record(0, 0.25)")
        log.record(1, 0.125)
    assert ["will blend" in warning for warning in warned()] == [True]


def test_a_batch_size_of_one_is_kept():
    class Single(lrlog.MemorySink):
        batch_size = 1

        def write(self, points):
            sizes.append(len(points))

    sizes = []
    with lrlog.Recorder(Single(), update_freq="batch", journal=False) as log:
        for step in range(3):
            log.record(step, 0.1)
    assert sizes == [1, 1, 1]


def test_close_retries_a_sink_that_has_no_worker():
    class Fragile(lrlog.MemorySink):
        thread_safe = False

        def write(self, points):
            if faults:
                raise faults.pop()
            super().write(points)

    faults = [ConnectionError()]
    (log := lrlog.Recorder(sink := Fragile(), journal=False)).record(0, 0.1)
    assert log.close() and not faults and steps(sink.points) == [0]


def test_a_checkpoint_that_is_taken_on_sigterm_leaves_no_gap():
    python("""
    import os, signal, torch, lrlog
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    lrlog.attach(optimizer, lrlog.TensorBoardSink("tb"), update_freq="batch", journal="run.jsonl")
    def save(*arguments):
        torch.save(optimizer.state_dict(), "last.pt")
        os._exit(0)
    signal.signal(signal.SIGTERM, save)
    for _ in range(172):
        optimizer.step()
    signal.raise_signal(signal.SIGTERM)
    """)
    assert_whole(172)


def test_a_logger_without_updates_rests_and_the_next_one_wakes_it():
    class Counting(lrlog.MemorySink):
        interval, rounds, thread_safe = 0.001, 0, True

        def write_held(self, now):
            self.rounds += 1

    with lrlog.Recorder(sink := Counting(), journal=False) as log:
        log.record(0, 0.1)
        time.sleep(1.5)
        assert sink.rounds < 12
        log.record(1, 0.2)
        wait_until(lambda: len(sink.points) == 2, seconds=3)


@pytest.mark.parametrize("is_thread_safe", [True, False])
def test_ctrl_c_at_any_line_sends_no_point_twice_and_loses_no_finished_update(is_thread_safe):
    class Kept(lrlog.MemorySink):
        thread_safe, interval = is_thread_safe, 1e-9

    def interrupt_after(lines):
        def trace(frame, event, argument):
            if event == "line" and "lrlog" in frame.f_globals["__name__"] and next(lines, 0) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    interrupted = 0
    for line in range(1, 200, 2):
        log = lrlog.Recorder(sink := Kept(), journal=False, checks=False)
        record(log, range(5))
        try:
            sys.settrace(interrupt_after(iter(range(line, 0, -1))))
            record(log, range(5, 8))
        except KeyboardInterrupt:
            interrupted += 1
        finally:
            sys.settrace(None)
        log.close(5)
        received = steps(sink.points)
        assert received[:5] == list(range(5)) and received == sorted(set(received))
    assert interrupted > 90


def test_a_tag_that_is_no_text_is_refused_and_stops_no_other_logger():
    loggers = [lrlog.Recorder([]) for _ in range(5)]
    for log in loggers[:4]:
        with pytest.raises(TypeError, match="must be text"):
            log.report(0, 0, 0.1)
    loggers[4].record(0, 0.1)
    assert all(log.close() for log in loggers)
    assert pairs(lrlog.read(loggers[4].journal)) == [(0, 0.1)]


def test_threads_with_their_own_tags_share_a_journal_in_silence(warned):
    def train(tag):
        with lrlog.Recorder([], journal="run.jsonl", tag=tag, checks=False) as log:
            for step in range(150):
                log.record(step, 1 / (step + 1))
                log.flush()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, "abcd"))
    assert (len(lrlog.read("run.jsonl")), warned()) == (600, [])


def test_points_arrive_in_the_order_of_their_updates_whatever_the_groups():
    with lrlog.Recorder(sink := lrlog.MemorySink(), corners=True) as log:
        for step in range(6):
            log.record(step, {"a": 1 / (step // 3 + 1), "b": 1 / (step + 1)})
    assert [point.step for point in sink.points] == [0, 0, 1, 2, 2, 3, 3, 4, 5, 5]


@pytest.mark.parametrize("base", [lrlog.TensorBoardSink, lrlog.JournalSink])
def test_a_subclass_that_replaces_write_gets_a_list_of_points(base):
    class Own(base):
        def write(self, points):
            seen.append(points)
            super().write([point._replace(value=2 * point.value) for point in points])

    seen = []
    with lrlog.Recorder(Own("run"), journal=False) as log:
        log.record(0, 0.25)
    assert type(seen[0]) is list and pairs(seen[0]) == [(0, 0.25)]
    assert pairs(lrlog.read("run")) == [(0, 0.5)]


def test_a_stuck_local_sink_does_not_stop_a_loop_that_outruns_it(monkeypatch):
    class Stuck(lrlog.MemorySink):
        is_local = True

        def write(self, points):
            released.wait()
            super().write(points)

    monkeypatch.setattr(delivery, "_BACKLOG", 200)
    released = threading.Event()
    with lrlog.Recorder(sink := Stuck(), journal=False) as log:
        record(log, range(1000))
        assert not sink.points
        released.set()
    assert steps(sink.points) == list(range(1000))


class Signalled(lrlog.MemorySink):
    """A sink without a thread, which gets SIGTERM just after it has stored update 2."""

    thread_safe, interval = False, 1e-9

    def write(self, points):
        super().write(points)
        if len(self.points) == 3:
            signal.raise_signal(signal.SIGTERM)


@pytest.fixture
def on_sigterm():
    earlier = signal.getsignal(signal.SIGTERM)
    yield lambda handler: signal.signal(signal.SIGTERM, lambda *arguments: handler())
    signal.signal(signal.SIGTERM, earlier)


def test_a_signal_handler_may_exit_during_a_write_on_the_training_thread(on_sigterm, warned):
    on_sigterm(sys.exit)
    with pytest.raises(SystemExit), lrlog.Recorder(sink := Signalled()) as log:
        record(log, range(5))
    assert (steps(sink.points), warned()) == ([0, 1, 2], [])


def test_a_signal_handler_may_flush_during_a_write_on_the_training_thread(on_sigterm):
    with lrlog.Recorder(sink := Signalled()) as log:
        on_sigterm(log.flush)
        record(log, range(5))
    assert steps(sink.points) == [0, 1, 2, 3, 4]


def test_a_write_that_ends_well_does_not_hide_that_the_sink_was_refused_meanwhile():
    class Picky(lrlog.MemorySink):
        def begin_run(self, run):
            if run.tag == "b":
                raise ValueError("one logger only")

        def write(self, points):
            is_writing.set()
            released.wait(60)

    is_writing, released, sink = threading.Event(), threading.Event(), Picky()
    with lrlog.Recorder(sink, tag="a") as a, lrlog.Recorder(sink, tag="b") as b:
        a.record(0, 0.1)
        assert is_writing.wait(60)
        b.record(0, 0.2)
        released.set()
        assert not b.flush()
