"""Lengths as people write them: a number of updates, "3%" of the run, or "2 epochs".

A length that is written as text is called open, because only a run can turn it into updates. All
arithmetic is in exact fractions, so that "7%" of 100 updates is 7 and not 7.000000000000001.
The exception is a share such as "0.07 ratio", which copies the Hugging Face Trainer's rounding.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from lrlog.common.arguments import FieldError, whole

Length = int | str

REST = "rest"
"""The length that stands for all that is left of the run, or of a chain's phase."""

# The digits are limited, so that no text can ask for a fraction of enormous size.
_AMOUNT_AND_UNIT = re.compile(
    r"(?P<digits>\d{1,20}\.?\d{0,20}|\.\d{1,20})(?P<exponent>e-\d\d?)? *(?P<unit>%|epochs?|ratio)"
)
_LARGEST_AMOUNTS = {"%": 100, "ratio": 1, "epoch": math.inf}
_EXPECTED = 'a whole number of 0 or more, up to "100%" of the run, or epochs as in "2 epochs"'

# Under accumulation, an epoch may hold a fraction of an update, such as 10/3. This denominator
# is larger than any accumulation, and small enough to recover the fraction from its float.
_MAX_EPOCH_DENOMINATOR = 10**6


class _Quantity(NamedTuple):
    """An amount of "%", "ratio", "epoch" or "update"."""

    amount: Fraction
    unit: str


def _parse(length: Length) -> _Quantity | None:
    """Split a length into its amount and its unit. Return None for "rest" and unknown text."""
    if not isinstance(length, str):
        return _Quantity(Fraction(length), "update")
    match = _AMOUNT_AND_UNIT.fullmatch(length)
    if match is None:
        return None
    amount = Fraction(match["digits"] + (match["exponent"] or ""))
    return _Quantity(amount, match["unit"].removesuffix("s"))


def as_length(field: str, value: object) -> Length:
    """Check a user's length, and return it as an int or as text in lower case."""
    if not isinstance(value, str):
        return whole(field, value)
    text = value.strip().lower()
    if text == REST:
        return REST
    quantity = _parse(text)
    if quantity is None or quantity.amount > _LARGEST_AMOUNTS[quantity.unit]:
        raise FieldError(field, _EXPECTED, value)
    return text


def in_order(lengths: Sequence[Length]) -> bool:
    """Return whether the lengths of each unit rise. Only a run can compare different units."""
    amounts_by_unit = defaultdict(list)
    for length in lengths:
        if quantity := _parse(length):
            amounts_by_unit[quantity.unit].append(quantity.amount)
    return all(amounts == sorted(amounts) for amounts in amounts_by_unit.values())


def amount_in(unit: str, length: Length) -> Fraction:
    """Return the amount of `length` if it is written in `unit`, and otherwise 0.

    The units are "%", "ratio", "epoch" and "update".
    """
    quantity = _parse(length)
    return quantity.amount if quantity and quantity.unit == unit else Fraction(0)


def is_in_epochs(length: Length) -> bool:
    """Return whether `length` is written as a number of epochs."""
    return "epoch" in str(length)


@dataclass(frozen=True)
class Placement:
    """Where a schedule lies in its run, and what is known of that run's length.

    Attributes:
        total_steps: The run's length in updates, if it is known.
        steps_per_epoch: The updates in an epoch, if they are known.
        start: The run's step at which the schedule has its own step 0.
        end: The run's step at which the next phase takes over. None is the end of the run.
        rounded_up: How many updates of `start` come from rounding earlier lengths up.
    """

    total_steps: int | None = None
    steps_per_epoch: float | None = None
    start: int = 0
    end: int | None = None
    rounded_up: Fraction = Fraction(0)

    def updates(self, field: str, length: Length) -> int:
        """Convert a length to updates, rounding up. `field` names the length in an error.

        Rounding must not push shares that add up to 100% past the end of the run. So a length
        that would have fitted without any rounding is cut to the room that is left. A phase that
        the run never reaches still gets one update.

        For example, in a run of 10 updates, a warmup of "25%" takes 3, so `rounded_up` is 1/2. A
        decay of "75%" after it is 7.5 updates. That fits into the 7 that are left plus the 1/2, so
        it gets 7. A decay of "100%" does not fit, and keeps its 10.
        """
        if not isinstance(length, str):
            return length
        if length == REST:
            return max(self._end_step(field, length) - self.start, 1)

        exact = self._exact_updates(field, length)
        is_end_known = self.end is not None or self.total_steps is not None
        if is_end_known:
            room = self._end_step(field, length) - self.start
            if exact <= room + self.rounded_up:
                return min(math.ceil(exact), max(room, 1))
        return math.ceil(exact)

    def boundaries(self, boundaries: Sequence[Length], shift: int = 0) -> list[int]:
        """Convert boundaries to the schedule's own steps.

        A boundary in updates already counts from the schedule's start, and stays as it is. An open
        boundary is a place in the run. It is moved by `shift`, and it becomes negative if it lies
        before the schedule's start.

        Boundaries in different units may turn out to be out of order. A boundary that lies before
        the previous one is moved up to it, which leaves the phase between them empty.
        """
        steps = []
        for boundary in boundaries:
            if isinstance(boundary, str):
                steps.append(self._step_in_run(boundary) - self.start + shift)
            else:
                steps.append(boundary)
        return list(itertools.accumulate(steps, max))

    def phase(self, start: int, end: int | None, offset: int, written_start: Length) -> "Placement":
        """Return the placement of one phase of the schedule.

        Args:
            start: The schedule's step at which the phase begins.
            end: The schedule's step at which the next phase begins, or None for the last phase.
            offset: The phase's own step at `start`.
            written_start: The boundary or the warmup's length that `start` was converted from.
        """
        rounding = Fraction(0)
        if isinstance(written_start, str) and written_start != REST:
            exact = self._exact_updates("boundaries", written_start)
            rounding = math.ceil(exact) - exact
        return replace(
            self,
            start=self.start + start - offset,
            end=self.end if end is None else self.start + end,
            rounded_up=self.rounded_up + rounding,
        )

    def _step_in_run(self, boundary: str) -> int:
        if boundary == REST:
            return self._end_step("boundaries", boundary)
        return math.ceil(self._exact_updates("boundaries", boundary))

    def _exact_updates(self, field: str, length: str) -> Fraction:
        quantity = _parse(length)
        assert quantity is not None  # `as_length` has accepted the text.
        if quantity.unit == "%":
            return quantity.amount / 100 * self._known_total(field, length)
        if quantity.unit == "ratio":
            # The Hugging Face Trainer multiplies in floats, so 0.07 of 100 updates rounds up to 8.
            return Fraction(float(quantity.amount) * self._known_total(field, length))
        return quantity.amount * self._known_epoch(field, length)

    def _end_step(self, field: str, length: str) -> int:
        return self._known_total(field, length) if self.end is None else self.end

    def _known_total(self, field: str, length: str) -> int:
        if self.total_steps is None:
            raise ValueError(
                f"The schedule has {field}={length!r}, but the length of the run is not known. "
                "To supply it, pass total_steps= with the number of updates in the run."
            )
        return self.total_steps

    def _known_epoch(self, field: str, length: str) -> Fraction:
        if not self.steps_per_epoch:
            raise ValueError(
                f"The schedule has {field}={length!r}, but the length of an epoch is not known. "
                "To supply it, pass steps_per_epoch= with the number of updates in an epoch."
            )
        return Fraction(self.steps_per_epoch).limit_denominator(_MAX_EPOCH_DENOMINATOR)
