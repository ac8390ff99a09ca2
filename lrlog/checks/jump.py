"""Finds a rate that does not go on from where it was when the run is resumed.

Where lrlog watched the optimizer, diagnosis has compared the checkpoint with the first updates, and
may know the cause. In any other log, the rate at each resume is compared with the rate before it.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.findings import is_jump
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, the_rate

_ABOVE_ROUNDING = 4  # A printed rate that is nearer to its rounding may double by that alone.

_GUESS = (
    "The scheduler's state may not have been restored. Save and load it with the optimizer's. In "
    "Keras, pass initial_epoch to fit."
)
_IF_DRIVEN = (
    "schedule= counts from the run's first update, and not from the checkpoint. To begin it at the "
    "checkpoint, pass schedule=Chain([{before:.6g}, schedule], [{step}])."
)


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield what the evidence says about the latest resume, and then each jump in the curves."""
    if run.is_planned:
        return
    evidence = run.evidence
    first_tag = run.tags[0]
    first_step = run.latest_settings.first_step
    if evidence.resumed_at:
        text = f"The run resumes at update {evidence.resumed_at}, but its schedule does not."
        yield Symptom(first_tag, first_step, text, _not_restored(evidence))
    elif evidence.bent:
        saved, now = evidence.bent
        text = _jumps(first_tag, saved, now, f"update {first_step}")
        yield Symptom(first_tag, first_step, text, _changed_length(evidence, now > saved))

    for (step, tag), before in _rates_before_resumes(run).items():
        curve = run.curves.get(tag)
        index = _index_of(step, curve) if curve else None
        if curve is None or index is None:
            continue
        now = float(curve.values[index])
        if is_jump(before, now) and before > _ABOVE_ROUNDING * curve.rounding[index]:
            advice = _IF_DRIVEN.format(before=before, step=step) if run.is_driven else _GUESS
            text = _jumps(tag, before, now, f"{run.unit} {step}")
            yield Symptom(tag, step, text, Cause(None, advice))


def _jumps(tag: str, before: float, now: float, place: str) -> str:
    return f"{the_rate(tag)} jumps from {before:.6g} to {now:.6g} as the run resumes at {place}."


def _not_restored(evidence: Evidence) -> Cause:
    if evidence.is_rebuilt:
        text = (
            "SequentialLR was built with last_epoch, which does not move the schedulers within it. "
            "Build it without last_epoch before you load the optimizer's state, and then load its "
            "own saved state_dict()."
        )
    else:
        text = (
            f"{evidence.scheduler} began again at its step 0. Save its state_dict() with the "
            "optimizer's, and load both after you have built both. In the Trainer, turn off "
            "save_only_model."
        )
    return Cause("not-restored", text)


def _changed_length(evidence: Evidence, is_higher: bool) -> Cause:
    """Explain a restored scheduler that has another rate at the same count.

    A longer decay is higher at every count, and a shorter one lower. But the old lengths are not
    saved, and a changed warmup can do the same.
    """
    change = "longer" if is_higher else "shorter"
    effect = "stretched" if is_higher else "squeezed"
    length = f" to {evidence.length} steps" if evidence.length else ""
    reason = (
        f"Unless you changed the warmup, the run was made {change}, so that the schedule was "
        f"{effect}{length}"
    )
    advice = (
        "To stay on the earlier curve, resume with the earlier lengths. If you meant this, pass "
        'checks={"jump": "ignore"}.'
    )
    return Cause(None, f"{reason}. {advice}")


def _rates_before_resumes(run: RunLog) -> dict[tuple[int, str], float]:
    """Return, by the step of a resume and the tag, the rate that the series had before."""
    was_watched = any(settings.sees_checkpoints or settings.schedule for settings in run.settings)
    if was_watched:
        checkpoints = [settings.checkpoint for settings in run.settings if settings.checkpoint]
        return {
            (checkpoint.step, tag): rate
            for checkpoint in checkpoints
            for tag, rate in checkpoint.rates.items()
        }
    rates = {}
    for settings in run.settings[1:]:
        for tag, curve in run.curves.items():
            index = _index_of(settings.first_step - 1, curve)
            if index is not None:
                rates[settings.first_step, tag] = float(curve.values[index])
    return rates | run.overwritten


def _index_of(step: int, curve: Curve) -> int | None:
    index = int(np.searchsorted(curve.steps, step))
    return index if index < len(curve) and curve.steps[index] == step else None
