"""Calls to an MLflow store that fail fast, and say whether a retry can help."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlparse

from lrlog.messages import needs_extra
from lrlog.sinks.base import Refused

with needs_extra("mlflow"):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, RunTag
    from mlflow.exceptions import MlflowException
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

Row = tuple[str, float, int, int]  # key, value, milliseconds, step

_TIMEOUT = 10  # seconds for a request, unless MLFLOW_HTTP_REQUEST_TIMEOUT is set
_TAGS_PER_CALL = 100  # MLflow's limit


class Store:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._is_server = urlparse(uri).scheme in ("http", "https")
        self._client: Any = None

    @contextmanager
    def client(self) -> Iterator[Any]:
        """MLflow's client, once the server has shown that it is up.

        Against a dead server the client retries for four minutes, and says nothing meanwhile.
        """
        if self._is_server:
            self._post("experiments/search", {"max_results": 1})
        try:
            self._client = self._client or MlflowClient(self._uri)
            yield self._client
        except MlflowException as error:
            if _is_final(error.get_http_status_code()):
                raise Refused(error.message) from error
            raise

    def log_metrics(self, run_id: str, rows: Sequence[Row]) -> None:
        """Up to 1,000 rows. MLflow ignores a row that it already has, so a retry is safe."""
        if not self._is_server:
            with self.client() as client:
                client.log_batch(run_id, [Metric(*row) for row in rows], synchronous=True)
            return
        metrics = [
            {"key": key, "value": _json_number(value), "timestamp": timestamp, "step": step}
            for key, value, timestamp, step in rows
        ]
        self._post("runs/log-batch", {"run_id": run_id, "metrics": metrics})

    def set_tags(self, run_id: str, tags: Mapping[str, str]) -> None:
        if not self._is_server:
            with self.client() as client:
                client.log_batch(run_id, tags=[RunTag(*t) for t in tags.items()], synchronous=True)
            return
        pairs = [{"key": key, "value": value} for key, value in tags.items()]
        for start in range(0, len(pairs), _TAGS_PER_CALL):
            chunk = pairs[start : start + _TAGS_PER_CALL]
            self._post("runs/log-batch", {"run_id": run_id, "tags": chunk})

    def finish(self, run_id: str) -> None:
        if not self._is_server:
            with self.client() as client:
                client.set_terminated(run_id)
            return
        now = round(time.time() * 1000)
        self._post("runs/update", {"run_id": run_id, "status": "FINISHED", "end_time": now})

    def _post(self, endpoint: str, body: dict[str, Any]) -> None:
        """One try, with MLflow's credentials and headers.

        The client takes its retries from the environment alone, which is the user's to set.
        """
        response = http_request(
            get_default_host_creds(self._uri),
            f"/api/2.0/mlflow/{endpoint}",
            "POST",
            json=body,
            max_retries=0,
            raise_on_status=False,
            timeout=None if "MLFLOW_HTTP_REQUEST_TIMEOUT" in os.environ else _TIMEOUT,
        )
        status, text = response.status_code, " ".join(response.text[:300].split())
        # A gateway answers 404 while the server behind it restarts; MLflow's own has an error code.
        if _is_final(status) and (status != 404 or "error_code" in text):
            raise Refused(f"the server answered {status}: {text}")
        if status != 200 or text.startswith("<"):  # a login page is no receipt
            raise ConnectionError(f"the server answered {status}: {text}")


def _is_final(status: int) -> bool:
    return 400 <= status < 500 and status not in (408, 409, 425, 429)


def _json_number(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)
