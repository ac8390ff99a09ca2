"""What the callbacks for Keras, Lightning and the Hugging Face Trainer share."""

import copy
import inspect
import weakref
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from lrlog.analysis.findings import Finding
from lrlog.common.messages import CannotFollow, log, suggesting
from lrlog.delivery.outputs import as_journal
from lrlog.options import Checks, Journal, Options, RateReader
from lrlog.recipes.sources import ScheduleLike
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder
from lrlog.rule import OnChange, UpdateFreq
from lrlog.schedules.lengths import Length
from lrlog.sinks.base import TrainerRuns
from lrlog.sinks.trackers import Sinks, as_sinks

NO_UPDATE = (
    "the optimizer made no update in %s steps. If something else moves the weights, give that to "
    "lrlog.attach, or its rate to an lrlog.Recorder"
)

# By the id of a model: its latest fit while that is open, and then the step at which it ended.
_fits: dict[int, "weakref.ref[Recorder] | int"] = {}


class LoggingCallback:
    """Holds the options, and a recorder for each `fit`."""

    _TRANSIENT: tuple[str, ...] = ("_recorder", "_trainer", "_journal", "_model_id")
    _recorder: Recorder | None = None
    _trainer: TrainerRuns | None = None
    _journal: Any = None

    @suggesting
    def __init__(
        self,
        sinks: Sinks = None,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool = False,
        start_step: int | None = None,
        end_step: int | None = None,
        steps_per_epoch: int | None = None,
        total_steps: int | None = None,
        tag: str | None = None,
        journal: Journal = True,
        schedule: ScheduleLike | None = None,
        relative: bool = False,
        drive_until: Length | None = None,
        plan: bool = False,
        checks: Checks = True,
        extras: Sequence[str] = (),
        rate_reader: RateReader | None = None,
        progress: bool = False,
    ) -> None:
        """Log the rate of each update: by default, wherever the trainer logs.

        The arguments are those of `lrlog.attach`, without `step`. `plan=True` uses the trainer's
        own scheduler. `progress=True` also puts the rate into the trainer's own logs: Keras's
        History, `CSVLogger` and progress bar, Lightning's progress bar, or the Trainer's log.
        """
        self._options = Options.among(locals())
        self._sinks = as_sinks(sinks)
        as_journal(journal)  # a bad one raises here, not when training begins
        super().__init__()

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self._recorder.step if self._recorder else 0

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        return self._recorder.last if self._recorder else {}

    @property
    def journal(self) -> Path | None:
        """The journal's path, once training has begun, if this process writes one."""
        return self._recorder.journal if self._recorder else None

    @property
    def findings(self) -> list[Finding]:
        """What the checks have found in the latest fit; all of it, after `flush`."""
        return self._recorder.findings if self._recorder else []

    def flush(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds (default 30) for the sinks. True if they have it all."""
        return self._recorder.flush(timeout) if self._recorder else True

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        if not self._recorder:
            return True
        if _fits.get(self._model_id) == weakref.ref(self._recorder):
            _fits[self._model_id] = self._recorder.step
        return self._recorder.close(timeout)

    def _begin_fit(
        self,
        model: Any,
        make_adapters: Callable[[Options], tuple[Sequence[Adapter], int | None]],
        reporters: Sequence[Any],
        logs_rate: bool = False,
        writes: bool = True,
        logged_names: Callable[[], Collection[str]] = tuple,
    ) -> Recorder | None:
        """None where the optimizer cannot be followed, and only logging was asked for.

        `make_adapters` gives the run's length too.
        """
        self.close()
        self._recorder = None
        self._journal = self._journal or as_journal(self._options.journal)  # one for all its fits
        options = copy.copy(self._options)
        options.journal = self._journal or False
        try:
            adapters, total_steps = make_adapters(options)
        except Exception as error:
            may_go_on = isinstance(error, CannotFollow) and options.schedule is None
            if not (may_go_on or options.only_watches):
                raise
            log.warning("the learning rate is not logged, and training goes on: %s", error)
            return None
        self._trainer = trainer = self._trainer or TrainerRuns()
        trainer.reporters, trainer.logs_rate, trainer.writes = reporters, logs_rate, writes
        trainer.logged_names = logged_names
        self._recorder = Recorder.for_adapters(adapters, self._sinks, options, trainer, total_steps)
        self._recorder.set_status("failed")  # until the fit says that it has ended
        if id(model) not in _fits:
            weakref.finalize(model, _fits.pop, id(model))
        _fits[id(model)], self._model_id = weakref.ref(self._recorder), id(model)
        return self._recorder

    def _is_silent(self, steps: int, scales_loss: bool) -> bool:
        """Warn if the trainer's first `steps` made no update. Returns whether to ask again."""
        if not self._recorder or self._recorder.has_updates or self._recorder.is_excused:
            return False
        if steps < patience(scales_loss):
            return True
        if not self._recorder.last:
            self._recorder.leave_out(self._options.tag, NO_UPDATE % f"the first {steps}")
        return False

    def _begin_epoch(self, epoch: int) -> None:
        if self._recorder:
            self._recorder.begin_epoch(epoch)

    def _end_epoch(self, may_close_writers: bool = True) -> None:
        """A trainer's callbacks may save a checkpoint next, or close the writer that lrlog uses."""
        if self._recorder:
            self._recorder.end_epoch()
            self._recorder.hand_over()
            if may_close_writers:
                self._recorder.write_local()

    def _end_fit(self) -> None:
        if self._recorder:
            self._recorder.set_status("finished")
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options, and starts its own recorder when it is used."""
        return {name: value for name, value in vars(self).items() if name not in self._TRANSIENT}


def patience(scales_loss: bool) -> int:
    """How many of a trainer's steps may pass without an update. A loss scale skips some."""
    return 50 if scales_loss else 5


def stops_early(callbacks: Sequence[Any]) -> bool:
    """Each trainer has such a callback, and by this name."""
    return any("EarlyStop" in cls.__name__ for it in callbacks for cls in type(it).__mro__)


def steps_so_far(model: Any) -> int | None:
    """The run's step at which the model's latest fit ended, if this process has logged one."""
    fit = _fits.get(id(model))
    if isinstance(fit, weakref.ref):
        return recorder.step if (recorder := fit()) else None
    return fit


def all_callbacks(callback: object) -> list[Any]:
    """The list that the trainer is calling `callback` from, or else an empty one.

    Keras and the Hugging Face Trainer hand a callback nothing that leads to that list, so it is
    taken from the caller's frame. It serves to find trackers; no logged value depends on it.
    """
    frame = inspect.currentframe()
    for _ in range(8):
        if (frame := frame and frame.f_back) is None:
            break
        if "self" in frame.f_code.co_varnames[:1]:
            callbacks = getattr(frame.f_locals.get("self"), "callbacks", None)
            if isinstance(callbacks, list) and any(other is callback for other in callbacks):
                return list(callbacks)
    return []
