import json
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlparse

from lrlog.integrations.mlflow.store import Store
from lrlog.messages import needs_extra, redact
from lrlog.points import Point
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.tags import digest, tracker_key

with needs_extra("mlflow"):
    import mlflow

SERIES_TAG = "lrlog.series."  # run tags that hold [metric key, tag], for `read`
KEY_PREFIX = "lrlog/"  # where the trainer has taken the key `learning_rate`

# Characters that MLflow refuses on some system, and whatever makes a key an untidy path.
_FORBIDDEN = re.compile(r"[^\w\-. /]|^[/.]|/$|/(?=[/.])")
# A file store cannot hold both `a` and `a/b`.
_FORBIDDEN_IN_FILES = re.compile(r"[^\w\-. ]|^\.")


class MLflowSink(Sink):
    """Logs metrics to the run `run_id`; by default to the active run, or else to a new one.

    A new run is made at the first write, in the current experiment, and is ended at close.
    From then on `run_id` names it.
    """

    _interval = 0.9  # each call has a fixed cost of some 10 ms
    _batch_size = 1000  # MLflow's limit
    _handles = ("_store",)

    def __init__(
        self, run_id: str | None = None, *, tracking_uri: str | None = None, **cadence: Any
    ) -> None:
        super().__init__(**cadence)
        if run_id is not None and not isinstance(run_id, str):
            raise TypeError(f"run_id must be text such as run.info.run_id, got {type(run_id)}")
        self.run_id = self._given_run_id = run_id
        self._given_uri = tracking_uri and str(tracking_uri)
        self._own_run_id: str | None = None
        self._trainer = TrainerRuns()

    def _fit_in(self, trainer: TrainerRuns) -> None:
        self._trainer = trainer

    def open(self) -> None:
        # The active run is per thread, so it is looked up here and not by the worker.
        self._uri: str = self._given_uri or mlflow.get_tracking_uri()
        runs = {run_id for run_id, uri in self._trainer.mlflow_runs if uri == self._uri}
        if (run := mlflow.active_run()) and self._uri == mlflow.get_tracking_uri():
            runs = {run.info.run_id}
        self.run_id = self._given_run_id or min(runs, default=self._own_run_id)
        in_trainers_run = self.run_id in runs or not runs
        self._prefix = KEY_PREFIX if self._trainer.logs_rate_to_mlflow and in_trainers_run else ""
        self._store = Store(self._uri)
        self._keys: dict[str, str] = {}

    def write(self, points: Sequence[Point]) -> None:
        if self.run_id is None:
            with self._store.client() as client:
                self.run_id = client.create_run(_experiment_id(client)).info.run_id
            self._own_run_id = self.run_id
        if new := {tag: self._key(tag) for tag in {p.tag for p in points} - self._keys.keys()}:
            index = {SERIES_TAG + digest(key): json.dumps([key, tag]) for tag, key in new.items()}
            self._store.set_tags(self.run_id, index)
            self._keys |= new
        rows = [(self._keys[p.tag], p.value, round(p.wall_time * 1000), p.step) for p in points]
        self._store.log_metrics(self.run_id, rows)

    def close(self) -> None:
        if self.run_id is not None and self.run_id == self._own_run_id:
            self._store.finish(self.run_id)

    def _key(self, tag: str) -> str:
        in_files = urlparse(self._uri).scheme in ("", "file") and self._uri != "databricks"
        return tracker_key(self._prefix + tag, _FORBIDDEN_IN_FILES if in_files else _FORBIDDEN)

    def _sync_command(self, journal: str) -> str:
        target = shlex.quote(f"mlflow:{self.run_id or 'new'}")
        uri = shlex.quote(redact(self._uri))
        return f"MLFLOW_TRACKING_URI={uri} lrlog sync {journal} --to {target}"

    def __repr__(self) -> str:
        return f"MLflowSink({self.run_id!r})" if self.run_id else "MLflowSink()"


def _experiment_id(client: Any) -> str:
    """`mlflow.set_experiment` leaves its choice in the environment."""
    if experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return experiment_id
    if not (name := os.environ.get("MLFLOW_EXPERIMENT_NAME")):
        return "0"
    experiment = client.get_experiment_by_name(name)
    return str(experiment.experiment_id if experiment else client.create_experiment(name))
