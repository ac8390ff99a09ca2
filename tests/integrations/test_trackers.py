import math
import time

import mlflow
import pytest
import wandb
from torch.utils.tensorboard import SummaryWriter

import lrlog
from support import pairs, python, steps
from support.torch_training import one_weight, update
from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_records, wandb_rows

AWKWARD = [
    "a[0]",
    "a(0)",
    "a_0_",
    "b@1",
    "голова",
    "頭",
    "x/",
    "/x",
    "../x",
    "a.b",
    "a*",
    "é" * 300,
]


def record(sinks, span, rate=lambda step: 2.0**-step, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step in span:
            log.record(step, rate(step))


def test_each_trackers_own_reader_returns_the_points_at_its_own_cadence(mlflow_store):
    sinks = [
        lrlog.TensorBoardSink("tb", update_freq=5),
        lrlog.MLflowSink(update_freq="epoch"),
        lrlog.WandbSink(project="test", update_freq="batch", own_rows=True),
    ]
    weight, optimizer = one_weight(lr=0.5)
    with lrlog.attach(optimizer, sinks, steps_per_epoch=8):
        moves = update(weight, optimizer, 6)
        optimizer.param_groups[0]["lr"] = 0.125
        moves += update(weight, optimizer, 6)

    assert tensorboard_pairs("tb") == [(s, moves[s]) for s in (0, 5, 6, 7, 10, 11)]
    assert mlflow_pairs(mlflow_store, sinks[1].run_id) == [(s, moves[s]) for s in (0, 6, 7, 11)]
    rows = wandb_rows(sinks[2].run)
    assert [(row["lrlog/step"], row["lrlog/learning_rate"]) for row in rows] == list(
        enumerate(moves)
    )
    axes = {m["name"]: m.get("step_metric") for m in wandb_records(sinks[2].run, "metric")}
    assert axes["lrlog/learning_rate"] == "lrlog/step"
    # The sinks started these runs, so they ended them.
    assert mlflow_store.get_run(sinks[1].run_id).info.status == "FINISHED"
    assert (mlflow.active_run(), wandb.run) == (None, None)


def test_awkward_names_and_values_come_back_from_every_tracker(mlflow_store):
    sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    rates = {name: index / 16 for index, name in enumerate(AWKWARD)}
    with lrlog.Recorder(sinks) as log:
        log.record(0, rates | {"nan": math.nan})
    for source in ("tb", f"mlflow:{sinks[1].run_id}", sinks[2].run, "wandb", log.journal):
        found = {p.tag.removeprefix("learning_rate/"): p.value for p in lrlog.read(source)}
        assert math.isnan(found.pop("nan"))
        assert found == rates


def test_names_in_the_trackers_are_stable(mlflow_store):
    sink = lrlog.MLflowSink()
    record(sink, [0], lambda step: {"a[0]": 0.5, "голова": 0.25})
    keys = set(mlflow_store.get_run(sink.run_id).data.metrics)
    assert keys == {"learning_rate/a_0_-4b6025fc", "learning_rate/голова"}


def test_after_a_crash_and_a_resume_every_source_has_one_value_a_step(mlflow_store):
    run_id = mlflow.start_run().info.run_id
    for span, rate in ((range(150), 0.5), (range(100, 200), 0.25)):
        time.sleep(bool(span.start))  # within one second, torch's tenth file sorts before its ninth
        with SummaryWriter("tb") as writer:
            for step in span:
                writer.add_scalar("loss", step, step)
        sinks = [
            lrlog.TensorBoardSink("tb"),
            lrlog.MLflowSink(),
            lrlog.WandbSink(project="test", id="same", resume="allow"),
        ]
        record(sinks, span, lambda step, rate=rate: rate, update_freq="batch", journal="run.jsonl")

    expected = [(step, 0.5 if step < 100 else 0.25) for step in range(200)]
    for source in ("run.jsonl", "tb", f"mlflow:{run_id}", sinks[2].run):
        assert pairs(lrlog.read(source)) == expected
    assert tensorboard_pairs("tb") == expected
    assert [step for step, _ in tensorboard_pairs("tb", "loss")] == [*range(150), *range(100, 200)]
    assert steps(lrlog.read("tb", "loss"), "loss") == list(range(200))


@pytest.mark.parametrize("started_first", [True, False])
def test_with_no_sinks_the_active_runs_are_followed_and_left_open(started_first, mlflow_store):
    early = None if started_first else lrlog.Recorder()
    run, theirs = wandb.init(project="test"), mlflow.start_run()
    with early or lrlog.Recorder() as log:
        log.record(0, 0.5)
    assert mlflow_pairs(mlflow_store, theirs.info.run_id, "lrlog/learning_rate") == [(0, 0.5)]
    assert mlflow_store.get_run(theirs.info.run_id).info.status == "RUNNING"
    assert wandb.run is run
    run.finish()
    assert pairs(lrlog.read(run)) == [(0, 0.5)]


def test_a_sink_that_is_used_again_goes_on_in_the_run_that_it_started(mlflow_store):
    sinks = [lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    record(sinks, range(3))
    record(sinks, range(3, 6))
    assert steps(lrlog.read(f"mlflow:{sinks[0].run_id}")) == list(range(6))
    assert steps(lrlog.read(sinks[1].run)) == list(range(6))


def test_other_tools_series_are_read_by_tag(mlflow_store):
    run, theirs = wandb.init(project="test"), mlflow.start_run()
    run.define_metric("train/*", step_metric="train/global_step")
    for step in (10, 20):
        run.log({"train/lr": 1 / step, "train/global_step": step})
        mlflow.log_metric("train/lr", 1 / step, step)
    run.finish()
    for source in (run, f"mlflow:{theirs.info.run_id}"):
        assert lrlog.read(source) == lrlog.read(source, "train/lr")
        assert pairs(lrlog.read(source, "train/lr"), "train/lr") == [(10, 0.1), (20, 0.05)]


def test_a_tracker_is_loaded_and_followed_only_once_the_program_imports_it(mlflow_store):
    source = """
        import sys
        import lrlog

        with lrlog.Recorder() as log:
            log.record(0, 0.5)
        unused = {"lrlog.integrations.mlflow", "lrlog.integrations.wandb"}
        assert unused.isdisjoint(sys.modules)

        with lrlog.Recorder() as log:
            import mlflow

            print(mlflow.start_run().info.run_id)
            log.record(0, 0.25)
    """
    run_id = python(source).stdout.splitlines()[0]
    assert mlflow_pairs(mlflow_store, run_id, "lrlog/learning_rate") == [(0, 0.25)]


def test_a_program_that_only_imports_mlflow_does_not_wait_for_its_database_library():
    source = """
        import sys
        import mlflow
        import lrlog

        imported = set(sys.modules)
        with lrlog.Recorder() as log:
            log.record(0, 0.5)
        assert "sqlalchemy" not in sys.modules.keys() - imported
    """
    assert "No tracker was found" in python(source).stderr
