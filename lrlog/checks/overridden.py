"""Reports a rate or shape that was asked for, and that a checkpoint or DeepSpeed has replaced.

Diagnosis decides that, and this module only words it.
"""

from collections.abc import Iterator

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom

_CAUSES = {
    "checkpoint": (
        "The loaded state replaced the rate with its own {key}. After loading, multiply each "
        'group\'s "lr" and "initial_lr", and any scheduler\'s base_lrs, by the new rate divided by '
        "the old one. Or ask for the checkpoint's rate."
    ),
    "deepspeed": (
        'DeepSpeed\'s configuration replaced it with its {key}. Remove "scheduler" from that '
        "configuration."
    ),
}


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom if the evidence names a setting that was replaced."""
    if run.evidence.replaced is None:
        return
    source, key, asked, used = run.evidence.replaced
    text = f"This run asked for {asked}, but it trains with {used}."
    advice = _CAUSES.get(source, "")  # A later version may have stored another source.
    cause = Cause(source, advice.format(key=key))
    yield Symptom(run.tags[0], run.latest_settings.first_step, text, cause)
