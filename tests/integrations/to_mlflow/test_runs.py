"""The run that a sink chooses or starts, and the kinds of store."""

import sys
import types
from pathlib import Path

import mlflow
import pytest

import lrlog
from lrlog.common.credentials import redact
from lrlog.integrations.mlflow.services import Backend, backend_of
from support import python
from support.trackers import mlflow_pairs


def record(sinks, span, rate=lambda step: 2.0**-step, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step in span:
            log.record(step, rate(step))


def test_a_run_that_was_ended_before_our_close_still_gets_its_points(mlflow_store, warned):
    run_id = mlflow.start_run().info.run_id
    with lrlog.Recorder() as log:
        log.record(0, 0.5)
        mlflow.end_run("FAILED")
    assert mlflow_pairs(mlflow_store, run_id, "lrlog/learning_rate") == [(0, 0.5)]
    assert (mlflow_store.get_run(run_id).info.status, warned()) == ("FAILED", [])


def test_a_new_run_joins_the_current_experiment_and_a_new_database_is_made_even_at_exit():
    python(
        """
    import lrlog
    lrlog.Recorder(lrlog.MLflowSink(tracking_uri="sqlite:///new.db")).record(0, 0.5)
    """,
        MLFLOW_EXPERIMENT_NAME="sweep",
    )
    client = mlflow.MlflowClient(f"sqlite:///{Path('new.db').absolute()}")
    (run,) = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    assert (run.data.metrics, run.info.status) == ({"learning_rate": 0.5}, "FINISHED")


def test_a_file_store_holds_both_a_stem_and_its_groups(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    sink = lrlog.MLflowSink(tracking_uri=Path("mlruns").absolute().as_uri())
    record(sink, [0], lambda step: {None: 0.5, "head": 0.25})
    metrics = (
        mlflow.MlflowClient(Path("mlruns").absolute().as_uri()).get_run(sink.run_id).data.metrics
    )
    assert sorted(metrics.values()) == [0.25, 0.5]


def test_a_file_store_has_the_shared_key_beside_the_scripts(monkeypatch, mlflow_store):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = mlflow.MlflowClient(uri := Path("mlruns").absolute().as_uri())
    run_id = client.create_run("0").info.run_id
    record(sink := lrlog.MLflowSink(run_id, tracking_uri=uri), [0], lambda _: {None: 1, "head": 2})
    client.log_metric(run_id, "learning_rate", 7)
    assert mlflow_pairs(client, run_id, "lrlog/learning_rate") == [(0, 1)]
    assert [point[1:3] for point in lrlog.read(sink)] == [
        ("learning_rate", 1),
        ("learning_rate/head", 2),
    ]


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("arn:aws:sagemaker:eu:1:mlflow-tracking-server/a", Backend.PLUGIN),
        ("C:/runs", Backend.FILES),
        ("mlruns", Backend.FILES),
        ("databricks", Backend.DATABRICKS),
        ("databricks://profile", Backend.DATABRICKS),
        ("mysql+pymysql://127.0.0.1/runs", Backend.DATABASE),
    ],
)
def test_only_a_path_is_taken_for_a_file_store(uri, expected):
    assert backend_of(uri) is expected


@pytest.fixture
def chosen_experiment(mlflow_store, monkeypatch, tmp_path):
    """Calls `mlflow.set_experiment` for this test alone, and gives the experiment's id."""
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "0")
    experiment_id = mlflow.set_experiment(tmp_path.name).experiment_id
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")  # MLflow 2.12 does not set it.
    return experiment_id


def test_a_new_run_joins_the_experiment_of_set_experiment(chosen_experiment, mlflow_store, warned):
    record(sink := lrlog.MLflowSink(), [0])
    assert mlflow_store.get_run(sink.run_id).info.experiment_id == chosen_experiment
    assert warned() == []


@pytest.mark.parametrize("is_in_environment", [True, False])
def test_training_goes_on_when_mlflow_renames_its_active_experiment(
    is_in_environment, chosen_experiment, mlflow_store, monkeypatch, warned
):
    if is_in_environment:
        monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", chosen_experiment)
    monkeypatch.delattr(mlflow.tracking.fluent, "_active_experiment_id")
    record(sink := lrlog.MLflowSink(), [0])
    assert mlflow_pairs(mlflow_store, sink.run_id) == [(0, 1)]
    experiment_id = mlflow_store.get_run(sink.run_id).info.experiment_id
    if is_in_environment:
        assert (experiment_id, warned()) == (chosen_experiment, [])
    else:
        (warning,) = warned()
        assert experiment_id == "0" and "MLFLOW_EXPERIMENT_NAME" in warning


@pytest.mark.parametrize("stand_in", [None, types.SimpleNamespace()], ids=["module", "name"])
@pytest.mark.parametrize(
    "module",
    [
        "mlflow.tracking.context.registry",
        "mlflow.tracking.default_experiment.registry",
        "mlflow.store.tracking.sqlalchemy_store",
    ],
)
def test_a_run_is_started_without_mlflows_internal_modules(
    module, stand_in, mlflow_store, monkeypatch, warned
):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, stand_in)
        record(sink := lrlog.MLflowSink(), [0])
    assert (mlflow_pairs(mlflow_store, sink.run_id), warned()) == ([(0, 1)], [])


def test_a_damaged_run_tag_costs_only_what_it_held(mlflow_store, warned):
    record(sink := lrlog.MLflowSink(), [0])
    mlflow_store.set_tag(sink.run_id, "lrlog.settings.cut", '{"tag": "lea')
    assert [point.value for point in lrlog.read(sink)] == [1]
    assert ["lrlog.settings.cut" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("api_key=first&key=hunter%20two", "api_key=***&key=***"),
        ("token=first&token=hunter%20two", "token=***&token=***"),
        ("view=all&api%5Fkey=hunter%20two", "view=all&api%5Fkey=***"),
    ],
)
def test_each_credential_in_a_tracking_uri_is_hidden_as_it_is_written(query, shown):
    assert redact(f"http://127.0.0.1:1/?{query}") == f"http://127.0.0.1:1/?{shown}"
