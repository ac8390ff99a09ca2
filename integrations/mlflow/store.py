"""Calls to MLflow through its public client, with errors that say whether a retry can help."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

from lrlog.common.messages import log
from lrlog.common.packages import needs_extra
from lrlog.integrations.mlflow import _compat, layout
from lrlog.integrations.mlflow.layout import MetricRow, RunContents
from lrlog.integrations.mlflow.services import Backend, backend_of, limits_of
from lrlog.sinks.base import Refused

with needs_extra("mlflow"):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, RunTag
    from mlflow.exceptions import MlflowException

RUNNING = "RUNNING"

_DEFAULT_EXPERIMENT_ID = "0"
_TRANSIENT_CLIENT_ERRORS = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.CONFLICT,
    HTTPStatus.TOO_EARLY,
)


class Store:
    """The runs at one tracking URI. It connects at its first call.

    A method raises `Refused` for a failure that no retry can mend.

    Attributes:
        uri: The tracking URI.
        backend: How MLflow reaches the runs.
        limits: What the service allows a run.
        rows_per_call: The most metric values to send at once. The client runs in this process,
            and holds the GIL for about 0.1 ms for each value that it writes to SQLite. So a call
            of this size delays an update by about 25 ms at most.
    """

    rows_per_call = 200

    def __init__(self, uri: str) -> None:
        self.backend = backend_of(uri)
        self.limits = limits_of(uri)
        self.uri = uri
        self._mlflow_client: MlflowClient | None = None

    def create_run(self, experiment_id: str | None) -> str:
        """Start a run and return its id.

        Args:
            experiment_id: The experiment. By default, the one that `mlflow.start_run` would use.
        """
        # Without a name, MLflow would draw one from the random numbers that training may use.
        name = f"lrlog-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        run_tags = _compat.context_tags() | {layout.STARTED: "true"}
        with self._client() as client:
            chosen_id = experiment_id or _experiment_named_in_environment(client)
            used_id = chosen_id or self._default_experiment_id()
            run = client.create_run(used_id, tags=run_tags, run_name=name)
        if not chosen_id and not _compat.can_see_chosen_experiment():
            log.warning(
                "The new MLflow run is in the default experiment, because lrlog cannot see what "
                "mlflow.set_experiment chose in this version of MLflow. To use another "
                "experiment, set MLFLOW_EXPERIMENT_NAME, or call mlflow.start_run first."
            )
        return str(run.info.run_id)

    def get_run(self, run_id: str) -> RunContents:
        """Return what the run holds."""
        with self._client() as client:
            run = client.get_run(run_id)
        times = {metric.key: metric.timestamp for metric in run.data.to_proto().metrics}
        return RunContents(run.data.tags, times, is_running=run.info.status == RUNNING)

    def get_history(self, run_id: str, key: str) -> list[MetricRow]:
        """Return all the values of a metric, in no particular order."""
        with self._client() as client:
            history = client.get_metric_history(run_id, key)
        return [MetricRow(key, metric.value, metric.timestamp, metric.step) for metric in history]

    def log_metrics(self, run_id: str, rows: Sequence[MetricRow]) -> None:
        """Add values to the run's metrics, in one call."""
        metrics = [Metric(*row) for row in rows]
        with self._client() as client:
            client.log_batch(run_id, metrics, synchronous=True)

    def set_run_tags(self, run_id: str, run_tags: Mapping[str, str]) -> None:
        """Add run tags, or replace their values."""
        entities = [RunTag(name, value) for name, value in run_tags.items()]
        with self._client() as client:
            client.log_batch(run_id, tags=entities, synchronous=True)

    def reopen_run(self, run_id: str) -> None:
        """Mark a run that has ended as running again."""
        with self._client() as client:
            client.update_run(run_id, RUNNING)

    def end_run(self, run_id: str, status: str) -> None:
        """End the run as FINISHED, FAILED or KILLED."""
        with self._client() as client:
            client.set_terminated(run_id, status)

    def can_nest_keys(self, run_id: str) -> bool:
        """Return whether a run can have both the metrics `a` and `a/b`.

        A file store cannot, because it makes a file of each key. A server may have a file store
        behind it, and the client would take minutes to find that out.
        """
        return self.backend not in (Backend.FILES, Backend.SERVER)

    @contextmanager
    def _client(self) -> Iterator[MlflowClient]:
        """Provide MLflow's client, and turn its permanent errors into `Refused`."""
        try:
            if self._mlflow_client is None:
                self._mlflow_client = MlflowClient(self.uri)
            yield self._mlflow_client
        except MlflowException as error:
            if is_permanent(error.get_http_status_code(), error.message):
                raise Refused(error.message) from error
            raise

    def _default_experiment_id(self) -> str:
        experiment_id = _compat.default_experiment_id() or _DEFAULT_EXPERIMENT_ID
        if self.backend is Backend.DATABRICKS and experiment_id == _DEFAULT_EXPERIMENT_ID:
            raise Refused(
                "No run can be started, because Databricks has no default experiment. Call "
                "mlflow.set_experiment before training."
            )
        return experiment_id


def is_permanent(status: int, message: str) -> bool:
    """Return whether a request that failed with this HTTP status would fail again."""
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        # A rate limit passes, but Databricks gives the same status for a quota that is used up.
        return "quota" in message.lower()
    if status == HTTPStatus.FORBIDDEN:
        # An expired token can be renewed.
        return "token" not in message.lower()
    is_client_error = HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR
    return is_client_error and status not in _TRANSIENT_CLIENT_ERRORS


def _experiment_named_in_environment(client: MlflowClient) -> str | None:
    """Return the id for `MLFLOW_EXPERIMENT_NAME`, and create that experiment if it is new."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name:
        return None
    experiment = client.get_experiment_by_name(name)
    return str(experiment.experiment_id if experiment else client.create_experiment(name))
