"""Writes points, plans and settings to one MLflow run."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lrlog.analysis.settings import Settings
from lrlog.common.messages import Warnings
from lrlog.common.tags import is_rate
from lrlog.integrations.mlflow.batches import BatchSender
from lrlog.integrations.mlflow.keys import KeyChooser
from lrlog.integrations.mlflow.layout import CurveKind, MetricRow, RunContents
from lrlog.integrations.mlflow.run_tags import RunTags
from lrlog.integrations.mlflow.services import Backend, room_for_lrlog
from lrlog.points import Point, StoredSettings
from lrlog.sinks.base import Refused
from lrlog.sinks.keys import SharedKeys

if TYPE_CHECKING:
    from lrlog.integrations.mlflow.store import Store

_PLAN_PREFIX = "plan/"


@dataclass
class _Metric:
    """The metric that holds one curve.

    Attributes:
        key: The metric's key.
        timestamp: The time of its latest value, in Unix milliseconds.
        stored_rows: The values that it is known to hold from before, which are not sent again.
        step: The step of its latest value. That is unknown at first, and infinity makes the first
            point count as one that goes back.
    """

    key: str
    timestamp: int
    stored_rows: set[MetricRow]
    step: float = math.inf

    def next_row(self, point: Point) -> MetricRow:
        """Return the row for the curve's next point.

        Readers sort a metric's values by time and then by step, to get the order of writing. So
        the time never goes back, whatever the clock does, and it advances if the step does not.
        """
        goes_back = point.step <= self.step
        earliest = self.timestamp + 1 if goes_back else self.timestamp
        self.timestamp = max(round(point.wall_time * 1000), earliest)
        self.step = point.step
        return MetricRow(self.key, point.value, self.timestamp, point.step)


@dataclass(frozen=True)
class _Delivery:
    """The points of one call to the sink, and those of their rows that are not yet stored."""

    points: list[Point]
    unsent_rows: deque[MetricRow]


class RunWriter:
    """Writes to a run that exists. A call that has failed may be repeated, and then goes on.

    Args:
        store: Where the run is.
        run_id: The run.
        contents: What the run held before.
        shared_keys: The keys for a run that the script logs to as well.
        is_shared: Whether this is such a run.
        is_training: Whether the points are new. If not, they come from `lrlog sync`.

    Attributes:
        earlier_settings: The settings that the run held before.
    """

    def __init__(
        self,
        store: "Store",
        run_id: str,
        contents: RunContents,
        shared_keys: SharedKeys,
        *,
        is_shared: bool,
        is_training: bool,
    ) -> None:
        self.earlier_settings = contents.settings()
        self._store = store
        self._run_id = run_id
        self._shared_keys = shared_keys
        self._is_shared = is_shared
        # The keys whose stored values must not be sent again. Only a journal can repeat values.
        self._keys_to_compare = set() if is_training else set(contents.metric_times)
        self._run_tags = RunTags(contents, store.limits)
        self._sender = BatchSender(store, run_id, is_training)
        self._key_chooser = KeyChooser(
            contents.metric_times,
            is_file_store=store.backend is Backend.FILES,
            can_nest_keys=lambda: store.can_nest_keys(run_id),
        )
        self._used_keys = contents.lrlog_keys()
        used_by_others = len(contents.metric_times.keys() - self._used_keys)
        self._max_keys = room_for_lrlog(store.limits.metric_keys, used_by_others, is_shared)
        # By kind and tag. None stands for a curve that the run has no room for.
        self._metrics: dict[tuple[CurveKind, str], _Metric | None] = {}
        self._unfinished: dict[CurveKind, _Delivery] = {}
        self._points_written = 0
        self._warnings = Warnings()
        if is_training:
            # All new times must follow the stored ones, even if this machine's clock is behind.
            self._earliest_ms = self._newest_time_in(contents)
        else:
            self._earliest_ms = 0  # A journal's points keep their times.
            # `lrlog sync` skips the settings that the run has, but the keys depend on them.
            for settings in self.earlier_settings:
                self._learn_key_prefix(settings)

    def write_points(self, points: Sequence[Point]) -> None:
        """Store the rates that were applied."""
        limits = self._store.limits
        if self._points_written + len(points) > limits.metric_steps / 2:
            raise Refused(
                f"{limits.service} allows a run {limits.metric_steps:,} metric steps, and lrlog "
                'leaves half of them to your script. To log fewer points, pass on_change="shape".'
            )
        self._write_curves(CurveKind.APPLIED, points)
        self._points_written += len(points)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Store the planned rates, unless they would take the keys that the real ones need."""
        tags = {point.tag for point in points}
        new_tags = {tag for tag in tags if (CurveKind.PLANNED, tag) not in self._metrics}
        # Each planned curve needs a key now, and the applied curve of its tag will need another.
        names = {self._name_of(kind, tag) for kind in CurveKind for tag in new_tags}
        if len(self._used_keys | names) > self._max_keys:
            self._warn_of_key_limit(CurveKind.PLANNED, "The planned curves")
            return
        self._write_curves(CurveKind.PLANNED, points)

    def add_settings(self, settings: StoredSettings) -> None:
        """Keep a logger's settings, to be sent with the next run tags."""
        self._learn_key_prefix(settings)
        # Readers sort the settings by time, so these must follow the stored ones on any clock.
        time = max(settings["time"], (self._earliest_ms + 1) / 1000)
        self._run_tags.add_settings({**settings, "time": time})

    def send_run_tags(self) -> None:
        """Send the run tags that are waiting, if there are any."""
        if self._run_tags.unsent:
            self._store.set_run_tags(self._run_id, self._run_tags.unsent)
            self._run_tags.unsent.clear()

    def _write_curves(self, kind: CurveKind, points: Sequence[Point]) -> None:
        """Send the points, or only their unsent rows if this is a retry of the last call."""
        delivery = self._unfinished.get(kind)
        if delivery is None or delivery.points != list(points):
            self._add_metrics(kind, points)
            delivery = _Delivery(list(points), self._rows_for(kind, points))
            self._unfinished[kind] = delivery
        self.send_run_tags()
        self._sender.send(delivery.unsent_rows)
        del self._unfinished[kind]

    def _rows_for(self, kind: CurveKind, points: Sequence[Point]) -> deque[MetricRow]:
        rows: deque[MetricRow] = deque()
        for point in points:
            if metric := self._metrics[kind, point.tag]:
                row = metric.next_row(point)
                if row not in metric.stored_rows:
                    rows.append(row)
        return rows

    def _stored_rows(self, key: str) -> set[MetricRow]:
        """Fetch the values that `lrlog sync` must not repeat. A file store would keep both."""
        if key not in self._keys_to_compare:
            return set()
        return set(self._store.get_history(self._run_id, key))

    def _add_metrics(self, kind: CurveKind, points: Sequence[Point]) -> None:
        """Give each new series among `points` a metric, as long as the run has room for one."""
        tags = dict.fromkeys(point.tag for point in points)
        new_tags = [tag for tag in tags if (kind, tag) not in self._metrics]
        # Rates get their keys before extras do, and `a` before `a/b`.
        for tag in sorted(new_tags, key=lambda tag: (not is_rate(tag), tag.count("/"))):
            key = self._key_chooser.key_for(self._name_of(kind, tag))
            if key not in self._used_keys and len(self._used_keys) >= self._max_keys:
                self._metrics[kind, tag] = None
                self._warn_of_key_limit(kind, f"The series {tag!r} and any further ones")
                continue
            self._metrics[kind, tag] = _Metric(key, self._earliest_ms, self._stored_rows(key))
            self._used_keys.add(key)
            self._key_chooser.add(key)
            self._run_tags.add_to_index(kind, key, tag)

    def _name_of(self, kind: CurveKind, tag: str) -> str:
        """Return the key that a curve should have, before MLflow's rules for keys apply."""
        if kind is CurveKind.PLANNED:
            return _PLAN_PREFIX + tag
        return self._shared_keys.key_of(tag) if self._is_shared else tag

    def _learn_key_prefix(self, settings: StoredSettings) -> None:
        self._shared_keys.add_logger(settings["tag"], Settings.from_dict(settings).key_prefix)

    def _newest_time_in(self, contents: RunContents) -> int:
        """Return the latest time, in milliseconds, that an earlier logger left in the run."""
        times = [contents.metric_times.get(key, 0) for key in self._used_keys]
        times += [math.ceil(settings["time"] * 1000) for settings in self.earlier_settings]
        return max(times, default=0)

    def _warn_of_key_limit(self, kind: CurveKind, left_out: str) -> None:
        limits = self._store.limits
        share = ", of which lrlog leaves at least half to your script" if self._is_shared else ""
        self._warnings.once(
            "%s are left out of the MLflow run, because %s allows a run %d metric names%s. The "
            "series that fit are still logged, and other sinks get them all. To see them all in "
            "a chart, add a sink such as lrlog.TensorBoardSink.",
            left_out,
            limits.service,
            limits.metric_keys,
            share,
            about=kind,
        )
