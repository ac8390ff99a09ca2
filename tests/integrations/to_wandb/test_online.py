"""W&B's real client, online against a small server on loopback."""

import functools
import threading
from types import SimpleNamespace

import pytest
import wandb

import lrlog
from support import wait_until
from support.servers import WandbServer

KEY = "lrlog/learning_rate"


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


def test_a_wrong_key_is_not_retried(server, warned):
    server.fault = 401
    with lrlog.Recorder(lrlog.WandbSink(project="test")) as log:
        train(log, range(5))
        wait_until(warned)
    assert "gets no more points" in warned()[0]


def test_a_run_in_shared_mode_closes_truly(server, warned):
    with wandb.init(project="test", settings=wandb.Settings(mode="shared")) as run:
        with lrlog.Recorder(lrlog.WandbSink()) as log:
            run.log({"loss": 1})
            train(log, range(20))
        assert log.close(), warned()
    assert warned() == []


def test_a_slow_finish_is_no_loss(server, warned, monkeypatch):
    log = lrlog.Recorder(sink := lrlog.WandbSink(project="test", own_rows=True))
    finish, may_finish = sink.run.finish, threading.Event()
    monkeypatch.setattr(sink.run, "finish", lambda code: may_finish.wait() and finish(code))
    train(log, range(20))
    assert log.flush() and log.close(1) and warned() == []
    may_finish.set()
    wait_until(lambda: delivered(server) == list(range(20)))


def test_another_tools_axis_is_read_from_the_servers_config():
    from lrlog.integrations.wandb.reading import _axes

    metrics = [{"1": "trainer/step"}, {"2": "*", "5": 1}, {"1": "a", "4": "b"}]
    assert _axes(SimpleNamespace(rawconfig={"_wandb": {"m": metrics}})) == {
        "*": "trainer/step",
        "a": "b",
    }
