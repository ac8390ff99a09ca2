"""The lines that end a script under autolog: what each run's rate did, and where to see it."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lrlog.analysis.curves import Curve, downsample, surviving
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.explaining import explain_curve
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import RunLog
from lrlog.common.messages import log
from lrlog.integrations.autolog import output
from lrlog.sinks.journal import journal_folder

MIN_UPDATES = 10  # Outside a trainer, an optimizer with fewer is not logged.

_MAX_IN_FULL = 5  # Runs. More get a table.
_MAX_ROWS = 8  # Of that table. Runs with a finding come first.
_MAX_POINTS = 4000  # Of a curve that is kept until the script ends.
_WHOLE = 0.99  # A run that made this share of its schedule's updates has skipped only a few.


@dataclass(frozen=True)
class RunSummary:
    """What is kept of one run until the script ends.

    Attributes:
        label: Which optimizer it is, outside a trainer.
        tag: The series that is described, which is the one with the highest peak.
        curve: That series' curve.
        peaks: The peak of each group's rate.
        steps: The run's steps in this process.
        evidence: What is known of its scheduler.
        knows_length: Whether the checks knew how long the run was meant to be.
        findings: What they found.
        places: The addresses that got all the points.
    """

    label: str | None
    tag: str
    curve: Curve
    peaks: dict[str, float]
    steps: range
    evidence: Evidence
    knows_length: bool
    findings: Sequence[Finding]
    places: Sequence[str]

    @classmethod
    def of(
        cls, run: RunLog, findings: Sequence[Finding], places: Sequence[str], label: str | None
    ) -> "RunSummary | None":
        """Sum up a run. Return None if it has no curve, as when the checks are off."""
        curves = {tag: curve[np.isfinite(curve.values)] for tag, curve in run.curves.items()}
        peaks = {tag: float(curve.values.max()) for tag, curve in curves.items() if len(curve)}
        if not peaks:
            return None
        tag = max(peaks, key=peaks.__getitem__)
        steps = range(int(curves[tag].steps[0]), run.last_step + 1)
        knows_length = bool(run.latest_settings.total_steps)
        curve = downsample(curves[tag], _MAX_POINTS)
        return cls(label, tag, curve, peaks, steps, run.evidence, knows_length, findings, places)

    def followed_by(self, later: "RunSummary") -> "RunSummary":
        """Join this with the summary of a later fit of the same model."""
        if later.tag != self.tag:
            return later
        curve = surviving(self.curve.followed_by(later.curve))
        return replace(
            later,
            curve=downsample(curve, _MAX_POINTS) if len(curve) > 2 * _MAX_POINTS else curve,
            peaks={tag: max(peak, self.peaks.get(tag, peak)) for tag, peak in later.peaks.items()},
            steps=range(min(self.steps.start, later.steps.start), later.steps.stop),
            findings=list(
                {found.code: found for found in (*self.findings, *later.findings)}.values()
            ),
            places=list(dict.fromkeys([*self.places, *later.places])),
        )

    def describe(self, with_label: bool) -> str:
        """Return the sentences that say what the rate did, and what may be off."""
        explanation = explain_curve(self.curve, "update", self.tag)
        sentences = [explanation.sentence, self._length()]
        if with_label and self.label:
            sentences[0] = f"{self.label}: {sentences[0]}"
        lowest = min(self.peaks.values())
        highest = max(self.peaks.values())
        if lowest < highest:
            sentences.append(
                f"It has {len(self.peaks)} groups, with peaks from {lowest:.3g} to {highest:.3g}."
            )
        if self.findings:
            sentences.append(f"It has a finding, printed above: {self._codes()}.")
        if unchecked := self._unchecked():
            sentences.append(unchecked)
        return " ".join(sentences)

    def row(self) -> str:
        """Return the run's numbers for a table."""
        end = self.evidence.end
        updates = f"{self.steps.stop:,}" + (f" of {end:,}" if end else "")
        peak = self.peaks[self.tag]
        last = self.curve.values[-1]
        place = self.places[-1] if self.places else "not stored"
        return f"{updates:>16}  {peak:9.3g}  {last:9.3g}  {self._codes() or '-':8}  {place}"

    def _length(self) -> str:
        updates = self.steps.stop
        end = self.evidence.end
        if not end:
            return f"It made {len(self.steps):,} updates."
        if updates < _WHOLE * end:
            return f"It ended after {updates:,} of the schedule's {end:,} updates."
        return f"It ended after {updates:,} updates, and the schedule has {end:,}."

    def _codes(self) -> str:
        return ", ".join(dict.fromkeys(f"[{finding.code}]" for finding in self.findings))

    def _unchecked(self) -> str | None:
        has_moved = self.curve.values.min() < self.curve.values.max()
        if not self.knows_length and (has_moved or self.evidence.not_checked):
            return "To have the schedule checked against the run's length, give --total-steps."
        if self.evidence.not_checked:
            return f"lrlog did not look ahead, because {self.evidence.not_checked}."
        return None


class _Unreported:
    """The runs that have ended since the last report."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget them."""
        self.runs: dict[Hashable, RunSummary] = {}
        self.short_optimizers = 0


_unreported = _Unreported()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unreported.reset)


def whereabouts(places: Sequence[str]) -> str:
    """Return the sentence that says where a curve is."""
    if not places:
        return "The curve could not be stored."
    return f"The curve is in {' and '.join(places)}"


def add(identity: Hashable, run: RunSummary) -> None:
    """Keep a run for the report. One with the same `identity` as an earlier run continues that."""
    earlier = _unreported.runs.get(identity)
    _unreported.runs[identity] = earlier.followed_by(run) if earlier else run


def add_short_optimizer() -> None:
    """Count an optimizer that made too few updates to be logged."""
    _unreported.short_optimizers += 1


def report() -> None:
    """Print the runs that have ended since the last report."""
    with output.guard():
        runs = list(_unreported.runs.values())
        short_optimizers = _unreported.short_optimizers
        _unreported.reset()
        if len(runs) > _MAX_IN_FULL:
            _print_table(runs)
        else:
            for run in runs:
                log.warning("%s", run.describe(with_label=len(runs) > 1))
                log.warning("%s", whereabouts(run.places))
        if short_optimizers:
            output.warnings.once(
                "%d optimizer(s) made fewer than %d updates, and were not logged.",
                short_optimizers,
                MIN_UPDATES,
            )


def _print_table(runs: Sequence[RunSummary]) -> None:
    with_findings = sum(bool(run.findings) for run in runs)
    log.warning("%d runs were logged, and %d of them have a finding.", len(runs), with_findings)
    log.warning(
        "%4s  %16s  %9s  %9s  %-8s  %s", "run", "updates", "peak", "last", "findings", "place"
    )
    numbered = sorted(enumerate(runs, 1), key=lambda entry: not entry[1].findings)
    for number, run in numbered[:_MAX_ROWS]:
        log.warning("%4d  %s", number, run.row())
    if len(runs) > _MAX_ROWS:
        log.warning("To see them all, run: lrlog explain %s", journal_folder())
