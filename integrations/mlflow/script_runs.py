"""Finds the MLflow runs that the user's script has started."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from lrlog.common.packages import loaded
from lrlog.integrations import LIGHTNING_LOGGERS
from lrlog.integrations.mlflow import _compat


class TrackedRun(NamedTuple):
    """A run and the place where it is."""

    run_id: str
    tracking_uri: str


def uses_mlflow() -> bool:
    """Return whether the script has imported MLflow, and the import has finished."""
    return hasattr(sys.modules.get("mlflow"), "active_run")


def lightning_logger_types() -> tuple[Any, ...]:
    """Return Lightning's `MLFlowLogger` from each of its packages that is imported."""
    return loaded(LIGHTNING_LOGGERS, "MLFlowLogger")


def lightning_runs(reporters: Iterable[Any]) -> list[TrackedRun]:
    """Return the runs of Lightning's loggers, which never make theirs the active run."""
    loggers = [logger for logger in reporters if isinstance(logger, lightning_logger_types())]
    return [TrackedRun(logger.run_id, logger.experiment.tracking_uri) for logger in loggers]


def script_run_id(uri: str | None = None, reporters: Iterable[Any] = ()) -> str | None:
    """Return the active run at `uri`, or else the trainer's, or else `MLFLOW_RUN_ID`.

    Each thread has its own active run, so only the training thread can ask for it.

    Args:
        uri: The tracking URI, or None to accept the active run wherever it is. That is quicker
            than passing the current URI, because MLflow takes 150 ms to work out its default.
        reporters: The trainer's loggers. Their runs count only if they are at the given `uri`.
    """
    mlflow = sys.modules["mlflow"]
    active_run = mlflow.active_run()
    if active_run and uri in (None, mlflow.get_tracking_uri()):
        return str(active_run.info.run_id)
    for run in lightning_runs(reporters):
        if run.tracking_uri == uri:
            return run.run_id
    return os.environ.get("MLFLOW_RUN_ID") or None


def current_tracking_uri() -> str:
    """Return the tracking URI that the script has set, or MLflow's default."""
    return str(sys.modules["mlflow"].get_tracking_uri())


def current_experiment_id() -> str | None:
    """Return the experiment that the script has chosen by a call or by its id, if any."""
    return _compat.chosen_experiment_id() or os.environ.get("MLFLOW_EXPERIMENT_ID")
