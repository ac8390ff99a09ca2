import json
import math
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lrlog.analysis.findings import messages_in
from lrlog.analysis.settings import Settings
from lrlog.common import credentials
from lrlog.common.packages import loaded
from lrlog.common.tags import digest
from lrlog.integrations import LIGHTNING_LOGGERS
from lrlog.integrations.mlflow import keys
from lrlog.integrations.mlflow.reading import SCHEME, MLflowRun
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Refused, Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

_DATABRICKS_SHARE = 500_000  # half of the metric steps that Databricks allows a run


class MLflowSink(Sink, MLflowRun):
    """Logs metrics to an MLflow run. It also takes the arguments of `Sink`.

    Args:
        run_id: The run. By default it is the active one, the trainer's, or `MLFLOW_RUN_ID`. With
            none of these, the sink starts a run in the current experiment and ends it at close.
            From the first write on, the attribute `run_id` names it.
        tracking_uri: By default, MLflow's current one.
    """

    is_charted = True
    batch_size = 1000  # MLflow's limit
    interval = 5.0  # each call has a fixed cost of some 10 ms, under the GIL
    transient = ("_store", "_runs", "_shared_keys")

    def __init__(
        self,
        run_id: str | None = None,
        *,
        tracking_uri: str | None = None,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        MLflowRun.__init__(self, run_id, tracking_uri=tracking_uri)
        self._given_run_id = run_id
        self._own_run_id: str | None = None

    def open(self) -> None:
        self._runs: list[Run] = []
        self._shared_keys = SharedKeys()
        self._choose_run(TrainerRuns())

    def begin_run(self, run: Run) -> None:
        self._runs.append(run)
        self._shared_keys.add_logger(run.tag, run.key_prefix)
        if len(self._runs) > 1:  # loggers that share the sink share its run
            return
        if not run.first_step:
            self._own_run_id = None
        self._choose_run(run.trainer)

    def _choose_run(self, trainer: TrainerRuns) -> None:
        """The active run is per thread, so this is no work for the sink's own."""
        from lrlog.integrations.mlflow.store import chosen_experiment

        self._store = self._new_store()
        trainers = (run_id for run_id, uri in _trainers_runs(trainer) if uri == self._uri)
        self.run_id = (
            self._given_run_id
            or _active_run_id(self._uri)
            or next(trainers, None)
            or os.environ.get("MLFLOW_RUN_ID")
            or self._own_run_id
        )
        self._experiment_id = chosen_experiment()
        self._keys: dict[tuple[str, str], str] = {}
        self._run_tags: dict[str, str] = {}  # not yet sent; they wait to share a call
        self._latest: dict[str, tuple[int, float]] = {}  # each key's latest time and step
        self._newest = 0  # the latest time that an earlier logger has left in the run
        self._earlier: list[StoredSettings] = []
        self._is_running = False
        self._is_caught_up = self.run_id is None
        self._is_shared = self.run_id not in (None, self._own_run_id)
        self._points = 0

    def _running(self) -> str:
        """The run's id. One of the sink's own is started, or taken up again."""
        if self.run_id is None:
            self.run_id = self._own_run_id = self._store.create_run(self._experiment_id)
        elif not self._is_running and self.run_id == self._own_run_id:
            self._store.set_status(self.run_id, "RUNNING")
        self._is_running = True
        if not self._is_caught_up:
            self._catch_up(self._store.get_run(self.run_id))
        return self.run_id

    def _catch_up(self, run: Any) -> None:
        """A resume may be on a machine whose clock is behind."""
        self._is_caught_up = True
        if run:
            self._earlier = keys.stored(keys.SETTINGS, run)
            self._is_shared = self._is_shared and keys.STARTED not in run.data.tags
            if not self._runs:  # `lrlog sync` sends neither these settings nor later times.
                for stored in sorted(self._earlier, key=lambda stored: stored["time"]):
                    self._add_logger(stored)
                return
            ours = {key for kind in (keys.SERIES, keys.PLAN) for key, _ in keys.stored(kind, run)}
            times = [it.timestamp for it in run.data.to_proto().metrics if it.key in ours]
            times += [math.ceil(settings["time"] * 1000) for settings in self._earlier]
            self._newest = max(times, default=0)

    def _add_logger(self, stored: StoredSettings) -> None:
        settings = Settings.from_dict(stored)
        self._shared_keys.add_logger(stored["tag"], settings.key_prefix)

    def earlier_settings(self) -> Iterable[StoredSettings]:
        self._running()
        return self._earlier

    def write(self, points: Sequence[Point]) -> None:
        self._running()  # a run that cannot be had is the first thing to tell
        if self._store.is_databricks and self._points + len(points) > _DATABRICKS_SHARE:
            raise Refused(
                "Databricks allows a run 1,000,000 metric steps, and the rest are left for yours; "
                'to log fewer, pass on_change="shape"'
            )
        self._log(keys.SERIES, "", points)
        self._points += len(points)

    def write_settings(self, settings: StoredSettings) -> None:
        self._running()
        self._add_logger(settings)
        settings = {**settings, "time": max(settings["time"], (self._newest + 1) / 1000)}
        tags = {f"{keys.SETTINGS}{digest(settings['tag'])}.{settings['first_step']}": settings}
        if "schedule" in settings:
            tags[keys.SCHEDULE] = settings["schedule"]
        self._run_tags |= {name: json.dumps(it) for name, it in tags.items()}
        self._run_tags |= {keys.FINDING + code: it for code, it in messages_in(settings).items()}

    def write_plan(self, points: Sequence[Point]) -> None:
        for start in range(0, len(points), self.batch_size):
            self._log(keys.PLAN, keys.PLAN_PREFIX, points[start : start + self.batch_size])

    def write_held(self, now: bool) -> None:
        if self._run_tags:
            self._store.set_tags(self._running(), self._run_tags)
            self._run_tags = {}

    def _log(self, kind: str, prefix: str, points: Sequence[Point]) -> None:
        self._running()
        for tag in sorted({point.tag for point in points if (kind, point.tag) not in self._keys}):
            is_shared = self._is_shared and kind == keys.SERIES
            name = self._shared_keys.key_of(tag) if is_shared else prefix + tag
            key = keys.key_of(name, self._store.is_in_files)
            if keys.is_nested(key, self._keys.values()) and self._store.hides_files(
                self._running()
            ):
                key = keys.flat_key_of(name)
            self._keys[kind, tag] = key
            self._run_tags |= keys.index_of(kind, {tag: key})
        self.write_held(now=True)
        # Times alone tell MLflow's readers the order of writing, so they must never go back.
        rows, latest = [], dict(self._latest)
        for step, tag, value, wall_time, _ in points:
            time, last_step = latest.get(key := self._keys[kind, tag], (self._newest, math.inf))
            time = max(round(wall_time * 1000), time + (step <= last_step))
            latest[key] = time, step
            rows.append((key, value, time, step))
        self._store.log_metrics(self._running(), rows)
        self._latest = latest

    def close(self) -> None:
        if self._is_running and self.run_id and self.run_id == self._own_run_id:
            ends = (run.status for run in self._runs if run.status != "finished")
            self._store.set_status(self.run_id, next(ends, "finished").upper())

    def sync_command(self, journal: str) -> str:
        target = shlex.quote(self.run_address() or f"{SCHEME}new")
        uri = shlex.quote(self._uri)
        if credentials.has_secret(self._uri):  # the shell says so, if the variable is not set
            uri = '"${MLFLOW_TRACKING_URI:?set it to the address with your login}"'
        return f"MLFLOW_TRACKING_URI={uri} lrlog sync {journal} --to {target}"

    @classmethod
    def target(cls, address: str) -> "MLflowSink | None":
        if address == f"{SCHEME}new":
            return cls()
        for sink in cls.at(address):
            run = sink._fetch()
            if keys.STARTED in run.data.tags and run.info.status == "RUNNING":
                sink._own_run_id = sink.run_id  # its logger could not end it
            return sink
        return None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable[Sink]:
        if runs := list(_trainers_runs(trainer)):
            return [cls(run_id, tracking_uri=uri) for run_id, uri in runs]
        if not hasattr(sys.modules.get("mlflow"), "active_run"):  # the program does not use it
            return []
        run_id = _active_run_id(None) or os.environ.get("MLFLOW_RUN_ID")
        return [cls(run_id)] if run_id else []

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        return *loaded(LIGHTNING_LOGGERS, "MLFlowLogger"), *loaded("mlflow.entities", "Run")

    @classmethod
    def through(cls, held: Any) -> Iterable[Sink]:
        if hasattr(held, "info"):
            return [cls(held.info.run_id)]
        return cls.active(TrainerRuns([held]))

    def __repr__(self) -> str:
        return f"MLflowSink({self.run_id!r})" if self.run_id else "MLflowSink()"


def _active_run_id(uri: str | None) -> str | None:
    mlflow = sys.modules["mlflow"]
    run = mlflow.active_run()
    return run.info.run_id if run and uri in (None, mlflow.get_tracking_uri()) else None


def _trainers_runs(trainer: TrainerRuns) -> Iterator[tuple[str, str]]:
    """The id and tracking URI of each run that Lightning has. Those are never the active one."""
    for logger in trainer.reporters:
        if isinstance(logger, loaded(LIGHTNING_LOGGERS, "MLFlowLogger")):
            yield logger.run_id, logger.experiment.tracking_uri
