"""Finds a rate that has decayed to next to nothing, while the run goes on.

The method takes the series that ends highest, and its tail below a tiny share of the peak. That
tail must never rise, and must last longer than the last stair of a healthy decay would.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.curves import Curve
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, lies_ahead, the_rate

_VANISHED = 1e-5  # Of the peak. Recipes with drops or a floor end at a thousandth or above.

# The tail must last for this many updates, and for this share of the run so far.
_SHORTEST_TAIL = 10
_SHORTEST_SHARE = 0.05

_ENDS_WITH_RUN = 0.95  # A schedule that ends after this share of the run is meant to get so low.
_STAIRS = 3  # This many in a row show how long a decay's stairs are.


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom if every series has vanished for good."""
    evidence = run.evidence
    peak = max(curve.values.max() for curve in run.curves.values())
    if run.latest_settings.first_step:  # The log of a resumed run may lack the peak.
        peak = max(peak, evidence.base_rate or 0)
    tag = max(run.curves, key=lambda tag: run.curves[tag].values[-1])
    curve = run.curves[tag]
    high = np.flatnonzero(curve.values + curve.rounding >= _VANISHED * peak)
    tail = curve[high[-1] + 1 :] if len(high) else curve
    if not len(tail) or tail.values[0] <= 0 or (np.diff(tail.values) > 0).any():
        return

    first = int(tail.steps[0])
    shortest = max(_SHORTEST_TAIL, _SHORTEST_SHARE * run.last_step, _stair_length(curve, run))
    is_meant = (evidence.end or 0) > _ENDS_WITH_RUN * (run.total or run.last_step)
    if run.last_step - first >= shortest and not is_meant:
        verb = "will be" if lies_ahead(run, first) else "is"
        text = (
            f"{the_rate(tag)} {verb} under 1/100,000 of its peak of {peak:.6g} from {run.unit} "
            f"{first} on."
        )
        yield Symptom(tag, first, text, causes.too_soon(run, first, is_spent=True))


def _stair_length(curve: Curve, run: RunLog) -> float:
    """Return for how many updates the decay holds a value, as a healthy last stair would too."""
    stairs = np.diff(curve.steps[curve.changes()[-_STAIRS - 1 :]])
    if len(stairs) == _STAIRS and not run.is_sparse:
        return float(stairs.max())
    return 1 / (run.evidence.pace or 1)
