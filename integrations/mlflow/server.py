"""Calls to a tracking server that fail at once when the server is down.

MLflow's client retries for minutes, during which lrlog could neither warn nor shut down. So the
calls that training depends on use MLflow's REST API, with one attempt each.
"""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

from lrlog.integrations.mlflow import _compat
from lrlog.integrations.mlflow.databricks import DatabricksLogin
from lrlog.integrations.mlflow.layout import MetricRow, RunContents
from lrlog.integrations.mlflow.services import Backend, backend_of
from lrlog.integrations.mlflow.store import RUNNING, Store, is_permanent
from lrlog.sinks.base import Refused

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULT_TIMEOUT = 10.0  # Seconds. A batch takes under one, and `close` waits for 30 in all.
_RUN_TAGS_PER_CALL = 100  # The limit of MLflow's REST API.
_QUOTED_CHARACTERS = 300  # Enough of an answer for its cause, and not a whole error page.
_PROBE = "lrlog.probe"


def store_at(uri: str) -> Store:
    """Return the store for a tracking URI."""
    is_server = backend_of(uri) in (Backend.SERVER, Backend.DATABRICKS)
    if is_server and _compat.can_send_requests():
        return ServerStore(uri)
    return Store(uri)


class ServerStore(Store):
    """The runs on a tracking server, or in a Databricks workspace."""

    rows_per_call = 1000  # The limit of MLflow's REST API.

    def __init__(self, uri: str) -> None:
        super().__init__(uri)
        self._databricks = DatabricksLogin(uri) if self.backend is Backend.DATABRICKS else None
        # None means that the server has yet to be asked. Databricks never has a file store.
        self._can_nest_keys: bool | None = True if self._databricks else None

    def get_run(self, run_id: str) -> RunContents:
        """Fetch the run in one attempt."""
        run = json.loads(self._request("GET", "runs/get", {"run_id": run_id}))["run"]
        # The server leaves out each field that is empty.
        data = run.get("data", {})
        run_tags = {tag["key"]: tag.get("value", "") for tag in data.get("tags", ())}
        metrics = data.get("metrics", ())
        times = {metric["key"]: int(metric.get("timestamp", 0)) for metric in metrics}
        return RunContents(run_tags, times, is_running=run["info"].get("status") == RUNNING)

    def log_metrics(self, run_id: str, rows: Sequence[MetricRow]) -> None:
        """Send the values in one attempt."""
        metrics = [
            {"key": key, "value": _json_number(value), "timestamp": timestamp, "step": step}
            for key, value, timestamp, step in rows
        ]
        self._post("runs/log-batch", run_id=run_id, metrics=metrics)

    def set_run_tags(self, run_id: str, run_tags: Mapping[str, str]) -> None:
        """Send the run tags in as few requests as the API allows."""
        pairs = [{"key": name, "value": value} for name, value in run_tags.items()]
        for start in range(0, len(pairs), _RUN_TAGS_PER_CALL):
            batch = pairs[start : start + _RUN_TAGS_PER_CALL]
            self._post("runs/log-batch", run_id=run_id, tags=batch)

    def reopen_run(self, run_id: str) -> None:
        """Set the status in one attempt."""
        self._post("runs/update", run_id=run_id, status=RUNNING)

    def end_run(self, run_id: str, status: str) -> None:
        """Set the status and the end time in one attempt."""
        self._post("runs/update", run_id=run_id, status=status, end_time=round(time.time() * 1000))

    def can_nest_keys(self, run_id: str) -> bool:
        """Find out, the first time, whether the server has a file store behind it."""
        if self._can_nest_keys is None:
            self._can_nest_keys = self._accepts_nested_run_tags(run_id)
        return self._can_nest_keys

    def _accepts_nested_run_tags(self, run_id: str) -> bool:
        """Try to set the run tags `a` and `a/b`, and remove them again.

        A file store keeps run tags in files, as it does metrics. Only run tags can be deleted.
        """
        nested = f"{_PROBE}/within"
        self.set_run_tags(run_id, {_PROBE: ""})
        try:
            self.set_run_tags(run_id, {nested: ""})
        except (ConnectionError, Refused):
            is_accepted = False
        else:
            is_accepted = True
            self._post("runs/delete-tag", run_id=run_id, key=nested)
        # If the failure above was an outage, this raises too, and the next attempt starts over.
        self._post("runs/delete-tag", run_id=run_id, key=_PROBE)
        return is_accepted

    @contextmanager
    def _client(self) -> Iterator["MlflowClient"]:
        """Provide MLflow's client only after the server has shown that it is up."""
        self._post("experiments/search", max_results=1)
        with super()._client() as client:
            yield client

    def _post(self, endpoint: str, **content: object) -> None:
        self._request("POST", endpoint, content)

    def _request(self, method: str, endpoint: str, content: Mapping[str, object]) -> str:
        """Make one attempt at a request, and return the body of the answer."""
        timeout = float(os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", _DEFAULT_TIMEOUT))
        # The credentials are looked up each time, because a token may have been renewed.
        if self._databricks:
            credentials, headers = self._databricks.credentials_and_headers(timeout)
        else:
            credentials = _compat.server_credentials(self.uri)
            headers = {}
        path = f"/api/2.0/mlflow/{endpoint}"
        response = _compat.send_request(credentials, method, path, content, headers, timeout)
        _raise_for_failure(response)
        return response.text


def _raise_for_failure(response: _compat.Response) -> None:
    """Raise `Refused` for a permanent failure, and `ConnectionError` for one that may pass."""
    status = response.status_code
    excerpt = " ".join(response.text[:_QUOTED_CHARACTERS].split())
    is_html = excerpt.startswith("<")  # A proxy may send its login page with the status 200.
    if status == HTTPStatus.OK and not is_html:
        return
    message = f"The server answered {status}: {excerpt}"
    # A gateway answers 404 while the server behind it restarts. MLflow's 404 has an error code.
    is_from_gateway = status == HTTPStatus.NOT_FOUND and "error_code" not in excerpt
    if is_permanent(status, excerpt) and not is_from_gateway:
        raise Refused(message)
    raise ConnectionError(message)


def _json_number(value: float) -> float | str:
    """Spell NaN and the infinities as text, which is how protobuf's JSON has them."""
    return value if math.isfinite(value) else json.dumps(value)
