"""The sink for W&B: which run it writes to, and when it starts and ends one."""

from __future__ import annotations

import contextlib
import enum
import inspect
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lrlog.common.arguments import flag
from lrlog.common.messages import suggest
from lrlog.common.packages import loaded, require
from lrlog.integrations import LIGHTNING_LOGGERS
from lrlog.integrations.tensorboard.sink import TensorBoardSink, WriterSink
from lrlog.integrations.wandb import _compat, history, layout, runs
from lrlog.integrations.wandb.ending import RunEnding, ending_of
from lrlog.integrations.wandb.reading import WandbRun
from lrlog.integrations.wandb.rows import OwnRows, SharedRows
from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Refused, Run, Sink, TrainerRuns
from lrlog.sinks.keys import SharedKeys

if TYPE_CHECKING:
    import wandb

_EXIT_CODES = {"finished": 0, "failed": 1, "killed": 255}  # W&B gives Ctrl-C the code 255 too.
_OWN_ARGUMENTS = ("own_rows", "update_freq", "on_change", "corners")
_PUBLIC_API = "wandb.apis.public"


class _Phase(enum.Enum):
    """How near a sink's run is to its end."""

    WRITING = enum.auto()
    ENDING = enum.auto()  # The sink is writing its last points, for `close` or the run's `finish`.
    RUN_FINISHED = enum.auto()  # The program has finished the run, and a logger is still open.


@dataclass
class _Session:
    """A sink's state from `open` to `close`.

    Attributes:
        owns_run: Whether the sink starts its run, and so has to end it.
        has_tried_to_start: Whether the training thread has already waited for `wandb.init`.
        loggers: lrlog's `Run` for each logger that has begun to write to the sink.
        keys: Tells which of their tags get the prefix `lrlog/`.
        writer: What writes to the run, once there is one.
        ending: What watches for the end of that run.
        phase: Whether the sink is still writing.
    """

    owns_run: bool
    has_tried_to_start: bool = False
    loggers: list[Run] = field(default_factory=list)
    keys: SharedKeys = field(default_factory=SharedKeys)
    writer: OwnRows | SharedRows | None = None
    ending: RunEnding | None = None
    phase: _Phase = _Phase.WRITING


class WandbSink(Sink, WandbRun):
    """Logs to a W&B run. It also takes the arguments of `Sink`.

    The rate's key is `lrlog/learning_rate`, unless the logger was given a `tag=`.

    Args:
        run: What `wandb.init` returned. By default it is the active run. If there is none, or
            `init` asks for another, the sink starts one, and ends it at close.
        own_rows: True gives each recorded update a row, which is right if you never pass `step=`
            to `wandb.log`. By default the rate joins your rows.
        **init: Arguments for `wandb.init`.
    """

    is_charted = True
    finishes_alone = True
    batch_size = 500
    transient = ("run", "_session", "interval")

    _session: _Session  # Set by `open`.
    _own_id: str | None = None  # The id of the last run that it started. Older pickles lack it.

    def __init__(
        self,
        run: wandb.Run | None = None,
        *,
        own_rows: bool | None = None,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
        **init: Any,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        _check_arguments(run, init)
        self.run = run
        self._given_run = run
        self._wants_own_rows = own_rows is not None and flag("own_rows", own_rows)
        self._init = init

    def open(self) -> None:
        """Take the active run, or start one at once so that the program can log to it too.

        A sink that has started a run before waits for the first update, which tells whether to
        resume that run or to start another.
        """
        require("wandb")  # An unpickled sink has not imported it yet.
        self.run = self._run_to_borrow(runs.active())
        self._session = _Session(owns_run=self.run is None)
        if self.run is None and not self._own_id:
            self._try_to_start()

    def begin_run(self, run: Run) -> None:
        """Choose the W&B run again, because a trainer may have started one since `open`.

        The argument describes a logger. The W&B run is `self.run`.
        """
        session = self._session
        session.keys.add_logger(run.tag, run.key_prefix)
        session.loggers.append(run)
        if len(session.loggers) > 1:  # Loggers that share the sink share its run.
            return
        has_started_run = session.owns_run and self.run is not None
        if not has_started_run:
            self.run = self._run_to_borrow(runs.of_trainer(run.trainer))
            session.owns_run = self.run is None
        if self.run is None:
            if run.first_step == 0:
                self._own_id = None  # Start a new run, and do not resume the last one.
            self._try_to_start()
        self.shares_rows = not self._wants_own_rows
        if self.run is not None:
            self._ensure_writer()

    def write(self, points: Sequence[Point]) -> None:
        """Write the points, after starting the run if an outage has prevented that so far."""
        if self._session.phase is _Phase.RUN_FINISHED:
            raise Refused("the W&B run is finished")
        with runs.refusing_on_lasting_errors():
            self._ensure_writer().write(points)

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the settings. Under `lrlog sync`, nothing else tells the sink which keys to use."""
        self._session.keys.add_logger(settings["tag"], settings["key_prefix"])
        with runs.refusing_on_lasting_errors():
            self._ensure_writer().write_settings(settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Draw the plan in the overview chart."""
        with runs.refusing_on_lasting_errors():
            self._ensure_writer().write_plan(points)

    def write_newest(self, points: Sequence[Point], trainer_logs: bool) -> None:
        """Add the points to the run's pending row."""
        session = self._session
        if isinstance(session.writer, SharedRows) and session.phase is not _Phase.RUN_FINISHED:
            session.writer.write_newest(points)

    def write_held(self, now: bool) -> None:
        """Log the charts that are due."""
        session = self._session
        if session.writer is not None and session.phase is not _Phase.RUN_FINISHED:
            # Even while the sink ends, more points may follow a round in which `now` is False.
            is_last = now and session.phase is _Phase.ENDING
            with runs.refusing_on_lasting_errors():
                session.writer.write_held(now, is_last)

    def close(self) -> None:
        """Log the last charts, and end the run if the sink started it."""
        session = self._session
        if session.phase is _Phase.RUN_FINISHED:
            return
        session.phase = _Phase.ENDING
        try:
            self.write_held(now=True)
            if session.ending is not None:
                session.ending.release_curves()
        finally:
            if session.ending is not None:
                session.ending.remove_sink(self._drain)
            if session.owns_run and self.run is not None:
                exit_codes = [_EXIT_CODES[logger.status] for logger in session.loggers]
                self.run.finish(max(exit_codes, default=0))

    def earlier_settings(self) -> Iterable[StoredSettings]:
        """Take them from the live summary, which is far quicker than reading the run's file."""
        if self.run is None:
            return ()
        return history.settings_in(_compat.summary_entries(self.run, layout.SETTINGS))

    def sync_command(self, journal: str) -> str:
        """Return a command that makes a new run in the same project."""
        project = self.run.project if self.run else self._init.get("project")
        address = layout.SCHEME + (project or "uncategorized")
        return f"lrlog sync {journal} --to {shlex.quote(address)}"

    def conflicts_with(self, other: Sink) -> bool:
        """Rule out writing through a TensorBoard writer that W&B syncs.

        W&B makes a row of each event there, so lrlog's points would renumber the user's rows.
        """
        return isinstance(other, WriterSink) and _run_that_syncs_tensorboard() is not None

    @classmethod
    def target(cls, address: str) -> WandbSink | None:
        """Return a sink that starts a run in the project of `wandb:PROJECT`."""
        if not address.startswith(layout.SCHEME):
            return None
        return cls(own_rows=True, project=address.removeprefix(layout.SCHEME))

    @classmethod
    def active(cls, trainer: TrainerRuns) -> Iterable[Sink]:
        """Return a sink for the trainer's run or the active run, if there is one."""
        run = runs.of_trainer(trainer)
        return [] if run is None else [cls(run)]

    @classmethod
    def held_types(cls) -> tuple[type, ...]:
        """Return the classes of a live run, a run from `wandb.Api`, and Lightning's logger."""
        api_runs = loaded(_PUBLIC_API, "Run")
        return *_compat.run_types(), *api_runs, *loaded(LIGHTNING_LOGGERS, "WandbLogger")

    @classmethod
    def through(cls, held: Any) -> Iterable[Sink]:
        """Return a sink for the run that `held` is, or that it logs to."""
        if isinstance(held, loaded(_PUBLIC_API, "Run")):
            return cls.at(layout.SCHEME + "/".join(held.path))
        return [cls(getattr(held, "experiment", held))]

    @classmethod
    def beside(cls, sinks: Sequence[Sink]) -> Iterable[Sink]:
        """Get the rate to both trackers when W&B syncs TensorBoard.

        lrlog must not write through a writer that W&B syncs (see `conflicts_with`), so TensorBoard
        gets the rate from a separate file, in the writer's subfolder `lrlog`. W&B does not read
        lrlog's event files, so the run gets a `WandbSink`.
        """
        tensorboard_sinks = [sink for sink in sinks if isinstance(sink, TensorBoardSink)]
        run = _run_that_syncs_tensorboard() if tensorboard_sinks else None
        if run is None:
            return []
        added: list[Sink] = [
            TensorBoardSink(f"{sink.log_dir}/lrlog")
            for sink in tensorboard_sinks
            if isinstance(sink, WriterSink)
        ]
        if not any(isinstance(sink, cls) for sink in sinks):
            added.append(cls(run))
        return added

    def _run_to_borrow(self, candidate: wandb.Run | None) -> wandb.Run | None:
        """Return the run that the sink was given, or else `candidate` if it fits the arguments."""
        if self._given_run is not None:
            return self._given_run
        if candidate is not None and runs.fits(candidate, self._init):
            return candidate
        return None

    def _try_to_start(self) -> None:
        """Start the run, but keep training waiting only once. The sink's thread tries again."""
        if not self._session.has_tried_to_start:
            self._session.has_tried_to_start = True
            with contextlib.suppress(require("wandb").errors.CommError):
                self._start()

    def _start(self) -> None:
        self.run = runs.start(self._init, resumed_id=self._own_id)
        self._own_id = self.run.id

    def _ensure_writer(self) -> OwnRows | SharedRows:
        """Return what writes to the run. The first call starts the run if need be."""
        session = self._session
        if session.writer is not None:
            return session.writer
        if self.run is None:
            self._start()
        assert self.run is not None

        writer: OwnRows | SharedRows
        if self._wants_own_rows or self.run.disabled:
            writer = OwnRows(self.run, session.keys)
        else:
            writer = SharedRows(self.run, session.keys)
        session.ending = ending_of(self.run)
        session.ending.add_sink(self._drain, writer if isinstance(writer, SharedRows) else None)
        session.writer = writer
        self.interval = writer.interval
        return writer

    def _drain(self) -> None:
        """Deliver all points so far, because the program is finishing the run before `close`."""
        session = self._session
        if session.phase is _Phase.WRITING:
            session.phase = _Phase.ENDING
            for logger in session.loggers:
                logger.drain(self)
            session.phase = _Phase.RUN_FINISHED


def _check_arguments(run: object, init_arguments: Iterable[str]) -> None:
    """Reject a wrong argument now, since `wandb.init` never sees it if a run is active."""
    known = inspect.signature(require("wandb").init).parameters
    if run is not None and not hasattr(run, "define_metric"):
        raise TypeError(
            f"run must be what wandb.init returns, but it is {run!r}. To have the sink start a "
            "run, pass project= instead."
        )
    for name in init_arguments:
        if name not in known:
            hint = suggest(name, [*known, *_OWN_ARGUMENTS])
            raise TypeError(f"Neither WandbSink nor wandb.init has an argument {name!r}. {hint}")


def _run_that_syncs_tensorboard() -> wandb.Run | None:
    run = runs.active()
    return run if run is not None and runs.syncs_tensorboard(run) else None
