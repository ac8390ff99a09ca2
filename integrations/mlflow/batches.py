"""Sends metric values to a run, in calls of a size that suits the store."""

import itertools
import re
import time
from collections import deque
from typing import TYPE_CHECKING

from lrlog.integrations.mlflow.layout import MetricRow
from lrlog.sinks.base import Refused

if TYPE_CHECKING:
    from lrlog.integrations.mlflow.store import Store

# How servers refuse a batch for its size. Azure ML says "over the size limit" and "Limit=250".
_TOO_LARGE = re.compile(r"(?i)size limit|too (large|many)|at most|answered 413")
_STATED_LIMIT = re.compile(r"(?i)limit\W+(\d+)")

# Seconds between two calls. A call holds the GIL, and so delays the current update. The pause lets
# a short update finish, so that the delays of several calls do not add up in one update.
_PAUSE = 0.015


class BatchSender:
    """Splits metric values into calls, and makes the calls smaller if the server asks for that.

    Args:
        store: Where the run is.
        run_id: The run.
        is_training: Whether this process trains, so that the calls must leave time for that.
    """

    def __init__(self, store: "Store", run_id: str, is_training: bool) -> None:
        self._store = store
        self._run_id = run_id
        self._pause = _PAUSE if is_training else 0.0
        self._rows_per_call = store.rows_per_call
        self._next_call_at = 0.0

    def send(self, rows: deque[MetricRow]) -> None:
        """Send all of `rows`, and remove each once it is stored, so that a retry has the rest."""
        while rows:
            batch = list(itertools.islice(rows, self._rows_per_call))
            try:
                self._send_after_pause(batch)
            except Refused as refusal:
                if len(batch) == 1 or not _TOO_LARGE.search(str(refusal)):
                    raise
                self._rows_per_call = _smaller_size(len(batch), str(refusal))
                continue
            for _ in batch:
                rows.popleft()

    def _send_after_pause(self, batch: list[MetricRow]) -> None:
        time.sleep(max(self._next_call_at - time.monotonic(), 0))
        self._store.log_metrics(self._run_id, batch)
        self._next_call_at = time.monotonic() + self._pause


def _smaller_size(refused_size: int, message: str) -> int:
    """Return the limit that the server's message states, or else half of the refused size."""
    stated = _STATED_LIMIT.search(message)
    if stated and 0 < int(stated[1]) < refused_size:
        return int(stated[1])
    return refused_size // 2
