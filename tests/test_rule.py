import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrlog
from lrlog.schedules import Constant, Cosine, Exponential, Linear
from support import pairs, steps, values
from support.plain_rule import recorded_steps

cadences = st.fixed_dictionaries(
    {},
    optional={
        "update_freq": st.sampled_from(["auto", "batch", "epoch", 1, 2, 3, 7]),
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
    first=st.integers(0, 5) | st.sampled_from([190, 490, 990]),
    start=st.integers(0, 8),
    length=st.none() | st.integers(1, 20),
    default=cadences,
    own=st.lists(cadences, min_size=1, max_size=3),
)
def test_each_sink_and_series_follows_the_plain_rule(updates, first, start, length, default, own):
    start += first // 10 * 10
    window = {"start_step": start, "end_step": length and start + length}
    sinks = [lrlog.MemorySink(**cadence) for cadence in own]
    ends = {step for step, (_, _, die) in enumerate(updates, first) if die == 0}
    with lrlog.Recorder(sinks, journal=False, **window, **default) as log:
        for step, (a, b, _) in enumerate(updates, first):
            log.record(step, {"a": a, "b": b})
            if step in ends:
                log.end_epoch()
            elif updates[step - first][2] == 1:  # the rule gets its updates in other blocks
                assert log.latest["learning_rate/a"] == a

    for sink, cadence in zip(sinks, own, strict=True):
        for column, name in enumerate("ab"):
            series = {step: update[column] for step, update in enumerate(updates, first)}
            expected = recorded_steps(series, ends, **window, **default | cadence)
            assert pairs(sink.points, f"learning_rate/{name}") == [(s, series[s]) for s in expected]


def test_a_fraction_of_1_is_not_true():
    sinks = [lrlog.MemorySink(on_change=1.0), lrlog.MemorySink()]
    with lrlog.Recorder(sinks, schedule=Cosine(0.1, 100)) as log:
        for step in range(100):
            log.record(step)
    assert [len(lrlog.read(it)) for it in (*sinks, log.journal)] == [2, 100, 100]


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
    assert warned() == ["learning_rate is NaN at step 1."]


def test_a_rate_that_leaves_infinity_is_a_change():
    assert steps(recorded([math.inf, math.inf, 0.1, 0.1], on_change=0.5)) == [0, 2, 3]


def test_an_update_reported_twice_gets_one_point():
    sink = lrlog.MemorySink(update_freq="batch")
    with lrlog.Recorder(sink) as log:
        for step in (0, 0, 1, 1):
            log.record(step, 0.1)
            log.end_epoch()
    assert steps(sink.points) == [0, 1]


@pytest.mark.parametrize("first", [0, 1, 2])
def test_the_first_update_gets_a_point_wherever_the_count_begins(first):
    with lrlog.Recorder(sink := lrlog.MemorySink()) as log:
        log.record(first, 0.1), log.record(first + 1, 0.1)
    assert steps(sink.points) == [first, first + 1]


@pytest.mark.parametrize("update_freq", [math.inf, math.nan, 0, 1.5])
def test_an_update_freq_that_is_no_count_is_refused(update_freq):
    with pytest.raises(ValueError, match="update_freq"):
        lrlog.Recorder(update_freq=update_freq)


@pytest.mark.parametrize(("on_change", "meant"), [(0, False), (1, True)])
def test_a_fraction_that_looks_like_a_flag_gets_a_warning(on_change, meant, warned):
    recorded([0.1], on_change=on_change)
    assert warned()[0].endswith(f"write on_change={meant}.")


def test_the_notice_of_shape_counts_the_multiples_and_the_changes(warned):
    recorded([1 / (step + 1) for step in range(250)], update_freq=100, checks=False)
    assert "for 3 of the points so far, and changes of the rate for 249." in warned()[0]


def test_a_count_that_goes_back_is_a_resume():
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink) as log:
        for step in (0, 1, 2, 3, 2, 3, 4):
            log.record(step, 0.1)
    assert steps(sink.points) == [0, 2, 4]


def test_a_change_of_exactly_the_fraction_is_none():
    assert steps(recorded([1.0, 0.5, 0.25, 0.25, 0.25], on_change=0.5)) == [0, 2, 4]


pieces = st.one_of(
    st.builds(Linear, rates, st.integers(1, 150), rates),
    st.builds(Cosine, rates, st.integers(1, 150), rates),
    st.builds(Exponential, rates, st.integers(1, 30), st.floats(0.3, 1.2), st.booleans()),
    st.builds(Constant, rates),
)


@given(
    parts=st.lists(st.tuples(pieces, st.integers(1, 200)), min_size=1, max_size=5),
    noise=st.sampled_from([0, 0, 0.004, 0.1]),
    options=st.fixed_dictionaries(
        {},
        optional={
            "update_freq": st.integers(1, 90),
            "epoch": st.integers(1, 90),
            "end_step": st.integers(1, 400),
            "corners": st.booleans(),
        },
    ),
)
def test_lines_between_the_points_of_shape_stay_within_1_percent(parts, noise, options):
    curve = [part(step) for part, length in parts for step in range(length)]
    curve = [rate * (1 + noise * math.sin(step**2)) for step, rate in enumerate(curve)]
    points = recorded(curve, on_change="shape", checks=False, **options)
    curve = curve[: options.get("end_step")]
    assert pairs(points) == [(step, curve[step]) for step in sorted(set(steps(points)))]
    drawn = np.interp(range(len(curve)), steps(points), np.float32(values(points)))
    assert drawn == pytest.approx(curve, rel=0.01, abs=1e-37)
    due = {0, len(curve) - 1, *range(0, len(curve), options.get("update_freq", 10**9))}
    if epoch := options.get("epoch"):
        due |= set(range(epoch - 1, len(curve), epoch))
    assert due <= set(steps(points))


@given(
    attempts=st.lists(
        st.tuples(pieces, st.integers(1, 120), st.integers(0, 60)), min_size=2, max_size=4
    )
)
def test_shape_stays_within_1_percent_after_resumes_that_go_back(attempts):
    curve = []
    with lrlog.Recorder(sink := lrlog.MemorySink(), on_change="shape", journal=False) as log:
        for schedule, updates, steps_back in attempts:
            del curve[max(len(curve) - steps_back, 1) :]
            for step in range(len(curve), len(curve) + updates):
                curve.append(schedule(step))
                log.record(step, curve[step])
    points = lrlog.read(sink)
    assert pairs(points) == [(step, curve[step]) for step in steps(points)]
    drawn = np.interp(range(len(curve)), steps(points), values(points))
    assert drawn == pytest.approx(curve, rel=0.01, abs=1e-37)


def test_shape_costs_a_ramp_two_points_a_drop_two_and_a_cosine_about_fifty():
    assert steps(recorded([step / 999 for step in range(1000)], on_change="shape")) == [0, 999]
    assert steps(recorded([0.1] * 50 + [0.01] * 50, on_change="shape")) == [0, 49, 50, 99]
    schedule = Cosine(0.1).with_warmup("3%").resolve(100_000)
    assert 40 < len(recorded(map(schedule, range(100_000)), on_change="shape")) < 60


def test_shape_marks_both_ends_of_what_is_not_a_number():
    curve = [0.1] * 3 + [math.nan] * 3 + [math.inf] * 3 + [0.1] * 3
    assert steps(recorded(curve, on_change="shape")) == [0, 2, 3, 5, 6, 8, 9, 11]


AUTO = [*range(200), *range(200, 500, 2), *range(500, 1000, 5), *range(1000, 1100, 10), 1099]


@pytest.mark.parametrize(
    ("options", "own", "expected"),
    [
        ({}, {}, AUTO),
        ({"corners": True}, {}, AUTO),
        ({"update_freq": "auto", "on_change": False}, {}, AUTO),
        ({"update_freq": "epoch"}, {}, [0, 1099]),
        ({"on_change": True}, {}, [0, 1099]),
        ({}, {"on_change": "shape"}, [0, 1099]),
        ({}, {"update_freq": 1000}, [0, 1000, 1099]),
    ],
    ids=lambda it: str(it) if isinstance(it, dict) else "",
)
def test_a_chart_gets_auto_unless_either_option_is_given(options, own, expected, command):
    sinks = [lrlog.TensorBoardSink("tb", **own), lrlog.MemorySink()]
    with lrlog.Recorder(sinks, **options) as log:
        for step in range(1100):
            log.record(step, 0.5)
    assert steps(lrlog.read("tb")) == expected
    assert steps(lrlog.read(log.journal)) == (AUTO if own else expected)
    assert steps(sinks[1].points) == (AUTO if "auto" in options.values() else [0, 1099])
    assert "the same" in command("diff", "tb", log.journal) and lrlog.check("tb") == []
    command("sync", log.journal, "--to", "tensorboard:copy")
    assert "the same" in command("diff", "copy", log.journal)


def test_a_constant_rate_is_a_line_across_the_window():
    with lrlog.Recorder([], start_step=150, end_step=450) as log:
        for step in range(600):
            log.record(step, 0.5)
    assert steps(lrlog.read(log.journal)) == [step for step in AUTO if 150 <= step < 450]


def test_shape_takes_no_point_from_an_attempt_that_left_the_window_and_was_abandoned():
    curve = {}
    sink = lrlog.MemorySink(on_change="shape")
    with lrlog.Recorder(sink, end_step=100, journal=False, checks=False) as log:
        for span, rate in ((range(150), 0.1), (range(50, 80), 0.2), (range(70, 90), 0.3)):
            for step in span:
                curve[step] = rate
                log.record(step, rate)
    expected = [(step, curve[step]) for step in (0, 49, 50, 69, 70, 89)]
    assert pairs(lrlog.read(sink)) == expected
