"""Explains why a schedule ends too soon or too late, and what to change.

Each text is the second part of a finding's message. A sentence that names the scheduler begins
with it, because the name may be "The schedule".
"""

from typing import NamedTuple

from lrlog.analysis.evidence import Evidence
from lrlog.analysis.runs import RunLog

STEP_EACH_UPDATE = 'Step it after each update. In Lightning, give it "interval": "step".'

_WHY_OFTEN = {
    "accumulation": ", once for each accumulated batch",
    "ranks": ", because Accelerate steps it once for each process",
    "batches": ", because Keras counts each accumulated batch",
}
_KERAS_DECAYS = ("CosineDecay", "PolynomialDecay")  # Their `decay_steps` follow any warmup.

# A symptom in the last fifth of a scheduler's length is taken to come from its end.
_NEAR_THE_END = 0.8
# A length within these ratios of the run's updates was meant to count updates.
_ABOUT_THE_RUN = (0.7, 1.4)
_SAME_LENGTH = 0.05  # A length that is off by less than this share needs no change.
_USUAL_WARMUP = 0.1  # Of the run. Few published recipes warm up for longer.

# A loss scale skips a few dozen updates at first, and then at most one in a hundred.
_FIRST_SKIPS = 50
_UPDATES_PER_SKIP = 100


class Cause(NamedTuple):
    """Why a symptom occurs, and what to do about it.

    Attributes:
        name: The value of `Finding.cause`. If it is None, the text only says what is possible.
        text: Complete sentences.
    """

    name: str | None
    text: str


def too_soon(run: RunLog, step: int, is_spent: bool = False) -> Cause:
    """Explain a symptom of a schedule that is over before the run is.

    Args:
        run: The run of one optimizer.
        step: The update at which the symptom begins.
        is_spent: Whether the curve itself shows that the decay has run out.
    """
    evidence = run.evidence
    elapsed = step - evidence.start
    end = evidence.end
    has_ended = end is not None and elapsed >= _NEAR_THE_END * (end - evidence.start)
    has_no_length = evidence.length is None
    pace = evidence.pace or 0

    if pace > 1 and (has_ended or has_no_length):
        steps = evidence.length or elapsed * pace
        if not run.total or _ABOUT_THE_RUN[0] < steps / _updates(run) < _ABOUT_THE_RUN[1]:
            return _stepped_often(run)
    if has_ended:
        return Cause("too-short", _too_short(run))
    if pace >= 1 and is_spent and has_no_length:
        return Cause("too-short", _spent(evidence))
    if evidence.receives_rate:
        return Cause(
            None,
            "LearningRateScheduler passes the current rate to your function, so a factor that "
            "depends on the epoch compounds from one epoch to the next. If the function has one, "
            "multiply the initial rate by it, and not the rate that is passed in.",
        )
    return Cause(
        None,
        "The schedule may be shorter than the run, decay too steeply, or be stepped too often. "
        "Compare its numbers with how often it is really stepped.",
    )


def too_late(run: RunLog) -> Cause:
    """Explain a symptom of a schedule that gets too little done within the run."""
    evidence = run.evidence
    length = evidence.length or evidence.warmup
    if not (evidence.pace and length):
        return Cause(
            None,
            "The schedule or its warmup may be longer than the run, or be stepped only once per "
            "epoch. Compare its lengths with how often it is really stepped.",
        )
    needed = _steps_in_run(run)
    # A length seems to count updates if it is at least half of the run's. A warmup without a
    # length seems to if it is more than twice the steps that the scheduler takes in the run.
    counts_updates = length >= _updates(run) / 2 if evidence.length else length > 2 * needed
    if evidence.by_epoch and counts_updates:
        text = f"{_has_lengths(evidence)}, but {_is_stepped(run)}. {_step_each_update(run)}"
        return Cause("stepped-by-epoch", text)

    warmup = evidence.warmup
    # A long warmup keeps its share of the length. With no decay after it, it gets the usual one.
    if warmup and warmup > _USUAL_WARMUP * needed:
        share = warmup / length if warmup < length else _USUAL_WARMUP
        warmup = max(round(share * needed), 1)
    advice = _set_lengths(evidence, needed, warmup)
    return Cause("too-long", f"{_has_lengths(evidence)}, but {_is_stepped(run)}. {advice}.")


def held_for_an_epoch(run: RunLog) -> Cause:
    """Explain a first value of 0 that lasts, because the scheduler is stepped once per epoch."""
    text = (
        f"{run.evidence.scheduler} is stepped only once per epoch, so the first value of its "
        f"warmup lasts for a whole epoch. {_step_each_update(run)}"
    )
    return Cause("stepped-by-epoch", text)


def not_given_to_lightning() -> Cause:
    """Explain a rate that does not move, in a fit whose scheduler Lightning does not know."""
    return Cause(
        "not-stepped",
        "A scheduler was built, but Lightning was given none. Return it from configure_optimizers "
        'under the key "lr_scheduler", as in {"optimizer": optimizer, "lr_scheduler": '
        '{"scheduler": scheduler, "interval": "step"}}. Use "epoch" if its lengths count epochs.',
    )


def _updates(run: RunLog) -> int:
    """Return the updates from the scheduler's step 0 to the run's end.

    A scheduler that is slightly ahead has only been stepped for skipped updates, which the run's
    stated length includes.
    """
    total = run.total or run.last_step + 1
    start = run.evidence.start
    is_ahead_by_skips = -(_FIRST_SKIPS + total // _UPDATES_PER_SKIP) <= start < 0
    return max(total if is_ahead_by_skips else total - start, 1)


def _steps_in_run(run: RunLog) -> int:
    """Return the steps that the scheduler takes in the whole run."""
    return max(round(_updates(run) * (run.evidence.pace or 1)), 1)


def _has_passed_total(run: RunLog) -> bool:
    """Return whether the run has gone past its stated length, which is then no guide to its end."""
    return run.total != run.latest_settings.total_steps


def _is_stepped_by_user(evidence: Evidence) -> bool:
    """Return whether it is a torch scheduler, and not a function of the optimizer's count."""
    return evidence.base_rate is not None


def _stepped_often(run: RunLog) -> Cause:
    evidence = run.evidence
    pace = evidence.pace or 1
    why = _WHY_OFTEN.get(evidence.why_often or "", "")
    advice = "Step it only once, after the optimizer's step"
    if evidence.why_often in ("ranks", "batches"):  # The user cannot step it less often.
        advice = f"Multiply its lengths by {pace:g}"
        if evidence.length and run.total and not _has_passed_total(run):
            warmup = round(evidence.warmup * pace) if evidence.warmup else None
            advice = _set_lengths(evidence, _steps_in_run(run), warmup)
    text = f"{evidence.scheduler} is stepped {pace:g} times per update{why}. {advice}."
    return Cause("stepped-often", text)


def _too_short(run: RunLog) -> str:
    """Compare a scheduler's length with the run's, and say what it seems to count instead."""
    evidence = run.evidence
    settings = run.latest_settings
    has_length = _has_lengths(evidence, with_warmup=False)
    name = _length_argument(evidence)[0] or "its length"
    if not run.total:
        return f"{has_length}, but the run is longer. Raise {name} to cover the whole run."
    if _has_passed_total(run):
        return (
            f"{has_length}, and the run has gone past total_steps={settings.total_steps}. Stop the "
            f"run there, or raise both {name} and total_steps to cover the whole run."
        )

    needed = _steps_in_run(run)
    epoch_length = settings.steps_per_epoch
    warmup = evidence.warmup
    note = ""
    alternative = ""
    if (
        epoch_length
        and not evidence.by_epoch
        and evidence.length == round(run.total / epoch_length)
    ):
        note = ", which is the number of epochs"
        alternative = ", or step it once per epoch" if _is_stepped_by_user(evidence) else ""
        if warmup and evidence.length and warmup < evidence.length:  # It counts epochs too.
            warmup = round(warmup * needed / evidence.length)
    elif epoch_length and evidence.length == epoch_length:
        note = ", which is the number of updates in one epoch"
    advice = _set_lengths(evidence, needed, warmup)
    return f"{has_length}{note}, but {_is_stepped(run)}. {advice}{alternative}."


def _spent(evidence: Evidence) -> str:
    if _is_stepped_by_user(evidence):
        return (
            f"{evidence.scheduler} is stepped after each update. If its numbers count epochs, step "
            "it once per epoch. Otherwise, make it decay more slowly."
        )
    return (
        f"{evidence.scheduler} counts updates. If its lengths are meant as epochs, multiply them "
        "by the updates in an epoch. Otherwise, make it decay more slowly."
    )


def _step_each_update(run: RunLog) -> str:
    """Advise to step a scheduler after each update, and to fit its length to that if need be."""
    evidence = run.evidence
    if not (evidence.length and run.total):
        return STEP_EACH_UPDATE
    updates = _updates(run)
    if abs(evidence.length - updates) <= _SAME_LENGTH * updates:
        return STEP_EACH_UPDATE
    warmup = evidence.warmup and max(round(evidence.warmup * updates / evidence.length), 1)
    return f"{_set_lengths(evidence, updates, warmup)}. {STEP_EACH_UPDATE}"


def _is_stepped(run: RunLog) -> str:
    """Return a clause that says how many steps the scheduler takes in the run."""
    updates = _updates(run)
    steps = _steps_in_run(run)
    if run.evidence.by_epoch and steps != updates:
        return f"it is stepped by epoch, only {steps} times in the run's {updates} updates"
    if steps != updates:
        return f"it is stepped {steps} times in the run's {updates} updates"
    if _is_stepped_by_user(run.evidence):
        return f"it is stepped after each of the run's {updates} updates"
    return f"the run has {updates} updates"


def _length_argument(evidence: Evidence) -> tuple[str | None, int]:
    """Return the argument that sets the length, and the steps that come before those it counts."""
    if evidence.scheduler in _KERAS_DECAYS:
        return "decay_steps", evidence.warmup or 0
    return evidence.length_argument, evidence.length_offset


def _warmup_argument(evidence: Evidence) -> str | None:
    return "warmup_steps" if evidence.scheduler in _KERAS_DECAYS else evidence.warmup_argument


def _is_length_given_by_trainer(evidence: Evidence) -> bool:
    """Return whether the Trainer built the scheduler, for the run's length, from `warmup_steps`."""
    return evidence.warmup_argument == "warmup_steps"


def _has_lengths(evidence: Evidence, with_warmup: bool = True) -> str:
    """Return the start of a sentence that gives the scheduler's lengths as the user wrote them."""
    argument, offset = _length_argument(evidence)
    warmup_argument = _warmup_argument(evidence)
    lengths = []
    if evidence.length and not (with_warmup and _is_length_given_by_trainer(evidence)):
        is_plain = argument and not offset
        lengths.append(f"{argument}={evidence.length}" if is_plain else f"{evidence.length} steps")
    if evidence.warmup and with_warmup:
        is_plain = warmup_argument and not offset
        in_words = f"a warmup of {evidence.warmup} steps"
        lengths.append(f"{warmup_argument}={evidence.warmup}" if is_plain else in_words)
    return f"{evidence.scheduler} has {' and '.join(lengths)}"


def _set_lengths(evidence: Evidence, length: int, warmup: int | None) -> str:
    """Return a sentence, without its full stop, that gives the scheduler these lengths."""
    argument, offset = _length_argument(evidence)
    is_warmup_new = warmup != evidence.warmup
    # If the length's argument counts from the end of the warmup, a new warmup moves that start.
    if is_warmup_new and offset == evidence.warmup:
        offset = warmup or 0
    elif offset and (is_warmup_new or offset > length / 2):  # A sequence of other parts.
        return f"Multiply all its lengths and milestones by {length / (evidence.length or 1):.3g}"

    is_sequence = evidence.scheduler == "SequentialLR"
    changes = []
    keeps_length = evidence.length in (None, length) and not offset
    if not (keeps_length or (is_warmup_new and _is_length_given_by_trainer(evidence))):
        change = f"{argument}={length - offset}" if argument else f"its length to {length}"
        changes.append(f"{change} in its last part" if is_sequence else change)
    if is_warmup_new:
        name = _warmup_argument(evidence)
        change = f"{name}={warmup}" if name else f"its warmup to {warmup}"
        changes.append(
            f"{change} in its first, with milestones=[{warmup}]" if is_sequence else change
        )
    return f"Set {' and '.join(changes)}" if changes else f"Make it end after {length} steps"
