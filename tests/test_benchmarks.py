"""The benchmarks give no figure for a broken logger, and keep out of the user's folders."""

import importlib
from pathlib import Path

import pytest
import torch

import lrlog
from lrlog.sinks.base import Refused
from support import ROOT


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_longest_delay_needs_a_sink_that_works(load, monkeypatch):
    def refuse(sink, points):
        raise Refused("the disk is gone")

    longest_delay = load("longest_delay")
    monkeypatch.setattr(longest_delay, "UPDATES", 5)
    assert "The first update" in longest_delay.run_round()
    monkeypatch.setattr(lrlog.TensorBoardSink, "write", refuse)
    with pytest.raises(RuntimeError, match="worthless"):
        longest_delay.run_round()


def test_one_update_needs_the_drain_to_end_before_the_clock_stops(load, monkeypatch):
    def attach_with_late_drain(*arguments):
        log = attach(*arguments)
        close, is_in_time = log.close, iter([False, True])
        log.close = lambda timeout=None: close() and next(is_in_time)
        return log

    attach, one_update = lrlog.attach, load("one_update")
    assert one_update.with_lrlog(torch.optim.SGD([torch.zeros(1)]), 5) > 0
    monkeypatch.setattr(lrlog, "attach", attach_with_late_drain)
    with pytest.raises(RuntimeError, match="worthless"):
        one_update.with_lrlog(torch.optim.SGD([torch.zeros(1)]), 5)


@pytest.mark.parametrize("variable", ["LRLOG_DIR", "WANDB_DIR"])
def test_a_benchmark_does_not_inherit_the_users_folder(variable, load, monkeypatch):
    monkeypatch.setenv(variable, "real-runs")
    monkeypatch.setenv("HF_HOME", "models")
    environment = load("harness").environment_for(Path.cwd())
    assert variable not in environment
    assert environment["HF_HOME"] == "models"
