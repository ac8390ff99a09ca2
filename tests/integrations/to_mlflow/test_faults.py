"""Delivery to a real `mlflow server`, through a proxy that injects the faults."""

import ipaddress
import math
import os
import socket
import ssl
import sys
import types
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import mlflow
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import lrlog
from lrlog.integrations.mlflow import services
from lrlog.integrations.mlflow.server import ServerStore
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


def test_a_plan_that_fails_midway_goes_on_without_sending_a_point_twice(proxy, client, monkeypatch):
    plan = [lrlog.Point(step, "learning_rate", rate, 1e9, None) for step, rate in curve(2500)]
    sink = lrlog.MLflowSink(client.create_run("0").info.run_id, tracking_uri=proxy.url)
    sink.open()
    log_metrics = ServerStore.log_metrics

    def go_down_afterwards(*arguments):
        log_metrics(*arguments)
        proxy.fault = 503

    monkeypatch.setattr(ServerStore, "log_metrics", go_down_afterwards)
    for _ in range(2):
        with pytest.raises(ConnectionError):
            sink.write_plan(plan)
        proxy.fault = None
    sink.write_plan(plan)
    assert mlflow_pairs(client, sink.run_id, "plan/learning_rate") == curve(2500)
    assert sum(body.count(b'"timestamp"') for _, body in proxy.forwarded) == 2500


@pytest.mark.parametrize(
    "name",
    [
        "mlflow.utils.rest_utils.http_request",
        "mlflow.utils.credentials.get_default_host_creds",
        "mlflow.utils.databricks_utils.get_databricks_host_creds",
        "another signature",
    ],
)
def test_without_mlflows_internal_functions_its_client_reaches_the_server(
    name, server, client, monkeypatch, warned
):
    if name == "another signature":
        stand_in = types.SimpleNamespace(http_request=lambda credentials, path: None)
        module = "mlflow.utils.rest_utils"
    else:
        module, _, function = name.rpartition(".")
        names = vars(sys.modules[module]).copy()
        del names[function]
        stand_in = types.SimpleNamespace(**names)
    # MLflow's client keeps the real functions, as it would after they had been renamed.
    monkeypatch.setitem(sys.modules, module, stand_in)
    with lrlog.Recorder(sink := lrlog.MLflowSink(tracking_uri=server.url)) as log:
        log.record(0, {None: 1.0, "head": 0.5})
    assert mlflow_pairs(client, sink.run_id) == curve(1)
    assert {point.tag: point.value for point in lrlog.read(sink)} == log.last
    assert (client.get_run(sink.run_id).info.status, warned()) == ("FINISHED", [])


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


@pytest.fixture
def only_loopback(monkeypatch):
    """Keeps clients from the machine's own settings, and from every address but loopback."""
    for name in list(os.environ):
        if name.startswith(("DATABRICKS_", "ARM_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(Path("none.cfg").absolute()))
    monkeypatch.setenv("DATABRICKS_AUTH_TYPE", "pat")  # The other kinds ask other hosts.
    other_hosts, look_up = [], socket.getaddrinfo

    def look_up_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            other_hosts.append(host)
            raise OSError(f"{host} is not on loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
    yield
    assert other_hosts == []


@pytest.fixture(params=["true", "false"], ids=["SDK", "no SDK"])
def databricks(proxy, only_loopback, monkeypatch, request):
    """MLflow's own Databricks client, pointed at the proxy. No real workspace was tried."""
    monkeypatch.setenv("DATABRICKS_HOST", proxy.url)
    monkeypatch.setenv("DATABRICKS_TOKEN", "test")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", request.param)
    return proxy


def self_signed_certificate():
    """Write a key and its certificate for 127.0.0.1 to one file, and return the file's path."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(timezone.utc), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = builder.add_extension(x509.SubjectAlternativeName([address]), critical=False)
    path = Path("server.pem").absolute()
    path.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        + builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    )
    return str(path)


def test_databricks_is_reached_without_the_function_that_mlflow_2_19_lacks(
    databricks, client, monkeypatch, warned
):
    monkeypatch.delattr("mlflow.utils.rest_utils.get_workspace_client", raising=False)
    run_id = client.create_run("0").info.run_id
    with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri="databricks")) as log:
        train(log, range(20))
    assert (mlflow_pairs(client, run_id, SHARED_KEY), warned()) == (curve(20), [])
    headers, _ = databricks.forwarded[-1]
    assert headers["Authorization"] == "Bearer test"


def test_a_databricks_host_needs_no_scheme(databricks, server, client, monkeypatch, warned):
    certificate, tls = self_signed_certificate(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)
    run_id = client.create_run("0").info.run_id
    with Proxy(server.port, tls) as secure:
        monkeypatch.setenv("DATABRICKS_HOST", secure.url.removeprefix("https://"))
        with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri="databricks")) as log:
            train(log, range(20))
        secure.shutdown()
    assert (mlflow_pairs(client, run_id, SHARED_KEY), warned()) == (curve(20), [])


def test_an_outage_of_databricks_at_the_start_is_reported_while_it_lasts(
    databricks, client, monkeypatch, warned
):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    run_id = client.create_run("0").info.run_id
    databricks.fault = "down"
    with lrlog.Recorder(lrlog.MLflowSink(run_id, tracking_uri="databricks")) as log:
        train(log, range(20))
        wait_until(warned)
        databricks.fault = None
        assert log.flush()
    assert (mlflow_pairs(client, run_id, SHARED_KEY), len(warned())) == (curve(20), 1)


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
    monkeypatch.setattr(services, "DATABRICKS", replace(services.DATABRICKS, metric_steps=8))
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
