"""Just after a resume, the rate is over twice or under half the checkpoint's, or the scheduler
shows that it is not the one that was saved.

```py
# Wrong
resume(lambda it: LambdaLR(it, lambda step: 1 - step / 400), load_scheduler=False)
# [jump] the run goes on from update 300, but its rate does not. LambdaLR began anew at its
# step 0. Save and load its state with the optimizer's; in the Trainer, without
# save_only_model

# Right
resume(lambda it: LambdaLR(it, lambda step: 1 - step / 400), load_scheduler=True)
```
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.findings import is_jump
from lrlog.analysis.runs import RunLog
from lrlog.checks import Seen

_GUESS = "The scheduler's state may not have been restored; in Keras, initial_epoch may be missing"
_IF_DRIVEN = (
    "schedule= counts from the run's first update, not from the checkpoint. To begin it there, "
    "pass Chain([{before:.6g}, schedule], [{step}])"
)


def find(run: RunLog) -> Iterator[Seen]:
    known, tag, first = run.evidence, run.tags[0], run.latest_settings.first_step
    if run.is_planned:
        return
    if known.resumed_at:
        text = (
            f"{known.scheduler} began anew at its step 0. Save and load its state with the "
            "optimizer's; in the Trainer, without save_only_model"
        )
        seen = f"the run goes on from update {known.resumed_at}, but its rate does not"
        yield Seen(tag, first, seen, Cause("not-restored", text))
    elif known.bent:
        seen = (
            f"{tag} was {known.bent[0]:.6g} in the checkpoint, where {known.scheduler} now has "
            f"{known.bent[1]:.6g}"
        )
        yield Seen(tag, first, seen, Cause(None, "Its length or its warmup may have been changed"))
    for (step, tag), before in _rates_before_resumes(run).items():
        now = _value_at(run.curves.get(tag), step)
        if (
            now is not None
            and is_jump(before, now)
            and before > 4 * _rounding(run.curves[tag], step)
        ):
            text = _IF_DRIVEN.format(before=before, step=step) if run.is_driven else _GUESS
            seen = f"{tag} was {before:.6g} before the resume, and is {now:.6g} at update {step}"
            yield Seen(tag, step, seen, Cause(None, text))


def _rates_before_resumes(run: RunLog) -> dict[tuple[int, str], float]:
    """Where an adapter was there, it has said what the checkpoint held. Else the log has to."""
    if any(own.sees_checkpoints or own.schedule for own in run.settings):
        saved = [own.checkpoint for own in run.settings if own.checkpoint]
        return {(it.step, tag): rate for it in saved for tag, rate in it.rates.items()}
    resumes = ((own.first_step, tag) for own in run.settings[1:] for tag in run.curves)
    rates = {(step, tag): _value_at(run.curves[tag], step - 1) or 0 for step, tag in resumes}
    return rates | run.overwritten


def _rounding(curve: Curve, step: int) -> float:
    return float(curve.rounding[curve.steps == step].max())


def _value_at(curve: Curve | None, step: int) -> float | None:
    if curve is None or (index := np.searchsorted(curve.steps, step)) == len(curve):
        return None
    return float(curve.values[index]) if curve.steps[index] == step else None
