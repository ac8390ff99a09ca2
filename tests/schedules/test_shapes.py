import dataclasses
import json
import pickle

import numpy as np
import pytest
import yaml

from lrlog import schedules as s
from support import FIXTURES, REFERENCE, needs_reference
from support.shapes import SHAPES

each_shape = pytest.mark.parametrize("schedule", SHAPES.values(), ids=SHAPES)


@each_shape
def test_a_schedule_is_an_immutable_value(schedule):
    copies = [
        pickle.loads(pickle.dumps(schedule)),
        s.from_dict(json.loads(json.dumps(schedule.to_dict()))),
        s.from_dict(yaml.safe_load(yaml.safe_dump(schedule.to_dict()))),
        eval(repr(schedule), vars(s)),
    ]
    assert {schedule, *copies} == {schedule}
    assert [copy(37) for copy in copies] == [schedule(37)] * 4
    with pytest.raises(dataclasses.FrozenInstanceError):
        schedule.lr = 1


def test_saved_schedules_of_format_1_keep_opening():
    saved = json.loads((FIXTURES / "schedules-v1.json").read_text())
    assert {name: s.from_dict(it) for name, it in saved.items()}.items() <= SHAPES.items()
    assert saved == {name: SHAPES[name].to_dict() for name in saved} and len(saved) == 20


@each_shape
def test_an_array_of_steps_gives_the_same_as_one_step_at_a_time(schedule):
    steps = np.arange(300, dtype=np.uint16).reshape(2, 150)
    assert schedule(steps).ravel().tolist() == pytest.approx(
        [schedule(i) for i in range(300)], rel=1e-12
    )
    assert type(schedule(5)) is type(schedule(np.int32(5))) is float


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (s.LinearWarmup(3e-4, 0), {0: 3e-4, 9: 3e-4}),
        (s.Chain([s.LinearWarmup(1, 0), 3e-4], [0]), {0: 3e-4}),
        (s.Cosine(1e-3, 1000), {0: 1e-3, 250: 8.5355e-4, 1000: 0, 5000: 0}),
        (s.Linear(0.1, 0, 0.01), {0: 0.01}),
        (s.Constant(0.3), {0: 0.3, 10**6: 0.3}),
        (s.LinearWarmup(0.8, 4), {0: 0, 1: 0.2, 4: 0.8, 5: 0.8}),
        (s.Linear(0.5, 4, 0.1), {0: 0.5, 1: 0.4, 4: 0.1, 5: 0.1}),
        (s.Cosine(0.5, 3, 0.1), {0: 0.5, 1: 0.4, 2: 0.2, 3: 0.1}),
        (s.CosineCycles(0.5, 6, 0.1, 2), {0: 0.5, 1: 0.4, 2: 0.2, 3: 0.5, 5: 0.2, 6: 0.1, 9: 0.1}),
        (s.Polynomial(0.9, 4, 0.1), {0: 0.9, 1: 0.55, 2: 0.3, 4: 0.1}),
        (s.Polynomial(0.8, 2, power=3), {1: 0.1, 2: 0}),
        (s.Exponential(0.8, 2, 0.25), {0: 0.8, 1: 0.4, 2: 0.2}),
        (s.Exponential(0.8, 2, 0.25, staircase=True), {1: 0.8, 2: 0.2, 3: 0.2}),
        (s.InverseTime(0.6, 2, 2), {0: 0.6, 1: 0.3, 2: 0.2}),
        (s.InverseTime(0.6, 2, 2, staircase=True), {1: 0.6, 3: 0.2}),
        (s.Triangular(0.1, 2, 0.5), {0: 0.1, 1: 0.3, 2: 0.5, 3: 0.3, 4: 0.1, 6: 0.5}),
        (s.CosineRestarts(0.9, 3, 0.1, peak_mult=0.5), {0: 0.9, 1: 0.7, 3: 0.5, 5: 0.2, 6: 0.3}),
        (s.CosineRestarts(1, 3, 0, 2, 0.5), {2: 0.25, 3: 0.5, 6: 0.25, 9: 0.25, 15: 0.125}),
        (s.OneCycle(1, 10, 0.4, 5, 2), {0: 0.2, 1: 0.4, 3: 1, 5: 0.775, 9: 0.1}),
        (s.WarmupStableDecay(0.5, 9, 2, 3, 0.1, "Cosine"), {6: 0.5, 7: 0.4, 8: 0.2, 9: 0.1}),
        (s.Chain([0.5, s.Linear(1, 4)], [10], [0, 2]), {10: 0.5, 11: 0.25}),
        (s.Linear(0.5, 4).with_warmup(2, 0.1), {0: 0.1, 1: 0.3, 2: 0.5, 3: 0.375, 6: 0}),
        (s.PolynomialDecayWithWarmup(32_768, 2, 99), {25: 15.6, 50: 31.2}),
        (s.OneCycle(0.1, 50), {0: 0.004, 14: 0.1, 49: 4e-7, 50: 4e-7, 500: 4e-7}),
        (s.Piecewise([2, 2, 4], [4, 3, 2, 1]), {2: 4, 3: 2, 4: 2, 5: 1}),
        (s.Zaremba(1, [1, 2], 2), {1: 1, 2: 0.5, 3: 0.25}),
        (s.InverseSqrt(0.1, 100), {0: 0.1, 300: 0.05}),
        (s.Sawtooth(0.3, 3, 0.1), {0: 0.3, 1: 0.2, 2: 0.1, 3: 0.3}),
        (s.WarmupStableDecay(1, 10, 2, 4), {1: 0.5, 2: 1, 6: 1, 7: 0.75, 10: 0, 99: 0}),
        (s.Chain([0.5, s.Linear(1, 4)], [10]), {9: 0.5, 10: 1, 11: 0.75}),
        (s.Chain([lambda step: 1 if step < 2 else 2, abs], [3]), {1: 1, 2: 2, 7: 4}),
        (s.PolynomialDecayWithWarmup(256, 10, 99, 1.0, 0.0, 0), {0: 1, 50: 0.25, 100: 0}),
        (s.PolynomialDecayWithWarmup(16_384, 10, 99), {25: 12.5, 50: 25, 100: 1e-4}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_worked_values(schedule, expected):
    assert {step: schedule(step) for step in expected} == pytest.approx(expected, rel=1e-4, abs=0)
    assert schedule(np.array([*expected])) == pytest.approx([*expected.values()], rel=1e-4, abs=0)


@pytest.mark.parametrize("shape", [s.Linear, s.Cosine])
def test_a_flat_decay_never_wobbles_into_a_change(shape):
    assert {shape(0.3, 97, 0.3)(step) for step in range(100)} == {0.3}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: s.Cosine(0.1, -5), "decay_steps must be a whole number of 0 or more, got -5"),
        (lambda: s.Cosine(0.1, 2.5), "decay_steps must be a whole number"),
        (lambda: s.Cosine(float("nan"), 5), "lr must be a finite number"),
        (lambda: s.Constant("0.1"), "lr must be a finite number"),
        (lambda: s.Exponential(0.1, 0, 0.5), "decay_steps must be a whole number of 1 or more"),
        (lambda: s.Exponential(0.1, 5, 0), "decay_rate must be a finite number above 0"),
        (lambda: s.Piecewise([5, 2], [3, 2, 1]), "rising order"),
        (lambda: s.Piecewise([2, 5], [3, 2]), "values must be 3 in number"),
        (lambda: s.Chain([0.1], [5]), "schedules must be 2 in number"),
        (lambda: s.Chain(["cosine"], []), "schedule must be a number, a function"),
        (lambda: s.WarmupStableDecay(0.1, 100, 90, 20), r"at least warmup_steps \+ decay_steps"),
        (lambda: s.PolynomialDecayWithWarmup(256, 100, 400), "at least the warmup's 500"),
        (lambda: s.OneCycle(0.1, 100, warmup_fraction=1.5), "between 0 and 1"),
        (lambda: s.CosineRestarts(0.1, 10, cycle_mult=0.5), "cycle_mult"),
    ],
)
def test_bad_arguments_fail_when_the_schedule_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_users_function_cannot_be_saved_and_says_so():
    with pytest.raises(TypeError, match="cannot be saved"):
        s.Chain([abs], []).to_dict()


@needs_reference
def test_mlperfs_schedule_agrees_with_the_original():
    for case in json.loads((REFERENCE / "mlperf.json").read_text())["cases"]:
        schedule = s.PolynomialDecayWithWarmup(**case["config"])
        assert [schedule(step) for step in case["steps"]] == pytest.approx(case["lr"], rel=1e-4)


def test_a_chains_phases_leave_out_what_is_never_reached():
    first, unreached, last = s.Linear(0.1, 9), s.Cosine(0.1, 9), s.InverseSqrt(0.1, 20)
    chain = s.Chain([s.Chain([first, unreached], [10]), last], [5])
    assert chain.phases() == [(0, first), (5, last)]
    assert chain.span == 105  # an endless decay is drawn for five of its periods
    assert first.span == 10  # and one that ends, up to its last value
