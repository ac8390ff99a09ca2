"""What each released version has stored keeps opening.

The fixtures were written by the released code itself: version 1 by commit 3e725b7, version 2 by
089eac7 and version 3 by a542e1f. Each tracker's and framework's own tests open further ones.
"""

import json
import math
import pickle

import lightning
import pytest
import torch

import lrlog
from lrlog.schedules import Linear, from_dict
from support import FIXTURES, close_to, pairs, steps, values
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.torch_training import parameter
from support.trainer_training import trainer_for

CONSTANT = Situation("constant", "constant")


def unpickled(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def test_a_journal_of_version_3_has_its_points_its_plan_and_its_finding():
    journal = FIXTURES / "journal-v3.jsonl"
    cosine = [0.05 * (1 + math.cos(math.pi * step / 10)) for step in range(40)]
    for points in (lrlog.read(journal), lrlog.read(journal, plan=True)):
        assert values(points) == pytest.approx(cosine)
    assert values(lrlog.read(journal), "momentum") == [0] * 40
    assert [(found.code, found.cause) for found in lrlog.check(journal)] == [
        ("rebound", "too-short")
    ]


def test_a_checkpoint_of_version_3_keeps_its_count_and_its_multipliers():
    weights = [parameter(), parameter()]
    optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights], lr=0.1)
    optimizer.load_state_dict(json.loads((FIXTURES / "optimizer-v3.json").read_text()))
    with lrlog.attach(optimizer, schedule=Linear(0.5, 4)) as log:
        optimizer.step()
    assert ([weight.item() for weight in weights], log.step) == ([-0.25, -0.125], 3)
    assert optimizer.state_dict()["param_groups"][0]["lrlog_offset"] == 3


def test_saved_and_pickled_schedules_of_version_3_keep_their_curve():
    saved = json.loads((FIXTURES / "schedules-v3.json").read_text())
    core = unpickled("core-v3")
    schedules = [from_dict(saved["schedule"]), from_dict(saved["resolved"])]
    for schedule in [*schedules, core["schedule"], core["resolved"]]:
        rates = [schedule.resolve(8)(step) for step in (0, 1, 2, 5, 8)]
        assert rates == close_to([0, 0.25, 0.5, 0.3, 0.1])


def test_other_pickles_of_version_3_keep_their_state():
    core = unpickled("core-v3")
    assert [core["recipe"].schedule(2, 0.5)(step) for step in (1, 2)] == [0.5, 0.25]
    assert (core["finding"].code, core["finding"].cause) == ("rebound", "too-short")
    with lrlog.attach(core["optimizer"], schedule=0.1) as log:
        assert log.step == 1
    with lrlog.Recorder.for_adapters([], sink := lrlog.MemorySink(), core["options"]) as log:
        for step in range(7):
            log.report(step, log.options.tag, 0.5)
    assert steps(sink.points, "lr") == [0, 5, 6]


def test_a_pickled_torch_scheduler_of_version_3_goes_on():
    scheduler = unpickled("torch-scheduler-v3")
    scheduler.optimizer.step()
    scheduler.step()
    assert scheduler.optimizer.param_groups[0]["lr"] == 0.25


def test_pickled_sinks_of_version_3_keep_their_options(mlflow_store):
    sinks = unpickled("sinks-v3")
    with lrlog.Recorder(sinks) as log:
        for step in range(7):
            log.record(step, 0.5)
    every_step = list(range(7))
    expected = [[0, 5, 6], [0, 6], every_step, every_step, [0, 6]]
    assert [steps(lrlog.read(sink)) for sink in sinks] == expected


def test_pickled_callbacks_of_version_3_keep_their_options():
    for_lightning, for_trainer = unpickled("trainer-callbacks-v3")
    trainer = lightning.Trainer(max_epochs=4, logger=False, callbacks=[for_lightning], **QUIET)
    trainer.fit(module_for(CONSTANT))
    trainer_for(CONSTANT, [for_trainer]).train()
    expected = [(0, 0), (5, close_to(0.5 * 5 / 12)), (10, close_to(0.5 * 10 / 12))]
    assert pairs(lrlog.read(for_lightning.journal))[:3] == expected
    assert pairs(lrlog.read(for_trainer.journal), "lr")[:3] == expected
