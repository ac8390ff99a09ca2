"""The sink that logs to MLflow. It chooses the run, and starts and ends one where it must."""

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lrlog.common import credentials
from lrlog.common.packages import loaded
from lrlog.integrations.mlflow import _compat, script_runs
from lrlog.integrations.mlflow.layout import RunContents
from lrlog.integrations.mlflow.reading import SCHEME, MLflowRun
from lrlog.integrations.mlflow.services import Backend
from lrlog.integrations.mlflow.writing import RunWriter
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Refused, Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

if TYPE_CHECKING:
    from lrlog.integrations.mlflow.store import Store

_NEW_RUN = f"{SCHEME}new"


class MLflowSink(Sink, MLflowRun):
    """Logs metrics to an MLflow run. It also takes the arguments of `Sink`.

    In a run that lrlog started, the rate's key is `learning_rate`. In any other run it is
    `lrlog/learning_rate`, so that the script can log `learning_rate` too. A logger's `tag=` is
    used exactly as it is given.

    Args:
        run_id: The run. By default it is the active one, the trainer's, or `MLFLOW_RUN_ID`. With
            none of these, the sink starts a run in the current experiment and ends it at close.
            From the first write on, the attribute `run_id` names the run.
        tracking_uri: Where the run is. By default, MLflow's current tracking URI.
    """

    is_charted = True
    interval = 5.0  # Each call has a fixed cost of several milliseconds, under the GIL.
    transient = ("_store", "_writer", "_logger_runs", "_shared_keys", "_must_end_run")

    # `open` sets these, because an unpickled sink does not have them.
    _store: "Store"
    _writer: RunWriter | None  # None until the first write to the chosen run.
    _logger_runs: list[Run]
    _shared_keys: SharedKeys
    _experiment_id: str | None
    _must_end_run = False  # Whether `run_id` is a run that lrlog started, and is still running.

    _wants_new_run = False  # True for `mlflow:new`, which must not join `MLFLOW_RUN_ID`.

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
        self._own_run_id: str | None = None  # The run that the sink started.

    def open(self) -> None:
        """Choose a run without calling the store. `begin_run` may still choose another."""
        self._logger_runs = []
        self._shared_keys = SharedKeys()
        self._choose_run(TrainerRuns())
        if self._store.backend is Backend.DATABASE:
            _compat.import_database_store()

    def begin_run(self, run: Run) -> None:
        """Choose the run again, since the script may have started one after `open`."""
        self._shared_keys.add_logger(run.tag, run.key_prefix)
        self._logger_runs.append(run)
        if len(self._logger_runs) > 1:  # Loggers that share the sink share its run.
            return
        if run.first_step == 0:  # Only a resume continues the run that the sink started.
            self._own_run_id = None
        self._choose_run(run.trainer)

    def earlier_settings(self) -> Iterable[StoredSettings]:
        """Return the settings that the run held when the sink joined it."""
        return self._joined_run().earlier_settings

    def write(self, points: Sequence[Point]) -> None:
        """Log the points as metrics."""
        self._joined_run().write_points(points)

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the settings as run tags, which are sent by the end of the round."""
        self._joined_run().add_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Log the plan as metrics whose keys begin with `plan/`."""
        self._joined_run().write_plan(points)

    def write_held(self, now: bool) -> None:
        """Send any run tags that are still waiting, as they are after a round without points."""
        if self._writer:
            self._writer.send_run_tags()

    def close(self) -> None:
        """End the run if lrlog started it, with the status that training ended in."""
        if not self._must_end_run or self.run_id is None:
            return
        failures = [run.status for run in self._logger_runs if run.status != "finished"]
        status = failures[0] if failures else "finished"
        self._store.end_run(self.run_id, status.upper())
        self._must_end_run = False

    def _choose_run(self, trainer: TrainerRuns) -> None:
        """Note the script's current tracking URI, experiment and run, on the script's thread."""
        self._store = self._new_store()
        self._experiment_id = script_runs.current_experiment_id()
        self._writer = None
        run_id = self._given_run_id
        if not run_id and not self._wants_new_run:
            run_id = script_runs.script_run_id(self._store.uri, trainer.reporters)
        self.run_id = run_id or self._own_run_id
        if not self._is_own_run:
            self._must_end_run = False

    @property
    def _is_own_run(self) -> bool:
        """Whether the chosen run exists, and this sink has started or adopted it."""
        return self.run_id is not None and self.run_id == self._own_run_id

    def _joined_run(self) -> RunWriter:
        """Return the writer for the chosen run. The first call starts that run or looks at it."""
        if self._writer:
            return self._writer
        if self.run_id is None:
            self._own_run_id = self._store.create_run(self._experiment_id)
            self.run_id = self._own_run_id
            self._must_end_run = True
            contents = RunContents()
        else:
            contents = self._contents_if_readable(self.run_id)
        was_ended_by_earlier_close = self._is_own_run and not self._must_end_run
        if was_ended_by_earlier_close:
            self._store.reopen_run(self.run_id)
            self._must_end_run = True
        self._writer = RunWriter(
            self._store,
            self.run_id,
            contents,
            self._shared_keys,
            is_shared=not self._is_own_run and not contents.was_started_by_lrlog,
            is_training=bool(self._logger_runs),
        )
        return self._writer

    def _contents_if_readable(self, run_id: str) -> RunContents:
        """Return what the run holds, or no contents if the store refuses to show it.

        The user may still be allowed to write. If not, the first write reports the reason.
        """
        try:
            return self._store.get_run(run_id)
        except Refused:
            return RunContents()

    def sync_command(self, journal: str) -> str:
        """Return the command with the tracking URI, unless that would show a password."""
        target = shlex.quote(self.run_address() or _NEW_RUN)
        if credentials.has_secret(self._store.uri):
            # If the variable is not set, the shell stops with the text after the question mark.
            uri = '"${MLFLOW_TRACKING_URI:?set it to the address with your login}"'
        else:
            uri = shlex.quote(self._store.uri)
        return f"MLFLOW_TRACKING_URI={uri} lrlog sync {journal} --to {target}"

    @classmethod
    def target(cls, address: str) -> "MLflowSink | None":
        """Return the sink for `mlflow:new` or `mlflow:<run id>`."""
        if address == _NEW_RUN:
            sink = cls()
            sink._wants_new_run = True
            return sink
        if not address.startswith(SCHEME):
            return None
        sink = cls(address.removeprefix(SCHEME))
        sink._adopt_abandoned_run()
        return sink

    def _adopt_abandoned_run(self) -> None:
        """Take over a run that lrlog started and could not end, so that `close` ends it."""
        contents = self._fetch_contents()
        if contents.was_started_by_lrlog and contents.is_running:
            self._own_run_id = self.run_id
            self._must_end_run = True

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable[Sink]:
        """Return sinks for the runs of Lightning's loggers, or else for the script's run."""
        if runs := script_runs.lightning_runs(trainer.reporters):
            return [cls(run.run_id, tracking_uri=run.tracking_uri) for run in runs]
        if not script_runs.uses_mlflow():
            return []
        run_id = script_runs.script_run_id()
        return [cls(run_id)] if run_id else []

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return Lightning's `MLFlowLogger` and MLflow's `Run`."""
        return *script_runs.lightning_logger_types(), *loaded("mlflow.entities", "Run")

    @classmethod
    def through(cls, held: Any) -> Iterable[Sink]:
        """Return the sink for an MLflow run, or for the run of a Lightning logger."""
        if isinstance(held, loaded("mlflow.entities", "Run")):
            return [cls(held.info.run_id)]
        return cls.active(TrainerRuns([held]))

    def __repr__(self) -> str:
        return f"MLflowSink({self.run_id!r})" if self.run_id else "MLflowSink()"
