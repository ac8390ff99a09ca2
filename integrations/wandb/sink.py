import contextlib
import inspect
import shlex
import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from lrlog.common.arguments import flag
from lrlog.common.messages import suggest
from lrlog.common.packages import loaded, require
from lrlog.integrations import LIGHTNING_LOGGERS
from lrlog.integrations.tensorboard.sink import TensorBoardSink
from lrlog.integrations.wandb import reading, runs
from lrlog.integrations.wandb.layout import SCHEME
from lrlog.integrations.wandb.rows import OwnRows, SharedRows
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Refused, Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

_EXIT_CODES = {"finished": 0, "failed": 1, "killed": 255}

_started: "weakref.WeakSet[Any]" = weakref.WeakSet()  # the runs that some sink started


class WandbSink(Sink, reading.WandbRun):
    """Logs to a W&B run. It also takes the arguments of `Sink`.

    Args:
        run: What `wandb.init` returned. By default it is the active run. If there is none, or
            `init` asks for another, the sink starts one, and ends it at close.
        own_rows: True gives each recorded update a row, which is right if you never pass `step=`
            to `wandb.log`. By default the rate joins your rows.
        **init: Arguments for `wandb.init`.
    """

    is_charted = finishes_alone = True
    batch_size = 500
    transient = ("run", "_rows", "_runs", "_keys", "interval")
    _rows: OwnRows | None = None
    _own_id: str | None = None  # of the last run that it started

    def __init__(
        self,
        run: Any = None,
        *,
        own_rows: bool | None = None,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
        **init: Any,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        known = inspect.signature(require("wandb").init).parameters
        if run is not None and not hasattr(run, "define_metric"):
            raise TypeError(f"run must be what wandb.init returns, got {run!r}; or pass project=")
        for name in init.keys() - known:  # now, since an active run would leave them unread
            hint = suggest(name, [*known, "own_rows", "update_freq", "on_change", "corners"])
            raise TypeError(f"unknown argument {name!r}; {hint}")
        self.run = self._given_run = run
        self._wants_own_rows = own_rows is not None and flag("own_rows", own_rows)
        self._init = init

    def open(self) -> None:
        require("wandb")  # a sink that was unpickled has not
        self._runs: list[Run] = []
        self._keys = SharedKeys()
        self._rows, self._is_ending, self._has_ended = None, False, False
        self.run = self._borrowed(runs.active())
        self._starts = self.run is None
        # On the caller's thread, so that the program can log to the run at once. But only the
        # first update tells whether a sink that is used again goes on, or begins another run.
        self._has_tried = False
        if self._starts and not self._own_id:
            self._try_to_start()

    def begin_run(self, run: Run) -> None:
        self._runs.append(run)
        self._keys.add_logger(run.tag, run.key_prefix)
        if len(self._runs) > 1:  # loggers that share the sink share its run
            return
        if not (self._starts and self.run):
            self.run = self._borrowed(_run_of(run.trainer))
            self._starts = self.run is None
        if self.run is None:
            self._own_id = self._own_id if run.first_step else None
            self._try_to_start()
        self.shares_rows = not self._wants_own_rows
        if self.run is not None:
            self._writer()

    def _borrowed(self, active: Any) -> Any:
        """The run to write to without starting one, if there is one that fits `init`."""
        if self._given_run or active is None:
            return self._given_run
        asked = {key: value for key, value in self._init.items() if value is not None}
        is_other = any(
            key in asked and getattr(active, key) not in ("", None, asked[key])
            for key in ("entity", "project", "id")
        )
        wants_new = asked.get("reinit") == "create_new" or (asked and active in _started)
        return None if is_other or wants_new else active

    def _try_to_start(self) -> None:
        """Training waits for it once at most. `write` tries again, on a thread of its own."""
        if not self._has_tried:
            self._has_tried = True
            with contextlib.suppress(sys.modules["wandb"].errors.CommError):
                self._start()

    def _start(self) -> None:
        init = dict(self._init)
        if self._own_id:
            init = {k: v for k, v in init.items() if k not in ("fork_from", "resume_from")}
            init |= {"id": self._own_id, "resume": "allow"}
        if runs.active() is not None:
            runs.need_version((0, 20), "a second W&B run beside the active one")
            init["reinit"] = "create_new"
        self.run = sys.modules["wandb"].init(**init)
        self._own_id = self.run.id
        _started.add(self.run)

    def _writer(self) -> OwnRows:
        if self._rows is None:
            if self.run is None:
                self._start()
            owns = self._wants_own_rows or self.run.disabled
            # Before the rows are made, so that it comes before any hook of theirs.
            runs.before_finish(self.run, lambda: self._drain(rows))
            self._rows = rows = (OwnRows if owns else SharedRows)(self.run, self._keys)
            self.interval = rows.interval
        return self._rows

    def _drain(self, rows: OwnRows) -> None:
        """The program finishes the run while loggers are still open."""
        if rows is self._rows and not self._is_ending:
            self._is_ending = True
            for run in self._runs:
                run.drain(self)
            self._has_ended = True

    def write(self, points: Sequence[Point]) -> None:
        if self._has_ended:
            raise Refused("the W&B run is finished")
        with runs.refusals():
            self._writer().write(points)

    def write_settings(self, settings: StoredSettings) -> None:
        self._keys.add_logger(settings["tag"], settings["key_prefix"])
        with runs.refusals():
            self._writer().write_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        with runs.refusals():
            self._writer().write_plan(points)

    def write_newest(self, points: Sequence[Point], trainer_logs: bool) -> None:
        if isinstance(self._rows, SharedRows) and not self._has_ended:
            self._rows.write_newest(points)

    def write_held(self, now: bool) -> None:
        if self._rows and not self._has_ended:
            with runs.refusals():
                self._rows.write_held(now, is_last=now and self._is_ending)

    def close(self) -> None:
        self._is_ending = True
        try:
            self.write_held(now=True)
        finally:
            if self._starts and self.run is not None:
                self.run.finish(max((_EXIT_CODES[run.status] for run in self._runs), default=0))

    def earlier_settings(self) -> Iterable[StoredSettings]:
        return reading.settings_in(dict(self.run.summary)) if self.run else ()

    def sync_command(self, journal: str) -> str:
        project = self.run.project if self.run else self._init.get("project")
        return f"lrlog sync {journal} --to {shlex.quote(SCHEME + (project or 'uncategorized'))}"

    @classmethod
    def target(cls, address: str) -> "WandbSink | None":
        project = address.removeprefix(SCHEME)
        return cls(own_rows=True, project=project) if project != address else None

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable[Sink]:
        return [cls(run)] if (run := _run_of(trainer)) else []

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        own = loaded("wandb.sdk.wandb_run wandb.apis.public", "Run")
        return *own, *loaded(LIGHTNING_LOGGERS, "WandbLogger")

    @classmethod
    def through(cls, held: Any) -> Iterable[Sink]:
        if isinstance(held, loaded("wandb.apis.public", "Run")):
            return cls.at(SCHEME + "/".join(held.path))
        return [cls(getattr(held, "experiment", held))]

    @classmethod
    def beside(cls, sinks: Sequence[Sink]) -> Iterable[Sink]:
        """`sync_tensorboard=True` sees only the writers that W&B has patched, and ours is none."""
        is_unseen = any(type(sink) is TensorBoardSink for sink in sinks)
        run = is_unseen and not any(isinstance(sink, cls) for sink in sinks) and runs.active()
        return [cls(run)] if run and run.settings.sync_tensorboard else []


def _run_of(trainer: TrainerRuns) -> Any:
    for logger in trainer.reporters:
        if isinstance(logger, loaded(LIGHTNING_LOGGERS, "WandbLogger")):
            return logger.experiment
    return runs.active()
