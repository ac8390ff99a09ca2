import json
import re

import keras
import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.schedules import Chain, Cosine
from support.runs import RECIPE, file, journal

COSINE = Cosine(0.1, 400)
CADENCES = [
    {},
    {"on_change": 0.05},
    {"update_freq": 10, "on_change": False},
    {"update_freq": 7, "on_change": False, "steps_per_epoch": 25},
    {"on_change": False, "steps_per_epoch": 50},
]


def drops(*steps):
    return Chain([0.1 / 10**i for i in range(len(steps) + 1)], steps)


def saved(schedule):
    return file("schedule.json", json.dumps(schedule.to_dict()))


@pytest.mark.parametrize("cadence", CADENCES, ids=str)
@pytest.mark.parametrize("schedule", [COSINE, drops(33, 61)], ids=["smooth", "drops"])
def test_sparse_and_float32_logs_of_one_curve_are_the_same(schedule, cadence, command):
    dense = journal("dense", schedule, update_freq="batch")
    sparse = journal("sparse", schedule, sinks=lrlog.TensorBoardSink("tb"), **cadence)
    for a, b in (
        (dense, sparse),
        ("tb", dense),
        ("tb", saved(schedule)),
        (saved(schedule), sparse),
    ):
        assert "the same" in command("diff", a, b)


def test_a_cosine_worked_out_in_float32_is_the_same_to_its_very_end(command):
    rates = np.array(keras.optimizers.schedules.CosineDecay(0.1, 5000)(np.arange(5001)))
    assert "the same" in command(
        "diff", journal("run", rates.item, range(5001)), saved(Cosine(0.1, 5000))
    )


def test_it_names_the_first_step_where_they_part_with_both_values(command):
    other = journal("b", lambda step: COSINE(step) if step < 40 else 2.5e-8)
    shown = command("diff", journal("a", COSINE), other, status=1)
    assert shown == "learning_rate: different, first at step 40: A has 0.09755283, B has 2.5e-08\n"


@pytest.mark.parametrize("late", [(30, 67), (30, 60)])
def test_a_late_drop_is_found_though_the_run_has_no_point_where_it_was_due(late, command):
    run = journal("run", drops(*late))
    for other in (saved(drops(30, 53)), journal("other", drops(30, 53))):
        shown = command("diff", run, other, status=1)
        assert shown.endswith("first at step 53: A has 0.01, B has 0.001\n")


@pytest.mark.parametrize("schedule", [COSINE, drops(32, 64), drops(44)], ids=str)
@pytest.mark.parametrize(
    ("clock", "explanation"),
    [
        (lambda step: step + 1, "shifted by one step.*B is early"),
        (lambda step: max(step - 1, 0), "shifted by one step.*B is late"),
        (lambda step: 4 * step, "B runs 4 times too fast"),
        (lambda step: 4 * step + 3, "B runs 4 times too fast"),
    ],
    ids=["early", "late", "fast", "fast, last micro-batch"],
)
def test_a_shift_or_a_wrong_speed_is_named(schedule, clock, explanation, command):
    wrong = journal("b", lambda step: schedule(clock(step)))
    for right in (journal("a", schedule), saved(schedule)):
        assert re.search(explanation, command("diff", right, wrong, status=1))


def test_a_run_is_compared_with_its_recipe_at_the_runs_own_epoch_length(command):
    schedule = lrlog.Recipe.load(file("recipe.yaml", RECIPE)).schedule(25)
    run = journal("run", schedule, steps_per_epoch=25)
    assert "the same" in command("diff", run, "recipe.yaml")
    assert "step 1:" in command("diff", run, "recipe.yaml", "--steps-per-epoch", 20, status=1)


def test_another_tools_curve_is_read_by_its_tag(command):
    with SummaryWriter("theirs") as writer:
        for step in range(10, 100, 10):
            writer.add_scalar("train/lr", COSINE(step + 1), step)
    ours = journal("ours", COSINE)
    assert "--tag" in command("diff", ours, "theirs", status=2)
    assert "B is early" in command("diff", ours, "theirs", "--tag", "train/lr", status=1)


def test_a_series_that_one_run_lacks_is_a_difference(command):
    a, b = journal("a", lambda s: {"x": 0.1, "y": 0.2}), journal("b", lambda s: {"x": 0.1})
    assert "learning_rate/y: different, only in A" in command("diff", a, b, status=1)
