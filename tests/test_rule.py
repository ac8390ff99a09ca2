import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrlog
from support import pairs, steps
from support.plain_rule import recorded_steps

cadences = st.fixed_dictionaries(
    {},
    optional={
        "update_freq": st.sampled_from(["batch", "epoch", 1, 2, 3, 7]),
        "on_change": st.sampled_from([True, False, 0.0, 0.01, 0.5, 1.0]),
        "corners": st.booleans(),
    },
)
rates = st.sampled_from([0.0, 0.1, 0.1, 0.1, 0.1005, 0.102, 0.01, 0.2])


def recorded(rates, epoch=None, **options):
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink, steps_per_epoch=epoch, journal=False, **options) as log:
        for step, rate in enumerate(rates):
            log.record(step, rate)
    return sink.points


@given(
    updates=st.lists(st.tuples(rates, rates, st.integers(0, 4)), min_size=1, max_size=30),
    first=st.integers(0, 5),
    start=st.integers(0, 8),
    length=st.none() | st.integers(1, 20),
    default=cadences,
    own=st.lists(cadences, min_size=1, max_size=3),
)
def test_each_sink_and_series_follows_the_plain_rule(updates, first, start, length, default, own):
    window = {"start_step": start, "end_step": length and start + length}
    sinks = [lrlog.MemorySink(**cadence) for cadence in own]
    ends = {step for step, (_, _, die) in enumerate(updates, first) if die == 0}
    with lrlog.Recorder(sinks, journal=False, **window, **default) as log:
        for step, (a, b, _) in enumerate(updates, first):
            log.record(step, {"a": a, "b": b})
            if step in ends:
                log.end_epoch()

    for sink, cadence in zip(sinks, own, strict=True):
        for column, name in enumerate("ab"):
            series = {step: update[column] for step, update in enumerate(updates, first)}
            expected = recorded_steps(series, ends, **window, **default | cadence)
            assert pairs(sink.points, f"learning_rate/{name}") == [(s, series[s]) for s in expected]


def test_the_manuals_example():
    points = recorded([0.1] * 6 + [0.01] * 10, epoch=4, start_step=2, end_step=11, update_freq=5)
    assert steps(points) == [2, 3, 5, 6, 7, 10]
    assert [point.epoch for point in points] == [0, 0, 1, 1, 1, 2]


def test_epoch_ends_are_recorded_whatever_the_update_freq():
    assert steps(recorded([0.1] * 12, epoch=3, update_freq=20)) == [0, 2, 5, 8, 11]


def test_corners_record_the_update_before_a_drop():
    assert steps(recorded([0.1] * 5 + [0.01] * 5, corners=True)) == [0, 4, 5, 9]


@pytest.mark.parametrize("on_change", [True, 0.01])
def test_nan_is_recorded_once_with_one_warning(on_change, warned):
    points = recorded([0.1, math.nan, math.nan, math.nan, 0.1, 0.1], on_change=on_change)
    assert steps(points) == [0, 1, 4, 5]
    assert warned() == ["learning_rate is NaN at step 1"]


def test_a_rate_that_leaves_infinity_is_a_change():
    assert steps(recorded([math.inf, math.inf, 0.1, 0.1], on_change=0.5)) == [0, 2, 3]


def test_an_update_reported_twice_gets_one_point():
    sink = lrlog.MemorySink(update_freq="batch")
    with lrlog.Recorder(sink) as log:
        for step in (0, 0, 1, 1):
            log.record(step, 0.1)
            log.end_epoch()
    assert steps(sink.points) == [0, 1]


def test_a_count_that_goes_back_is_a_resume():
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink) as log:
        for step in (0, 1, 2, 3, 2, 3, 4):
            log.record(step, 0.1)
    assert steps(sink.points) == [0, 2, 4]
