"""Each private name of wandb that lrlog uses may disappear without harm."""

import sys
from types import SimpleNamespace

import pytest
import wandb

import lrlog
from lrlog.integrations.wandb import _compat
from support import pairs


@pytest.mark.parametrize("name", ["TeardownHook", "TeardownStage", "_teardown_hooks"])
def test_without_a_finish_hook_the_charts_still_hold_the_curve(name, monkeypatch, warned):
    with wandb.init(project="test") as run, monkeypatch.context() as patch:
        owner = run if name.startswith("_") else sys.modules["wandb.sdk.wandb_run"]
        patch.delitem(vars(owner), name)
        with lrlog.Recorder() as log:
            log.record(0, 0.5)
            log.record(1, 0.25)
    assert warned() == []
    assert pairs(lrlog.read(run)) == [(0, 0.5), (1, 0.25)]


def test_without_a_finish_hook_points_that_come_too_late_are_reported(monkeypatch, warned):
    monkeypatch.setattr(_compat, "_RUN_MODULE", "wandb.moved")
    run = wandb.init(project="test")
    log = lrlog.Recorder()
    log.record(0, 0.5)
    run.finish()
    assert not log.close()
    assert "lrlog sync" in warned()[-1]


@pytest.mark.parametrize("name", ["_is_finished", "_init_pid"])
def test_a_run_is_not_filled_at_exit_unless_it_is_known_to_end_then(name, monkeypatch):
    with wandb.init(project="test") as run, monkeypatch.context() as patch:
        assert _compat.ends_with_this_process(run)
        patch.delitem(vars(run), name)
        assert not _compat.ends_with_this_process(run)


@pytest.mark.parametrize("module", [None, SimpleNamespace(), SimpleNamespace(singleton=object)])
def test_without_wandbs_list_of_runs_none_is_found(module, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "wandb.sdk.wandb_setup", module)
        assert _compat.newest_unfinished_run() is None


def test_without_the_other_names_each_function_has_a_safe_result(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "wandb", SimpleNamespace(__version__="0.18.7"))
        patch.delitem(sys.modules, "wandb.sdk.wandb_run")
        patch.delenv("WANDB_SERVICE", raising=False)
        assert _compat.run_types() == ()
        assert _compat.service_address() is None
        assert not _compat.has_patched_tensorboard()
        assert _compat.step_metrics_on_server(SimpleNamespace()) == {}
        table = SimpleNamespace()
        _compat.keep_table_offline(SimpleNamespace(offline=True), table, "key")
        assert vars(table) == {}


def test_a_summary_without_items_is_read_by_its_keys(monkeypatch):
    with wandb.init(project="test") as run, monkeypatch.context() as patch:
        run.summary.update({"lrlog/a": 1, "loss": 2})
        patch.delattr(wandb.sdk.wandb_summary.SummaryDict, "items", raising=False)
        assert _compat.summary_entries(run, "lrlog/") == {"lrlog/a": 1}


def test_another_tools_axis_is_read_from_the_servers_config():
    metrics = [{"1": "trainer/step"}, {"2": "*", "5": 1}, {"1": "a", "4": "b"}]
    api_run = SimpleNamespace(rawconfig={"_wandb": {"m": metrics}})
    assert _compat.step_metrics_on_server(api_run) == {"*": "trainer/step", "a": "b"}
