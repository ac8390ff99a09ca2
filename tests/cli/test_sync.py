import functools
from pathlib import Path

import mlflow
import pytest

import lrlog
from lrlog.loading.finding import find_one
from support import FIXTURES, pairs
from support.runs import journal
from support.trackers import mlflow_pairs, tensorboard_pairs


def rate(step):
    return 2.0**-step


CURVE = [(step, rate(step)) for step in range(100)]


@pytest.fixture(params=["tensorboard", "mlflow"])
def tracker(request, mlflow_store):
    """A sink, the target that names it, and the tracker's own reader."""
    if request.param == "tensorboard":
        return lrlog.TensorBoardSink("tb"), "tensorboard:tb", lambda: tensorboard_pairs("tb")
    run_id = mlflow_store.create_run("0").info.run_id
    stored = functools.partial(mlflow_pairs, mlflow_store, run_id, "lrlog/learning_rate")
    return lrlog.MLflowSink(run_id), f"mlflow:{run_id}", stored


def test_a_hole_in_the_middle_is_filled_and_a_second_run_adds_nothing(tracker, command):
    sink, target, stored = tracker
    points = lrlog.read(journal("run", rate))
    sink.open()
    sink.write(points[:20] + points[50:])
    assert "delivered 30 of 100" in command("sync", "run.jsonl", "--to", target)
    files = list(Path().rglob("*"))
    assert "delivered 0 of 100" in command("sync", "run.jsonl", "--to", target)
    assert stored() == pairs(lrlog.read(target)) == CURVE
    assert list(Path().rglob("*")) == files


def test_a_crashed_runs_journal_does_not_overwrite_the_resumed_run(tracker, command):
    sink, target, stored = tracker
    journal("crashed", lambda step: rate(step) if step < 40 else 7.0 + step, range(60))
    journal("resumed", rate, range(40, 100), sink)
    assert "delivered 40 of 60" in command("sync", "crashed.jsonl", "--to", target)
    assert stored() == CURVE


def test_mlflow_new_and_wandb_each_make_one_run(command, mlflow_store):
    journal("run", rate)
    made = command("sync", "run.jsonl", "--to", "mlflow:new").split()[-1]
    command("sync", "run.jsonl", "--to", "wandb:test")
    (folder,) = Path("wandb").glob("offline-run-*")
    assert pairs(lrlog.read(made)) == pairs(lrlog.read(folder)) == CURVE


def test_mlflow_new_leaves_the_run_of_the_environment_alone(command, mlflow_store, monkeypatch):
    journal("run", rate)
    other_run_id = mlflow_store.create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", other_run_id)
    made = command("sync", "run.jsonl", "--to", "mlflow:new").split()[-1]
    assert mlflow_store.get_run(other_run_id).data.metrics == {}
    assert mlflow_pairs(mlflow_store, made.removeprefix("mlflow:")) == CURVE


def test_an_mlflow_file_store_gets_no_point_twice_after_a_hole(command, mlflow_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = mlflow.MlflowClient(uri := Path("mlruns").absolute().as_uri())
    monkeypatch.setattr(mlflow, "get_tracking_uri", lambda: uri)
    points = lrlog.read(journal("run", rate))
    sink = lrlog.MLflowSink(client.create_run("0").info.run_id)
    sink.open()
    sink.write(points[:20] + points[50:])
    assert "delivered 30 of 100" in command("sync", "run.jsonl", "--to", sink.run_address())
    assert mlflow_pairs(client, sink.run_id, "lrlog/learning_rate") == CURVE
    assert pairs(lrlog.read(sink)) == CURVE


def test_an_unknown_mlflow_run_is_one_line(command, mlflow_store):
    assert "not found" in command("sync", journal("run", rate), "--to", "mlflow:nope", status=2)


def test_a_drop_that_only_the_first_attempt_had_is_gone(tracker, command):
    sink, target, _ = tracker
    journal("run", lambda step: 0.5 if step < 55 else 0.125, range(60), sink, update_freq=10)
    journal("run", lambda step: 0.5, range(40, 100), update_freq=10)
    command("sync", "run.jsonl", "--to", target)
    assert pairs(lrlog.read(target)) == [(step, 0.5) for step in (*range(0, 100, 10), 99)]
    assert "delivered 0 of" in command("sync", "run.jsonl", "--to", target)


def test_the_settings_and_the_plan_are_delivered_too(tracker, command):
    _, target, _ = tracker
    command("sync", FIXTURES / "journal-v2.jsonl", "--to", target)
    assert pairs(lrlog.read(target, plan=True)) == [(0, 0.5), (2, 0)]
    assert find_one(target).latest_settings.on_change == 0.25


@pytest.mark.parametrize(
    ("started_by", "before", "after"),
    [
        ("lrlog", "RUNNING", "FINISHED"),
        ("lrlog", "FAILED", "FAILED"),
        ("the script", "RUNNING", "RUNNING"),
    ],
)
def test_an_mlflow_run_that_lacks_nothing_is_ended_if_lrlog_left_it_running(
    started_by, before, after, command, mlflow_store
):
    run_id = None if started_by == "lrlog" else mlflow_store.create_run("0").info.run_id
    journal("run", rate, range(100), sink := lrlog.MLflowSink(run_id))
    mlflow_store.update_run(sink.run_id, before)
    assert "delivered 0 of 100" in command("sync", "run.jsonl", "--to", f"mlflow:{sink.run_id}")
    assert mlflow_store.get_run(sink.run_id).info.status == after
