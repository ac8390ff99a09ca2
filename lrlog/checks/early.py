"""Finds a decay that reaches its floor early in the run, and stays there.

The method takes the values from the peak on. They must only fall, to a floor that is clearly above
0 and clearly below the peak. A smooth decay is over once the rate has rested for a good while. A
few drops may be followed by another at any time, so they are judged only in a whole run or plan.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.curves import Curve
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, lies_ahead, the_rate

# A decay is early if it ends within this share of the run. Recipes with drops often make their
# last one near the middle, so those get a stricter limit.
_EARLY_IF_SMOOTH = 1 / 2
_EARLY_IF_DROPS = 1 / 5
_MOST_LEVELS_OF_DROPS = 8  # A decay with more levels is smooth.

_HIGHEST_FLOOR = 0.8  # Of the peak. A smaller fall is no decay.
_FLOOR_ABOVE_ROUNDING = 50  # Nearer to its rounding, a printed rate may be falling unseen.

# A smooth decay has ended once the rate has rested for the longest of these.
_REST_IN_UPDATES = 10
_REST_IN_DECAYS = 1 / 4
_REST_IN_STAIRS = 3


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom if every series that moves at all has ended its decay early."""
    evidence = run.evidence
    # A `schedule=` that states no length has no end that could come too early.
    is_meant_to_hold = run.is_driven and not evidence.length
    total = run.total
    if not total or evidence.adapts or is_meant_to_hold:
        return
    if (evidence.end or 0) > _EARLY_IF_SMOOTH * total:
        return
    moving = [tag for tag, curve in run.curves.items() if np.ptp(curve.values)]
    ends = [_early_end(run.curves[tag], run, total) for tag in moving]
    if not ends or not all(ends):
        return
    tag = moving[0]
    end = ends[0]
    verb = "will stop" if lies_ahead(run, end) else "stops"
    text = (
        f"{the_rate(tag)} {verb} falling at {run.curves[tag].values[-1]:.6g}, as early as "
        f"{run.unit} {end} of {run.latest_settings.total_steps}."
    )
    yield Symptom(tag, end, text, causes.too_soon(run, end, is_spent=True))


def _early_end(curve: Curve, run: RunLog, total: int) -> int:
    """Return the step at which the decay ends, if that is early and final, or else 0."""
    levels = curve[curve.changes()]
    decay = levels[levels.values.argmax() :]
    end = int(decay.steps[-1])
    lowest_floor = _FLOOR_ABOVE_ROUNDING * decay.rounding[-1]
    has_floor = lowest_floor < decay.values[-1] < _HIGHEST_FLOOR * decay.values[0]
    if not has_floor or (np.diff(decay.values) > 0).any():
        return 0

    if len(decay) > _MOST_LEVELS_OF_DROPS:
        longest_stair = np.diff(decay.steps[1:]).max()
        duration = end - decay.steps[0]
        rest = max(_REST_IN_UPDATES, _REST_IN_DECAYS * duration, _REST_IN_STAIRS * longest_stair)
        is_final = run.last_step - end > rest
        early_share = _EARLY_IF_SMOOTH
    else:
        # A single drop, from no known scheduler, is more likely a deliberate change of phase.
        is_schedule = len(decay) > 2 or bool(run.evidence.pace)
        is_final = run.is_whole and is_schedule
        early_share = _EARLY_IF_DROPS
    start = run.evidence.start
    return end if is_final and end - start <= early_share * (total - start) else 0
