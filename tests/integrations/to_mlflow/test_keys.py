"""The metric keys of lrlog's series, beside those of the script."""

import mlflow
import pytest

import lrlog
from support import pairs
from support.trackers import mlflow_pairs

CURVE = [(step, 2.0**-step) for step in range(4)]


def record(sinks, curve=CURVE, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step, rate in curve:
            log.record(step, {None: rate, "head": rate})
    return log


def keys_in(client, run_id):
    return set(client.get_run(run_id).data.metrics)


@pytest.mark.parametrize("sinks", [lambda: None, lrlog.MLflowSink], ids=["followed", "given"])
def test_the_scripts_learning_rate_and_lrlogs_are_two_whole_curves(sinks, mlflow_store, warned):
    run_id = mlflow.start_run().info.run_id
    with lrlog.Recorder(sinks()) as log:
        for step, rate in CURVE:
            log.record(step, rate)
            log.flush()
            mlflow.log_metric("learning_rate", 7.0, step)
    assert mlflow_pairs(mlflow_store, run_id) == [(step, 7.0) for step in range(4)]
    assert mlflow_pairs(mlflow_store, run_id, "lrlog/learning_rate") == CURVE
    for tags in (None, "learning_rate", "lrlog/learning_rate"):
        points = lrlog.read(f"mlflow:{run_id}", tags)
        assert (pairs(points), len(points)) == (CURVE, 4)
    assert warned() == []


@pytest.mark.parametrize(
    ("is_shared", "tag", "key"),
    [
        (True, None, "lrlog/learning_rate"),
        (True, "learning_rate", "learning_rate"),
        (True, "lr", "lr"),
        (False, None, "learning_rate"),
        (False, "lr", "lr"),
    ],
)
@pytest.mark.parametrize("how", ["logger", "sync", "sync after an outage"])
def test_the_key_depends_on_whose_run_it_is_and_on_the_tag(
    how, is_shared, tag, key, mlflow_store, command
):
    run_id = mlflow_store.create_run("0").info.run_id if is_shared else None
    sink = lrlog.MLflowSink(run_id)
    if how == "logger":
        record(sink, tag=tag)
    else:
        journal = record([], tag=tag).journal
        if how == "sync after an outage":  # The run has the settings, and the first point.
            sink.open()
            sink.write_settings(next(iter(lrlog.JournalSink(journal).read_settings())))
            sink.write(lrlog.read(journal)[:1])
        printed = command("sync", journal, "--to", sink.run_address() or "mlflow:new")
        sink = lrlog.MLflowSink(printed.split(":")[-1].strip())
    assert keys_in(mlflow_store, sink.run_id) == {key, f"{key}/head"}
    assert mlflow_pairs(mlflow_store, sink.run_id, key) == CURVE


def test_loggers_that_share_a_sink_each_have_their_key(mlflow_store):
    sink = lrlog.MLflowSink(mlflow_store.create_run("0").info.run_id)
    with lrlog.Recorder(sink) as default, lrlog.Recorder(sink, tag="critic") as named:
        default.record(0, 0.5)
        named.record(0, 0.25)
    assert keys_in(mlflow_store, sink.run_id) == {"lrlog/learning_rate", "critic"}


def test_a_resume_by_id_keeps_the_key_of_a_run_that_lrlog_started(mlflow_store):
    record(first := lrlog.MLflowSink(), CURVE[:2])
    record(lrlog.MLflowSink(first.run_id), CURVE[2:])
    assert mlflow_pairs(mlflow_store, first.run_id) == CURVE
