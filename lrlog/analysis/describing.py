"""Describes a curve whose shape is known.

The fit supplies the verbs, and says roughly where one phase gives way to the next. The rates and
steps in the sentence are those of logged points. There are two exceptions: a corner between two
points is given if the points fix it to the step, and where the decay would end is given as a
projection.
"""

import itertools
import math

import numpy as np

from lrlog.analysis.course import describe_course
from lrlog.analysis.curves import UNKNOWN, Curve
from lrlog.analysis.fitting import Fit
from lrlog.analysis.guessing import covers_start, first_peak
from lrlog.analysis.shapes import Phase, Ramp, Restarts
from lrlog.analysis.stairs import Stairs, Timeline, are_clear_changes, are_holds, are_same
from lrlog.analysis.wording import (
    Landmark,
    Stage,
    When,
    counted,
    format_rate,
    listed,
    narrate,
    rate_words,
)

# A place is known to the step if it is uncertain by less than this. Half a step would do if the
# estimate of the uncertainty were exact.
_MAX_STEP_UNCERTAINTY = 0.25

# A phase has up to three numbers of its own, so it takes four points to confirm its form. Only
# then can the form be trusted to locate a corner between two points.
_POINTS_TO_CONFIRM = 4

# A projected step or rate is left out if it is uncertain by more than this share of itself.
_MAX_PROJECTION_UNCERTAINTY = 0.1

# A projected step that the points do not fix gets this many digits, to show that it is an estimate.
_ESTIMATE_DIGITS = 3

# A final rate below this share of the peak is as good as 0, and need not be known more precisely.
_LOW_END = 0.01

# A power or a factor is given to three digits, so it must be known to this share of itself.
_MAX_DETAIL_UNCERTAINTY = 1e-3

# Once the shape is known to have restarts, a rise by this share of the rate before it is one. A
# share of the peak would miss the late restarts of cycles that get lower.
_MIN_RESTART_GAIN = 0.02

# A corner that is on a point may be fitted this far beside it.
_CORNER_MARGIN = 0.005

# Up to this many drops or restarts in a row are listed one by one.
_MAX_LISTED = 5

# Stairs that change direction more often than this are summed up, and not listed.
_MAX_TURNS = 4


def describe_fit(timeline: Timeline, fit: Fit, unit: str) -> str:
    """Say what a curve does that a smooth shape fits."""
    return _FitDescriber(timeline, fit, unit).describe()


def describe_even_stairs(
    curve: Curve, stairs: Stairs, timeline: Timeline, fit: Fit, unit: str
) -> str:
    """Say what a curve does whose levels follow a smooth shape."""
    describer = _FitDescriber(timeline, fit, unit)
    about = "" if timeline.has_exact_steps else "about "
    remark = f", holding each value for {about}{counted(timeline.period, unit)}"
    if not stairs.warmup:
        return describer.describe(remark)
    return describer.describe(remark, Landmark.of(curve, 0), _warmup_of(curve, stairs, unit))


def describe_stairs(curve: Curve, stairs: Stairs, unit: str) -> str:
    """Say where a step schedule drops or rises, and to what."""
    flights = [  # each is a series of changes in one direction
        (is_drop, list(indices))
        for is_drop, indices in itertools.groupby(
            stairs.starts[1:].tolist(),
            key=lambda index: bool(curve.values[index] < curve.values[index - 1]),
        )
    ]
    if len(flights) - 1 > _MAX_TURNS:
        return describe_course(curve, unit)

    stages = _warmup_of(curve, stairs, unit)
    for is_drop, indices in flights:
        verb = "drops" if is_drop else "rises"
        shown = indices if len(indices) <= _MAX_LISTED else indices[:2]
        stages += [Stage(verb, Landmark.of_change(curve, index)) for index in shown]
        if unlisted := len(indices) - len(shown):
            last = Landmark.of_change(curve, indices[-1])
            stages.append(Stage(f"{verb} {unlisted:,} more times", last))
    text = narrate(Landmark.of(curve, 0), stages, unit)
    # Once the log prints 0, it cannot show any further drops.
    return text if stages[-1].end.hidden_below else f"{text}, and is constant otherwise"


def _warmup_of(curve: Curve, stairs: Stairs, unit: str) -> list[Stage]:
    """Return the stage of the smooth warmup before some stairs, or no stage if there is none."""
    if not stairs.warmup:
        return []
    opening = curve[: stairs.starts[1]]
    warmup = _FitDescriber(Timeline(opening, opening.steps), stairs.warmup, unit).stages()[0]
    if warmup.end.when is When.UNSAID:
        # The first level is too short for the fit to find where it begins.
        return [Stage(warmup.verb, Landmark.of_change(curve, stairs.starts[0]))]
    return [warmup]


def _closing_change(phase: Phase, index: int) -> int:
    """Return the index of the point whose new value shows that a phase ended at point `index`.

    A move ends with the change that leads to that point, and a hold with the change after it.
    """
    return index if phase.verb else index + 1


def _decimals_for(number: float, digits: int) -> int:
    """Return how many decimals it takes to show `digits` significant digits of a number."""
    return max(digits - 1 - math.floor(math.log10(abs(number))), 0)


class _FitDescriber:
    """Finds the logged points at which the phases of a fit end, and puts them into words."""

    def __init__(self, timeline: Timeline, fit: Fit, unit: str) -> None:
        self._timeline = timeline
        self._curve = timeline.curve
        self._positions = timeline.positions
        self._fit = fit
        self._unit = unit
        self._top = first_peak(self._curve.values)
        self._begins_with_rise = self._top > 0
        self._phases = list(fit.shape.body.phases)
        if "start" in fit.numbers:
            self._phases.insert(0, Phase(self._warmup_verb(), "warmup"))

    def describe(
        self, remark: str = "", start: Landmark | None = None, earlier: list[Stage] | None = None
    ) -> str:
        """Write the description. The arguments serve a schedule that is stepped once an epoch.

        Args:
            remark: A clause that follows the stages.
            start: The first point of the log, if a smooth warmup precedes the fitted levels.
            earlier: The stage of that warmup.
        """
        start = start or Landmark.of(self._curve, 0)
        stages = [*(earlier or []), *self.stages()]
        if self._peaks_within_warmup():
            decay = f"{self._fit.shape.name} decay"
            course = describe_course(self._curve, self._unit)
            return f"{course}, like a warmup that is multiplied by a {decay}{remark}"
        if isinstance(self._fit.shape.body, Restarts):
            opening = f"{narrate(start, stages[:-1], self._unit)}, then " if stages[:-1] else ""
            return f"{opening}{self._describe_restarts()}{remark}"

        text = narrate(start, stages, self._unit)
        if not self._fit.shape.body.phases and self._is_rising_at_end():
            text += ", and is still rising"
        return f"{text}{self._exponential_factor()}{remark}{self._projection()}"

    def stages(self) -> list[Stage]:
        """Return a stage for each phase that the log shows, and one for a hold at its end."""
        last_point = Landmark.of(self._curve, -1)
        stages: list[Stage] = []
        for index, phase in enumerate(self._phases):
            verb = self._verb_of(phase)
            is_last = index == len(self._phases) - 1
            if phase.end is None or (is_last and not self._holds_after(phase.end)):
                return [*stages, Stage(verb, last_point)]
            stages.append(Stage(verb, self._corner(index)))
        return [*stages, Stage(None, last_point)]

    def _warmup_verb(self) -> str:
        """Call a rise a warmup only if the log shows that the run began with it."""
        if not self._begins_with_rise:
            return "comes down"
        return "warms up" if covers_start(self._positions) else "rises"

    def _verb_of(self, phase: Phase) -> str | None:
        if phase.end == "total" and self._is_precise("power"):
            return f"{phase.verb} of power {self._fit.numbers['power']:.3g}"
        return phase.verb

    def _holds_after(self, place: str) -> bool:
        """Tell whether the rate holds from the named place to the end of the log."""
        beginning = self._fit.numbers[place]
        if place == "total":
            # Rounding makes the end of a cosine look flat, so the hold must outlast that doubt.
            beginning += self._fit.uncertainty[place]
        tail = np.flatnonzero(self._positions >= beginning - _CORNER_MARGIN)
        if not len(tail) or not are_holds(self._curve, tail[:1], tail[-1:])[0]:
            return False
        return bool(are_same(self._curve.values[tail], self._curve.values[-1]).all())

    def _is_rising_at_end(self) -> bool:
        """Tell whether the last point is still on the ramp of the warmup."""
        is_on_ramp = self._fit.numbers["warmup"] >= self._positions[-1]
        return bool(is_on_ramp and self._curve.values[-1] > self._curve.values[-2])

    def _peaks_within_warmup(self) -> bool:
        """Tell whether the decay outweighs the warmup, so that the rate falls before that ends."""
        if self._fit.shape.ramp is not Ramp.TIMES_DECAY or not self._begins_with_rise:
            return False
        return bool(self._positions[self._top + 1] < self._fit.numbers["warmup"] - 1)

    def _corner(self, phase_index: int) -> Landmark:
        """Return the landmark at which a phase ends."""
        phase = self._phases[phase_index]
        assert phase.end is not None
        place = self._fit.numbers[phase.end]
        index = self._nearest_point(phase_index, place)
        if not self._is_corner_known(phase_index):
            return Landmark.of(self._curve, index, self._when(phase, index, place))
        if self._positions[index] == place:
            return Landmark.of(self._curve, index, self._when_on_point(phase, index))
        # The corner is between two points. Beside a hold it has the logged rate of that hold, and
        # otherwise the fitted rate. The last phase has a corner only if a hold follows it.
        is_beside_hold = phase.verb is None or phase_index == len(self._phases) - 1
        step = self._timeline.step_at(place)
        if is_beside_hold:
            logged = Landmark.of(self._curve, index)
            return Landmark(step, logged.rate, When.AT, logged.hidden_below)
        return Landmark(step, float(self._fit.rates(np.array([place]))[0]), When.AT)

    def _nearest_point(self, phase_index: int, place: float) -> int:
        """Return the index of the point that is nearest to a corner, and has the corner's rate.

        That is the first peak for a warmup, the held rate for a hold, and the last rate for the
        phase before a final hold. Several points may have it, because of rounding.
        """
        phase = self._phases[phase_index]
        values = self._curve.values
        distances = np.abs(self._positions - place)
        if phase_index == len(self._phases) - 1:
            rate = values[-1]
        elif phase.verb is None or (phase.end == "warmup" and self._begins_with_rise):
            rate = values[self._top]
        else:
            return int(distances.argmin())
        return int(np.where(are_same(values, rate), distances, math.inf).argmin())

    def _is_corner_known(self, phase_index: int) -> bool:
        """Tell whether the points fix the end of a phase to the step."""
        name = self._phases[phase_index].end
        assert name is not None
        # This warmup may still be under way after the peak, or have ended before it.
        is_peak_elsewhere = name == "warmup" and self._fit.shape.ramp is Ramp.TIMES_DECAY
        if is_peak_elsewhere or not self._is_known_to_the_step(name):
            return False

        is_last = phase_index == len(self._phases) - 1
        return self._is_confirmed(phase_index) and (is_last or self._is_confirmed(phase_index + 1))

    def _is_confirmed(self, phase_index: int) -> bool:
        """Tell whether a phase is a hold, or has enough points within it to confirm its form."""
        if self._phases[phase_index].verb is None:
            return True
        ends = [self._fit.numbers[phase.end] if phase.end else math.inf for phase in self._phases]
        beginning = ends[phase_index - 1] if phase_index else -math.inf
        is_inside = (self._positions > beginning) & (self._positions < ends[phase_index])
        return bool(is_inside.sum() >= _POINTS_TO_CONFIRM)

    def _is_known_to_the_step(self, name: str) -> bool:
        return (
            self._fit.is_exact
            and self._timeline.has_exact_steps
            and float(self._fit.numbers[name]).is_integer()
            and self._fit.uncertainty.get(name, math.inf) < _MAX_STEP_UNCERTAINTY
        )

    def _when_on_point(self, phase: Phase, index: int) -> When:
        """Say how a point is related to a corner that the fit puts right on it.

        A schedule that is stepped once an epoch, and logged once an epoch, looks smooth. Its
        corners all seem to be on points, but lie anywhere in the unlogged steps beside them.
        """
        change = _closing_change(phase, index)
        if not 0 < change < len(self._curve):
            return When.AT
        is_dense = self._positions[change] - self._positions[change - 1] == 1
        if is_dense or self._curve.gaps[change] != UNKNOWN:
            return When.AT
        return When.BY if phase.verb else When.NEAR

    def _when(self, phase: Phase, index: int, place: float) -> When:
        """Say how the point at `index` is related to a corner that the fit does not fix."""
        neighbours = self._positions[max(index - 1, 0) : index + 2]
        is_dense = self._timeline.has_exact_steps and (np.diff(neighbours) == 1).all()
        change = _closing_change(phase, index)
        is_sharp = are_clear_changes(self._curve, np.array([change]))[0]
        # With a point at every step, a change that is more than rounding marks the corner itself.
        if is_dense and is_sharp:
            return When.AT
        if phase.verb and self._positions[index] >= place:
            return When.BY
        return When.NEAR

    def _describe_restarts(self) -> str:
        """Say between which rates the cycles run, and where they restart."""
        cycles = self._curve[self._top :]
        rises = np.flatnonzero(np.diff(cycles.values) > _MIN_RESTART_GAIN * cycles.values[:-1]) + 1
        if self._timeline.period > 1:
            when = When.AT if self._timeline.has_exact_steps else When.BY
            restarts = [Landmark.of(cycles, index, when) for index in rises.tolist()]
        else:
            restarts = [Landmark.of_change(cycles, index) for index in rises.tolist()]
        places = [restart.place(self._unit) for restart in restarts]
        if len(places) > _MAX_LISTED:
            listing = f"{len(places):,} times, first {places[0]} and last {places[-1]}"
        else:
            listing = listed(places)

        indices = (int(cycles.values.argmax()), int(cycles.values.argmin()), -1)
        highest, lowest, last = rate_words([Landmark.of(cycles, index) for index in indices])
        cosines = f"follows cosines between {highest} and {lowest}"
        return f"{cosines}, restarts {listing}, and ends at {last}"

    def _is_precise(self, name: str) -> bool:
        """Tell whether the fit has a number of this name, and knows it to three digits."""
        uncertainty = self._fit.uncertainty.get(name, math.inf)
        return uncertainty <= _MAX_DETAIL_UNCERTAINTY * self._fit.numbers.get(name, 0)

    def _exponential_factor(self) -> str:
        """Give the pace of an exponential decay or rise, if the points show it well enough."""
        if not self._is_precise("factor") or not self._timeline.has_exact_steps:
            return ""
        factor = self._fit.numbers["factor"]
        if factor in (0, 1):
            return ""
        # The pace is the distance from 1, so that needs two digits: 0.9985 is not 0.999.
        decimals = max(_decimals_for(factor, 3), _decimals_for(1 - factor, 2))
        if self._fit.uncertainty["factor"] > 10.0**-decimals:
            return ""
        words = np.format_float_positional(factor, decimals, trim="-")
        period = counted(self._fit.numbers["period"] * self._timeline.period, self._unit)
        return f", by a factor of {words} every {period.removeprefix('1 ')}"

    def _projection(self) -> str:
        """Say where a decay would end that is under way at the last point, if the points tell."""
        numbers = self._fit.numbers
        if "total" not in numbers or round(numbers["total"]) <= self._positions[-1]:
            return ""
        if format_rate(numbers["end"]) == format_rate(self._curve.values[-1]):
            return ""
        allowed_in_step = _MAX_PROJECTION_UNCERTAINTY * numbers["total"]
        allowed_in_rate = _MAX_PROJECTION_UNCERTAINTY * max(
            numbers["end"], _LOW_END * numbers["peak"]
        )
        uncertainty = self._fit.uncertainty
        if uncertainty.get("total", 0) > allowed_in_step:
            return ""
        if uncertainty.get("end", 0) > allowed_in_rate:
            return ""
        step = self._timeline.step_at(numbers["total"])
        if self._is_known_to_the_step("total"):
            end = Landmark(step, numbers["end"], When.AT)
        else:
            rough_step = round(float(f"{step:.{_ESTIMATE_DIGITS}g}"))
            is_still_ahead = rough_step >= self._timeline.step_at(self._positions[-1] + 1)
            end = Landmark(rough_step if is_still_ahead else step, numbers["end"], When.NEAR)
        return f". At this pace it would reach {format_rate(end.rate)} {end.place(self._unit)}"
