"""What a trainer's other callbacks say about a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lrlog.analysis.evidence import Evidence


def stops_early(callbacks: Sequence[object]) -> bool:
    """Return whether one of them may stop the run. Each trainer has one, and by this name."""
    classes = (cls for callback in callbacks for cls in type(callback).__mro__)
    return any("EarlyStop" in cls.__name__ for cls in classes)


def evidence_in_keras(
    callbacks: Sequence[Any], rate: float | None = None, is_fresh: bool = False
) -> Evidence:
    """Return what the callbacks of a Keras fit show."""
    evidence = Evidence(may_stop_early=stops_early(callbacks))
    for callback in callbacks:
        if any(cls.__name__ == "ReduceLROnPlateau" for cls in type(callback).__mro__):
            metric = (callback.monitor, callback.mode) if callback.mode in ("min", "max") else None
            return replace(evidence, scheduler="ReduceLROnPlateau", adapts=True, metric=metric)
    return evidence
