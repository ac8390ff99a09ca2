"""What a check yields, and the phrases that the checks' messages share."""

from typing import NamedTuple

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.common.tags import DEFAULT_TAG


class Symptom(NamedTuple):
    """Something that a check has seen.

    Attributes:
        tag: The series in which it shows.
        step: The update at which it begins.
        text: A sentence that says what happened. It names nothing that came long after `step`, so
            that it is the same whenever the checks happen to run.
        cause: Why it happened, and what to do.
    """

    tag: str
    step: int
    text: str
    cause: Cause


def the_rate(tag: str) -> str:
    """Return the subject of a sentence about a series."""
    return "The learning rate" if tag == DEFAULT_TAG else f'The learning rate "{tag}"'


def lies_ahead(run: RunLog, step: int) -> bool:
    """Return whether an update is only planned. A plan begins with the updates made before it."""
    measured_at = run.evidence.measured_at
    return run.is_planned and (measured_at is None or step > measured_at)
