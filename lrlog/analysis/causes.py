"""Why a schedule is over too soon or too late, where the evidence shows it, and the one cure."""

from typing import NamedTuple

from lrlog.analysis.evidence import Evidence
from lrlog.analysis.runs import RunLog


class Cause(NamedTuple):
    """With no `name`, the text only says what is possible."""

    name: str | None
    text: str


_OFTEN = {
    "accumulation": ", as often as gradients are accumulated",
    "ranks": ", as Accelerate does once for each process",
    "batches": ", as Keras does for each accumulated batch",
}
_BY_UPDATE = 'Step it after each update; in Lightning, with "interval": "step"'


def too_soon(run: RunLog, step: int, is_spent: bool = False) -> Cause:
    """For a symptom at `step`. If `is_spent`, the curve shows that its schedule has run out."""
    known, total = run.evidence, run.total
    has_ended = known.end is not None and step >= known.start + 0.8 * (known.end - known.start)
    if known.pace and known.pace > 1 and (has_ended or known.length is None):
        span = known.length or (step - known.start) * known.pace
        if not total or 0.7 < span / (total - known.start) < 1.4:
            return _stepped_often(known, total)
    if known.pace and has_ended:
        needed = total and _needed(known, total)
        return Cause("too-short", _wrong_length(run, needed))
    if known.pace and known.pace >= 1 and is_spent and known.length is None:
        return Cause(
            "too-short",
            f"{known.scheduler} is spent after {step - known.start:,} updates"
            + (f" of {total - known.start:,}" if total else "")
            + ". Its numbers must count updates: if they count epochs, multiply them by the "
            "updates in one",
        )
    return Cause(None, "The schedule may be shorter than the run, or be stepped too often")


def too_late(run: RunLog) -> Cause:
    known, total = run.evidence, run.total or run.last_step + 1
    length = known.length or known.warmup
    if not (known.pace and length):
        return Cause(
            None,
            "The schedule may be longer than the run, or be stepped only once an epoch",
        )
    needed = _needed(known, total)
    is_in_updates = length >= (total - known.start) / 2 if known.length else length > 2 * needed
    if known.by_epoch and is_in_updates:
        return Cause(
            "stepped-by-epoch",
            f"{known.scheduler} has {length:,} steps, but is stepped once an epoch: {needed:,} "
            f"times in {total - known.start:,} updates. {_BY_UPDATE}",
        )
    if known.warmup and known.warmup >= needed:
        return Cause(
            "too-long",
            f"The warmup has {known.warmup:,} steps, {known.warmup / needed:.3g} times the run's "
            f"{needed:,}. Make it shorter, such as {needed // 10 + 1:,}",
        )
    return Cause("too-long", _wrong_length(run, needed))


def held_for_an_epoch(known: Evidence) -> Cause:
    text = f"{known.scheduler} is stepped once an epoch, so its first value lasts for a whole one"
    steps = f", though it has {length:,} steps" if (length := known.length or known.warmup) else ""
    return Cause("stepped-by-epoch", f"{text}{steps}. {_BY_UPDATE}, and count its lengths in those")


def _needed(known: Evidence, total: int) -> int:
    """The steps that the scheduler takes in the run."""
    return max(round((total - known.start) * (known.pace or 1)), 1)


def _stepped_often(known: Evidence, total: int | None) -> Cause:
    seen = f"{known.scheduler} is stepped {known.pace:g} times an update"
    cure = "Step it only after the optimizer's step"
    if known.why_often in ("ranks", "batches"):
        length = f", to {_needed(known, total):,}" if total else ""
        cure = f"Multiply its lengths by {known.pace:g}{length}"
    return Cause("stepped-often", f"{seen}{_OFTEN.get(known.why_often or '', '')}. {cure}")


def _wrong_length(run: RunLog, needed: int | None) -> str:
    known, epoch = run.evidence, run.latest_settings.steps_per_epoch
    length = known.length or known.warmup or 0
    seen = f"{known.scheduler} has {length:,} steps"
    if not needed:
        return f"{seen}, and the run has more. Give it as many as it takes in the whole run"
    if epoch and length == round((run.total or 0) / epoch) and not known.by_epoch:
        seen += ", as many as the run has epochs"
    elif epoch and length == epoch:
        seen += ", as many as an epoch has updates"
    ratio = f"{length / needed:.3g} times the {needed:,} that it takes in this run"
    return f"{seen}: {ratio}. Make its length {needed:,}"
