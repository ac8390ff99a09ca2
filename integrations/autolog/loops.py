"""Gives a logger to each torch optimizer that a script steps in a loop of its own."""

import copy
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from lrlog.integrations.autolog import marker, output, summary
from lrlog.integrations.autolog.journals import Journals
from lrlog.integrations.autolog.pending import PendingOptimizer
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.autolog.trials import Trial, TrialsByThread
from lrlog.integrations.torch import distributed, wrappers
from lrlog.integrations.torch.probe import logged_optimizers
from lrlog.options import Options
from lrlog.recording.recorder import all_recorders
from lrlog.sinks.journal import as_journal

MAX_OPTIMIZERS = 16  # In one trial. More would be no use on a chart.

_UNKNOWN_POSITION = (
    "%s counts from 0, because its optimizer was loaded from a state that does not say how many "
    "updates were made before. To continue the earlier curve, give their number as --step, or as "
    "step= to autolog."
)


@dataclass
class _Watched:
    """An optimizer that autolog is responsible for."""

    pending: PendingOptimizer
    trial: Trial
    is_logged: bool = False


class Loops:
    """The optimizers that are stepped outside a trainer.

    Args:
        options: The options for each logger.
        given_sinks: It returns the sinks that the user chose, or None to follow the script's.
        trials: It says where each optimizer belongs.
        journals: It names the journal of each trial.
    """

    def __init__(
        self,
        options: dict[str, Any],
        given_sinks: Callable[[], Any],
        trials: TrialsByThread,
        journals: Journals,
    ) -> None:
        self._options = Options(**options)
        self._given_sinks = given_sinks
        self._trials = trials
        self._only_trial = Trial({})  # With sinks that the user chose, all share one place.
        # Each optimizer that has been stepped has its `_Watched`, or None if it is left alone.
        self._seen = WeakIdKeyDictionary()
        self._open: list[_Watched] = []
        self._open_at_next_sweep = 0
        self._journals = journals
        self._lock = threading.RLock()  # For the work that is done once for each optimizer.

    def before_step(self, optimizer: Any, count: int | None = None) -> None:
        """Learn that an optimizer is about to be stepped. Its own hooks may still be changed.

        Args:
            optimizer: The optimizer.
            count: The updates so far, if DeepSpeed's engine knows them.
        """
        if optimizer not in self._seen:
            with self._lock:
                self._discover(optimizer, count)
        watched = self._seen.get(optimizer)
        if watched is None or watched.pending.is_closed:
            return
        trials = self._trials.current
        if trials.has_offer:
            trials.note_step(watched.trial)
        if not watched.is_logged and watched.pending.note_step():
            with self._lock:
                watched.is_logged = True
                self._start_logging(watched.pending, watched.trial)

    def close(self, only_dropped: bool = False) -> None:
        """Stop watching all the optimizers, or only those that the script has dropped."""
        still_open = []
        for watched in self._open:
            # A trial's sinks stay open while it may get more optimizers, which must join them.
            may_be_joined = watched.is_logged and self._is_current(watched.trial)
            if only_dropped and (may_be_joined or not watched.pending.is_gone):
                still_open.append(watched)
                continue
            is_short = not watched.is_logged and not watched.pending.is_closed
            if is_short and watched.pending.has_updates:
                summary.add_left_out(f"made fewer than {summary.MIN_UPDATES} updates")
            watched.pending.close()
        self._open = still_open

    def forget_parent(self) -> None:
        """Start afresh in a forked child. An optimizer that is not logged yet is found again."""
        for optimizer, watched in list(self._seen.items()):
            if watched is not None and not watched.is_logged:
                watched.pending.close()
                del self._seen[optimizer]
                logged_optimizers.pop(optimizer, None)
        self._open = []
        self._lock = threading.RLock()
        self._only_trial = Trial({})

    def _is_current(self, trial: Trial) -> bool:
        return trial is self._only_trial or self._trials.is_current(trial)

    def _discover(self, optimizer: Any, count: int | None) -> None:
        """Begin to watch an optimizer at its first step, unless it has a logger already."""
        if distributed.is_calling():  # It steps the optimizer only to create its state.
            return
        # It is left alone unless this method reaches its end. So is each optimizer within it.
        self._seen[optimizer] = None
        marker.note_training()
        layers = [layer for found in wrappers.unwrap(optimizer) for layer in found.layers]
        for inner in (*wrappers.held_by(optimizer), *layers):
            self._seen[inner] = None
        if not optimizer.param_groups or any(layer in logged_optimizers for layer in layers):
            return

        if self._given_sinks() is None:
            trial = self._trials.current.trial_for_new_optimizer()
        else:
            trial = self._only_trial
        if len(self._open) >= self._open_at_next_sweep:
            self.close(only_dropped=True)
            # A sweep goes through all that are open. With many, the next waits for twice as many.
            has_many = len(self._open) > MAX_OPTIMIZERS
            self._open_at_next_sweep = 2 * len(self._open) if has_many else 0
        options = copy.copy(self._options)
        if options.step is None:
            options.step = count
        watched = _Watched(PendingOptimizer(optimizer, options), trial)
        self._seen[optimizer] = watched
        self._open.append(watched)

    def _start_logging(self, pending: PendingOptimizer, trial: Trial) -> None:
        """Give an optimizer its recorder. Each further one of a trial gets a numbered tag."""
        peers = [other.pending for other in self._open if other.is_logged and other.trial is trial]
        is_repeat = any(pending.repeats(peer) for peer in peers if peer is not pending)
        if is_repeat or _has_manual_logger():
            pending.close()
            return
        if len(trial.recorders) >= MAX_OPTIMIZERS:
            output.warnings.once(
                "Only the first %d optimizers are logged. To log each trial of a sweep, open a "
                "run or a SummaryWriter for it.",
                MAX_OPTIMIZERS,
            )
            summary.add_left_out(f"came after the first {MAX_OPTIMIZERS}")
            pending.close()
            return

        sinks = self._given_sinks()
        if trial.journal is None:
            trial.journal = as_journal(self._journals.next_option())
        journal = trial.journal
        tag = pending.options.tag
        if trial.recorders:
            tag += f"-{len(trial.recorders) + 1}"
        if not pending.knows_position:
            pending.count_from_zero()
            # Under the same tag, points that count from 0 would replace those of the earlier run.
            may_hide_earlier_curve = sinks or trial.sinks or (journal and journal.path.exists())
            if may_hide_earlier_curve:
                tag += time.strftime("-resumed-%m%d-%H%M%S")
            output.warnings.once(_UNKNOWN_POSITION, tag)
        pending.rename(tag)
        pending.options.journal = journal or False

        recorder = WatchingRecorder.for_adapters([], sinks or [], pending.options, trial.runs)
        trial.recorders.append(recorder)
        pending.hand_over_to(recorder)
        recorder.follow(list(trial.sinks.values()))


def _has_manual_logger() -> bool:
    """Return whether the script is telling a `Recorder` of its own the rates."""
    open_recorders = (recorder for recorder in all_recorders() if not recorder.is_closed)
    return any(other.has_updates and not other.sees_optimizer for other in open_recorders)
