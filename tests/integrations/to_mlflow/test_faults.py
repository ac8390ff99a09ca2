"""Delivery to a real `mlflow server`, through a proxy that injects the faults."""

import math
import os
import sys
from pathlib import Path

import mlflow
import pytest

import lrlog
from support import python, run, steps, wait_until
from support.servers import Proxy, Server, mlflow_server
from support.trackers import mlflow_pairs

SHARED_KEY = "lrlog/learning_rate"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("server") / "mlflow.db") as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy
        proxy.fault = None
        proxy.shutdown()


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(lrlog.common.credentials, "_remembered", set())


@pytest.fixture
def client(server):
    return mlflow.MlflowClient(server.url)


def train(log, span):
    for step in span:
        log.record(step, 1 / (step + 1))


def curve(count):
    return [(step, 1 / (step + 1)) for step in range(count)]


def test_more_points_and_series_than_one_call_may_hold_all_arrive(server, client):
    sink = lrlog.MLflowSink(tracking_uri=server.url)
    with lrlog.Recorder(sink) as log:
        train(log, range(2500))
        log.record(2500, {f"g{index}": 0.5 for index in range(150)} | {"nan": math.nan})
    assert mlflow_pairs(client, sink.run_id) == curve(2500)
    run = client.get_run(sink.run_id)
    assert (len(run.data.metrics), run.info.status) == (152, "FINISHED")
    assert run.info.end_time >= run.info.start_time
    assert math.isnan(run.data.metrics["learning_rate/nan"])


@pytest.mark.parametrize("fault", ["down", "silent", "answer lost", 401, 429, 500, 404])
def test_each_outage_gets_one_warning_and_every_point_arrives_once(
    fault, proxy, client, warned, monkeypatch
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2" if fault == "silent" else "60")
    sink = lrlog.MLflowSink(tracking_uri=proxy.url)
    proxy.fault = fault  # from the start, before the run exists
    with lrlog.Recorder(sink) as log:
        for outage, span in enumerate((range(50), range(50, 80)), 1):
            proxy.fault, tries = fault, proxy.requests + 2
            train(log, span)  # returns, though the server has answered nothing
            wait_until(lambda tries=tries: not log.flush(0.2) and proxy.requests >= tries)
            proxy.fault = None
            assert log.flush()
            assert len(warned()) == outage
        train(log, range(80, 200))
    assert mlflow_pairs(client, sink.run_id) == curve(200)


@pytest.mark.parametrize("stated", ["Limit=250", "and it does not say"])
def test_a_batch_is_split_for_a_server_that_takes_fewer_as_azure_does(
    stated, proxy, client, warned
):
    proxy.most_metrics = 250
    proxy.text = (
        b"A field of the entity is over the size limit. FieldName=Values, " + stated.encode()
    )
    with lrlog.Recorder(sink := lrlog.MLflowSink(tracking_uri=proxy.url)) as log:
        train(log, range(2600))
    assert mlflow_pairs(client, sink.run_id) == curve(2600) and proxy.requests < 30 and not warned()


def test_a_run_of_its_own_is_tagged_as_mlflows_are_and_sync_ends_it(
    proxy, client, command, monkeypatch
):
    log = lrlog.Recorder(sink := lrlog.MLflowSink(tracking_uri=proxy.url))
    train(log, range(5)), log.flush()
    proxy.fault = "down"
    train(log, range(5, 9)), log.close(0.3)
    proxy.fault, run = None, client.get_run(sink.run_id)
    assert run.info.status == "RUNNING" and {"mlflow.user", "mlflow.source.name"} <= {
        *run.data.tags
    }
    monkeypatch.setattr(mlflow, "get_tracking_uri", lambda: proxy.url)
    command("sync", log.journal, "--to", f"mlflow:{sink.run_id}")
    assert client.get_run(sink.run_id).info.status == "FINISHED"


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("arn:aws:sagemaker:eu:1:mlflow-tracking-server/a", False),
        ("C:/runs", True),
        ("mlruns", True),
    ],
)
def test_only_a_path_is_taken_for_a_file_store(uri, expected):
    from lrlog.integrations.mlflow.store import Store

    assert Store(uri).is_in_files == expected


def test_a_slow_server_gets_few_large_calls(proxy, client, warned):
    proxy.fault = "slow"
    run_id = client.create_run("0").info.run_id
    with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri=proxy.url)) as log:
        train(log, range(1000))
    assert mlflow_pairs(client, run_id, SHARED_KEY) == curve(1000)
    assert proxy.requests <= 5 and warned() == []


def test_a_server_that_is_killed_and_restarted_gets_every_point(server, client, warned):
    sink = lrlog.MLflowSink(tracking_uri=server.url)
    with lrlog.Recorder(sink) as log:
        train(log, range(50))
        assert log.flush()
        server.kill()
        train(log, range(50, 100))
        wait_until(warned)
        server.start()
        train(log, range(100, 150))
    assert mlflow_pairs(client, sink.run_id) == curve(150)
    assert len(warned()) == 1


@pytest.mark.parametrize("refusal", [403, "deleted run", "no such run"])
def test_a_refusal_is_reported_once_and_not_retried(refusal, proxy, client, warned):
    run_id = "0" * 32 if refusal == "no such run" else client.create_run("0").info.run_id
    if refusal == "deleted run":
        client.delete_run(run_id)
    proxy.fault = refusal if isinstance(refusal, int) else None
    uri = proxy.url.replace("//", "//user:hunter2@")
    with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri=uri)) as log:
        for start in (0, 10, 20):
            train(log, range(start, start + 10))
            assert not log.flush()
    assert proxy.requests == 2  # a look at the run, and one write
    refused, summary = warned()
    assert "gets no more points" in refused and summary.startswith("30 point(s)")
    assert "hunter2" not in refused + summary


@pytest.mark.parametrize(("fault", "ending"), [("silent", "log.close(1)"), ("down", "")])
def test_when_it_never_comes_back_the_program_ends_and_names_the_command(
    fault, ending, proxy, client
):
    run_id = client.create_run("0").info.run_id
    proxy.fault = fault
    done = python(
        f"""
        import lrlog
        sink = lrlog.MLflowSink({run_id!r}, tracking_uri={proxy.url!r})
        log = lrlog.Recorder(sink, journal="a b.jsonl")
        for step in range(300):
            log.record(step, 1 / (step + 1))
        {ending}
        """,
        MLFLOW_HTTP_REQUEST_TIMEOUT="3600",
    )
    assert "300 point(s) were not delivered" in done.stderr
    assert steps(lrlog.read("a b.jsonl")) == list(range(300))

    proxy.fault = None
    command = done.stderr.rpartition("run: ")[2]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert "delivered 300 of 300" in run("sh", "-c", command, PATH=path).stdout
    assert "delivered 0 of 300" in run("sh", "-c", command, PATH=path).stdout
    assert mlflow_pairs(client, run_id, SHARED_KEY) == curve(300)


@pytest.fixture(params=["true", "false"], ids=["SDK", "no SDK"])
def databricks(proxy, monkeypatch, request):
    """MLflow's own Databricks client, pointed at the proxy. No real workspace was tried."""
    monkeypatch.setenv("DATABRICKS_HOST", proxy.url)
    monkeypatch.setenv("DATABRICKS_TOKEN", "test")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", request.param)
    return proxy


@pytest.mark.parametrize(
    ("status", "text", "recovers"),
    [
        (429, b"Too many requests", True),
        (403, b"Invalid access token", True),
        (503, b"Service unavailable", True),
        (429, b"quota", False),
        (400, b"unheard of", False),
    ],
)
def test_databricks_is_retried_only_where_that_can_help(status, text, recovers, databricks, client):
    run_id = client.create_run("0").info.run_id
    databricks.fault, databricks.text = status, text
    with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri="databricks")) as log:
        train(log, range(5))
        wait_until(lambda: not log.flush(0.2) and databricks.requests)
        databricks.fault = None
    assert (log.close(), mlflow_pairs(client, run_id, SHARED_KEY)) == (
        recovers,
        curve(5 * recovers),
    )


def test_databricks_needs_an_experiment_and_keeps_half_its_quota(
    databricks, client, monkeypatch, warned
):
    monkeypatch.setattr(sys.modules[lrlog.MLflowSink.__module__], "_DATABRICKS_SHARE", 3)
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID", raising=False)
    for run_id, advice in (
        (None, "set_experiment"),
        (client.create_run("0").info.run_id, '"shape"'),
    ):
        with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri="databricks")) as log:
            train(log, range(5))
        assert advice in warned()[-1]


def test_a_server_on_a_file_store_gets_each_point_of_unnamed_groups_once(monkeypatch, warned):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    with Server("mlflow", "server", "--backend-store-uri=mlruns", "--workers=1") as files:
        client = mlflow.MlflowClient(files.url)
        for first in ({None: 0.5, "head": 0.5}, {"head": 0.5}):
            with lrlog.Recorder(
                sink := lrlog.MLflowSink(tracking_uri=files.url), checks=False
            ) as log:
                log.record(0, first), log.flush()
                log.record(1, {None: 0.25, "head": 0.125})
            run = client.get_run(sink.run_id)
            stored = [
                it for key in run.data.metrics for it in mlflow_pairs(client, sink.run_id, key)
            ]
            assert sorted(stored) == [(0, 0.5)] * len(first) + [(1, 0.125), (1, 0.25)]
            assert {point.tag: point.value for point in lrlog.read(sink)} == log.last
            assert not [name for name in run.data.tags if "probe" in name]
    assert warned() == []


def test_the_command_works_and_shows_no_password_where_that_is_mlflow(proxy, client, warned):
    run_id, uri = client.create_run("0").info.run_id, proxy.url.replace("//", "//me:mlflow@")
    proxy.fault = "down"
    log = lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri=uri), journal="mlflow.jsonl")
    train(log, range(3))
    assert not log.close(0.3)
    proxy.fault, command = None, warned()[-1].rpartition("run: ")[2]
    assert ":mlflow@" not in "".join(warned())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run("sh", "-c", command, PATH=path, MLFLOW_TRACKING_URI=uri)
    assert mlflow_pairs(client, run_id, SHARED_KEY) == curve(3)
