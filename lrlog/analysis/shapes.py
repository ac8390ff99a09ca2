"""The shapes that a curve is tried against, simplest first.

A schedule's lengths are whole numbers, so each shape has a formula of real ones to be fitted. Its
numbers are rates (`peak`, `end`), places in the run (`warmup`, `stable`, `total`) and others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrlog import schedules
from lrlog.analysis.curves import Array
from lrlog.schedules.base import Schedule

Numbers = dict[str, Any]

RATES = ("start", "end", "middle", "peak")
PLACES = ("delay", "warmup", "stable", "total", "length")
DEFAULTS = {"end": 0.0, "delay": 0.0, "start": 0.0, "cycle_mult": 1.0, "peak_mult": 1.0}


def line(share: Array) -> Array:
    return share.clip(0, 1)


def wave(share: Array) -> Array:
    return np.sin(line(share) * np.pi / 2) ** 2


@dataclass(frozen=True)
class Template:
    """What follows the warmup.

    Attributes:
        formula: Of the numbers and the run's steps.
        guesses: Of the numbers, from the steps and values that follow the peak.
        build: The schedule, which counts from the warmup's end.
        phrase: A template of the numbers.
        ramp: The warmup's form.
    """

    name: str
    formula: Callable[[Numbers, Array], Array]
    guesses: Callable[[Array, Array], Iterator[Numbers]]
    build: Callable[[Numbers], Schedule]
    phrase: str
    ramp: Callable[[Array], Array] = line

    def at(self, n: Numbers, x: Array) -> Array:
        start, delay = n.get("start", n["peak"]), n.get("delay", 0)
        risen = self.ramp((x - delay) / np.maximum(n["warmup"] - delay, 1e-9))
        return np.where(x < n["warmup"], start + (n["peak"] - start) * risen, self.formula(n, x))


def _decay(
    name: str, form: Any, cls: Any, phrase: str, since: str = "warmup", **more: Any
) -> Template:
    """From the peak at the place `since`, to `end` at `total`."""

    def formula(n: Numbers, x: Array) -> Array:
        begin = n.get(since, 0)
        left = (1 - form((x - begin) / np.maximum(n["total"] - begin, 1e-9))) ** n.get("power", 1)
        return n["end"] + (n["peak"] - n["end"]) * left

    def guesses(x: Array, y: Array) -> Iterator[Numbers]:
        begin = x[y >= 0.9999 * y[0]][-1] if since == "stable" else x[0]
        own = {"stable": begin} if since == "stable" else {"power": 2.0} if cls is _POWER else {}
        yield own | {"total": x[y.argmin()] + 0.5, "end": y.min()}
        shares = np.geomspace(1e-4, 1, 200)  # of the decay, that the log may hold
        share = shares[np.abs(form(shares) - (1 - y[-1] / y[0])).argmin()]
        yield own | {"total": begin + (x[-1] - begin) / share + 0.5, "end": 0.0}

    def build(n: Numbers) -> Schedule:
        begin, power = n.get(since, 0), [n["power"]] if "power" in n else []
        decay: Schedule = cls(n["peak"], n["total"] - begin, n["end"], *power)
        if since == "delay":
            return schedules.Chain([decay], [], [n["warmup"] - begin])
        return (
            schedules.Chain([n["peak"], decay], [begin - n["warmup"]])
            if since == "stable"
            else decay
        )

    return Template(name, formula, guesses, build, phrase + " to {end} at {total}", **more)


def _three_phases(form: Any, cls: Any) -> Template:
    """torch's `OneCycleLR(three_phase=True)`."""

    def formula(n: Numbers, x: Array) -> Array:
        down = form((x - n["warmup"]) / np.maximum(n["stable"] - n["warmup"], 1e-9))
        out = form((x - n["stable"]) / np.maximum(n["total"] - n["stable"], 1e-9))
        return n["peak"] + (n["middle"] - n["peak"]) * down + (n["end"] - n["middle"]) * out

    def guesses(x: Array, y: Array) -> Iterator[Numbers]:
        if 0 < 2 * x[0] < x[-1]:
            middle = np.interp(2 * x[0], x, y)
            yield {"stable": 2.0 * x[0], "middle": middle, "total": x[-1] + 0.5, "end": y[-1]}

    def build(n: Numbers) -> Schedule:
        down = cls(n["peak"], n["stable"] - n["warmup"], n["middle"])
        out = cls(n["middle"], n["total"] - n["stable"], n["end"])
        return schedules.Chain([down, out], [down.length])

    phrase = "comes down to {middle} at {stable}, and to {end} at {total}"
    return Template("one-cycle", formula, guesses, build, phrase, form)


def _exponential_guesses(x: Array, y: Array) -> Iterator[Numbers]:
    if len(known := np.flatnonzero(y > 1e-3 * y[0])) > 1:
        span = x[known[-1]] - x[0]
        period = 10 ** max(int(np.log10(span)) - 1, 0)
        yield {"period": period, "factor": (y[known[-1]] / y[0]) ** (period / span)}


def _restarts(n: Numbers, x: Array) -> Array:
    growth, cycles = np.maximum(n["cycle_mult"] - 1, 1e-7), (x - n["warmup"]).clip(0) / n["length"]
    number = np.floor(np.log1p(cycles * growth) / np.log1p(growth) + 1e-5)
    done = (cycles - np.expm1(number * np.log1p(growth)) / growth) / (1 + growth) ** number
    return n["end"] + (n["peak"] - n["end"]) * n["peak_mult"] ** number * (1 - wave(done))


def _restart_guesses(x: Array, y: Array) -> Iterator[Numbers]:
    if len(starts := np.flatnonzero(np.diff(y) > 0.02 * y[0]) + 1):
        own = {"end": y.min(), "peak_mult": min(y[starts[0]] / y[0], 1)}
        for growth in (1.0, 2.0, 1.5, 3.0):
            cycles = (growth ** np.arange(min(len(starts), 50))).sum()
            last = starts[:50][-1]
            for place in (x[last] - 0.01, (x[last - 1] + x[last]) / 2):
                yield own | {"length": (place - x[0]) / cycles, "cycle_mult": growth}


_POWER = schedules.Polynomial

CONSTANT = Template(
    "constant",
    lambda n, x: n["peak"] + 0 * x,
    lambda x, y: iter([{}]),
    lambda n: schedules.Constant(n["peak"]),
    "stays there",
)
SHAPES = (
    CONSTANT,
    _decay("linear", line, schedules.Linear, "falls in a line"),
    _decay("cosine", wave, schedules.Cosine, "follows a cosine"),
    Template(
        "exponential",
        lambda n, x: n["peak"] * n["factor"] ** ((x - n["warmup"]).clip(0) / n["period"]),
        _exponential_guesses,
        lambda n: schedules.Exponential(n["peak"], n["period"], n["factor"]),
        "decays exponentially, to {factor} times its value every {period}",
    ),
    Template(
        "inverse-sqrt",
        lambda n, x: n["peak"] / np.sqrt(1 + (x - n["warmup"]).clip(0) / n["length"]),
        lambda x, y: iter([{"length": max(x[0], 1.0)}, {"length": x[-1] / 3}]),
        lambda n: schedules.InverseSqrt(n["peak"], n["length"]),
        "falls as the inverse square root, on a scale of {length}",
    ),
    _decay("one-cycle", wave, schedules.Cosine, "comes down a cosine", ramp=wave),
    # As timm has it, the warmup hides the cosine's beginning.
    _decay(
        "cosine",
        wave,
        schedules.Cosine,
        "follows a cosine that counts from the warmup's start",
        since="delay",
    ),
    _decay(
        "warmup-stable-decay",
        line,
        schedules.Linear,
        "holds until {stable}, and falls in a line",
        "stable",
    ),
    _decay(
        "warmup-stable-decay",
        wave,
        schedules.Cosine,
        "holds until {stable}, and follows a cosine",
        "stable",
    ),
    _decay("polynomial", line, _POWER, "follows a polynomial of power {power}"),
    _three_phases(line, schedules.Linear),
    _three_phases(wave, schedules.Cosine),
    Template(
        "restarts",
        _restarts,
        _restart_guesses,
        lambda n: schedules.CosineRestarts(
            n["peak"], n["length"], n["end"], n["cycle_mult"], n["peak_mult"]
        ),
        "follows cosines to {end} with restarts, the first of {length}, each next {cycle_mult} "
        "times as long and {peak_mult} times as high",
    ),
)
