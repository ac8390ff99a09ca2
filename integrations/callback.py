"""What the callbacks for Keras, Lightning and the Hugging Face Trainer share."""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lrlog.analysis.findings import Finding
from lrlog.common.guard import ErrorsReachUser, Guard
from lrlog.common.messages import CannotFollow, log, suggesting
from lrlog.options import Checks, Journal, Options, RateReader
from lrlog.recipes.sources import ScheduleLike
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder
from lrlog.rule import OnChange, UpdateFreq
from lrlog.schedules.lengths import Length
from lrlog.sinks.base import TrainerRuns
from lrlog.sinks.journal import JournalSink, as_journal
from lrlog.sinks.trackers import Sinks, as_sinks

# How many of a trainer's steps may pass without an update before lrlog says so. A loss scale
# starts at 2**16 and halves at each skipped update, so it may rightly skip a few dozen.
_PATIENCE = 5
_PATIENCE_WITH_LOSS_SCALE = 50

_NO_UPDATE = (
    "the optimizer made no update in the {which} {steps} steps. If something else moves the "
    "weights, give that to lrlog.attach, or its rate to an lrlog.Recorder"
)

# For the id of each model that has been logged: its open recorder, or the step at which that ended.
_latest_fits: dict[int, weakref.ref[Recorder] | int] = {}


class FitAdapters(NamedTuple):
    """The adapters for one fit, and its length in updates if that is known."""

    adapters: Sequence[Adapter]
    total_steps: int | None


class LoggingCallback:
    """Holds a logger's options, and starts a recorder for each `fit`.

    Attributes:
        recorder_class: The class of those recorders.
    """

    recorder_class: type[Recorder] = Recorder

    # A copy or a pickle leaves these attributes out, and so has the defaults below.
    _TRANSIENT: tuple[str, ...] = ("_recorder", "_runs", "_guard", "_journal", "_model_id")
    _recorder: Recorder | None = None
    _journal: JournalSink | None = None
    _model_id: int | None = None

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
        as_journal(journal)  # A bad path should raise now, and not when training begins.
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
        """What the checks have found in the latest fit. After `flush`, that is up to date."""
        return self._recorder.findings if self._recorder else []

    def flush(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds, by default 30, and return whether the sinks have it all."""
        return self._recorder.flush(timeout) if self._recorder else True

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        if not self._recorder:
            return True
        # Leave the model's entry alone if another callback has begun a later fit of it.
        if self._model_id and _latest_fits.get(self._model_id) == weakref.ref(self._recorder):
            _latest_fits[self._model_id] = self._recorder.step
        return self._recorder.close(timeout)

    def for_next_fit(self) -> "LoggingCallback":
        """Return a copy that goes on in the same journal, and that holds no model or trainer."""
        successor = copy.copy(self)
        vars(successor)["_journal"] = self._journal
        return successor

    def extend_tag(self, suffix: str) -> None:
        """Lengthen the tag before the first fit. Unlike `tag=`, this keeps the prefix `lrlog/`."""
        self._options.tag += suffix

    def __getstate__(self) -> dict[str, Any]:
        """Return the options only. A copy starts its own recorder when it is used."""
        return {name: value for name, value in vars(self).items() if name not in self._TRANSIENT}

    @functools.cached_property
    def _runs(self) -> TrainerRuns:
        """What is known of the trainer's trackers, which is kept from fit to fit."""
        return TrainerRuns()

    @functools.cached_property
    def _guard(self) -> Guard:
        """The guard for each hook."""
        return self.recorder_class.new_guard(self._runs.warnings)

    @property
    def _rate_guard(self) -> Guard:
        """The guard for the hooks without which `schedule=` would not be applied."""
        return self._guard if self._options.schedule is None else ErrorsReachUser()

    def _begin_fit(
        self,
        model: object,
        make_adapters: Callable[[Options], FitAdapters],
        reporters: Sequence[Any],
        writes: bool = True,
    ) -> Recorder | None:
        """Start the recorder for a fit.

        Args:
            model: The model, whose steps go on from one fit to the next.
            make_adapters: It builds the adapters from this fit's copy of the options.
            reporters: The trainer's loggers or callbacks.
            writes: False if the trainer says that this is not its first rank.

        Returns:
            The recorder, or None if the optimizer cannot be followed and only logging was asked.
        """
        self.close()
        self._recorder = None
        # All the fits share one journal.
        self._journal = self._journal or as_journal(self._options.journal)
        options = copy.copy(self._options)
        options.journal = self._journal or False
        try:
            adapters, total_steps = make_adapters(options)
        except CannotFollow as error:
            if options.schedule is not None:
                raise
            log.warning("The learning rate is not logged, and training goes on. %s", error)
            return None

        self._runs.reporters = reporters
        self._runs.writes = writes
        self._recorder = self.recorder_class.for_adapters(
            adapters, self._sinks, options, self._runs, total_steps
        )
        self._recorder.set_status("failed")  # This holds until the fit says that it has ended.
        self._model_id = id(model)
        if id(model) not in _latest_fits:
            weakref.finalize(model, _latest_fits.pop, id(model))
        _latest_fits[id(model)] = weakref.ref(self._recorder)
        return self._recorder

    def _warn_if_no_update_yet(self, steps: int, scales_loss: bool) -> None:
        """Warn if the trainer's first `steps` have made no update that lrlog could see."""
        recorder = self._recorder
        if not recorder or recorder.has_updates or recorder.is_excused or self._guard.has_warned:
            return
        # Unlike `has_updates`, `last` waits for numbers that are still on a device.
        if steps >= patience(scales_loss) and not recorder.last:
            recorder.leave_out(self._options.tag, _NO_UPDATE.format(which="first", steps=steps))

    def _warn_if_updates_stopped(self, idle_steps: int, scales_loss: bool) -> None:
        """Warn if the trainer has made `idle_steps` since the last update that lrlog saw."""
        recorder = self._recorder
        if recorder and idle_steps == patience(scales_loss) and not self._guard.has_warned:
            recorder.leave_out(self._options.tag, _NO_UPDATE.format(which="last", steps=idle_steps))

    def _begin_epoch(self, epoch: int) -> None:
        if self._recorder:
            self._recorder.begin_epoch(epoch)

    def _end_epoch(self, may_close_writers: bool = True) -> None:
        """End an epoch. The trainer may next log it, save a checkpoint, or close its writer."""
        if self._recorder:
            self._recorder.end_epoch()
            self._recorder.hand_over()
            if may_close_writers:
                self._recorder.write_local()

    def _end_fit(self) -> None:
        if self._recorder:
            self._recorder.set_status("finished")
        self.close()


def patience(scales_loss: bool) -> int:
    """Return how many of a trainer's steps may pass without an update."""
    return _PATIENCE_WITH_LOSS_SCALE if scales_loss else _PATIENCE


def steps_so_far(model: object) -> int | None:
    """Return the run's step at which the model's latest fit ended, if this process logged one."""
    fit = _latest_fits.get(id(model))
    if not isinstance(fit, weakref.ref):
        return fit
    recorder = fit()
    return recorder.step if recorder else None
