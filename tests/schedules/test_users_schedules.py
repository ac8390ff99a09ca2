"""A user's own schedule is called for the update at hand, and ahead only for a plan."""

import pickle
import random

import numpy as np
import pytest

import lrlog
from lrlog import schedules as s
from lrlog.schedules.base import is_pure
from support import close_to

CALLS = []


class Noisy(s.Schedule):
    def __call__(self, step):
        CALLS.append(step)
        return 0.5 + random.random() * 1e-12


class NoisyCosine(s.Cosine):
    def __call__(self, step):
        CALLS.append(step)
        return super().__call__(step) + random.random() * 1e-12


class HalfLinear(s.Linear):
    def __call__(self, step):
        return super().__call__(step) / 2


def noisy_function(step):
    return Noisy()(step)


USERS_SCHEDULES = {
    "subclass": Noisy,
    "subclass of a shape": lambda: NoisyCosine(0.5),
    "function": lambda: s.Chain([noisy_function], []),
}
NESTINGS = {
    "alone": lambda schedule: schedule,
    "first in a chain": lambda schedule: s.Chain([schedule, 0.1], ["50%"]),
    "last in a chain": lambda schedule: s.Chain([0.1, schedule], [2]),
    "after a warmup": lambda schedule: schedule.with_warmup(2),
    "after a share": lambda schedule: schedule.with_warmup("0.2%"),
    "deep": lambda schedule: s.Chain([schedule, 0.1], ["50%"]).with_warmup("0.2%"),
}


@pytest.fixture(autouse=True)
def _no_calls_yet():
    CALLS.clear()


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
@pytest.mark.parametrize("build", USERS_SCHEDULES.values(), ids=USERS_SCHEDULES)
def test_a_users_schedule_is_not_called_ahead(build, nest):
    random_state = random.getstate()
    schedule = nest(build())
    with lrlog.Recorder(schedule=schedule, total_steps=1000) as log:
        assert CALLS == []
        assert random.getstate() == random_state
        for step in range(5):
            log.record(step)
    assert 2 <= max(CALLS) <= 4
    assert len(CALLS) <= 5


def test_a_users_schedule_is_called_ahead_for_a_plan():
    with lrlog.Recorder(schedule=HalfLinear(1.0), total_steps=4, plan=True) as log:
        log.record(0)
    planned = [point.value for point in lrlog.read(log.journal, plan=True)]
    assert planned == close_to([0.5, 0.375, 0.25, 0.125])


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
def test_a_built_in_schedule_may_be_called_ahead(nest):
    assert is_pure(nest(s.OneCycle(0.5)).resolve(1000))


def test_a_schedule_behind_a_warmup_that_is_cut_short_is_still_the_users():
    assert not is_pure(s.Chain([Noisy().with_warmup(10), 0.1], [5]))


def test_a_subclass_of_a_shape_keeps_its_own_rate_when_it_is_nested():
    schedule = pickle.loads(pickle.dumps(HalfLinear(1.0, 2).with_warmup(2)))
    expected = [0, 0.25, 0.5, 0.25, 0]
    assert [schedule(step) for step in range(5)] == expected
    assert schedule(np.arange(5)).tolist() == expected
    assert s.Chain([HalfLinear(1.0, 2)], [])(0) == 0.5


def test_a_warmup_rises_to_the_users_first_phase_even_if_it_covers_that_phase():
    schedule = s.Chain([HalfLinear(1.0, 100), 0.1], ["1%"]).with_warmup("4%").resolve(100)
    assert [schedule(step) for step in (2, 4)] == [0.25, 0.1]


def test_a_warmup_before_a_users_function_can_be_traced():
    jax = pytest.importorskip("jax")
    schedule = s.Chain([lambda step: 0.5 * jax.numpy.exp(-step * 0.0)], []).with_warmup(2)
    assert jax.jit(schedule)(np.arange(4)).tolist() == [0, 0.25, 0.5, 0.5]
