"""Finds a rate below 0, which moves the weights the wrong way."""

from collections.abc import Iterator

from lrlog.analysis import causes
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, lies_ahead, the_rate


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield the first negative value of each series."""
    for tag, curve in run.curves.items():
        negatives = curve[curve.values < 0]
        if not len(negatives):
            continue
        step = int(negatives.steps[0])
        verb = "will be" if lies_ahead(run, step) else "is"
        text = f"{the_rate(tag)} {verb} negative at {run.unit} {step}: {negatives.values[0]:.6g}."
        yield Symptom(tag, step, text, causes.too_soon(run, step))
