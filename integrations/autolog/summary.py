"""The lines that end a script under autolog: what each run's rate did, and where to see it."""

import itertools
import os
import shlex
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lrlog.analysis.curves import Curve, downsample, surviving
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.explaining import explain_curve
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import RunLog
from lrlog.analysis.wording import counted
from lrlog.common.messages import log
from lrlog.integrations.autolog import flags, output

MIN_UPDATES = 10  # Outside a trainer, an optimizer with fewer is not logged.

_MAX_IN_FULL = 3  # Runs. More get a table.
_COLUMNS = ["run", "optimizer", "updates", "peak", "last", "findings", "place"]
_MAX_ROWS = 8  # Of that table. Runs with a finding come first.
_MAX_PLACES = 4  # Of one run, in a sentence: the journal and one of each kind of tracker.
_MAX_POINTS = 4000  # Of a curve that is kept until the script ends.
_WHOLE = 0.99  # A run that made this share of its schedule's updates has skipped only a few.


@dataclass(frozen=True)
class Storage:
    """Where a run's points are.

    Attributes:
        journal: The journal, if that got all the points.
        trackers: The addresses of the other places that did.
    """

    journal: Path | None
    trackers: tuple[str, ...]

    @property
    def places(self) -> list[str]:
        """All of them, the trackers first."""
        return [*self.trackers, str(self.journal)] if self.journal else list(self.trackers)

    def followed_by(self, later: "Storage") -> "Storage":
        """Join this with the places of a later fit of the same model."""
        trackers = tuple(dict.fromkeys(self.trackers + later.trackers))
        return Storage(later.journal, trackers)

    def describe(self, curves: int) -> str:
        """Return the sentence that says where this many curves are."""
        subject = "The curve" if curves == 1 else "The curves"
        places = self.places
        if not places:
            return f"{subject} could not be stored."
        if len(places) > _MAX_PLACES:  # A script may start a run for each fit of one model.
            places = [places[0], f"{len(places) - 2:,} other places", places[-1]]
        return f"{subject} {'is' if curves == 1 else 'are'} in {' and '.join(places)}"


@dataclass(frozen=True)
class RunSummary:
    """What is kept of one run until the script ends.

    Attributes:
        number: Its place in the order in which the runs began.
        label: Which optimizer it is, outside a trainer.
        tag: The series that is described, which is the one with the highest peak.
        curve: That series' curve.
        peaks: The peak of each group's rate.
        steps: The run's steps in this process.
        evidence: What is known of its scheduler.
        knows_length: Whether the checks knew how long the run was meant to be.
        findings: What they found.
        storage: Where its points are.
    """

    number: int
    label: str | None
    tag: str
    curve: Curve
    peaks: dict[str, float]
    steps: range
    evidence: Evidence
    knows_length: bool
    findings: Sequence[Finding]
    storage: Storage

    @classmethod
    def of(
        cls,
        run: RunLog,
        findings: Sequence[Finding],
        storage: Storage,
        number: int,
        label: str | None,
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
        return cls(
            number, label, tag, curve, peaks, steps, run.evidence, knows_length, findings, storage
        )

    def followed_by(self, later: "RunSummary") -> "RunSummary":
        """Join this with the summary of a later fit of the same model."""
        if later.tag != self.tag:
            return later
        curve = surviving(self.curve.followed_by(later.curve))
        return replace(
            later,
            number=self.number,
            curve=downsample(curve, _MAX_POINTS) if len(curve) > 2 * _MAX_POINTS else curve,
            peaks={tag: max(peak, self.peaks.get(tag, peak)) for tag, peak in later.peaks.items()},
            steps=range(min(self.steps.start, later.steps.start), later.steps.stop),
            findings=list(
                {found.code: found for found in (*self.findings, *later.findings)}.values()
            ),
            storage=self.storage.followed_by(later.storage),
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
            sentences.append(f"See {self._codes()} above.")
        return " ".join(sentences)

    def cells(self) -> list[str]:
        """Return the run's cells for a table, in the order of `_COLUMNS` after the first."""
        end = self.evidence.end
        places = self.storage.places
        return [
            self.label or "-",
            f"{self.steps.stop:,}" + (f" of {end:,}" if end else ""),
            f"{self.peaks[self.tag]:.3g}",
            f"{self.curve.values[-1]:.3g}",
            self._codes() or "-",
            places[0] if places else "not stored",
        ]

    def unchecked(self) -> str | None:
        """Return a sentence on what the checks could not do, if that matters."""
        if self._has_ended_with_schedule():
            return None
        has_moved = self.curve.values.min() < self.curve.values.max()
        if not self.knows_length and (has_moved or self.evidence.not_checked):
            option = "--total-steps" if flags.is_under_lrlog_run() else "total_steps= to autolog"
            return f"To have the schedule checked against the run's length, give {option}."
        if self.evidence.not_checked:
            return f"The rates to come were not checked, because {self.evidence.not_checked}."
        return None

    def _has_ended_with_schedule(self) -> bool:
        end = self.evidence.end
        return end is not None and _WHOLE * end <= self.steps.stop <= end

    def _length(self) -> str:
        """Say how long the run was. Beside a schedule, that includes the part before a resume."""
        updates = self.steps.stop
        end = self.evidence.end
        if not end:
            return f"It made {counted(len(self.steps), 'update')}."
        if updates < end:
            return f"It ended after {updates:,} of the schedule's {end:,} updates."
        if updates == end:
            return f"It completed the schedule's {counted(end, 'update')}."
        return f"It ended after {updates:,} updates, and the schedule has {end:,}."

    def _codes(self) -> str:
        return ", ".join(dict.fromkeys(f"[{finding.code}]" for finding in self.findings))


class _Unreported:
    """The runs that have ended since the last report."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget them."""
        self.runs: dict[Hashable, RunSummary] = {}
        self.without_curve: dict[Hashable, Storage] = {}
        self.left_out: Counter[str] = Counter()  # Optimizers, by the reason.


_unreported = _Unreported()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unreported.reset)


def add(identity: Hashable, run: RunSummary) -> None:
    """Keep a run for the report. One with the same `identity` as an earlier run continues that."""
    earlier = _unreported.runs.get(identity)
    _unreported.runs[identity] = earlier.followed_by(run) if earlier else run


def add_without_curve(identity: Hashable, storage: Storage) -> None:
    """Keep the places of a run that cannot be described, as when the checks are off."""
    _unreported.without_curve[identity] = storage


def add_left_out(reason: str) -> None:
    """Count an optimizer that was not logged. `reason` is a clause that can follow "that"."""
    _unreported.left_out[reason] += 1


def report() -> None:
    """Print the runs that have ended since the last report."""
    with output.guard():
        runs = sorted(_unreported.runs.values(), key=lambda run: run.number)
        without_curve = list(_unreported.without_curve.values())
        left_out = _unreported.left_out
        _unreported.reset()

        lines = _table(runs) if len(runs) > _MAX_IN_FULL else _in_full(runs)
        lines += _only_places(without_curve)
        lines += dict.fromkeys(filter(None, (run.unchecked() for run in runs)))
        for line in lines:
            log.warning("%s", line)
        for reason, count in left_out.items():
            optimizers = counted(count, "optimizer")
            output.warnings.once("Not logged: %s that %s.", optimizers, reason, about=reason)


def _in_full(runs: Sequence[RunSummary]) -> list[str]:
    """Describe each run, and say once where the optimizers of one trial are."""
    lines = []
    for storage, neighbours in itertools.groupby(runs, key=lambda run: run.storage):
        descriptions = [run.describe(with_label=len(runs) > 1) for run in neighbours]
        lines += [*descriptions, storage.describe(len(descriptions))]
    return lines


def _table(runs: Sequence[RunSummary]) -> list[str]:
    with_findings = sum(bool(run.findings) for run in runs)
    heading = f"{len(runs):,} runs were logged, {with_findings or 'none'} with a finding."
    # The runs with a finding come first, and each run keeps its number.
    numbered = sorted(enumerate(runs, 1), key=lambda entry: not entry[1].findings)
    rows = [_COLUMNS] + [[str(number), *run.cells()] for number, run in numbered[:_MAX_ROWS]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [heading] + ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    advice = _where_to_see([run.storage for run in runs])
    if len(runs) > _MAX_ROWS:
        advice = f"The table leaves out {counted(len(runs) - _MAX_ROWS, 'run')}. {advice}".strip()
    return [*lines, advice] if advice else lines


def _only_places(storages: Sequence[Storage]) -> list[str]:
    if len(storages) > _MAX_IN_FULL:
        return [f"{len(storages):,} runs were logged. {_where_to_see(storages)}".strip()]
    return [storage.describe(curves=1) for storage in dict.fromkeys(storages)]


def _where_to_see(storages: Sequence[Storage]) -> str:
    """Name the command that shows the runs, if one folder has all their journals."""
    folders = {storage.journal.parent if storage.journal else None for storage in storages}
    if len(folders) > 1 or None in folders:
        return ""
    return f"To see each curve, run: lrlog explain {shlex.quote(str(folders.pop()))}"
