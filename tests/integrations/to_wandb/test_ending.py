"""What happens when a W&B run ends: at `finish()`, at the program's exit, and in a forked child."""

import os
from types import SimpleNamespace

import pytest
import wandb

import lrlog
from lrlog.integrations.wandb import ending, rows
from support import python
from support.trackers import wandb_file, wandb_rows

KEY = "lrlog/learning_rate"


@pytest.mark.parametrize("last_line", ["log.close()", "pass", "lrlog.Recorder([]).record(0, 1)"])
def test_a_run_with_no_rows_that_is_never_finished_gets_the_curve_as_rows(last_line):
    """A later logger moves lrlog's exit handler ahead of the run's."""
    done = python(f"""
    import lrlog, wandb
    wandb.init(project="test")
    log = lrlog.Recorder()
    for step in range(5):
        log.record(step, 1 - step / 8)
    {last_line}
    """)
    assert [row[KEY] for row in wandb_rows(wandb_file())] == [1 - step / 8 for step in range(5)]
    assert "lrlog:" not in done.stderr


def test_a_run_that_was_torn_down_is_left_alone_at_exit():
    done = python("""
    import lrlog, wandb
    wandb.init(project="test")
    with lrlog.Recorder() as log:
        log.record(0, 0.5)
    wandb.teardown()
    """)
    assert "lrlog" not in done.stderr


def test_a_forked_child_that_exits_adds_no_rows_to_its_parents_run():
    python("""
    import os, sys, lrlog, wandb
    run = wandb.init(project="test")
    with lrlog.Recorder() as log:
        for step in range(5):
            log.record(step, 1 - step / 8)
    if not (child := os.fork()):
        from lrlog.integrations.wandb import ending
        # W&B's own exit handler would end the parent's run, so only lrlog's are called.
        for inherited in list(ending._endings.values()):
            inherited._at_exit()
            inherited._before_finish()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    run.log({"loss": 1}, step=0)
    run.finish()
    """)
    assert [(row["_step"], row["loss"]) for row in wandb_rows(wandb_file())] == [(0, 1)]


def test_a_child_has_a_watch_of_its_own_on_an_inherited_run(monkeypatch):
    with wandb.init(project="test") as run:
        parents = ending.ending_of(run)
        assert ending.ending_of(run) is parents
        with monkeypatch.context() as patch:
            patch.setattr(ending, "os", SimpleNamespace(getpid=lambda: os.getpid() + 1))
            assert ending.ending_of(run) is not parents


def test_an_error_in_the_finish_hook_is_one_warning_and_the_run_finishes(warned, monkeypatch):
    monkeypatch.delenv("LRLOG_DEBUG")
    monkeypatch.setattr(rows.SharedRows, "curve_as_rows", lambda writer: 1 / 0)
    run = wandb.init(project="test")
    with lrlog.Recorder() as log:
        log.record(0, 0.5)
    run.finish()
    (warning,) = warned()
    assert "ZeroDivisionError" in warning and wandb.run is None


def test_an_entry_that_the_script_put_into_the_summary_is_no_row():
    with wandb.init(project="test") as run, lrlog.Recorder(tag="lr") as log:
        run.summary["best"] = 1
        for step in range(3):
            log.record(step, 1 - step / 8)
    assert [row["lr"] for row in wandb_rows(run)] == [1, 0.875, 0.75]
