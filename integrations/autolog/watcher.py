"""Receives all that autolog's patches see of a script, and passes it on."""

import multiprocessing
import threading
from typing import TYPE_CHECKING, Any

from lrlog.integrations.autolog import output, summary
from lrlog.integrations.autolog.fits import Afterwards, Fits
from lrlog.integrations.autolog.journals import Journals
from lrlog.integrations.autolog.patching import Call
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.autolog.trials import TrialsByThread
from lrlog.recording import exit
from lrlog.recording.recorder import all_recorders
from lrlog.sinks import trackers

if TYPE_CHECKING:
    from lrlog.integrations.autolog.loops import Loops

_TASK_END_TIMEOUT = 3.0  # The seconds for which a tracker may delay the result of a pool's task.
_MAX_TASK_REPORTS = 3  # A pool's worker sums up only its first few tasks.


class Watcher:
    """The state of autolog in one process. `Autolog` calls a handler before each wrapped call.

    Args:
        sinks: The checked sinks, or an address as for `lrlog sync`, or None.
        options: The checked options.
    """

    def __init__(self, sinks: Any, options: dict[str, Any]) -> None:
        # Each process makes its own sink for an address, when it first needs one.
        self._address = sinks if isinstance(sinks, str) else None
        self._sinks = None if isinstance(sinks, str) else sinks
        self._options = options
        self._trials = TrialsByThread()
        self._journals = Journals(options.get("journal", True))
        self._fits = Fits(options, self._given_sinks, self._journals)
        self._loops: Loops | None = None  # It needs torch, which the script may not have.
        self._lock = threading.Lock()  # Two threads may make their first steps at once.
        self._task_reports = 0
        output.use_standard_error()
        exit.call_before_closing(self._end_script)
        exit.call_after_closing(summary.report)

    def close(self) -> None:
        """Close all the loggers, and sum up their runs."""
        self._end_script()
        for recorder in _watching_recorders():
            recorder.close()
        summary.report()
        output.restore()

    def forget_parent(self) -> None:
        """Start afresh in a forked child."""
        self._lock = threading.Lock()
        with output.guard():
            if self._address is not None:
                self._sinks = None
            self._trials.forget_parent()
            self._fits.forget_parent()
            if self._loops is not None:
                self._loops.forget_parent()

    def before_step(self, optimizer: Any, count: int | None = None) -> None:
        """Watch an optimizer that is about to be stepped.

        In Lightning that is the callback's job, and the optimizer of a search for a rate is no run.
        """
        if self._fits.is_in_lightning:
            return
        if self._loops is None:
            from lrlog.integrations.autolog.loops import Loops

            with self._lock:
                if self._loops is None:
                    self._loops = Loops(
                        self._options, self._given_sinks, self._trials, self._journals
                    )
        self._loops.before_step(optimizer, count)

    def keras_fit(self, call: Call) -> Afterwards:
        """Log a fit of Keras."""
        return self._fits.keras_fit(call)

    def lightning_fit(self, call: Call) -> Afterwards:
        """Log a fit of Lightning."""
        return self._fits.lightning_fit(call)

    def trainer_train(self, call: Call) -> Afterwards:
        """Log a call of the Trainer's `train`."""
        return self._fits.trainer_train(call)

    def engine_step(self, call: Call) -> Afterwards:
        """Watch DeepSpeed's optimizer from outside its step, in which ZeRO shows only one group."""
        engine = call.arguments[0]
        if engine.optimizer is not None:
            self.before_step(engine.optimizer, engine.global_steps)
        return None

    def scheduler_load(self, call: Call) -> Afterwards:
        """Note the count that a scheduler loads."""
        from lrlog.integrations.autolog import positions

        return lambda: positions.note_load(call.arguments[0])

    def new_writer(self, call: Call) -> Afterwards:
        """Note a new `SummaryWriter`, unless making it failed."""
        writer = call.arguments[0]

        def afterwards() -> None:
            if hasattr(writer, "file_writer"):
                self._trials.for_new_place().note_writer(writer)

        return afterwards

    def new_run(self, call: Call) -> Afterwards:
        """Note a new run of MLflow or W&B."""
        return self._trials.for_new_place().note_run

    def run_finish(self, call: Call) -> Afterwards:
        """Fill a W&B run that was started after training, while it still takes data."""
        self._trials.current.give_offers_to_last_trial()
        return None

    def task_end(self, call: Call) -> Afterwards:
        """Deliver everything before a pool's worker sends a result, as it may be killed next."""
        if multiprocessing.parent_process() is None or not _watching_recorders():
            return None
        self._trials.end_all()
        if self._loops is not None:
            self._loops.close(only_dropped=True)
        for recorder in _watching_recorders():
            recorder.flush_all(_TASK_END_TIMEOUT)
        self._task_reports += 1
        if self._task_reports <= _MAX_TASK_REPORTS:
            summary.report()
        return None

    def _end_script(self) -> None:
        with output.guard():
            self._trials.end_all()
            if self._loops is not None:
                self._loops.close()

    def _given_sinks(self) -> Any:
        if self._sinks is None and self._address is not None:
            self._sinks = trackers.target(self._address)
        return self._sinks


def _watching_recorders() -> list[WatchingRecorder]:
    return [recorder for recorder in all_recorders() if isinstance(recorder, WatchingRecorder)]
