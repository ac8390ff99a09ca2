"""Programs that work without lrlog work with it, however unusual their optimizer is."""

import copy
import pickle
import sys
import types
from pathlib import Path

import pytest
import torch
from torch.optim import SGD

import lrlog
from lrlog.integrations.torch import _compat
from lrlog.schedules import Linear
from support import close_to, pairs, python, steps, values
from support.torch_training import every_update, one_weight, parameter, update


class Plain(torch.optim.Optimizer):
    """Its step has no graph break, and takes any kind of rate."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self):
        with torch.no_grad():
            for group in self.param_groups:
                rate = group["lr"]() if callable(group["lr"]) else group["lr"]
                for weight in group["params"]:
                    weight -= rate * weight.grad


@pytest.fixture(params=["attach", "autolog"])
def watch(request, caplog, capsys):
    """A function that starts a logger for an optimizer. Its `said` gives what lrlog printed."""

    def start(optimizer, **options):
        if request.param == "attach":
            return lrlog.attach(optimizer, [], journal="run.jsonl", **options)
        return lrlog.autolog(journal="run.jsonl", **options)

    def said():
        lines = [*caplog.messages, *capsys.readouterr().err.splitlines()]
        return list(dict.fromkeys(line for line in lines if line.startswith("lrlog: ")))

    start.said = said
    return start


def test_an_optimizer_may_lose_all_its_groups(watch):
    weight, optimizer = one_weight()
    groups = optimizer.param_groups
    with watch(optimizer):
        update(weight, optimizer, 12)
        optimizer.param_groups = []
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.param_groups = groups
    assert steps(lrlog.read("run.jsonl")) == list(range(12))


def test_an_optimizer_may_have_no_groups_from_the_start(watch):
    _, optimizer = one_weight()
    optimizer.param_groups = []
    with watch(optimizer):
        optimizer.step()
        assert optimizer.state_dict()["param_groups"] == []


def test_a_vector_of_rates_is_left_out_with_a_warning(watch):
    weight = torch.nn.Parameter(torch.zeros(2))
    weight.grad = torch.ones(2)
    optimizer = Plain([weight], torch.tensor([0.5, 0.25]))
    with watch(optimizer):
        for _ in range(12):
            optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step()
    assert weight.tolist() == [-6.5, -3.25]
    assert ["is not one number" in message for message in watch.said()] == [True]


def test_a_function_as_the_rate_is_read_by_the_users_reader_and_saved():
    weight, optimizer = one_weight(lambda: 0.5, Plain)
    sink, log = every_update(optimizer, rate_reader=lambda _, group: group["lr"]())
    with log:
        moves = update(weight, optimizer, 2)
        optimizer.load_state_dict(optimizer.state_dict())
        moves += update(weight, optimizer)
    assert pairs(sink.points) == list(enumerate(moves))


def test_a_step_compiled_as_one_graph_runs_with_one_notice(watch):
    torch.compiler.reset()
    weight, optimizer = one_weight(0.5, Plain)
    weight.grad = torch.ones_like(weight)
    with watch(optimizer):
        step = torch.compile(optimizer.step, backend="eager", fullgraph=True)
        for _ in range(12):
            step()
    assert weight.item() == -6
    assert ["fullgraph=True" in message for message in watch.said()] == [True]


def test_a_schedule_refuses_a_step_that_is_compiled_as_one_graph():
    torch.compiler.reset()
    weight, optimizer = one_weight(0.5, Plain)
    weight.grad = torch.ones_like(weight)
    with lrlog.attach(optimizer, [], schedule=Linear(1, 4)):
        step = torch.compile(optimizer.step, backend="eager", fullgraph=True)
        with pytest.raises(RuntimeError, match="schedule= cannot be applied"):
            step()


class KeepsAll(SGD):
    def __getstate__(self):
        return self.__dict__


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_that_takes_the_hooks_along_trains_and_is_not_logged_as_the_original(copy_of, watch):
    weight, optimizer = one_weight(kind=KeepsAll)
    with watch(optimizer):
        update(weight, optimizer, 12)
        other = copy_of(optimizer)
        assert update(other.param_groups[0]["params"][0], other, 2) == close_to([0.1] * 2)
        other.load_state_dict(other.state_dict())
        assert b"clrlog" not in pickle.dumps(optimizer, protocol=2)
    assert steps(lrlog.read("run.jsonl")) == list(range(12))


def test_an_optimizer_may_define_equality(watch):
    class Comparable(SGD):
        def __eq__(self, other):
            return True

    weight, optimizer = one_weight(kind=Comparable)
    with watch(optimizer):
        moves = update(weight, optimizer, 12)
    assert values(lrlog.read("run.jsonl")) == close_to(moves)


def test_deepspeed_that_is_only_imported_changes_nothing(monkeypatch):
    for name in ("deepspeed", "deepspeed.runtime"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    _, optimizer = one_weight()
    sink, log = every_update(optimizer, schedule=Linear(1, 8))
    weights = [parameter() for _ in range(8)]
    with log:
        for weight in weights:
            optimizer.param_groups[0]["params"][0] = weight
            optimizer.step()
    assert values(sink.points) == [-weight.item() for weight in weights]
    assert values(sink.points) == [1 - step / 8 for step in range(8)]


def test_a_wrapped_function_can_be_sent_to_a_joblib_worker():
    import cloudpickle
    import mlflow
    import wandb

    with lrlog.autolog():
        for function in (mlflow.start_run, mlflow.tracking.fluent.start_run, wandb.init):
            assert pickle.loads(cloudpickle.dumps(function)) is function


def test_a_graph_that_is_captured_after_three_updates_is_mentioned(watch, monkeypatch):
    weight, optimizer = one_weight()
    with watch(optimizer):
        update(weight, optimizer, 3)
        monkeypatch.setattr("lrlog.integrations.torch.devices.is_capturing", lambda: True)
        update(weight, optimizer)
    assert sum("CUDA graph" in message for message in watch.said()) == 1


def test_each_private_name_of_torch_may_be_missing(monkeypatch):
    bare = types.SimpleNamespace()
    _compat.set_last_rates(bare, [0.1])
    assert (vars(bare), _compat.count_of_changes(bare)) == ({}, None)
    assert _compat.keys_being_loaded(__name__) is None
    monkeypatch.setitem(sys.modules, "torch._dynamo.symbolic_convert", bare)
    assert not _compat.forbids_graph_breaks()


def test_each_private_name_of_jax_and_multiprocessing_may_be_missing(monkeypatch):
    for name in ("jax._src.distributed", "multiprocessing.util"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace())
    monkeypatch.setattr("multiprocessing.parent_process", lambda: "a parent")
    monkeypatch.setattr("lrlog.recording.exit._workers_with_hook", set())
    with lrlog.Recorder(sink := lrlog.MemorySink()) as log:
        log.record(0, 0.5)
    assert pairs(sink.points) == [(0, 0.5)]


def test_a_forked_child_keeps_the_schedule_and_takes_no_lock_of_its_parents():
    python("""
    import os, threading, torch, lrlog
    from lrlog.delivery import channel

    optimizer = torch.optim.SGD([torch.zeros(1)])
    log = lrlog.attach(optimizer, [], journal="run.jsonl", schedule=lrlog.schedules.Linear(1, 8))
    optimizer.step()

    def hold_locks():
        with channel._table.lock, log._pipeline._lock, log._pipeline.monitor._lock:
            are_held.set()
            may_end.wait()

    are_held, may_end = threading.Event(), threading.Event()
    threading.Thread(target=hold_locks).start()
    are_held.wait()
    if not os.fork():
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
        optimizer.step()
        with lrlog.Recorder([], journal="child.jsonl") as own:
            own.record(0, optimizer.param_groups[0]["lr"])
        os._exit(0 if log.close() else 1)
    may_end.set()
    assert os.wait()[1] == 0
    """)
    assert len(Path("run.jsonl").read_text().splitlines()) == 1
    assert pairs(lrlog.read("child.jsonl")) == [(0, 0.75)]
