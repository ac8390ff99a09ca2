from pathlib import Path

import mlflow

import lrlog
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
