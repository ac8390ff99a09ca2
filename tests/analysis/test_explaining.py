import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.optim import lr_scheduler

import lrlog
from lrlog import schedules as s
from lrlog.analysis.curves import UNKNOWN, Curve
from lrlog.analysis.explaining import explain_curve, explain_run
from lrlog.analysis.runs import RunLog
from support.runs import file, journal


def explained(rate, steps):
    return lrlog.explain([(step, "lr", rate(step), 0.0, None) for step in steps])["lr"]


SHAPES = {
    "constant": lambda peak, n: s.Constant(peak),
    "linear": lambda peak, n: s.Linear(peak, n),
    "cosine": lambda peak, n: s.Cosine(peak, n, peak / 10),
    "polynomial": lambda peak, n: s.Polynomial(peak, n, power=2),
    "exponential": lambda peak, n: s.Exponential(peak, n // 10, 0.7),
    "inverse-sqrt": lambda peak, n: s.InverseSqrt(peak, n // 10),
    "inverse-time": lambda peak, n: s.InverseTime(peak, n // 10, 0.5),
    "step": lambda peak, n: s.Zaremba(peak, [n // 2 - 1, 4 * n // 5 - 1], 10),
    "restarts": lambda peak, n: s.CosineRestarts(peak, n // 5, cycle_mult=2),
    "warmup-stable-decay": lambda peak, n: s.WarmupStableDecay(peak, n, 0, n // 5),
}


@pytest.mark.parametrize("warmup", [0, 500])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_is_named_and_its_schedule_gives_the_whole_curve(shape, warmup):
    true = SHAPES[shape](3e-4, 10_000)
    true = true.with_warmup(warmup) if warmup else true
    found, every_step = explained(true, range(0, 10_000, 10)), np.arange(10_000)
    assert found.shape == shape and found.error < 1e-5
    assert found.schedule(every_step) == pytest.approx(true(every_step), abs=3e-9)


def test_an_unfinished_log_shows_where_its_schedule_ends():
    assert str(explained(s.Cosine(3e-4, 14_500).with_warmup(500), range(10, 9401, 10))) == (
        "lr, updates 10 to 9,400: warms up from 6e-06 to 0.0003 by update 500, then follows a "
        "cosine to 9.8e-05. At this pace it would reach 0 at update 15,000.\n"
        "The fit is within 0.01% of the peak at all 940 points."
    )
    assert explained(s.LinearWarmup(0.1, 500), range(100)).shape == "warmup"


@pytest.mark.parametrize(
    ("build", "every", "shape"),
    [
        (lambda it: lr_scheduler.OneCycleLR(it, 0.1, 1000), 1, "one-cycle"),
        (lambda it: lr_scheduler.OneCycleLR(it, 0.1, 1000, three_phase=True), 1, "one-cycle"),
        (
            lambda it: lr_scheduler.OneCycleLR(it, 0.1, 1000, anneal_strategy="linear"),
            1,
            "one-cycle",
        ),
        (lambda it: lr_scheduler.CosineAnnealingWarmRestarts(it, 300), 1, "restarts"),
        (lambda it: lr_scheduler.CosineAnnealingLR(it, 20), 50, "cosine"),
        (lambda it: lr_scheduler.ExponentialLR(it, 0.9), 50, "exponential"),
        (lambda it: lr_scheduler.StepLR(it, 3, 0.5), 50, "step"),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call")
def test_torchs_schedulers_are_named_also_when_they_are_stepped_by_epoch(build, every, shape):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler, rates = build(optimizer), []
    for step in range(999):
        rates.append(optimizer.param_groups[0]["lr"])
        if (step + 1) % every == 0:
            scheduler.step()
    for stride in (1, 7):
        found = explained(rates.__getitem__, range(0, 999, stride))
        assert found.shape == shape and found.error < 1e-3


@pytest.mark.parametrize(
    "rates",
    [
        [0.1],
        [0.1, 0.05],
        [0.1, 0.09, 0.02],
        [0.1, 0.3, 0.2, 0.25, 0.1] * 9,
        [0.1, float("nan")] * 9,
    ],
)
def test_on_thin_evidence_it_cannot_tell(rates):
    found = explained(rates.__getitem__, range(len(rates)))
    assert (found.shape, found.schedule, found.error) == (None, None, None)
    assert re.search(r"(is|from|stays at) 0\.1\b", found.summary) and "cannot tell" in str(found)


def test_the_stairs_that_rounding_makes_are_no_shape():
    rows = "".join(f"{step},{s.Cosine(3e-4, 100)(step):.4f}\n" for step in range(100))
    assert lrlog.explain(file("a.csv", "step,lr\n" + rows))["lr"].shape is None


@pytest.mark.parametrize("seed", range(120))
def test_a_thinned_and_rounded_log_in_any_form_never_gets_a_wrong_shape(seed):
    pick = random.Random(seed).choice
    length, name = pick([200, 1000, 3170, 50_000]), pick(list(SHAPES))
    true = SHAPES[name](pick([0.1, 3e-4, 0.0123]), length)
    true = pick([true, true.with_warmup(length // 20), true.with_warmup(length // 7)])
    steps = np.arange(pick([0, 1, 9]), length // pick([1, 1, 2]), length // pick([8, 30, 150]))
    digits = pick(["", ".2e", ".4e", ".4f", ".6f", ".8f"])
    header, line = pick(
        [("iter;lr\n", "{};{}"), ("", '{{"step": {}, "lr": {}}}'), ("", "step {} lr {}")]
    )
    rows = [line.format(step, format(true(int(step)), digits)) + "\n" for step in steps]
    path = file("log", header + "".join(rows))
    points, found = lrlog.read(path), lrlog.explain(path)["lr"]
    printed = np.array([point.value for point in points])
    rounding = np.abs(printed - true(steps)).max()
    assert [point.step for point in points] == steps.tolist() and rounding <= 5e-3 * 0.1
    if found.shape:
        assert np.abs(found.schedule(steps) - true(steps)).max() <= 0.01 * printed.max() + rounding
    else:
        assert len(steps) < 40 or rounding > 0.003 * printed.max()


def test_the_command_tells_proportional_groups_in_one_sentence(command):
    rows = "".join(f"{i},{(rate := s.Linear(0.1, 50)(i))},{rate / 10},{rate}\n" for i in range(50))
    assert command("explain", file("a.csv", "step,lr/a,lr/b,lr/c\n" + rows)).splitlines()[:2] == [
        "lr/a, updates 0 to 49: falls in a line from 0.1 to 0.002. "
        "At this pace it would reach 0 at update 50.",
        "lr/b is 0.1 times that; lr/c is the same.",
    ]


def test_the_command_says_which_runs_had_one_schedule(command):
    for name, peak, steps in (("a", 0.1, 100), ("b", 0.2, 100), ("c", 0.1, 70)):
        journal(name, s.Cosine(peak, 100), range(steps))
    assert command("explain", ".").splitlines()[3] == "The same schedule: a.jsonl, c.jsonl."
    assert "All 2 runs had the same" in command("explain", "a.jsonl", "c.jsonl")
    (row,) = json.loads(command("explain", "b.jsonl", "--json"))
    assert row["schedule"] == s.Cosine(0.2, 100).to_dict() and row["shape"] == "cosine"


def test_plot_draws_the_fit_beside_a_sparse_log(command):
    rows = "".join(f"{step},{s.Cosine(0.1, 100)(step)}\n" for step in range(0, 100, 10))
    assert "lr, fitted (cosine)" in command("plot", file("a.csv", "step,lr\n" + rows))


def test_a_warmup_may_end_between_two_rows():
    true = s.Cosine(5e-5, 180).with_warmup(20)
    rows = [{"loss": 1, "learning_rate": true(n - 1), "epoch": n / 50} for n in range(5, 201, 5)]
    found = lrlog.explain(file("log", "".join(f"{row}\n" for row in rows)))["learning_rate"]
    assert found.shape == "cosine" and "warms up from 1e-05 to 5e-05 at row 4," in str(found)
    assert found.schedule(np.arange(40)) == pytest.approx(true(np.arange(4, 200, 5)), abs=1e-12)


@pytest.mark.parametrize(
    ("rate", "steps", "shape", "sentence"),
    [
        (
            s.Cosine(1e-4, 240),
            range(60),
            "cosine",
            "updates 0 to 59: follows a cosine from 0.0001 to 8.6e-05. "
            "At this pace it would reach 0 at update 240.",
        ),
        (
            s.Cosine(6e-4, 380, 6e-5).with_warmup(20),
            range(200, 401),
            "cosine",
            "updates 200 to 400: follows a cosine from 0.00035 to 6e-05.",
        ),
        (
            s.Linear(1e-3, 900).with_warmup(100),
            range(800, 1001, 10),
            "linear",
            "updates 800 to 1,000: falls in a line from 0.00022 to 0.",
        ),
        (
            s.LinearWarmup(1e-3, 500),
            range(10, 51, 10),
            "warmup",
            "updates 10 to 50: warms up from 2e-05 to 0.0001, and is still rising.",
        ),
        (
            s.LinearWarmup(1e-3, 500),
            range(300, 701, 10),
            "constant",
            "updates 300 to 700: rises from 0.0006 to 0.001 by update 500, then stays there.",
        ),
        (
            s.Piecewise([9, 19, 29, 39, 49, 59], [1e-2, 2e-3, 4e-4, 8e-5, 1e-4, 2e-5, 4e-6]),
            range(70),
            "step",
            "updates 0 to 69: drops from 0.01 to 0.002 at update 10, to 0.0004 at update 20, "
            "to 8e-05 at update 30, then rises to 0.0001 at update 40, then drops to 2e-05 at "
            "update 50, to 4e-06 at update 60, and is constant otherwise.",
        ),
        (
            s.Zaremba(0.1, [999], 10),
            range(19, 2000, 20),
            "step",
            "updates 19 to 1,999: drops from 0.1 to 0.01 by update 1,019, "
            "and is constant otherwise.",
        ),
        (
            lambda step: 0.05 * (1 + np.cos(np.pi * step / 20)),
            range(41),
            None,
            "updates 0 to 40: falls from 0.1 to 0 at update 20, then rises to 0.1.",
        ),
        (
            s.Chain([s.Linear(0, 10, 0.1), 0.1, s.Linear(0.02, 50, 0.01)], [10, 50]),
            range(101),
            None,
            "updates 0 to 100: rises from 0 to 0.1 at update 10, then holds until update 49, "
            "then drops to 0.02 at update 50, then falls to 0.01.",
        ),
        (
            s.WarmupStableDecay(3e-4, 1000, 100, 200, 3e-5),
            range(0, 1200, 7),
            "warmup-stable-decay",
            "updates 0 to 1,197: warms up from 0 to 0.0003 at update 100, then holds until update "
            "800, then falls in a line to 3e-05 at update 1,000, then stays there.",
        ),
        (
            lambda step: 0.1 * 0.9 ** (step // 50),
            range(1000),
            "exponential",
            "updates 0 to 999: decays exponentially from 0.1 to 0.014, by a factor of 0.9 every "
            "50 updates, holding each value for 50 updates.",
        ),
        (
            s.CosineRestarts(0.1, 300, 0.001),
            range(700),
            "restarts",
            "updates 0 to 699: follows cosines between 0.1 and 0.001, restarts at update 300 and "
            "at update 600, and ends at 0.076.",
        ),
        (
            s.Exponential(1e-4, 20, 10),
            range(60),
            "exponential",
            "updates 0 to 59: rises exponentially from 0.0001 to 0.089, "
            "by a factor of 1.12 every update.",
        ),
        (
            s.Polynomial(0.1, 100, power=1),
            range(101),
            "linear",
            "updates 0 to 100: falls in a line from 0.1 to 0.",
        ),
    ],
)
def test_the_sentence_says_what_the_log_shows(rate, steps, shape, sentence):
    found = explained(rate, steps)
    assert (found.shape, found.sentence) == (shape, f"lr, {sentence}")


def test_a_tail_that_is_several_times_off_is_no_fit_though_it_is_within_1_percent_of_the_peak():
    decay = s.Exponential(0.01, 10, 0.5)
    assert explained(decay, range(100)).shape == "exponential"
    found = explained(lambda step: decay(step) + 6e-5 * (step / 99) ** 4, range(100))
    assert found.shape is None and "rises to 7e-05" in found.summary


def test_any_number_of_cuts_on_a_plateau_is_a_step_schedule():
    cuts = np.cumsum(random.Random(0).choices(range(3, 30), k=60)).tolist()
    found = explained(s.Zaremba(0.1, cuts, 1 / 0.9), range(cuts[-1] + 9))
    assert found.shape == "step"
    assert f"drops 58 more times to 0.00018 at update {cuts[-1] + 1:,}" in found.summary


def test_a_rate_that_is_printed_as_zero_is_not_called_zero():
    rows = "".join(f"{step},{s.Cosine(3e-4, 100, 2e-5)(step):.4f}\n" for step in range(100))
    found = lrlog.explain(file("a.csv", "step,lr\n" + rows))["lr"]
    assert found.summary == "falls from 0.0003 to under 5e-05"
    cuts = table_by_epoch([0.01 / 100 ** (epoch // 9) for epoch in range(27)], digits=".5f")
    assert "to 0.0001 at epoch 9, to under 5e-06 at epoch 18" in cuts.summary


def test_the_end_of_a_cosine_that_rounding_flattens_is_no_hold():
    found = table_by_epoch(s.Cosine(6e-4, 2000)(np.arange(2000)), digits=".6f")
    assert found.summary.startswith("follows a cosine from 0.0006 to under 5e-07")
    assert "stays" not in found.summary


def table_by_epoch(rates, first_epoch=0, digits=".5g"):
    rows = "".join(f"{epoch},{rate:{digits}}\n" for epoch, rate in enumerate(rates, first_epoch))
    return lrlog.explain(file("results.csv", "epoch,lr\n" + rows))["lr"]


@pytest.mark.parametrize("start", [0.0, 0.1], ids=["weights", "biases"])
@pytest.mark.parametrize("lags", [False, True], ids=["new", "old"])
@pytest.mark.parametrize(("batches", "first_epoch"), [(200, 1), (200, 0), (7, 1)])
@pytest.mark.parametrize("shape", ["linear", "cosine"])
def test_a_warmup_times_a_decay_is_named_as_ultralytics_logs_it(
    shape, batches, first_epoch, lags, start
):
    decay, warmup = (s.Linear if shape == "linear" else s.Cosine)(0.01, 100, 1e-4), 3 * batches
    warmup, rates = max(warmup, 100), []
    for epoch in range(100):
        last_batch = (epoch + 1) * batches - 1
        is_late = lags and epoch * batches > warmup
        rates.append(np.interp(last_batch, [0, warmup], [start, decay(epoch - is_late)]))
    found = table_by_epoch(rates, first_epoch)
    assert found.shape == shape and "holds" not in found.summary
    assert found.summary.startswith("comes down from" if start else "warms up from")
    assert found.schedule(np.arange(100) + first_epoch) == pytest.approx(rates, abs=1e-5)


def test_the_epoch_means_of_a_warmup_and_a_cosine_are_named():
    by_update = s.Cosine(1e-3, 95 * 500, 1e-6).with_warmup(5 * 500)(np.arange(100 * 500))
    found = table_by_epoch(by_update.reshape(100, 500).mean(axis=1), digits="")
    assert found.shape == "cosine"
    assert found.summary.startswith("warms up from 9.98e-05 to 0.001 at epoch 5, then follows a c")


def test_epoch_means_of_a_step_schedule_are_steps_despite_their_last_bits():
    rates = [sum([1e-4 if epoch < 20 else 1e-5] * (n := 900 + epoch)) / n for epoch in range(30)]
    assert len(set(rates)) > 2
    found = table_by_epoch(rates, digits="")
    assert found.summary == "drops from 0.0001 to 1e-05 at epoch 20, and is constant otherwise"


def test_a_quadratic_warmup_and_a_flat_tail_are_named_as_yolox_has_them():
    cosine = s.Cosine(0.01, 2800, 5e-4)

    def rate(step):
        return 0.01 * (step / 50) ** 2 if step < 50 else cosine(step - 50)

    found = explained(rate, range(0, 3000, 10))
    assert (found.shape, found.summary) == (
        "cosine",
        "warms up from 0 to 0.01 by update 50, then follows a cosine to 0.0005 by update 2,850, "
        "then stays there",
    )
    assert found.schedule(np.arange(0, 3000, 10)) == pytest.approx(
        [rate(step) for step in range(0, 3000, 10)], abs=1e-5
    )


def test_a_warmup_by_update_may_precede_a_decay_by_epoch():
    cosine = s.Cosine(0.1, 30)
    found = explained(lambda step: min(step / 100, 1) * cosine(step // 400), range(0, 12_000, 10))
    assert found.shape == "cosine"
    assert found.summary.startswith("warms up from 0 to 0.1 by update 100, then follows a cosine")


def test_runs_that_are_stepped_by_epoch_had_one_schedule_though_one_stopped_early(command):
    for name, epochs, steps in (("a", 20, 200), ("b", 20, 125), ("c", 30, 200)):
        journal(name, lambda step, epochs=epochs: s.Cosine(0.1, epochs)(step // 10), range(steps))
    assert command("explain", ".").splitlines()[3] == "The same schedule: a.jsonl, b.jsonl."


@pytest.mark.parametrize("offset", [0, 17, 49])
def test_a_corner_is_not_fixed_to_the_step_if_each_epoch_has_one_rate_and_one_point(offset):
    by_epoch = s.WarmupStableDecay(0.1, 40, 8, 10)
    found = explained(lambda step: by_epoch(step // 50), range(offset, 2400, 50))
    assert found.summary == (
        f"warms up from 0 to 0.1 by update {400 + offset}, then holds until about update "
        f"{1500 + offset:,}, then falls in a line to 0 by update {2000 + offset:,}, "
        "then stays there"
    )


def test_nothing_is_said_of_a_hole_that_is_most_of_the_log():
    true = s.Cosine(3e-4, 1000).with_warmup(2000)
    rows = "".join(f"{step},{true(step):.2e}\n" for step in (0, 1, 2, 2497, 2498, 2499))
    found = lrlog.explain(file("a.csv", "step,lr\n" + rows))["lr"]
    assert (found.shape, found.summary) == (
        None,
        "rises from 0 to 3e-07. The log then has no point between updates 2 and 2,497. "
        "After that the rate falls from 0.000151 to 0.00015",
    )


def test_a_long_gap_is_no_hole_in_a_log_that_records_each_change():
    path = journal("run", s.Piecewise([899, 909], [0.1, 0.01, 0.001]), range(920))
    assert lrlog.explain(path)["learning_rate"].shape == "step"


@pytest.mark.parametrize("factor", [0.9985, 0.9995, 1.0015, 0.5])
def test_a_factor_near_1_has_the_digits_to_show_its_pace(factor):
    found = explained(lambda step: 0.1 * factor**step, range(90))
    assert found.summary.endswith(f"by a factor of {factor} every update")


def test_a_projected_step_that_the_points_do_not_fix_is_a_rough_number():
    found = table_by_epoch(s.Linear(3e-4, 6857)(np.arange(1500)), digits=".2e")
    assert found.summary.endswith("would reach 0 near epoch 6,860")


def test_the_rates_of_a_sentence_have_equally_many_digits():
    found = explained(s.Linear(1.25e-4, 70), range(31))
    assert found.summary.startswith("falls in a line from 0.000125 to 7.14e-05.")


def test_a_rate_that_is_always_printed_as_zero_is_not_called_constant():
    found = table_by_epoch(s.Cosine(3e-5, 50)(np.arange(50)), digits=".4f")
    assert (found.shape, found.summary) == (None, "is printed as 0, so it is under 5e-05")


def test_equal_points_are_explained_apart_if_only_one_log_knows_the_steps_between():
    held = Curve.of([0, 10, 20, 30, 40, 50], [0.1, 0.1, 0.1, 0.01, 0.01, 0.01])
    sparse = replace(held, gaps=np.full(len(held), UNKNOWN))
    found = explain_run(RunLog({"lr/a": held, "lr/b": sparse}))
    assert "at update 30" in found["lr/a"].summary
    assert "by update 30" in found["lr/b"].summary


@pytest.mark.parametrize(
    ("factors", "sentence"),
    [
        ([0.1], "lr/1 is 0.1 times that."),
        ([1.006], "lr/1 is 1.006 times that."),
        ([1] * 5, "lr/4 is the same; 1 more is the same."),
        ([1, 1, 1, 1, 2, 3], "lr/4 is the same; 2 more are 2 to 3 times that."),
    ],
)
def test_a_factor_between_groups_has_no_more_digits_than_the_log(factors, sentence, command):
    factors = [1, *factors]
    lines = ["step," + ",".join(f"lr/{index}" for index in range(len(factors)))]
    for step in range(50):
        rate = s.Linear(0.012345, 60)(step)
        lines.append(f"{step}," + ",".join(f"{factor * rate:.6f}" for factor in factors))
    shown = command("explain", file("a.csv", "\n".join(lines) + "\n"))
    assert shown.splitlines()[1].endswith(sentence)


def test_equal_numbers_by_epoch_and_by_update_are_not_the_same_schedule(command):
    rows = "".join(f"{step},{s.Cosine(0.1, 50)(step)}\n" for step in range(50))
    paths = file("a.csv", "step,lr\n" + rows), file("b.csv", "epoch,lr\n" + rows)
    assert "No two runs had the same schedule." in command("explain", *paths)


@settings(max_examples=60, deadline=None)
@given(
    levels=st.lists(
        st.tuples(
            st.sampled_from([0, 1e-300, 1e-9, 0.01, 0.1, 0.1001, 1, 1e30, -0.1, np.inf, np.nan]),
            st.integers(1, 3),
        ),
        min_size=1,
        max_size=8,
    ),
    first=st.sampled_from([0, 1, 10**12]),
    stride=st.sampled_from([1, 7]),
)
@pytest.mark.filterwarnings("error")
def test_any_values_get_a_sentence_and_no_warning(levels, first, stride):
    values = np.repeat(*zip(*levels, strict=True)).astype(float)
    steps = first + stride * np.arange(len(values))
    found = explain_curve(Curve.of(steps, values), "update", "lr")
    assert found.sentence.startswith("lr, update") and "nan" not in found.sentence
    if found.schedule:
        assert found.schedule(steps) == pytest.approx(values, abs=0.011 * values.max())
