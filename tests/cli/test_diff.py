import json
import re
import tempfile

import keras
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.schedules import Chain, Cosine, Linear, Piecewise
from support.runs import RECIPE, file, journal
from support.shapes import SHAPES

COSINE = Cosine(0.1, 400)
CADENCES = [
    {},
    {"on_change": 0.05},
    {"on_change": "shape"},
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


def test_another_tools_curve_is_read_with_its_tag_or_without(command):
    with SummaryWriter("theirs") as writer:
        for step in range(10, 100, 10):
            writer.add_scalar("train/lr", COSINE(step + 1), step)
    ours = journal("ours", COSINE)
    assert "B is early" in command("diff", ours, "theirs", status=1)
    assert "B is early" in command("diff", ours, "theirs", "--tag", "train/lr", status=1)


def test_a_series_that_one_run_lacks_is_a_difference(command):
    a, b = journal("a", lambda s: {"x": 0.1, "y": 0.2}), journal("b", lambda s: {"x": 0.1})
    assert "learning_rate/y: different, only in A" in command("diff", a, b, status=1)


def test_a_thinned_sink_is_the_same_as_its_own_runs_journal(command):
    sink = lrlog.TensorBoardSink("tb", update_freq=100, on_change=0.01)
    run = journal("run", Cosine(0.1, 100_000), range(100_000), sink)
    assert "the same" in command("diff", "tb", run)


def test_a_constant_run_is_not_a_schedule_that_left_and_came_back(command):
    run, other = journal("run", lambda s: 0.1, range(900)), Piecewise([299, 599], [0.1, 0.5, 0.1])
    assert "first at step 300:" in command("diff", run, saved(other), status=1)


def test_a_group_that_is_stuck_is_named(command):
    run = journal("run", lambda s: {"body": COSINE(s), "half": COSINE(s) / 2, "head": 0.05})
    body, half, head = command("diff", run, saved(COSINE), status=1).splitlines()[:3]
    assert "the same" in body and "at 0.5 times" in half and "the same" in half
    assert head.startswith("learning_rate/head") and "different" in head
    assert "step 0:" in command(
        "diff", journal("all", lambda s: 2 * COSINE(s)), saved(COSINE), status=1
    )


@pytest.mark.parametrize("known", [True, False], ids=["epochs known", "not known"])
@pytest.mark.parametrize("epoch", [7, 45, 391])
def test_a_scheduler_that_is_stepped_once_an_epoch_is_named_with_its_factor(epoch, known, command):
    schedule = Cosine(0.1, 5 * epoch)
    options = {"steps_per_epoch": epoch} if known else {}
    run = journal("run", lambda step: schedule(step // epoch), range(5 * epoch), **options)
    shown = command("diff", saved(schedule), run, status=1)
    assert f"B runs {epoch} times too slowly" in shown and "once an epoch" in shown


def test_a_large_factor_is_found(command):
    schedule = Linear(0.1, 100_000)
    run = journal("run", lambda step: schedule(700 * step))
    assert "B runs 700 times too fast" in command("diff", saved(schedule), run, status=1)


def test_a_loop_that_reports_only_some_updates_claims_nothing_of_the_others(command):
    assert "the same" in command("diff", journal("run", COSINE, range(0, 400, 10)), saved(COSINE))


cadences = st.fixed_dictionaries(
    {},
    optional={
        "update_freq": st.sampled_from(["batch", "epoch", 3, 10, 41]),
        "on_change": st.sampled_from([True, False, "shape", 0.01, 0.2]),
        "corners": st.booleans(),
    },
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.sampled_from(sorted(SHAPES)),
    default=cadences,
    own=cadences,
    start=st.sampled_from([0, 0, 17]),
    epoch_ends=st.sets(st.integers(0, 149), max_size=6),
    resume=st.none() | st.tuples(st.integers(20, 120), st.integers(0, 15)),
    planted=st.none() | st.integers(18, 149),
)
def test_any_run_is_its_schedule_and_a_planted_change_is_found_where_the_log_can_show_it(
    shape, default, own, start, epoch_ends, resume, planted, command
):
    schedule, folder = SHAPES[shape], tempfile.mkdtemp(dir=".")
    spans = [range(sum(resume)), range(resume[0], 150)] if resume else [range(150)]
    sink = lrlog.TensorBoardSink(folder, **own)
    for span in spans:
        with lrlog.Recorder(sink, journal=f"{folder}.jsonl", start_step=start, **default) as log:
            for step in span:
                log.record(step, schedule(step) if step != planted else 3 * schedule(step) + 1)
                if step in epoch_ends:
                    log.end_epoch()

    for run, cadence in ((f"{folder}.jsonl", default), (folder, default | own)):
        has_point = planted in [point.step for point in lrlog.read(run)]
        assert has_point or planted is None or cadence.get("on_change") is False
        shown = command("diff", run, saved(schedule), status=int(has_point))
        assert not has_point or f"first at step {planted}:" in shown
    assert "the same" in command("diff", folder, f"{folder}.jsonl")


@pytest.mark.parametrize(("error", "status"), [(0.9e-6, 0), (1.1e-6, 1)])
def test_values_are_the_same_within_a_millionth(error, status, command):
    other = journal("b", lambda step: COSINE(step) * (1 + error))
    command("diff", journal("a", COSINE), other, status=status)


@pytest.mark.parametrize(("error", "status"), [(1.8e-7, 0), (2.2e-7, 1)])
def test_a_float32_is_the_same_within_the_rounding_of_the_peak(error, status, command):
    other = journal("b", lambda step: 2.0**-20 + error if step else 1.0)
    command("diff", journal("a", lambda step: 2.0**-20 if step else 1.0), other, status=status)


def timm_summary(rate, epochs=range(8)):
    rows = "".join(f"{epoch},2.3,2.1,{rate(epoch)}\n" for epoch in epochs)
    return file("summary.csv", "epoch,train_loss,eval_loss,lr\n" + rows)


def test_a_log_of_one_rate_is_compared_with_a_run_whose_groups_are_identical(command):
    by_epoch = Cosine(0.1, 8)
    run = journal(
        "run",
        lambda step: dict.fromkeys(["decay", "no_decay"], by_epoch(step // 10)),
        range(80),
        steps_per_epoch=10,
    )
    assert "the same" in command("diff", timm_summary(by_epoch), run)
    assert "the same" in command("diff", run, timm_summary(by_epoch))
    assert "first at step 19:" in command("diff", timm_summary(Cosine(0.1, 9)), run, status=1)


def test_a_log_of_one_rate_needs_a_tag_where_the_groups_differ(command):
    run = journal("run", lambda step: {"body": 0.01, "head": 0.1}, range(80), steps_per_epoch=10)
    table = timm_summary(lambda epoch: 0.1)
    assert "no tag in common" in command("diff", table, run, status=2)
    assert "the same" in command("diff", table, run, "--tag", "lr", "--tag", "learning_rate/head")


def test_a_missing_group_is_a_difference_between_two_journals_even_if_it_is_identical(command):
    a, b = journal("a", lambda s: {"x": 0.1, "y": 0.1}), journal("b", lambda s: {"x": 0.1})
    assert "learning_rate/y: different, only in A" in command("diff", a, b, status=1)


def test_a_group_whose_rate_is_nan_is_no_multiple_of_the_schedule(command):
    points = [(step, "lr/a", COSINE(step)) for step in range(20)]
    points += [(step, "lr/b", None) for step in range(20)]
    lines = [json.dumps({"step": step, "tag": tag, "value": rate}) for step, tag, rate in points]
    shown = command("diff", file("run.jsonl", "\n".join(lines) + "\n"), saved(COSINE), status=1)
    assert "lr/b: different, first at step 0: A has nan" in shown
