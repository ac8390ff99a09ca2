"""What a trainer's other callbacks say about a run. This module loads no framework."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lrlog.analysis.evidence import Evidence, Ignored

# The callbacks of these packages leave the rate alone, except those that are named below.
_KNOWN_PACKAGES = ("keras", "tf_keras", "lrlog")
_MAY_SET_RATE = ("LearningRateScheduler", "LambdaCallback")


def stops_early(callbacks: Sequence[object]) -> bool:
    """Return whether a callback may stop the run. In every trainer, its class is named for that."""
    return any("EarlyStop" in name for callback in callbacks for name in _class_names(callback))


def evidence_in_keras(
    callbacks: Sequence[Any], rate: float | None = None, is_fresh: bool = False
) -> Evidence:
    """Return what the callbacks of a Keras fit show.

    Args:
        callbacks: All of the fit's callbacks.
        rate: The optimizer's rate, if that is a plain number.
        is_fresh: Whether the run begins here, with no resume and no earlier fit.
    """
    functions = [
        callback.schedule
        for callback in callbacks
        if "LearningRateScheduler" in _class_names(callback) and hasattr(callback, "schedule")
    ]
    evidence = Evidence(
        may_stop_early=stops_early(callbacks), receives_rate=any(map(_takes_rate, functions))
    )
    plateaus = [callback for callback in callbacks if "ReduceLROnPlateau" in _class_names(callback)]
    if not plateaus:
        return evidence

    plateau = plateaus[0]
    metric = (plateau.monitor, plateau.mode) if plateau.mode in ("min", "max") else None
    evidence = replace(evidence, scheduler="ReduceLROnPlateau", adapts=True, metric=metric)
    may_warm_up = any(_may_set_rate(callback) for callback in callbacks if callback is not plateau)
    # Keras holds the rate as float32, and cuts it only while it is above `min_lr` as float32.
    if rate and is_fresh and not may_warm_up and np.float32(plateau.min_lr) >= np.float32(rate):
        ignored = Ignored("min_lr", f"{plateau.min_lr:.6g}", f"{rate:.6g}")
        return replace(evidence, ignored=(ignored,))
    return evidence


def _class_names(callback: object) -> list[str]:
    return [cls.__name__ for cls in type(callback).__mro__]


def _may_set_rate(callback: object) -> bool:
    package = type(callback).__module__.partition(".")[0]
    return package not in _KNOWN_PACKAGES or type(callback).__name__ in _MAY_SET_RATE


def _takes_rate(function: Any) -> bool:
    """Return whether Keras can call this as `function(epoch, rate)`, without calling it."""
    try:
        inspect.signature(function).bind(0, 0.0)
    except (TypeError, ValueError):
        return False
    return True
