"""Reads an MLflow run: lrlog's series, or any tool's."""

import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lrlog.common import credentials
from lrlog.common.packages import require
from lrlog.integrations.mlflow import keys
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable

if TYPE_CHECKING:
    from typing_extensions import Self

    from lrlog.integrations.mlflow.store import Store

SCHEME = "mlflow:"


class MLflowRun(Readable):
    """The run `run_id`, at the tracking URI that was given or else at MLflow's current one."""

    def __init__(self, run_id: str | None, *, tracking_uri: str | None = None) -> None:
        require("mlflow")
        if run_id is not None and not isinstance(run_id, str):
            raise TypeError(f"run_id must be text such as run.info.run_id, got {type(run_id)}")
        self.run_id, self._given_uri = run_id, tracking_uri and str(tracking_uri)

    @classmethod
    def at(cls, address: str) -> list["Self"]:
        return [cls(address.removeprefix(SCHEME))] if address.startswith(SCHEME) else []

    def read(self, tags: Container[str] | None = None) -> Iterator[Point]:
        if run := self._fetch():
            series = dict(keys.stored(keys.SERIES, run))
            if tags is not None:
                others = {key: key for key in run.data.metrics if key not in series.values()}
                series = {key: tag for key, tag in (others | series).items() if tag in tags}
            yield from self._histories(series)

    def read_settings(self) -> Iterable[StoredSettings]:
        found = keys.stored(keys.SETTINGS, run) if (run := self._fetch()) else []
        return sorted(found, key=lambda settings: settings["time"])

    def read_plan(self) -> Iterable[Point]:
        return self._histories(dict(keys.stored(keys.PLAN, run))) if (run := self._fetch()) else ()

    def _fetch(self) -> Any:
        if self.run_id is None:
            return None
        with self._new_store().client() as client:
            return client.get_run(self.run_id)

    def _histories(self, series: Mapping[str, str]) -> Iterator[Point]:
        with self._new_store().client() as client:
            for tag in sorted(set(series.values())):
                history = [
                    metric
                    for key in series
                    if series[key] == tag
                    for metric in client.get_metric_history(self.run_id, key)
                ]
                for it in sorted(history, key=lambda metric: (metric.timestamp, metric.step)):
                    yield Point(it.step, tag, it.value, it.timestamp / 1e3, None)

    def run_address(self) -> str | None:
        return self.run_id and SCHEME + self.run_id

    def _new_store(self) -> "Store":
        from lrlog.integrations.mlflow.store import Store

        self._uri: str = self._given_uri or sys.modules["mlflow"].get_tracking_uri()
        credentials.remember(self._uri)
        return Store(self._uri)
