"""How lrlog's data is laid out in an MLflow run.

Each series is a metric. Run tags hold the rest: the settings, the schedule, the findings, and an
index from metric keys to the tags of lrlog's series. The index tells those series from the
script's metrics, and restores a tag that MLflow would not accept as a key.

In this package, a "tag" is the name of a series, and a "run tag" is what MLflow calls a tag.
"""

import enum
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lrlog.common.messages import log
from lrlog.points import StoredSettings

# The names of run tags, or how they begin.
NAMESPACE = "lrlog."
SETTINGS = "lrlog.settings."
SCHEDULE = "lrlog.schedule"
FINDING = "lrlog.finding."
STARTED = "lrlog.started"  # Marks a run that lrlog started, and so has to end.


class CurveKind(enum.Enum):
    """Whether a metric holds the rates that were applied, or the planned ones."""

    APPLIED = enum.auto()
    PLANNED = enum.auto()


# A run tag of the index holds a JSON object, from metric keys to tags.
INDEX = {CurveKind.APPLIED: "lrlog.keys.", CurveKind.PLANNED: "lrlog.plan_keys."}
# Up to version 0.3, each series had a run tag to itself, which holds [metric key, tag].
_OLD_INDEX = {CurveKind.APPLIED: "lrlog.series.", CurveKind.PLANNED: "lrlog.plan."}


class MetricRow(NamedTuple):
    """One value of a metric. `timestamp` is in Unix milliseconds."""

    key: str
    value: float
    timestamp: int
    step: int


@dataclass(frozen=True)
class RunContents:
    """What a run holds, apart from the histories of its metrics.

    Attributes:
        run_tags: The run's tags, by name.
        metric_times: For each metric key, the timestamp of the value at its highest step.
        is_running: Whether the run has yet to be ended.
    """

    run_tags: Mapping[str, str] = field(default_factory=dict)
    metric_times: Mapping[str, int] = field(default_factory=dict)
    is_running: bool = False

    @property
    def was_started_by_lrlog(self) -> bool:
        """Whether a sink started the run, as opposed to the script."""
        return STARTED in self.run_tags

    def index(self, kind: CurveKind) -> dict[str, str]:
        """Return the tag behind each metric key that lrlog has used for this kind of curve."""
        index = dict(self._decode(_OLD_INDEX[kind]))
        for part in self._decode(INDEX[kind]):
            index.update(part)
        return index

    def lrlog_keys(self) -> set[str]:
        """Return all the metric keys that lrlog has used."""
        return {key for kind in CurveKind for key in self.index(kind)}

    def settings(self) -> list[StoredSettings]:
        """Return the settings of the loggers that wrote to the run, in the order of writing."""
        return sorted(self._decode(SETTINGS), key=lambda settings: settings["time"])

    def _decode(self, prefix: str) -> list[Any]:
        """Return the JSON values of the run tags whose names begin with `prefix`."""
        values = []
        for name, text in self.run_tags.items():
            if not name.startswith(prefix):
                continue
            try:
                values.append(json.loads(text))
            except ValueError:
                log.warning(
                    "The MLflow run's tag %s is ignored, because it is not valid JSON. It may "
                    "have been edited or cut short. Delete the tag to silence this warning.",
                    name,
                )
        return values
