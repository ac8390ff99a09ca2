"""Reports a scheduler that is not stepped, or that steps a discarded optimizer.

Diagnosis decides that, because only it sees the scheduler. But it observes few updates, so this
check confirms on the whole curve that no group's rate moved meanwhile.
"""

import math
from collections.abc import Iterator

from lrlog.analysis import causes
from lrlog.analysis.causes import Cause
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, the_rate


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom if the evidence says that the scheduler is idle, and the curves agree."""
    evidence = run.evidence
    since = evidence.idle_since
    # The check `ignored` reports a Lightning "frequency" that keeps the scheduler from stepping.
    is_explained = any(ignored.setting == "frequency" for ignored in evidence.ignored)
    if since is None or run.is_planned or is_explained:
        return
    until = evidence.idle_until or math.inf
    for curve in run.curves.values():
        change_steps = curve.steps[curve.changes()]
        if ((since < change_steps) & (change_steps <= until)).any():
            return
    tag = run.tags[0]
    rate = float(run.curves[tag].held_at(since))
    text = f"{the_rate(tag)} has not moved from {rate:.6g} since {run.unit} {since}."
    yield Symptom(tag, since, text, _cause(evidence))


def _cause(evidence: Evidence) -> Cause:
    if evidence.is_orphan:
        text = (
            f"{evidence.scheduler} is stepped, but it belongs to another optimizer of the same "
            "parameters. Build the scheduler again, for the optimizer that is in use."
        )
        return Cause("not-stepped", text)
    if evidence.is_unregistered:
        return causes.not_given_to_lightning()
    text = (
        f"{evidence.scheduler} is not being stepped. Call its step() after the optimizer's, or "
        "after each epoch if its lengths count epochs."
    )
    return Cause("not-stepped", text)
