"""Reads an MLflow run: lrlog's series, or any other tool's."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from lrlog.common import credentials
from lrlog.common.packages import require
from lrlog.integrations.mlflow import script_runs
from lrlog.integrations.mlflow.layout import CurveKind, RunContents
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable

if TYPE_CHECKING:
    from typing_extensions import Self

    from lrlog.integrations.mlflow.store import Store

SCHEME = "mlflow:"


class MLflowRun(Readable):
    """An MLflow run that can be read.

    Args:
        run_id: The run. With None there is nothing to read yet.
        tracking_uri: Where the run is. By default, MLflow's current tracking URI.
    """

    def __init__(self, run_id: str | None, *, tracking_uri: str | None = None) -> None:
        require("mlflow")
        if run_id is not None and not isinstance(run_id, str):
            raise TypeError(
                f"run_id must be text, but got {type(run_id).__name__}. For a run that "
                "mlflow.start_run returned, pass run.info.run_id."
            )
        self.run_id = run_id
        self._given_uri = str(tracking_uri) if tracking_uri else None

    @classmethod
    def at(cls, address: str) -> list["Self"]:
        """Return the run that an address of the form `mlflow:<run id>` names."""
        if not address.startswith(SCHEME):
            return []
        return [cls(address.removeprefix(SCHEME))]

    def run_address(self) -> str | None:
        """Return `mlflow:<run id>`, once there is a run."""
        return SCHEME + self.run_id if self.run_id else None

    def read(self, tags: Container[str] | None = None) -> Iterator[Point]:
        """Yield lrlog's series, and any other tool's that `tags` names and lrlog lacks."""
        contents = self._fetch_contents()
        tags_by_key = contents.index(CurveKind.APPLIED)
        if tags is not None:
            lrlog_tags = set(tags_by_key.values())
            # The tag of another tool's metric is its key.
            other_metrics = {key: key for key in contents.metric_times if key not in lrlog_tags}
            candidates = other_metrics | tags_by_key
            tags_by_key = {key: tag for key, tag in candidates.items() if tag in tags}
        yield from self._read_metrics(tags_by_key)

    def read_settings(self) -> Iterable[StoredSettings]:
        """Read the settings from the run's tags."""
        return self._fetch_contents().settings()

    def read_plan(self) -> Iterable[Point]:
        """Read the metrics that hold the plan."""
        return self._read_metrics(self._fetch_contents().index(CurveKind.PLANNED))

    def _fetch_contents(self) -> RunContents:
        if self.run_id is None:
            return RunContents()
        return self._new_store().get_run(self.run_id)

    def _read_metrics(self, tags_by_key: Mapping[str, str]) -> Iterator[Point]:
        """Yield the points of each series in the order of writing.

        A series has several keys if it was resumed under another one, as with or without the
        prefix `lrlog/`.
        """
        if self.run_id is None:
            return
        keys_by_tag = defaultdict(list)
        for key, tag in tags_by_key.items():
            keys_by_tag[tag].append(key)
        store = self._new_store()
        for tag, keys in sorted(keys_by_tag.items()):
            rows = [row for key in keys for row in store.get_history(self.run_id, key)]
            rows.sort(key=lambda row: (row.timestamp, row.step))
            for row in rows:
                yield Point(row.step, tag, row.value, row.timestamp / 1000, None)

    def _new_store(self) -> "Store":
        # That module imports MLflow, and this one is loaded even where MLflow is not installed.
        from lrlog.integrations.mlflow.server import store_at

        uri = self._given_uri or script_runs.current_tracking_uri()
        credentials.remember(uri)
        return store_at(uri)
