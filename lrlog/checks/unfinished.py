"""At its full length the run is still warming up, or has covered under 60% of a schedule that
decays to an end.

```py
# Wrong
train(CosineAnnealingLR(optimizer, 1600).step)
# [unfinished] looking ahead, the run ends after 400 updates at 0.0854247, but its schedule
# after 1600. CosineAnnealingLR has 1,600 steps: 4 times the 400 that it takes in this run.
# Make its length 400

# Right
train(CosineAnnealingLR(optimizer, 400).step)
```
"""

from collections.abc import Iterator

from lrlog.analysis import causes
from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.fitting import fit
from lrlog.analysis.runs import RunLog
from lrlog.analysis.shapes import SHAPES
from lrlog.checks import Seen

RANK, NEEDS = 5, "total_steps"

_COVERED = 0.6
_SMOKE_TEST = 30  # a run of fewer updates is not meant to finish its schedule
_DECAYS = [shape for shape in SHAPES if shape.name in ("linear", "cosine")]


def find(run: RunLog) -> Iterator[Seen]:
    total, known = run.total or 0, run.evidence
    if not run.is_whole or total - known.start < _SMOKE_TEST or known.resumed_at:
        return
    for tag, curve in run.curves.items():
        cause, end, value = causes.too_late(run), known.end, curve.values[-1]
        if (end is None or end > total) and _is_warming_up(curve, run):
            seen = f"{tag} is still warming up, at {value:.6g}, after all {total} updates"
            yield Seen(tag, run.last_step, seen, cause)
        is_function = known.scheduler in (None, "LambdaLR") and not (end or known.by_epoch)
        if is_function and not run.is_planned and tag == run.tags[0]:
            end = _fitted_end(curve)
            text = f"Its points follow a decay that is {end / total:.3g} times as long as the run"
            cause = Cause("too-long", f"{text}. Make its length {total:,} updates")
        if end and total - known.start < _COVERED * (end - known.start):
            seen = (
                f"the run ends after {total} updates at {value:.6g}, but its schedule after {end}"
            )
            yield Seen(tag, run.last_step, seen, cause)


def _fitted_end(curve: Curve) -> int:
    """Where a line or a cosine that passes through its points reaches 0; else 0.

    A line to a floor looks like a longer one to 0, so that must be 3, 4 or more runs long.
    """
    values, span = curve.values, curve.steps[-1] + 1
    if (
        len(curve.changes()) < 10
        or not 0.3 * values.max() < values[-1] < values.max()
        or values.min() < 0
    ):
        return 0
    found = fit(curve.steps, values, float(curve.rounding.max()), _DECAYS)
    if not found or found.error > 1e-4 or found.numbers["end"] > 0.11 * found.numbers["peak"]:
        return 0
    end = int(found.numbers["total"])
    is_multiple = end > 2.5 * span and abs(end / span - round(end / span)) < 0.03
    return end if is_multiple or found.shape.name == "cosine" else 0


def _is_warming_up(curve: Curve, run: RunLog) -> bool:
    if len(curve) < 3 or (curve.values[1:] < curve.values[:-1]).any():
        return False
    rises = curve.changes()
    if (
        len(rises) < (6 if run.is_sparse else 3)
        or curve.steps[0] > (run.latest_settings.total_steps or 0) / 2
    ):
        return False
    (first, before, last), values = (
        curve.steps[rises[[0, -2, -1]]],
        curve.values[rises[[0, -2, -1]]],
    )
    # A sparse look at a cycle may rise too, but not evenly to its end.
    pace = (values[2] - values[1]) / (last - before) / ((values[2] - values[0]) / (last - first))
    return bool(run.last_step - last < last - before and (not run.is_sparse or 0.7 < pace < 1.3))
