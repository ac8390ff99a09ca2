"""Both sides of each check: the real mistake is found, and what is right stays quiet."""

import copy
import json
import math
import sys
import tracemalloc
import warnings

import lightning
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim import lr_scheduler as torchs

import lrlog
from lrlog import schedules as s
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import REFERENCE, codes, needs_reference, run, wait_until
from support.lightning_training import QUIET, module_for
from support.runs import journal
from support.shapes import SHAPES
from support.situations import Situation
from support.torch_training import one_weight, parameter, update
from support.trainer_training import StopAt, trainer_for

CONSTANT = Situation("constant", "constant")  # 4 epochs of 12 updates
NO_RECIPES = ("LICENSE.txt", "mobilenet-pruned_quant.md")  # that one has an undefined alias
CADENCES = [
    {},
    {"on_change": "shape"},
    {"on_change": 0.05},
    {"on_change": False, "update_freq": 7},
    {"on_change": False, "update_freq": 41},
    {"on_change": False},
]


def ramp(length):
    return lambda optimizer: torchs.LambdaLR(optimizer, lambda step: min(step / length, 1))


MISTAKES = [
    ("zero", lambda optimizer: torchs.PolynomialLR(optimizer, 24), "step"),
    ("zero", ramp(2), "epoch"),
    ("negative", lambda optimizer: torchs.LambdaLR(optimizer, lambda step: 1 - step / 40), "step"),
    ("unfinished", ramp(100), "step"),
    ("unfinished", lambda optimizer: torchs.CosineAnnealingLR(optimizer, 4 * 48), "step"),
    ("flat", lambda optimizer: torchs.CosineAnnealingLR(optimizer, 48), "epoch"),
    ("rebound", lambda optimizer: torchs.CosineAnnealingLR(optimizer, 24), "step"),
    ("rebound", lambda optimizer: torchs.CosineAnnealingLR(optimizer, 4, 0.01), "step"),
]


def in_lightning(make, interval, callbacks, **arguments):
    module = module_for(CONSTANT)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    module.configure_optimizers = lambda: (
        [optimizer],
        [{"scheduler": make(optimizer), "interval": interval}],
    )
    arguments = {"max_epochs": 4, "logger": False} | arguments
    lightning.Trainer(callbacks=callbacks, **QUIET, **arguments).fit(module)


@pytest.mark.parametrize(
    "options", [{}, {"plan": True}, {"end_step": 2, "on_change": False}], ids=str
)
@pytest.mark.parametrize(("code", "make", "interval"), MISTAKES, ids=[it[0] for it in MISTAKES])
def test_a_mistake_in_lightning_is_one_warning_and_a_finding_later(
    code, make, interval, options, warned
):
    early, ours = [], for_lightning.LearningRateLoggingCallback(**options)
    first = lightning.pytorch.callbacks.LambdaCallback(
        on_train_batch_start=lambda *it: early.append(codes(warned()))
    )
    in_lightning(make, interval, [ours, first])
    assert codes(warned()) == [code]
    is_own_function = isinstance(make(one_weight()[1]), torchs.LambdaLR)
    assert early[0] == ([code] if "plan" in options or not is_own_function else [])
    assert lrlog.check(ours.journal) == ours.findings


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize(
    ("arguments", "stop", "expected"),
    [
        ({"warmup_steps": 200}, None, ["unfinished"]),
        ({"warmup_steps": 30}, 20, []),
        ({"warmup_steps": 5}, None, []),
    ],
    ids=["too long", "stopped early", "right"],
)
def test_the_trainers_warmup_is_checked(arguments, stop, expected, plan, warned):
    callbacks = [for_trainer.LearningRateLoggingCallback(plan=plan), StopAt(stop)]
    trainer_for(CONSTANT, callbacks, lr_scheduler_type="cosine", **arguments).train()
    assert codes(warned()) == expected


@pytest.mark.parametrize("attach_first", [True, False])
@pytest.mark.parametrize("built", ["before the load", "after the load", "and restored"])
def test_a_scheduler_that_was_not_restored_is_a_jump(built, attach_first, warned):
    def make(optimizer):
        return torchs.LambdaLR(optimizer, lambda step: 0.9**step)

    def train(updates):
        for _ in range(updates):
            update(weight, optimizer)
            scheduler.step()

    weight, optimizer = one_weight()
    scheduler = make(optimizer)
    with lrlog.attach(optimizer, journal="run.jsonl"):
        train(20)
        saved = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])

    weight, optimizer = one_weight()
    log = attach_first and lrlog.attach(optimizer, journal="run.jsonl")
    scheduler = make(optimizer) if built != "after the load" else None
    optimizer.load_state_dict(saved[0])
    scheduler = scheduler or make(optimizer)
    if built == "and restored":
        scheduler.load_state_dict(saved[1])
    with log or lrlog.attach(optimizer, journal="run.jsonl"):
        train(5)
    expected = [] if built == "and restored" else ["jump"]
    assert codes(warned()) == [it.code for it in lrlog.check("run.jsonl")] == expected


@pytest.mark.parametrize("stop", range(3, 7))
@pytest.mark.parametrize("steps_first", [True, False])
def test_a_drop_or_a_restart_beside_a_resume_is_no_jump(stop, steps_first, warned):
    for make in (
        lambda it: torchs.StepLR(it, 5),
        lambda it: torchs.CosineAnnealingWarmRestarts(it, 5),
    ):
        saved = None
        for updates in (stop, 4):
            optimizer = one_weight()[1]
            parts = optimizer, make(optimizer)
            for part, state in zip(parts, saved or (), strict=False):
                part.load_state_dict(state)
            with lrlog.attach(optimizer) as log, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for _ in range(updates):
                    for part in parts[:: -1 if steps_first else 1]:
                        part.step()
                saved = copy.deepcopy([part.state_dict() for part in parts])
        assert (warned(), lrlog.check(log.journal)) == ([], [])


def test_a_new_phase_of_the_same_optimizer_is_no_jump(warned):
    weight, optimizer = one_weight()
    for rate in (0.1, 0.001):
        optimizer.param_groups[0]["lr"] = rate
        with lrlog.attach(optimizer, journal="run.jsonl"):
            update(weight, optimizer, 3)
    assert (warned(), lrlog.check("run.jsonl")) == ([], [])


@pytest.mark.parametrize(("second", "expected"), [(0.5, ["jump"]), (0.1, [])])
@pytest.mark.parametrize("resume_at", [6, 10])
def test_in_a_plain_log_a_resume_is_held_against_the_first_attempt(resume_at, second, expected):
    for span, rate in ((range(10), 0.125), (range(resume_at, 20), second)):
        with lrlog.Recorder(journal="run.jsonl") as log:
            for step in span:
                log.record(step, rate)
    assert [it.code for it in lrlog.check("run.jsonl")] == expected


@pytest.mark.parametrize("cadence", CADENCES[:4], ids=str)
@pytest.mark.parametrize("is_known", [False, True])
def test_a_group_that_the_scheduler_does_not_know_is_stuck(is_known, cadence, warned):
    weight, optimizer = one_weight()
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 0, 40)
    with lrlog.attach(optimizer, **cadence) as log:
        for step in range(39):
            if step == 10:
                optimizer.add_param_group({"params": [parameter()], "name": "head"})
            update(weight, optimizer)
            # Newer versions of torch refuse such a group, so it is hidden from them.
            late = optimizer.param_groups.pop() if step >= 10 else None
            scheduler.step()
            if late:
                optimizer.param_groups.append(
                    late | ({"lr": scheduler.get_last_lr()[0] / 2} if is_known else {})
                )
    assert codes(warned()) == ["stuck"] * (not is_known)
    assert [it[:2] for it in lrlog.check(log.journal)] == [("stuck", "learning_rate/head")] * (
        not is_known
    )


def test_optimizers_at_different_counts_are_not_late_groups(warned):
    (a, first), (b, second) = one_weight(), one_weight()
    with lrlog.attach(second):
        update(b, second, 5)
    scheduler = torchs.ExponentialLR(first, 0.9)
    with lrlog.attach({"g": first, "d": second}) as log:
        for _ in range(20):
            update(a, first), update(b, second), scheduler.step()
    assert (codes(warned()), lrlog.check(log.journal)) == ([], [])


def test_a_rate_of_0_is_reported_while_training_goes_on_and_ten_updates_are_allowed(warned):
    with lrlog.Recorder() as log:
        for step, rate in enumerate([0.0] * 10 + [0.1] + [0.0] * 11):
            assert log.flush() and warned() == []
            log.record(step, rate)
        wait_until(warned)
        assert "is 0 from update 11, for more than 10" in warned()[0]


def test_one_group_that_moves_or_an_extra_at_0_is_no_zero(warned):
    groups = [{"params": [parameter()], "lr": lr} for lr in (0.0, 0.1)]
    with lrlog.attach(optimizer := torch.optim.SGD(groups), extras=["momentum"]) as log:
        for _ in range(20):
            optimizer.step()
    assert (warned(), lrlog.check(log.journal), lrlog.check(log.journal, tags="momentum")) == (
        [],
    ) * 3


@pytest.mark.parametrize(
    ("checks", "expected"),
    [(True, ["negative"]), (["zero"], ["negative"]), (["negative"], []), (False, [])],
)
def test_checks_can_be_turned_off_one_by_one(checks, expected, warned):
    with lrlog.Recorder(checks=checks) as log:
        log.record(0, -0.1)
    assert codes(warned()) == expected


@pytest.mark.parametrize(
    ("schedule", "total", "code"),
    [
        (s.Cosine(0.1, 50), 100, "zero"),
        (s.Cosine(0.1, 400), 100, "unfinished"),
        (s.Cosine(0.1, 999_980), 10**6, "zero"),
    ],
)
def test_lrlogs_own_schedule_is_checked_before_the_first_update(schedule, total, code, warned):
    with lrlog.Recorder(schedule=schedule, total_steps=total) as log:
        assert codes(warned()) == [code]
        for step in range(100):
            log.record(step)
    assert codes(warned()) == [code]


def test_a_function_is_not_called_ahead_of_time_unless_a_plan_is_asked_for():
    asked = []
    with lrlog.Recorder(schedule=lambda step: asked.append(step) or 0.1, total_steps=50) as log:
        log.record(0)
    assert asked == [0]


@pytest.mark.parametrize(("length", "expected"), [(500, ["flat"]), (100, [])])
def test_without_the_runs_length_flat_is_told_from_stopping_early(length, expected, warned):
    with lrlog.Recorder(steps_per_epoch=100) as log:
        for step in range(500):
            log.record(step, s.Cosine(0.1, length)(step // 100))
    assert codes(warned()) == [it.code for it in lrlog.check(log.journal)] == expected


def findings(curve, cadence, total=None, epoch=None):
    sink = lrlog.MemorySink()
    with lrlog.Recorder(
        sink, journal=False, total_steps=total, steps_per_epoch=epoch, **cadence
    ) as log:
        for step, rate in enumerate(curve):
            log.record(step, rate)
    return [it.code for it in (*lrlog.check(sink), *lrlog.check(sink.points, total))]


@pytest.mark.parametrize("cadence", CADENCES, ids=str)
@pytest.mark.parametrize("name", SHAPES)
def test_every_shape_used_rightly_is_quiet_and_so_is_a_run_that_stops_early(name, cadence, warned):
    schedule = SHAPES[name]
    total = schedule.span if schedule.length and name != "warmup" else 3 * schedule.span
    for done in (total, total // 3, 12):
        for epoch in (None, 20, 41):
            assert findings(map(schedule, range(done)), cadence, total, epoch) == []
    assert codes(warned()) == []


@settings(max_examples=120)
@given(
    kind=st.sampled_from(["restarts", "warm restarts", "triangle", "sawtooth", "one cycle"]),
    cycle=st.integers(3, 300),
    floor=st.sampled_from([0, 0.01]),
    cadence=st.sampled_from(CADENCES),
)
def test_cycles_of_any_length_are_no_rebound(kind, cycle, floor, cadence):
    warm = s.Cosine(0.1, cycle, floor).with_warmup(cycle // 3 + 1, floor)
    curve = {
        "restarts": s.CosineRestarts(0.1, cycle, floor),
        "warm restarts": lambda step: warm(step % warm.length),
        "triangle": s.Triangular(floor, cycle, 0.1),
        "sawtooth": s.Sawtooth(0.1, cycle, floor),
        "one cycle": s.OneCycle(0.1, 4 * cycle),
    }[kind]
    assert findings(map(curve, range(4 * cycle + 2)), cadence) == []


@pytest.mark.parametrize("cadence", CADENCES[:4], ids=str)
@pytest.mark.parametrize(("length", "stairs"), [(100, 1), (3000, 1), (10, 30), (20, 30)])
@pytest.mark.parametrize("floor", [0, 0.02])
def test_a_rebound_is_found_in_thinned_logs_and_in_stairs(length, stairs, floor, cadence):
    optimizer = one_weight()[1]
    scheduler, curve = torchs.CosineAnnealingLR(optimizer, length, floor), []
    for _ in range(2 * length):
        curve += scheduler.get_last_lr() * stairs
        optimizer.step(), scheduler.step()
    assert "rebound" in findings(curve, cadence)


@pytest.mark.parametrize("cadence", CADENCES, ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda it: torchs.StepLR(it, 30),
        lambda it: torchs.MultiStepLR(it, [50, 90]),
        lambda it: torchs.ExponentialLR(it, 0.97),
        lambda it: torchs.ConstantLR(it),
        lambda it: torchs.LinearLR(it, 0.1, total_iters=10),
        lambda it: torchs.LinearLR(it, 1, 0, 120),
        lambda it: torchs.PolynomialLR(it, 120, 2),
        lambda it: torchs.CosineAnnealingLR(it, 120),
        lambda it: torchs.CosineAnnealingWarmRestarts(it, 10, 2),
        lambda it: torchs.CyclicLR(it, 0.001, 0.1, 15, mode="triangular2", cycle_momentum=False),
        lambda it: torchs.OneCycleLR(it, 0.1, 120, cycle_momentum=False, three_phase=True),
        lambda it: torchs.SequentialLR(it, [ramp(10)(it), torchs.CosineAnnealingLR(it, 110)], [10]),
        lambda it: torchs.ChainedScheduler([torchs.ConstantLR(it), torchs.ExponentialLR(it, 0.99)]),
    ],
)
def test_torchs_own_schedulers_are_quiet_and_their_plans_come_true(make, cadence, warned):
    (weight, optimizer), moves = one_weight(), []
    scheduler, sink = make(optimizer), lrlog.MemorySink()
    with lrlog.attach(
        optimizer, sink, total_steps=120, steps_per_epoch=30, plan=scheduler, **cadence
    ):
        for step in range(120):
            moves += update(weight, optimizer)
            if step < 119:
                scheduler.step()
    assert (warned(), lrlog.check(sink)) == ([], [])
    planned = lrlog.read(sink, plan=True)
    assert [point.value for point in planned] == pytest.approx(
        [moves[p.step] for p in planned], abs=1e-12
    )
    assert planned[-1].step == 119


@needs_reference
@pytest.mark.parametrize("cadence", CADENCES, ids=str)
def test_the_published_recipes_are_quiet(cadence, warned):
    paths = [
        it
        for it in sorted((REFERENCE / "recipes" / "published").iterdir())
        if it.name not in NO_RECIPES
    ]
    assert len(paths) > 10
    for path in paths:
        recipe = lrlog.Recipe.load(path)
        schedule, total = recipe.schedule(25, 0.01), round(recipe.epochs * 25)
        assert findings(map(schedule, range(total)), cadence, total, 25) == [], path.name
        lrlog.Recorder(schedule=schedule, total_steps=total, journal=False).close()
    assert codes(warned()) == []


def test_a_long_run_is_checked_in_bounded_memory_and_its_late_rebound_is_found(warned):
    kept = []
    with lrlog.Recorder([], journal=False) as log:
        tracemalloc.start()
        for step in range(240_000):
            log.record(step, 1 + math.cos(math.pi * step / 200_000))
            if step % 20_000 == 19_999:
                log.flush()
                kept.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert kept[-1] < kept[1] + 600_000 and codes(warned()) == ["rebound"]


@pytest.mark.parametrize("cycle", [7, 50, 333])
def test_the_cycles_of_a_long_run_are_no_rebound_once_they_are_thinned(cycle, warned):
    warm = s.Cosine(0.1, cycle).with_warmup(cycle // 3 + 1)
    rates = [warm(step) for step in range(warm.length)]
    with lrlog.Recorder([], journal=False, total_steps=100_000) as log:
        for step in range(100_000):
            log.record(step, rates[step % len(rates)])
            if step % 17_000 == 0:
                log.flush()
    assert warned() == []


@pytest.mark.parametrize(("fall", "expected"), [(0.0099, ["flat"]), (0.0101, [])])
def test_flat_is_a_fall_of_under_1_percent(fall, expected):
    curve = [1 - fall * (step // 80) / 4 for step in range(400)]
    assert findings(curve, {}, total=400, epoch=80) == expected * 2


@pytest.mark.parametrize(("length", "expected"), [(167, ["unfinished"]), (166, [])])
def test_unfinished_is_under_60_percent_of_the_schedule(length, expected, warned):
    lrlog.Recorder(schedule=s.Linear(0.1, length), total_steps=100).close()
    assert codes(warned()) == expected


def test_rates_that_differ_by_rounding_alone_trouble_no_check(warned):
    assert findings([0.1, 0.1 * 0.1, 0.01, 0.001, 0.1, 0.2, 0.3], {}) == warned() == []


def test_check_prints_its_findings_and_has_a_status_for_ci():
    command = sys.executable, "-m", "lrlog", "check"
    ramping = journal("run", lambda step: step / 1000)
    assert run(*command, ramping).stdout == "There are no findings in 100 points of 1 series.\n"
    shown = run(*command, ramping, "--total-steps", 100, status=1).stdout
    assert shown.startswith("[unfinished] The learning rate is still warming up, at 0.099")
    (found,) = json.loads(run(*command, ramping, "--total-steps", 100, "--json", status=1).stdout)
    assert found == lrlog.check(ramping, 100)[0]._asdict()
    assert "no such file" in run(*command, "nowhere", status=2).stderr
