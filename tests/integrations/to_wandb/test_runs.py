"""How the points get into a W&B run, as rows and as charts."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb

import lrlog
from lrlog.integrations.wandb import charts
from support import pairs, python, steps
from support.trackers import wandb_records, wandb_rows

KEY = "lrlog/learning_rate"
AXIS = f"lrlog/step/{KEY}"


def record(sinks, span, rate=lambda step: 2.0**-step, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step in span:
            log.record(step, rate(step))


@pytest.mark.parametrize(
    ("rows", "step_of"),
    [(200, lambda row: row), (200, lambda row: None), (4, lambda row: row)],
    ids=["step=batch", "no step", "step=epoch"],
)
def test_the_users_wandb_rows_are_never_dropped_or_renumbered(rows, step_of, warned):
    run = wandb.init(project="test")
    with lrlog.Recorder() as log:
        for batch in range(200):
            if batch % 2:
                log.record(batch // 2, 1 / batch)
            if (batch + 1) % (200 // rows) == 0:
                log.flush()
                row = batch // (200 // rows)
                run.log({"loss": row}, step=step_of(row))
    run.log({"loss": rows}, step=step_of(rows))
    run.finish()

    history = wandb_rows(run)
    assert [(row["_step"], row["loss"]) for row in history] == [(i, i) for i in range(rows + 1)]
    expected = [(step, 1 / (2 * step + 1)) for step in range(100)]
    live = [(r[AXIS], r[KEY]) for r in history if KEY in r]
    assert len(live) >= min(rows, 100) - 2 and set(live) <= set(expected)
    assert pairs(lrlog.read(run)) == expected
    assert warned() == []


def test_a_misspelt_argument_is_not_passed_on_to_wandb():
    with pytest.raises(TypeError, match="Did you mean 'update_freq'"):
        lrlog.WandbSink(update_frq=5)


def test_in_a_run_that_nobody_else_writes_the_points_become_rows():
    run = wandb.init(project="test")
    sink = lrlog.WandbSink()
    record(sink, range(5))
    record(sink, range(5, 8))
    run.finish()
    assert [row[KEY] for row in wandb_rows(run)] == [2.0**-step for step in range(8)]


def test_a_long_shared_curve_is_whole_in_several_charts_even_after_going_back(monkeypatch, warned):
    monkeypatch.setattr(wandb.Table, "MAX_ROWS", 30)
    monkeypatch.setattr(charts, "_MAX_KEPT", 40)
    run = wandb.init(project="test")
    run.log({"loss": 1})
    with lrlog.Recorder(lrlog.WandbSink(), checks=False) as log:
        for step in (*range(100), *range(30, 256)):
            log.record(step, step / 4)
            assert step % 70 or log.flush()
    run.finish()
    assert pairs(lrlog.read(run)) == [(step, step / 4) for step in range(256)] and not warned()


@pytest.mark.parametrize("own_rows", [True, False])
def test_finishing_wandb_before_our_close_is_reported_with_the_way_out(own_rows, warned):
    run = wandb.init(project="test")
    log = lrlog.Recorder(lrlog.WandbSink(own_rows=own_rows))
    log.record(0, 0.5)
    log.flush()
    run.finish()
    log.record(1, 0.5 if not own_rows else 0.25)
    assert not log.close()
    assert "is finished" in warned()[0]
    assert warned()[-1].endswith(f"lrlog sync {log.journal} --to wandb:test")


def test_a_wandb_run_is_whole_when_the_program_just_ends():
    python("""
    import lrlog, wandb
    wandb.init(project="test").log({"loss": 1})
    log = lrlog.Recorder()
    for step in range(50):
        log.record(step, step / 4)
    """)
    assert steps(lrlog.read("wandb")) == list(range(50))


def test_the_overview_keeps_what_came_before_a_resume():
    with wandb.init(project="test") as run:
        run.log({"loss": 1})
        record(lrlog.WandbSink(), range(5))
        record(lrlog.WandbSink(), range(3, 8))
        table = Path(run.dir, run.summary["lrlog/overview/learning_rate_table"]["path"])
    assert [row[0] for row in json.loads(table.read_text())["data"]] == list(range(8))


def test_a_resumed_run_whose_id_looks_like_a_pattern_is_read_whole_and_alone():
    for run_id, span in (("try1", range(20, 22)), ("try[1]", range(3)), ("try[1]", range(3, 6))):
        with wandb.init(project="test", id=run_id) as run:
            record(lrlog.WandbSink(own_rows=True), span)
        # A run's folder is named for the second of its start, so a quick resume would share it.
        folder = Path(run.dir).parent
        folder = folder.rename(
            folder.with_name(f"offline-run-20260101_0000{span.start:02}-{run_id}")
        )
    assert steps(lrlog.read(folder)) == list(range(6))


def test_a_large_chart_leaves_time_for_training_unless_someone_waits_for_it(monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append)
    monkeypatch.setattr(charts, "time", clock)
    monkeypatch.setattr(wandb.Table, "MAX_ROWS", 1000)
    points = [lrlog.Point(step, "learning_rate", step / 4, 1.0, None) for step in range(1000)]
    with wandb.init(project="test") as run:
        curve = charts.WholeCurve(run)
        curve.add(points)
        curve.log_charts(now=True)
        assert not pauses
        curve.add(points)
        curve.log_charts(now=False)
        assert len(pauses) >= 3
        table = run.summary["lrlog/curve/learning_rate_from_0_1_table"]
        assert charts.read_table(Path(run.dir, table["path"])) == points


@pytest.mark.parametrize("own_rows", [True, False])
def test_a_large_summary_is_not_fetched_once_for_each_key(own_rows, monkeypatch):
    with wandb.init(project="test") as run:
        run.summary.update({f"metric{index}": index for index in range(500)})
        fetches, fetch = [], type(run.summary)._as_dict
        monkeypatch.setattr(
            type(run.summary), "_as_dict", lambda summary: fetches.append(1) or fetch(summary)
        )
        record(lrlog.WandbSink(own_rows=own_rows), range(5))
        record(lrlog.WandbSink(own_rows=own_rows), range(5, 8))
        assert 0 < len(fetches) < 10


@pytest.mark.parametrize(("version", "has_artifacts"), [("0.18.7", False), ("0.20.0", True)])
def test_an_offline_run_logs_no_artifact_where_that_would_ask_the_server(
    version, has_artifacts, monkeypatch
):
    with wandb.init(project="test") as run, monkeypatch.context() as patch:
        patch.setattr(wandb, "__version__", version)
        run.log({"loss": 1})
        record(lrlog.WandbSink(), range(5))
    assert bool(wandb_records(run, "artifact")) == has_artifacts
    assert steps(lrlog.read(run)) == list(range(5))


def test_a_disabled_run_takes_the_points_in_silence(warned):
    with wandb.init(mode="disabled"):
        with lrlog.Recorder() as log:
            log.record(0, 0.5)
        assert log.close() and warned() == []
