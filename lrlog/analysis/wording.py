"""Turns a list of stages, such as a warmup and a decay, into a sentence."""

import enum
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from lrlog.analysis.curves import Curve

# A rate is given to two digits, which is what a reader remembers. A rate of at most four digits,
# such as a configured 6.25e-05, is given in full. Seven digits are all that a float32 has.
_USUAL_DIGITS = 2
_CONFIGURED_DIGITS = 4
_MAX_DIGITS = 7

# A float32 is within this of the round number that it stands for, relatively.
_FLOAT32_PRECISION = 2e-7

# A printed 0 is called 0 only if the log has the digits to show this share of its peak, as a
# float32 has. With fewer digits, "0.00000" may well be 1e-06.
_NEGLIGIBLE_SHARE = 1e-7


class When(enum.Enum):
    """How a step is related to the event that it marks."""

    AT = "at"
    BY = "by"  # the event happened at this point, or since the point before
    NEAR = "near"  # this point is next to the event, on either side
    UNSAID = ""  # the step is not mentioned, as at the two ends of the log


@dataclass(frozen=True)
class Landmark:
    """A step, with the rate that the run had there.

    Attributes:
        step: The step.
        rate: The rate at that step.
        when: How the step is related to the end of the stage that it marks.
        hidden_below: For a rate that was printed as 0, the most that it can have been. Otherwise 0.
    """

    step: int
    rate: float
    when: When
    hidden_below: float = 0.0

    @classmethod
    def of(cls, curve: Curve, index: int, when: When = When.UNSAID) -> "Landmark":
        """Make a landmark of a logged point."""
        rate = float(curve.values[index])
        rounding = float(curve.rounding[index])
        is_hidden = rate == 0 and rounding > _NEGLIGIBLE_SHARE * curve.values.max()
        return cls(int(curve.steps[index]), rate, when, rounding if is_hidden else 0.0)

    @classmethod
    def of_change(cls, curve: Curve, index: int) -> "Landmark":
        """Make a landmark of a point at which the rate has arrived since the point before."""
        follows_directly = curve.steps[index] - curve.steps[index - 1] == 1
        return cls.of(curve, index, When.AT if follows_directly else When.BY)

    def place(self, unit: str) -> str:
        """Say where it is, as in "at update 1,000"."""
        return f"{self.when.value} {unit} {self.step:,}"


@dataclass(frozen=True)
class Stage:
    """A stretch of a curve.

    Attributes:
        verb: What the rate does, such as "warms up". None means that it holds.
        end: Where the stretch ends.
    """

    verb: str | None
    end: Landmark


def narrate(start: Landmark, stages: Sequence[Stage], unit: str) -> str:
    """Say what the rate does in each stage, as in "rises from 0 to 1 at update 9, then falls to 0".

    A verb that repeats is left out, as in "drops from 1 to 0.1 at update 3, to 0.01 at update 6".
    """
    start_rate, *end_rates = rate_words([start, *(stage.end for stage in stages)])
    text = ""
    for index, (stage, rate) in enumerate(zip(stages, end_rates, strict=True)):
        if stage.verb is None:
            clause = _hold_clause(stage.end, None if index else start_rate, unit)
            text += f", then {clause}" if index else clause
            continue
        if index == 0:
            text += f"{stage.verb} from {start_rate} to {rate}"
        elif stage.verb == stages[index - 1].verb:
            text += f", to {rate}"
        else:
            text += f", then {stage.verb} to {rate}"
        if stage.end.when is not When.UNSAID:
            text += f" {stage.end.place(unit)}"
    return text


def _hold_clause(end: Landmark, rate: str | None, unit: str) -> str:
    """Say that the rate holds. `rate` is None if the clause before has just given it."""
    if end.when is When.UNSAID:
        return f"stays at {rate}" if rate else "stays there"
    holds = f"holds at {rate}" if rate else "holds"
    until = "until" if end.when is When.AT else "until about"
    return f"{holds} {until} {unit} {end.step:,}"


def rate_words(landmarks: Sequence[Landmark]) -> list[str]:
    """Write the rates of some landmarks, with enough digits to tell each from the next.

    If one of them is given in full, the others get as many digits, so that they can be compared.
    """
    neighbours = list(itertools.pairwise(landmark.rate for landmark in landmarks))

    def count_changes(digits: int) -> int:
        return sum(format_rate(a, digits) != format_rate(b, digits) for a, b in neighbours)

    digits = max(_digits_of(landmark.rate) for landmark in landmarks)
    while count_changes(digits) < count_changes(_MAX_DIGITS):
        digits += 1
    return [
        f"under {format_rate(landmark.hidden_below)}"
        if landmark.hidden_below
        else format_rate(landmark.rate, digits)
        for landmark in landmarks
    ]


def format_rate(rate: float, digits: int = _USUAL_DIGITS) -> str:
    """Write a rate with `digits` significant digits, or in full if it is a round number."""
    rounded = float(f"{rate:.{_CONFIGURED_DIGITS}g}")
    if not _is_float32_of(rate, rounded):
        rounded = float(f"{rate:.{digits}g}")
    return f"{rounded:.{_MAX_DIGITS}g}"


def _digits_of(rate: float) -> int:
    """Return the digits that a rate gets by itself: all if it is round, or else the usual two."""
    for digits in range(_USUAL_DIGITS, _CONFIGURED_DIGITS + 1):
        if _is_float32_of(rate, float(f"{rate:.{digits}g}")):
            return digits
    return _USUAL_DIGITS


def _is_float32_of(rate: float, round_number: float) -> bool:
    """Tell whether a rate is a round number, but for the error of storing that as a float32."""
    return abs(round_number - rate) <= _FLOAT32_PRECISION * abs(rate)


def listed(items: Sequence[str]) -> str:
    """Join some items as a sentence does, as in "a, b and c"."""
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def counted(number: float, noun: str) -> str:
    """Write a whole number with its noun, as in "1 epoch" or "2,000 updates"."""
    whole = round(number)
    return f"{whole:,} {noun}" if whole == 1 else f"{whole:,} {noun}s"
