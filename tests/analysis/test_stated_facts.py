"""Whatever part of a schedule a log shows, each number in its sentence is true of the schedule."""

import random
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

from lrlog import schedules as s
from lrlog.analysis.curves import UNKNOWN, Curve
from lrlog.analysis.explaining import explain_curve

RATE = r"(?:under )?\d[\d.]*(?:e-\d+)?(?<!\.)"
PLACE = r"(?:at|by|near|until about|until) update [\d,]*\d"

# Each takes a peak and a length, and gives a schedule with the steps of its corners.
BODIES = {
    "constant": lambda peak, n: (s.Constant(peak), []),
    "linear": lambda peak, n: (s.Linear(peak, n), [n]),
    "linear to a floor": lambda peak, n: (s.Linear(peak, n, peak / 10), [n]),
    "cosine": lambda peak, n: (s.Cosine(peak, n), [n]),
    "cosine to a floor": lambda peak, n: (s.Cosine(peak, n, peak / 20), [n]),
    "square": lambda peak, n: (s.Polynomial(peak, n, power=2), [n]),
    "nearly a line": lambda peak, n: (s.Polynomial(peak, n, peak / 100, 0.9), [n]),
    "exponential": lambda peak, n: (s.Exponential(peak, n // 10, 0.6), []),
    "inverse-sqrt": lambda peak, n: (s.InverseSqrt(peak, n // 10), []),
    "inverse-time": lambda peak, n: (s.InverseTime(peak, n // 10, 1.0), []),
    "steps": lambda peak, n: (s.Zaremba(peak, [n // 2 - 1, n - 8], 10), [n // 2, n - 7]),
    "by epoch": lambda peak, n: (
        s.Piecewise(list(range(n // 25 - 1, n, n // 25))[:25], s.Cosine(peak, 25)(np.arange(26))),
        range(0, n + 1, n // 25),
    ),
    "restarts": lambda peak, n: (s.CosineRestarts(peak, n // 4), range(0, 2 * n, n // 4)),
    "stable, line": lambda peak, n: (s.WarmupStableDecay(peak, n, 0, n // 5), [n - n // 5, n]),
    "stable, cosine": lambda peak, n: (
        s.WarmupStableDecay(peak, n, 0, n // 3, peak / 10, "cosine"),
        [n - n // 3, n],
    ),
    "triangles": lambda peak, n: (
        s.Triangular(peak, n // 5, peak / 10),
        range(0, 2 * n, n // 5),
    ),
    "rebound": lambda peak, n: (
        s.Chain([s.Cosine(peak, n // 2), s.Cosine(0, n // 2, peak)], [n // 2]),
        [n // 2, n // 2 * 2],
    ),
}


@dataclass
class Case:
    true: s.Schedule
    corners: list
    curve: Curve

    def assert_rate(self, words, step):
        """The words are the true rate, but for the log's rounding and their own two digits."""
        rounding = float(self.curve.rounding[np.abs(self.curve.steps - step).argmin()])
        true = self.true(int(step))
        if words.startswith("under "):
            assert true <= float(words.removeprefix("under ")) * (1 + 1e-6)
        else:
            assert float(words) == pytest.approx(true, abs=1.05 * rounding + 0.05 * true + 1e-15)

    def assert_constant(self, first, last):
        rounding = self.curve.rounding[np.abs(self.curve.steps - last).argmin()]
        steps = self.curve.steps[(self.curve.steps >= first) & (self.curve.steps <= last)]
        rates = self.true(np.array([first, *steps, last]))
        assert np.ptp(rates) <= 2.01 * rounding + 1e-6 * rates.max()


def printed(rates, form):
    """The values that a log in this form has, and half a unit of their last digit."""
    if form in ("float64", "float32"):
        return rates.astype(form).astype(float), np.zeros(len(rates))
    values, digits = np.array([float(format(rate, form)) for rate in rates]), int(form[1])
    if form.endswith("f"):
        return values, np.full(len(rates), 0.5 * 10.0**-digits)
    exponents = np.floor(np.log10(np.where(values > 0, values, 1e-200)) + 1e-9)
    return values, 0.5 * 10 ** (exponents - digits)


def random_case(seed):
    rng = random.Random(seed)
    peak, length = rng.choice([0.1, 3e-4, 0.0123]), rng.choice([200, 1000, 3170, 50_000])
    body, corners = BODIES[rng.choice(list(BODIES))](peak, length)
    warmup = rng.choice([0, length // 20, length // 7])
    ramp = rng.choice([s.Linear, s.Linear, s.Cosine])(rng.choice([0, peak / 25]), warmup, peak)
    true = s.Chain([ramp, body], [warmup])

    end = int(1.15 * (warmup + length))
    first = rng.choice([0, 1, rng.randrange(end - 30), rng.randrange(end // 4)])
    last = rng.choice([warmup + length, rng.randrange(first + 20, end), end])
    last = max(last, first + 20)
    stride = max((last - first) // rng.choice([5, 12, 40, 150, 1000]), 1)
    steps = np.arange(first, last, stride)
    form = rng.choice(["float64", "float32", ".1e", ".2e", ".4e", ".4f", ".6f", ".8f"])
    values, rounding = printed(true(steps), form)
    curve = replace(Curve.of(steps, values), rounding=rounding, gaps=np.full(len(steps), UNKNOWN))
    return Case(true, [warmup, *(warmup + corner for corner in corners)], curve)


def step_in(place):
    return int(place.split()[-1].replace(",", ""))


def assert_stages(case, text, is_fitted):
    """Check a sentence of the form "warms up from A to B at update N, then ... to C"."""
    first, last = case.curve.steps[[0, -1]]
    is_exact = not case.curve.rounding.any()
    previous = first
    for clause in re.split(r", then |, (?=to )", text):
        if match := re.fullmatch(
            rf"(?:(.*?) )??(?:from ({RATE}) )?to ({RATE})(?: ({PLACE}))?", clause
        ):
            verb, start, end, place = match.groups()
            step = step_in(place) if place else last
            if start:
                case.assert_rate(start, first)
            case.assert_rate(end, step)
            if verb == "warms up":
                assert first <= case.curve.steps[1] - first
            if verb and verb.startswith(("falls", "follows", "decays", "drops")):
                assert case.true(int(step)) < case.true(int(previous))
        else:
            match = re.fullmatch(rf"(?:holds|stays)(?: at ({RATE})| there)?(?: ({PLACE}))?", clause)
            assert match, f"this test does not understand {clause!r}"
            rate, place = match.groups()
            step = step_in(place) if place else last
            case.assert_constant(previous, step)
            if rate:
                case.assert_rate(rate, first)
        assert previous <= step <= last
        if place and is_fitted:
            distance = min(abs(step - corner) for corner in case.corners)
            stride = case.curve.steps[1] - first
            # In a dense log, rounding may hide where exactly a flat stretch begins.
            if re.match("(at|until) update", place) and (is_exact or stride > 1):
                assert distance == 0
        previous = step


def assert_true(case, found):
    steps = case.curve.steps
    assert found.span == f"updates {steps[0]:,} to {steps[-1]:,}"
    text, _, projection = found.summary.partition(". At this pace it would reach ")
    if projection:
        assert step_in(projection) > steps[-1]

    if match := re.search(r", holding each value for (about )?([\d,]+) updates", text):
        assert step_in(match[2]) == pytest.approx(
            case.corners[-1] - case.corners[-2], rel=0.1 if match[1] else 0
        )
        text = text.replace(match[0], "")
    if match := re.search(r", by a factor of ([\d.]+) every (?:([\d,]+) )?updates?", text):
        period, last = step_in(match[2] or "1"), int(steps[-1])
        true_factor = case.true(last) / case.true(last - period)
        assert float(match[1]) == pytest.approx(true_factor, rel=0.01)
        text = text.replace(match[0], "")
    if text.endswith(", and is still rising"):
        assert case.true(int(steps[-1])) > case.true(int(steps[-2]))
    text = re.sub(r", and is (still rising|constant otherwise)$|, like a warmup .*", "", text)

    if match := re.fullmatch(f"is printed as 0, so it is ({RATE})", text):
        case.assert_rate(match[1], steps[case.true(steps).argmax()])
    elif match := re.fullmatch(
        rf"rises .* from ({RATE}) to ({RATE})\. Its highest point is ({RATE}) ({PLACE}), "
        rf"and its lowest is ({RATE}) ({PLACE})",
        text,
    ):
        places = (steps[0], steps[-1], step_in(match[4]), step_in(match[6]))
        for rate, step in zip(match.group(1, 2, 3, 5), places, strict=True):
            case.assert_rate(rate, step)
    elif match := re.fullmatch(
        rf"(?:(.*), then )?follows cosines between ({RATE}) and ({RATE}), restarts (.*), "
        rf"and ends at ({RATE})",
        text,
    ):
        if match[1]:
            assert_stages(case, match[1], is_fitted=True)
        cycles = steps[steps >= case.corners[0]]
        case.assert_rate(match[2], steps[case.true(steps).argmax()])
        case.assert_rate(match[3], cycles[case.true(cycles).argmin()])
        case.assert_rate(match[5], steps[-1])
        for place in re.findall(PLACE, match[4]):
            assert any(0 <= step_in(place) - at < steps[1] - steps[0] for at in case.corners)
    else:
        assert_stages(case, text, is_fitted=found.shape is not None)


# Rare cases: two equal points around a trough, a first level of one point, a fall by one digit,
# a schedule that is both stepped and logged once an epoch, a rebound at the last point, a
# projection that ends just after the log.
@pytest.mark.parametrize("seed", [*range(150), 2900, 3415, 5923, 5885, 20022, 22648])
def test_each_rate_and_step_that_is_stated_as_fact_is_true(seed):
    case = random_case(seed)
    assert_true(case, explain_curve(case.curve, "update"))


@pytest.mark.parametrize(
    "summary",
    [
        "warms up from 0 to 0.2 at update 100, then falls in a line to 0.056",
        "warms up from 0 to 0.1 at update 102, then falls in a line to 0.056",
        "warms up from 0.01 to 0.1 at update 100, then falls in a line to 0.056",
        "warms up from 0 to 0.1 at update 100, then falls in a line to 0",
        "warms up from 0 to 0.1 at update 100, then falls in a line to 0 at update 1,000",
        "warms up from 0 to 0.1 at update 100, then stays there",
    ],
)
def test_a_false_statement_does_not_pass(summary):
    true, steps = s.Linear(0.1, 900).with_warmup(100), np.arange(501)
    case = Case(true, [100, 1000], Curve.of(steps, true(steps)))
    found = explain_curve(case.curve, "update")
    assert_true(case, found)
    with pytest.raises(AssertionError):
        assert_true(case, replace(found, summary=summary))
