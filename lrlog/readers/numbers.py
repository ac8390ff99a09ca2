"""Numbers as other tools print them: how they are spelt, and how far they are rounded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from lrlog.analysis.curves import Floats

_MISSING = {"", "-", "na", "n/a", "none", "null"}
_WRAPPED = re.compile(r"(?:tensor\(|np\.float\d+\(|\[)([^,]*)[)\]]")
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+")
_MAY_HAVE_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_OUT_OF_TOTAL = re.compile(r"\d+\s*/\s*\d+")

_MIN_DIGITS = 2  # A rate that is printed as 0.1 is taken to be 0.10, and not anything from 0.05.
_ALL_DECIMALS = 400  # More than a float has, so that no value counts as rounded to decimals.


def is_missing(cell: object) -> bool:
    """Return whether a cell is empty, says that it has no value, or is `true` or `false`."""
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING
    return cell is None or isinstance(cell, bool)


def has_ambiguous_point(text: str) -> bool:
    """Return whether a point may separate thousands, as in 2.000 but not in 2.0 or 0.000."""
    return bool(_MAY_HAVE_THOUSANDS_POINT.fullmatch(text.strip()))


def in_python_spelling(text: str, is_count: bool) -> str:
    """Respell a number from a spreadsheet or a `repr`, so that `float` can read it.

    In a count, a comma before three digits separates thousands. Any other is a decimal comma.
    """
    text = text.strip().replace("−", "-")
    if is_count and _WITH_THOUSANDS.fullmatch(text):
        return re.sub(r"\D", "", text)
    if is_count and _OUT_OF_TOTAL.fullmatch(text):
        return text.partition("/")[0]
    if wrapped := _WRAPPED.fullmatch(text):
        return wrapped[1]
    return text.replace(",", ".")


@dataclass(frozen=True)
class Precision:
    """How exactly a tool prints a rate.

    A tool prints either a fixed number of decimals or a fixed number of significant digits, and
    may drop trailing zeros. So its longest numbers show both limits, but not which one is fixed.
    """

    decimals: int
    digits: int

    @classmethod
    def of(cls, printed: Sequence[str]) -> "Precision":
        """Find the precision from a sample of the printed numbers."""
        parsed = [Decimal(text).as_tuple() for text in printed]
        decimals = max([0, *(-int(number.exponent) for number in parsed)])
        digits = max([_MIN_DIGITS, *(len(number.digits) for number in parsed)])
        # "0.00e+00" is exactly 0, where "0.00" need not be.
        has_exact_zero = any("e" in text.lower() and float(text) == 0 for text in printed)
        return cls(_ALL_DECIMALS if has_exact_zero else decimals, digits)

    def rounding(self, values: Floats) -> Floats:
        """Return how far each value may be from the true one: half the coarser last place."""
        with np.errstate(all="ignore"):
            first_place = np.floor(np.log10(np.abs(values)))
            last_digit = np.nan_to_num(10 ** (first_place + 1 - self.digits), posinf=0)
        last_place: Floats = np.maximum(last_digit, 10.0**-self.decimals)
        return last_place / 2
