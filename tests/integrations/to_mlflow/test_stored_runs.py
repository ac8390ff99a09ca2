"""The MLflow runs that each released version stored keep opening, and can be continued.

A fixture has three runs of four updates, in two groups, with a plan from version 2 on: one that
the sink started, one that it followed, and one in which the script logged `learning_rate` too.
"""

import json
import pickle
from pathlib import Path

import mlflow
import pytest
from mlflow.entities import Metric

import lrlog
from lrlog.loading.finding import find_one
from support import FIXTURES, pairs
from support.trackers import mlflow_pairs

HEAD = "learning_rate/head"
CURVE = [(step, 1 - step / 8) for step in range(8)]

every_version = pytest.mark.parametrize("version", [1, 2, 3])
every_kind = pytest.mark.parametrize("kind", ["started", "followed", "prefixed"])


def load_run(client, version, kind):
    stored = json.loads((FIXTURES / f"mlflow-runs-v{version}.json").read_text())[kind]
    run_id = client.create_run("0", tags=stored["tags"]).info.run_id
    metrics = [
        Metric(key, value, timestamp, step)
        for key, history in stored["metrics"].items()
        for step, value, timestamp in history
    ]
    client.log_batch(run_id, metrics)
    return run_id


def record(sinks, curve, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step, rate in curve:
            log.record(step, {None: rate, "head": rate})


@every_version
@every_kind
def test_a_stored_run_has_its_points_its_plan_and_its_settings(version, kind, mlflow_store):
    source = f"mlflow:{load_run(mlflow_store, version, kind)}"
    points = lrlog.read(source)
    assert (len(points), pairs(points), pairs(points, HEAD)) == (8, CURVE[:4], CURVE[:4])
    plans = {1: [], 2: [CURVE[0], CURVE[7]], 3: CURVE}
    assert pairs(lrlog.read(source, plan=True), HEAD) == plans[version]
    assert find_one(source).latest_settings.total_steps == (None if version == 1 else 8)


@every_version
@every_kind
def test_a_resume_into_a_stored_run_replaces_what_it_repeats(version, kind, mlflow_store, warned):
    run_id = load_run(mlflow_store, version, kind)
    resumed = [(step, rate / 2) for step, rate in CURVE[2:]]
    record(lrlog.MLflowSink(run_id), resumed)
    points = lrlog.read(f"mlflow:{run_id}")
    assert pairs(points) == pairs(points, HEAD) == CURVE[:2] + resumed
    assert warned() == []
    if kind == "prefixed":
        assert mlflow_pairs(mlflow_store, run_id) == [(2, 7.0)]


@every_version
def test_the_upgrade_step_keeps_a_resumed_run_under_its_key(version, mlflow_store):
    run_id = load_run(mlflow_store, version, "followed")
    with mlflow.start_run(run_id):
        record(None, CURVE[4:], tag="learning_rate")
    assert mlflow_pairs(mlflow_store, run_id) == CURVE


@every_version
@every_kind
def test_sync_completes_a_stored_run(version, kind, mlflow_store, command):
    target = f"mlflow:{load_run(mlflow_store, version, kind)}"
    stored = lrlog.read(target)
    later = [
        lrlog.Point(step, tag, rate, stored[-1].wall_time + step, None)
        for step, rate in CURVE[4:]
        for tag in ("learning_rate", HEAD)
    ]
    lines = [json.dumps(point._asdict()) + "\n" for point in stored + later]
    Path("run.jsonl").write_text("".join(lines))
    assert "delivered 8 of 16" in command("sync", "run.jsonl", "--to", target)
    assert "delivered 0 of 16" in command("sync", "run.jsonl", "--to", target)
    points = lrlog.read(target)
    assert pairs(points) == pairs(points, HEAD) == CURVE


def test_a_sink_that_is_pickled_in_mid_run_goes_on_in_its_run(mlflow_store):
    with lrlog.Recorder(sink := lrlog.MLflowSink()) as log:
        log.record(*CURVE[0])
        log.flush()
        pickled = pickle.dumps(sink)
    record(pickle.loads(pickled), CURVE[1:])
    assert mlflow_pairs(mlflow_store, sink.run_id) == CURVE
    assert mlflow_store.get_run(sink.run_id).info.status == "FINISHED"
