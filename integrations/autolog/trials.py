"""Decides which of a script's runs and writers each optimizer's rate belongs in.

A *place* is an MLflow run, a W&B run or a writer's folder. A *trial* is the optimizers that made
their first step after the same places had been opened. They share those places and one journal.
"""

import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from lrlog.delivery.choosing import active_trackers, place_of, without_conflicts
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.tensorboard import writers
from lrlog.integrations.tensorboard.sink import TensorBoardSink
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.sinks.journal import JournalSink

_VALIDATION_FOLDER = re.compile(r"(?i)e?val|valid(ation)?")
# A name such as "run_val" or "test" may also be that of an experiment.
_MAYBE_VALIDATION_FOLDER = re.compile(r"(?i)(\b|_)(e?val|valid\w*|test)(\b|_)")

# For each kind of tracker, one place.
_Places = dict[type[Sink], object]


@dataclass(eq=False)
class Trial:
    """Some optimizers, and where their rates go.

    Attributes:
        places: The places that the script had opened last when the trial began or followed them.
        sinks: A sink for each of its places that was open, and that no other trial has.
        runs: It holds the script's current writer for the trial's folder, as its reporter.
        recorders: One for each of its optimizers that is logged.
        journal: Their journal, once one of them is logged.
        thread: The id of the thread that stepped its first optimizer.
    """

    places: _Places
    sinks: dict[type[Sink], Sink] = field(default_factory=dict)
    runs: TrainerRuns = field(default_factory=TrainerRuns)
    recorders: list[WatchingRecorder] = field(default_factory=list)
    journal: JournalSink | None = None
    thread: int = field(default_factory=threading.get_ident)

    def has_ended(self, open_places: _Places) -> bool:
        """Return whether one of its runs has ended. A closed writer may yet be opened again."""
        return any(
            open_places.get(kind) != place_of(sink)
            for kind, sink in self.sinks.items()
            if not isinstance(sink, TensorBoardSink)
        )


class Trials:
    """Follows the places that a thread opens, and gives each to one trial.

    Args:
        taken: The places that any trial of any thread has. This adds to the set.
    """

    def __init__(self, taken: set[object]) -> None:
        self._trials: list[Trial] = []  # The one that was last given an optimizer comes last.
        self._writer: object | None = None  # The latest one that is not for validation.
        self._last_opened: _Places = {}  # A place stays here after it has been closed.
        self._taken = taken
        # These were opened after the last optimizer's first step. Whether they are for its trial
        # or the next shows only by what the script does next.
        self._offered: dict[type[Sink], Sink] = {}

    @property
    def has_offer(self) -> bool:
        """Whether a place has been opened that no trial has yet."""
        return bool(self._offered)

    def is_current(self, trial: Trial) -> bool:
        """Return whether this trial got the latest optimizer."""
        return trial is self._last_trial

    def note_writer(self, writer: object) -> None:
        """Learn of a new `SummaryWriter`."""
        folder = writers.folder_of(writer)
        if folder is None or self._is_for_validation(folder):
            return
        trial = self._last_trial
        if trial and folder in map(writers.folder_of, trial.runs.reporters):
            trial.runs.reporters = [writer]  # The script has opened the same folder again.
        self._writer = writer
        self.note_run()

    def note_run(self) -> None:
        """Learn that the script has started a tracker's run."""
        for kind, sink in self._open_sinks().items():
            self._last_opened[kind] = place_of(sink)
            if place_of(sink) not in self._taken:
                self._offered[kind] = sink
        if trial := self._last_trial:
            for recorder in trial.recorders:
                if not recorder.is_closed:
                    recorder.close_after_trackers()

    def trial_for_new_optimizer(self) -> Trial:
        """Return the trial of an optimizer that is about to make its first step.

        If the script has opened nothing new, the optimizer joins a trial, as the second one of a
        GAN does. Otherwise it begins a trial, which gets the open places that are still free.
        """
        open_sinks = self._open_sinks()
        open_places = {kind: place_of(sink) for kind, sink in open_sinks.items()}
        # A run that has been opened and ended again can only have been for the trial before.
        self.give_offers_to_last_trial(unless_in=open_places.values())
        self._offered = {}
        self._last_opened |= open_places

        matches = (trial for trial in reversed(self._trials) if trial.places == self._last_opened)
        trial = next((match for match in matches if not match.has_ended(open_places)), None)
        if trial is None:
            trial = Trial(dict(self._last_opened))
        else:
            self._trials.remove(trial)
        self._trials.append(trial)
        self._give(trial, open_sinks)
        return trial

    def note_step(self, trial: Trial) -> None:
        """Learn that one of a trial's optimizers goes on, so that any new place is for it."""
        if self.is_current(trial):
            self._give(trial, self._offered)
            self._offered = {}
            trial.places = dict(self._last_opened)

    def give_offers_to_last_trial(self, unless_in: Iterable[object] = ()) -> None:
        """Give the last trial the places that were opened after it, as no other will want them."""
        kept = set(unless_in)
        if trial := self._last_trial:
            offers = self._offered.items()
            self._give(trial, {kind: sink for kind, sink in offers if place_of(sink) not in kept})

    def end_all(self) -> None:
        """Have the next optimizer begin a new trial, whatever the script opens."""
        self.give_offers_to_last_trial()
        self._trials = []
        self._offered = {}

    def split_off_this_thread(self) -> "Trials":
        """Move the trials that the calling thread has begun to a new `Trials`, and return that."""
        thread = threading.get_ident()
        split = Trials(self._taken)
        for trial in [trial for trial in self._trials if trial.thread == thread]:
            self._trials.remove(trial)
            split._trials.append(trial)
        return split

    def forget_parent(self) -> None:
        """Treat all the places so far as the parent's, which a forked child must not write to."""
        self._taken.update(self._last_opened.values())
        self._trials = []
        self._offered = {}
        self._writer = None

    @property
    def _last_trial(self) -> Trial | None:
        return self._trials[-1] if self._trials else None

    def _is_for_validation(self, folder: str) -> bool:
        """Judge a folder by its name. A doubtful name counts only beside a folder for training."""
        name = Path(folder).name
        if _VALIDATION_FOLDER.fullmatch(name):
            return True
        current = writers.folder_of(self._writer)
        if current is None or _MAYBE_VALIDATION_FOLDER.search(Path(current).name):
            return False
        return bool(_MAYBE_VALIDATION_FOLDER.search(name))

    def _open_sinks(self) -> dict[type[Sink], Sink]:
        """Return a sink for each place that is open now."""
        is_open = self._writer is not None and writers.file_writer_of(self._writer) is not None
        sinks = active_trackers(TrainerRuns([self._writer] if is_open else []))
        # A W&B run that syncs the writer rules it out, even if another trial has that run.
        return {type(sink): sink for sink in without_conflicts(sinks, [])}

    def _give(self, trial: Trial, sinks: dict[type[Sink], Sink]) -> None:
        """Give a trial those of the sinks whose place is free, and of a kind that it lacks."""
        new = {
            kind: sink
            for kind, sink in sinks.items()
            if kind not in trial.sinks and place_of(sink) not in self._taken
        }
        if not new:
            return
        trial.sinks |= new
        self._taken.update(map(place_of, new.values()))
        if self._writer is not None and not trial.runs.reporters:
            trial.runs.reporters = [self._writer]
        for recorder in trial.recorders:
            recorder.follow(list(new.values()))


class TrialsByThread:
    """Keeps apart the trials that threads run side by side, as with Optuna's `n_jobs`.

    A thread shares the main thread's places until it opens one itself.
    """

    def __init__(self) -> None:
        self._main = Trials(taken=set())
        self._others: dict[threading.Thread, Trials] = {}

    @property
    def current(self) -> Trials:
        """The trials of the calling thread."""
        return self._others.get(threading.current_thread(), self._main)

    def for_new_place(self) -> Trials:
        """Return the trials of the calling thread, which is opening a place."""
        thread = threading.current_thread()
        if thread is not threading.main_thread() and thread not in self._others:
            self._others[thread] = self._main.split_off_this_thread()
        return self.current

    def is_current(self, trial: Trial) -> bool:
        """Return whether this trial got the latest optimizer of the main thread or a live one."""
        others = [trials for thread, trials in list(self._others.items()) if thread.is_alive()]
        return any(trials.is_current(trial) for trials in (self._main, *others))

    def end_all(self) -> None:
        """Have each thread's next optimizer begin a new trial."""
        for trials in (self._main, *self._others.values()):
            trials.end_all()

    def forget_parent(self) -> None:
        """Treat all the places so far as the parent's, which a forked child must not write to."""
        for trials in (self._main, *self._others.values()):
            trials.forget_parent()
        self._others = {}
