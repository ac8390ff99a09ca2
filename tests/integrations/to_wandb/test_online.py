"""W&B's real client, online against a small server on loopback."""

import functools
import json
import threading
from pathlib import Path

import pytest
import wandb

import lrlog
from support import pairs, wait_until
from support.trackers import HAS_WANDB_READER
from support.wandb_server import WandbServer

KEY = "lrlog/learning_rate"

needs_new_client = pytest.mark.skipif(
    not HAS_WANDB_READER, reason="an old client needs more of the server to finish a run"
)


@pytest.fixture
def server(monkeypatch):
    wandb.teardown()
    with WandbServer() as server:
        settings = {"MODE": "online", "BASE_URL": server.url, "API_KEY": "0" * 40}
        for name, value in (settings | {"INIT_TIMEOUT": "2", "HTTP_TIMEOUT": "1"}).items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        yield server
        server.fault = None
        wandb.teardown()
        server.shutdown()


def train(log, span):
    for step in span:
        log.record(step, 1 / (step + 1))


def delivered(server):
    return sorted(row["lrlog/step"] for row in server.rows() if KEY in row)


@needs_new_client
@pytest.mark.parametrize("begins", [0, 200])
def test_no_point_is_lost_or_doubled_in_an_outage(begins, server, warned, monkeypatch):
    tries, init = [], wandb.init

    @functools.wraps(init)
    def counted(**arguments):
        tries.append(threading.current_thread())
        return init(**arguments)

    monkeypatch.setattr(wandb, "init", counted)
    server.fault = None if begins else 503
    with lrlog.Recorder(lrlog.WandbSink(project="test", own_rows=True)) as log:
        train(log, range(begins)), begins and log.flush()
        server.fault = 503
        train(log, range(begins, 400))
        wait_until(lambda: begins or warned())
        server.fault = None
        train(log, range(400, 600))
        assert log.flush(60)
    assert log.close() and delivered(server) == list(range(600))
    assert tries.count(threading.main_thread()) == 1


@pytest.mark.skipif(not HAS_WANDB_READER, reason="an old client may report a 401 as a timeout")
def test_a_wrong_key_is_not_retried(server, warned, monkeypatch):
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "50")  # The answer must come before the time is up.
    server.fault = 401
    with lrlog.Recorder(lrlog.WandbSink(project="test")) as log:
        train(log, range(5))
        wait_until(warned)
    assert "gets no more points" in warned()[0]


@needs_new_client
def test_a_run_in_shared_mode_closes_truly(server, warned):
    with wandb.init(project="test", settings=wandb.Settings(mode="shared")) as run:
        with lrlog.Recorder(lrlog.WandbSink()) as log:
            run.log({"loss": 1})
            train(log, range(20))
        assert log.close(), warned()
    assert warned() == []


@needs_new_client
def test_a_slow_finish_is_no_loss(server, warned, monkeypatch):
    log = lrlog.Recorder(sink := lrlog.WandbSink(project="test", own_rows=True))
    finish, may_finish = sink.run.finish, threading.Event()
    monkeypatch.setattr(sink.run, "finish", lambda code: may_finish.wait() and finish(code))
    train(log, range(20))
    assert log.flush() and log.close(1) and warned() == []
    may_finish.set()
    wait_until(lambda: delivered(server) == list(range(20)))
    wait_until(lambda: wandb.run is None)  # Or the next test would find this run.


@needs_new_client
def test_in_shared_mode_the_rows_of_a_plain_loop_get_the_rate(server):
    run = wandb.init(project="test", settings=wandb.Settings(mode="shared"))
    with run, lrlog.Recorder() as log:
        for step in range(4):
            train(log, [step])
            log.flush()
            run.log({"loss": step})
    rates = {row["loss"]: row.get(KEY) for row in server.rows() if "loss" in row}
    assert rates == {step: 1 / (step + 1) for step in range(4)}


@needs_new_client
def test_a_run_is_read_from_the_server_twice_in_the_folder_that_wandb_works_in(server):
    with (
        wandb.init(project="test", id="abc"),
        lrlog.Recorder(lrlog.WandbSink(own_rows=True)) as log,
    ):
        train(log, range(4))
    expected = [(step, 1 / (step + 1)) for step in range(4)]
    assert pairs(lrlog.read("wandb:team/test/abc")) == expected
    assert Path("team/test/abc").is_dir()
    assert pairs(lrlog.read("wandb:team/test/abc")) == expected


def test_an_offline_run_makes_no_request(server, warned):
    with wandb.init(project="test", mode="offline") as run, lrlog.Recorder() as log:
        train(log, range(4))
        run.log({"loss": 1})
    assert (server.requests, warned()) == (0, [])
    (chart,) = Path(run.dir).glob("media/table/lrlog/curve/*.json")
    assert [row[0] for row in json.loads(chart.read_text())["data"]] == list(range(4))
