"""The rate has fallen or resumed under 1/100,000 of its peak, for over 10 updates and 5% of the
run so far, and no rise is seen or planned.

```py
# Wrong
train(StepLR(optimizer, 7).step)
# [vanished] looking ahead, learning_rate is under 1/100,000 of 0.1 from update 42 on.
# StepLR is spent after 42 updates of 400. Its numbers must count updates: if they count
# epochs, multiply them by the updates in one

# Right
train(after_epoch=StepLR(optimizer, 7).step)
```
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.runs import RunLog
from lrlog.checks import Seen

RANK = 7

_SHARE = 1e-5


def find(run: RunLog) -> Iterator[Seen]:
    known, resumed = run.evidence, run.latest_settings.first_step
    base = (known.base_rate or 0) if resumed else 0
    peak = max(base, *(curve.values.max() for curve in run.curves.values()))
    tag = max(run.curves, key=lambda tag: run.curves[tag].values[-1])
    curve = run.curves[tag]
    high = np.flatnonzero(curve.values + curve.rounding >= _SHARE * peak)
    tail = curve[high[-1] + 1 :] if len(high) else curve
    if not len(tail) or tail.values[0] <= 0 or (np.diff(tail.values) > 0).any():
        return
    first = int(tail.steps[0])
    is_meant = (known.end or 0) > 0.95 * (run.total or run.last_step)  # the tail of a steep decay
    stairs = np.diff(curve.steps[curve.changes()[-4:]])  # a last one may be as low as it likes
    stair = stairs.max() if len(stairs) == 3 and not run.is_sparse else 1 / (known.pace or 1)
    if run.last_step - first >= max(10, 0.05 * run.last_step, stair) and not is_meant:
        seen = f"{tag} is under 1/100,000 of {peak:.6g} from update {first} on"
        yield Seen(tag, first, seen, causes.too_soon(run, first, is_spent=True))
