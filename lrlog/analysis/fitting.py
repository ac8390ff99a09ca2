"""Finds the simplest shape that passes through a curve's points.

Each shape is fitted by least squares to a sample of the points. Its numbers are then replaced by
defaults and by round numbers wherever those fit as well, since people choose 0.0003 and 8,000
rather than 0.00029998 and 7,996. Last, the fit is checked against all the points.

A fit is *exact* if only rounding separates it from the points, and the first exact fit wins. If no
shape is exact, one that is merely *close* may be taken, on stricter evidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lrlog.analysis import least_squares
from lrlog.analysis.curves import Bools, Floats, Ints
from lrlog.analysis.guessing import Guess, first_peak, guesses
from lrlog.analysis.shapes import (
    DEFAULTS,
    MIN_RESTART_RISE,
    PLACES,
    RATES,
    SHAPES,
    Numbers,
    Ramp,
    Restarts,
    Shape,
)

# A fit is close if it is within 1% of the peak at every point, which is a pixel or two in a chart.
MAX_ERROR = 0.01

# The log's rounding is allowed on top of that, up to this share of the peak. A coarser log has
# under a dozen different values, and a line would pass for a cosine.
_MAX_ROUNDING = 0.04

# A close fit is also within 10% of each value, or a tail that is six times too low would pass.
# That does not apply below a thousandth of the peak. Near the end of a decay to 0, a fit that is
# off by a single step is off by a factor of two.
_MAX_RELATIVE_ERROR = 0.1
_NEGLIGIBLE_SHARE = 1e-3

# The error of a schedule that was worked out in float32, and in float64 step by step, as a share
# of the peak. Both allow for several operations.
_FLOAT32_NOISE = 3e-7
_FLOAT64_NOISE = 1e-9

# Least squares does not minimize the largest error, so the right shape may miss a point by a
# little more than its rounding. A rounder number may cost the same factor.
_SLACK = 1.5

# A fit that is only close needs this many points for each free number. It must also leave at most
# a tenth of the curve's movement unexplained, and be within four times the error of the best shape.
_POINTS_PER_NUMBER = 3
_MAX_SHARE_OF_MOVEMENT = 0.1
_MAX_TIMES_BEST_ERROR = 4

# The search works on this many points, spread over the log, and on a tenth as many from the
# warmup. NumPy takes little longer for 200 values than for one.
_SAMPLE_SIZE = 200

# The sample also has the points at these offsets from each corner, and from the last few restarts.
_AROUND_CORNER = np.arange(-3, 5)
_SAMPLED_RESTARTS = 5

# A finished fit is still exact with this many times the error that rounding explains. Rounder
# numbers and the points outside the sample may each have added a little.
_FINISHED_SLACK = 2

# All the points are checked in chunks of this many, to keep the temporary arrays small.
_CHUNK_SIZE = 100_000

# With an error below this share of the peak, the corners are right, and no other guess is tried.
_GOOD_ENOUGH = 1e-4

# Two points lie on every shape, so a moving phase must show three.
_MIN_POINTS_IN_PHASE = 3

# A power this close to 1 is a line. Above the highest, a polynomial only imitates an exponential.
_MIN_POWER_BEYOND_LINE = 0.02
_MAX_POWER = 10

# People write a rate or a factor with at most this many digits.
_MAX_DIGITS = 4

# The residual at a step where the formula has no finite value. Any real miss is smaller.
_UNDEFINED_RESIDUAL = 9.0

# A schedule may have begun before the log's step 0. Every other number is at least 0.
_MAY_BE_NEGATIVE = ("delay", "warmup", "origin")


@dataclass(frozen=True)
class Fit:
    """A shape with the numbers that bring it closest to a curve.

    Attributes:
        shape: The shape.
        numbers: Its numbers, by the names that `lrlog.analysis.shapes` explains.
        free: The names of the numbers that were taken from the points, and are not defaults.
        error: The largest distance from a point, as a share of the peak.
        is_close: Whether it is close to every point, in absolute and in relative terms.
        is_exact: Whether rounding alone accounts for the error. Only `fit` sets this.
        uncertainty: How far each free number may be from the truth. Only `fit` sets this.
    """

    shape: Shape
    numbers: Numbers
    free: tuple[str, ...]
    error: float
    is_close: bool
    is_exact: bool = False
    uncertainty: Numbers = field(default_factory=dict)

    def rates(self, steps: Ints | Floats) -> Floats:
        """Evaluate the fitted formula."""
        return _evaluate(self.shape, self.numbers, steps)


def fit(
    steps: Ints, values: Floats, rounding: float | Floats, shapes: Sequence[Shape] = SHAPES
) -> Fit | None:
    """Return the first of `shapes` that fits exactly, or else a close one, or else None.

    Args:
        steps: The steps of the points, in rising order.
        values: Their values, which must be finite, not negative and not all 0.
        rounding: How far a value may be from the true rate: one number, or one for each point.
        shapes: The shapes to try, simplest first.
    """
    close_fits = []
    with np.errstate(all="ignore"):  # a search passes through numbers that make no sense
        fitter = _Fitter(_Points(steps, values, np.broadcast_to(rounding, values.shape)))
        for shape in shapes:
            found = fitter.search(shape)
            if not found:
                continue
            if found.error <= fitter.exact_error:
                finished = fitter.finish(found)
                if finished and finished.is_exact:
                    return finished
            # A warmup times a decay has enough freedom to come close to curves of other kinds.
            if shape.ramp is not Ramp.TIMES_DECAY:
                close_fits.append(found)
        return fitter.simplest_of(close_fits)


def spread_indices(values: Floats, count: int) -> Ints:
    """Choose about `count` points that show a curve: evenly spread, and around its corners."""
    top = first_peak(values)
    rises = np.flatnonzero(np.diff(values) > MIN_RESTART_RISE * values.max())
    corners = np.array([0, top, values.argmin(), *rises[-_SAMPLED_RESTARTS:]])
    around_corners = (corners[:, None] + _AROUND_CORNER).clip(0, len(values) - 1)
    overall = np.linspace(0, len(values) - 1, count)
    in_warmup = np.linspace(0, top, count // 10)
    return np.unique(np.concatenate([overall, in_warmup, around_corners.ravel()]).astype(int))


@dataclass(frozen=True)
class _Points:
    """The points that a shape is fitted to, with the rounding of each."""

    steps: Ints
    values: Floats
    rounding: Floats

    def __getitem__(self, index: slice | Ints) -> "_Points":
        return _Points(self.steps[index], self.values[index], self.rounding[index])

    def between(self, first: float, last: float) -> "_Points":
        """Return the points from the place `first` to the place `last`, with both ends."""
        margin = 1e-3  # a corner that is on a point may be fitted a hair beside it
        start, end = np.searchsorted(self.steps, [first - margin, last + margin])
        return self[start:end]


class _Fitter:
    """Fits shapes to one curve.

    Attributes:
        exact_error: The largest error of an exact fit, as a share of the peak. It is the noise in
            the points, with some slack because a search does not minimize the largest error.
    """

    def __init__(self, points: _Points) -> None:
        self._all = points
        self._sample = points[spread_indices(points.values, _SAMPLE_SIZE)]
        self._sample_steps = self._sample.steps.astype(float)
        self._peak = float(points.values.max())
        self._top = first_peak(points.values)
        # The typical distance between two points, from a part of the log that is quick to sort.
        intervals = np.diff(points.steps[:_CHUNK_SIZE])
        self._interval = float(np.median(intervals)) if len(intervals) else 1.0

        rounding = float(points.rounding.max()) / self._peak
        is_float32 = (self._sample.values.astype(np.float32) == self._sample.values).all()
        # The error that even the true numbers have, because the points are rounded.
        self._noise = max(rounding, _FLOAT32_NOISE if is_float32 else _FLOAT64_NOISE)
        self.exact_error = min(max(_SLACK * rounding, _FLOAT32_NOISE), MAX_ERROR)

    def search(self, shape: Shape) -> Fit | None:
        """Return the best close fit of a shape to the sample, from any of its guesses."""
        best = None
        for guess in guesses(shape, self._sample_steps, self._sample.values):
            found = self._solve(shape, guess)
            if not found.is_close or not self._is_supported(found):
                continue
            # A later guess is a rarer case, so it must do clearly better.
            if best is None or _SLACK * found.error < best.error:
                best = found
            if best.error <= min(self.exact_error, _GOOD_ENOUGH):
                break
        return best

    def simplest_of(self, close_fits: Sequence[Fit]) -> Fit | None:
        """Return the first of some inexact fits that the points support well enough."""
        best_error = min((found.error for found in close_fits), default=0)
        movement = np.ptp(self._all.values) / self._peak
        limit = min(_MAX_TIMES_BEST_ERROR * best_error, _MAX_SHARE_OF_MOVEMENT * movement)
        for found in close_fits:
            if found.error <= max(limit, self.exact_error):
                finished = self.finish(found)
                point_count = self._count_telling_points(found.shape)
                if finished and point_count >= _POINTS_PER_NUMBER * len(finished.free):
                    return finished
        return None

    def finish(self, found: Fit) -> Fit | None:
        """Simplify a fit's numbers, and check it against all the points."""
        found = self._with_round_numbers(self._with_defaults(found))
        if len(found.free) >= self._count_telling_points(found.shape):
            return None
        error = 0.0
        for start in range(0, len(self._all.steps), _CHUNK_SIZE):
            chunk = self._all[start : start + _CHUNK_SIZE]
            rates = found.rates(chunk.steps)
            if not self._are_close(rates, chunk).all():
                return None
            error = max(error, float(np.abs(rates - chunk.values).max()) / self._peak)
        found = replace(found, error=error, is_exact=error <= _FINISHED_SLACK * self.exact_error)
        return replace(found, uncertainty=self._uncertainty(found))

    def _count_telling_points(self, shape: Shape) -> int:
        """Count the points that can confirm a shape. A repeated value confirms only a constant."""
        values = self._all.values
        # A body without phases is a constant.
        if not shape.body.phases:
            return len(values)
        return 1 + int(np.count_nonzero(values[1:] != values[:-1]))

    def _with_defaults(self, found: Fit) -> Fit:
        """Give each number its default, if the others can make up for that."""
        for name, default in DEFAULTS.items():
            if name in found.free:
                trial = self._solve_with(found, name, default)
                if self._is_as_good(trial, found.error):
                    found = trial
        return found

    def _with_round_numbers(self, found: Fit) -> Fit:
        """Give each number in turn as few digits as it can have, and fit the others again."""
        free = found.free
        error = found.error
        # The peak and the places come first, since they are the likeliest to be round.
        for name in dict.fromkeys(("peak", *PLACES, *free)):
            if name not in free:
                continue
            for value in _roundings(found.numbers[name], is_place=name in PLACES):
                trial = self._solve_with(found, name, value)
                if self._is_as_good(trial, error):
                    found = trial
                    break
        # The rounded numbers were fixed for the search, but they still came from the points.
        return replace(found, free=free)

    def _is_as_good(self, trial: Fit, error: float) -> bool:
        allowed = max(_SLACK * error, min(self._noise, self.exact_error))
        return trial.is_close and trial.error <= allowed and self._is_supported(trial)

    def _solve_with(self, found: Fit, name: str, value: float) -> Fit:
        """Fit again, with one more number fixed."""
        fixed = (found.numbers.keys() - set(found.free)) | {name}
        return self._solve(found.shape, Guess(found.numbers | {name: value}, frozenset(fixed)))

    def _solve(self, shape: Shape, guess: Guess) -> Fit:
        """Fit a shape to the sample by least squares, starting from one guess."""
        numbers = {name: float(value) for name, value in guess.numbers.items()}
        free = tuple(name for name in numbers if name not in guess.fixed)
        if free:
            scales = self._scales(free)
            start = np.array([numbers[name] for name in free]) / scales
            lowest = np.array([-math.inf if name in _MAY_BE_NEGATIVE else 0 for name in free])
            solution = least_squares.minimize(self._residuals(shape, numbers, free), start, lowest)
            numbers.update(zip(free, (solution * scales).tolist(), strict=True))
        rates = _evaluate(shape, numbers, self._sample_steps)
        error = float(np.abs(rates - self._sample.values).max()) / self._peak
        return Fit(shape, numbers, free, error, bool(self._are_close(rates, self._sample).all()))

    def _scales(self, names: Sequence[str]) -> Floats:
        """Return the typical size of each number, since the search wants unknowns of about 1."""
        sizes = dict.fromkeys(RATES, self._peak) | dict.fromkeys(PLACES, self._all.steps[-1] + 1.0)
        return np.array([sizes.get(name, 1.0) for name in names])

    def _residuals(
        self, shape: Shape, numbers: Numbers, free: Sequence[str]
    ) -> least_squares.Residuals:
        """Return the function that the search minimizes, of the scaled numbers named `free`."""
        scales = self._scales(free)
        all_numbers = {name: np.asarray(value) for name, value in numbers.items()}

        def residuals_of(candidates: Floats) -> Floats:
            # Each number becomes a column of its candidates, which broadcasts against the steps.
            columns = (candidates * scales).T[:, :, None]
            trials = all_numbers | dict(zip(free, columns, strict=True))
            misses = (shape.rates(trials, self._sample_steps) - self._sample.values) / self._peak
            return np.where(np.abs(misses) < _UNDEFINED_RESIDUAL, misses, _UNDEFINED_RESIDUAL)

        return residuals_of

    def _uncertainty(self, found: Fit) -> Numbers:
        """Return how far each free number may be off, given the rounding and the fit's error."""
        # That a warmup starts at 0 is only an assumption, which must not decide where it ends.
        names = [name for name in found.numbers if name in found.free or name == "start"]
        scales = self._scales(names)
        solution = np.array([found.numbers[name] for name in names]) / scales
        residuals_of = self._residuals(found.shape, found.numbers, names)
        bounds = least_squares.uncertainties(residuals_of, solution, found.error + self._noise)
        return dict(zip(names, (bounds * scales).tolist(), strict=True))

    def _are_close(self, rates: Floats, points: _Points) -> Bools:
        """Tell for each point whether the fitted rate is close, absolutely and relatively."""
        distance = np.abs(rates - points.values)
        rounding = np.minimum(points.rounding, _MAX_ROUNDING * self._peak)
        is_absolutely_close = distance <= MAX_ERROR * self._peak + rounding
        is_relatively_close = distance <= _MAX_RELATIVE_ERROR * points.values + points.rounding
        is_negligible = np.maximum(rates, points.values) <= _NEGLIGIBLE_SHARE * self._peak
        are_close: Bools = is_absolutely_close & (is_relatively_close | is_negligible)
        return are_close

    def _is_supported(self, found: Fit) -> bool:
        """Tell whether the points show each phase that a fit has, and no phase that it lacks.

        Otherwise the fit may be close only because a spare phase absorbs a point or two.
        """
        if self._is_degenerate(found):
            return False
        if not found.shape.body.phases:
            # A fall by one digit is within the rounding of a constant, but the log does show it.
            from_peak = self._all.values[self._top :]
            return bool(np.ptp(from_peak) <= _FLOAT32_NOISE * self._peak)
        return not self._hides_a_hold(found.numbers) and self._shows_each_phase(found)

    def _is_degenerate(self, found: Fit) -> bool:
        """Tell whether a fit imitates another shape, or has a part that the log cannot show."""
        numbers = found.numbers
        if "power" in numbers:
            is_line = abs(numbers["power"] - 1) < _MIN_POWER_BEYOND_LINE
            if is_line or numbers["power"] > _MAX_POWER:
                return True
        if isinstance(found.shape.body, Restarts) and not self._shows_cycles(numbers):
            return True
        has_warmup = "start" in numbers
        return has_warmup and bool(numbers["warmup"] <= self._all.steps[0])

    def _shows_cycles(self, numbers: Numbers) -> bool:
        """Tell whether the cycles are long enough to see, and a restart is more than any rise."""
        if numbers["length"] < _MIN_POINTS_IN_PHASE * self._interval:
            return False
        # A lower second peak would fit any rise at the last point, also that of a rebound.
        before_last = self._all.values[self._top : -1]
        has_earlier_rise = (before_last[1:] > before_last[:-1]).any()
        return bool(has_earlier_rise or abs(numbers["peak_mult"] - 1) <= MAX_ERROR)

    def _hides_a_hold(self, numbers: Numbers) -> bool:
        """Tell whether the body begins well after the warmup, or after the log's first point.

        A formula holds its first rate until it begins. That would fit a hold in the log, which the
        sentence would then not mention, because it is not one of the shape's phases.
        """
        warmup_end = numbers["warmup"] if "start" in numbers else -math.inf
        body_beginning = numbers.get("origin", numbers["warmup"])
        return self._is_long(self._all.between(warmup_end, body_beginning))

    def _shows_each_phase(self, found: Fit) -> bool:
        """Tell whether the points in each phase of the body do what that phase does."""
        beginning = found.numbers["warmup"]
        if found.shape.ramp is Ramp.TIMES_DECAY and self._top > 0:
            beginning = min(beginning, self._all.steps[self._top])  # it may fall within the warmup
        for phase in found.shape.body.phases:
            end = found.numbers[phase.end] if phase.end else math.inf
            points = self._all.between(beginning, end)
            is_shown = self._moves(points, phase.rises) if phase.verb else self._holds(points)
            if not is_shown:
                return False
            beginning = end
        return True

    def _moves(self, points: _Points, rises: bool) -> bool:
        """Tell whether enough points show a move: any rise if `rises`, or else an overall fall."""
        values = points.values
        if len(values) < _MIN_POINTS_IN_PHASE:
            return False
        return bool((values[1:] > values[:-1]).any() if rises else values[-1] < values[0])

    def _holds(self, points: _Points) -> bool:
        """Tell whether points show a hold. One may be rounded up, and another down."""
        return self._is_long(points) and bool(np.ptp(points.values) <= 2 * self._noise * self._peak)

    def _is_long(self, points: _Points) -> bool:
        """Tell whether some points span two logging intervals. One may be just a repeated row."""
        return len(points.steps) > 1 and bool(np.ptp(points.steps) >= 2 * self._interval)


def _evaluate(shape: Shape, numbers: Numbers, steps: Ints | Floats) -> Floats:
    trials = {name: np.asarray(value) for name, value in numbers.items()}
    return shape.rates(trials, steps.astype(float))


def _roundings(value: float, is_place: bool) -> Iterator[float]:
    """Yield a number with ever more digits. A place ends as the nearest whole step."""
    max_digits = len(str(round(abs(value)))) if is_place else _MAX_DIGITS
    roundings = [float(f"{value:.{digits}g}") for digits in range(1, max_digits + 1)]
    if is_place:
        roundings = [float(round(rounding)) for rounding in roundings]
    yield from dict.fromkeys(roundings)
