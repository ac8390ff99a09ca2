import json
from collections.abc import Collection
from typing import Any

from lrlog.integrations.mlflow.sink import KEY_PREFIX, SERIES_TAG
from lrlog.integrations.mlflow.store import Store
from lrlog.messages import needs_extra
from lrlog.points import Point
from lrlog.tags import DEFAULT_STEM

with needs_extra("mlflow"):
    import mlflow


def read_run(run_id: str, tags: Collection[str] | None) -> list[Point]:
    """In the order of writing: lrlog's series, or any metric that `tags` names."""
    with Store(mlflow.get_tracking_uri()).client() as client:
        run = client.get_run(run_id)
        series = _own_series(run)
        if tags:
            others = {key: key for key in run.data.metrics if key not in series.values()}
            series = {key: tag for key, tag in (others | series).items() if tag in tags}
        metrics = [m for key in series for m in client.get_metric_history(run_id, key)]
    metrics.sort(key=lambda metric: (metric.timestamp, metric.step))
    return [Point(m.step, series[m.key], m.value, m.timestamp / 1000, None) for m in metrics]


def is_key_taken(run_id: str) -> bool:
    """Whether lrlog's series in this run go under a prefix, as a trainer logs the rate too."""
    with Store(mlflow.get_tracking_uri()).client() as client:
        run = client.get_run(run_id)
    if series := _own_series(run):
        return any(
            key.startswith(KEY_PREFIX) != tag.startswith(KEY_PREFIX) for key, tag in series.items()
        )
    return DEFAULT_STEM in run.data.metrics


def _own_series(run: Any) -> dict[str, str]:
    """The tag behind each metric key that lrlog wrote."""
    return dict(json.loads(v) for name, v in run.data.tags.items() if name.startswith(SERIES_TAG))
