"""Gives a logger to each fit and each optimizer of a script that has none for it."""

import contextlib
import importlib
import inspect
import logging
import re
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lrlog.analysis.findings import ScheduleError
from lrlog.common.messages import CannotFollow, Warnings, logger, suggest
from lrlog.integrations.autolog.recorder import WatchingRecorder, follow_new_runs, has_manual_logger
from lrlog.integrations.callback import LoggingCallback
from lrlog.integrations.tensorboard.writers import folder_of
from lrlog.options import Options
from lrlog.sinks import trackers
from lrlog.sinks.base import TrainerRuns
from lrlog.sinks.journal import as_journal

if TYPE_CHECKING:
    from lrlog.integrations.autolog.trial import Trial

Call = tuple[tuple[Any, ...], dict[str, Any]]

MAX_OPTIMIZERS = 16  # outside a trainer, in one process

_NEW = object()
_DRIVING = {"schedule", "relative", "drive_until", "step", "progress"}
_KERAS_CALLBACKS = 6  # their place among the arguments of `fit`


def check_arguments(sinks: Any, options: dict[str, Any]) -> list[Any] | None:
    known = inspect.signature(Options).parameters.keys() - _DRIVING
    for name in sorted(options.keys() - known):
        hint = "it only watches" if name in _DRIVING else suggest(name, known)
        raise TypeError(f"autolog takes no option {name!r}; {hint}")
    Options(**options)
    return trackers.as_sinks(sinks)


class Watcher:
    """`sinks` may be an address, as for `lrlog sync`. Training makes the file `marker`."""

    def __init__(self, sinks: Any, options: dict[str, Any], marker: str | None) -> None:
        self._sinks, self._marker, self._warn = sinks, marker, Warnings()
        journal = options.get("journal", True)
        self._options: dict[str, Any] = options | {"journal": as_journal(journal) or False}
        self._fits_options = options if journal is True else self._options  # a new file for each
        # For each optimizer that has been seen: its trial, or None once that is decided.
        self._trials: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._logged: list[Trial] = []
        self._writers: list[Any] = []  # the script's one for training
        self._is_in_lightning = False
        # The script's own handlers may write to its standard output.
        self._handler = logging.StreamHandler()
        logger.addHandler(self._handler)
        logger.propagate = False

    def close(self) -> None:
        for trial in filter(None, [*self._trials.values(), *self._logged]):
            trial.close()
        logger.removeHandler(self._handler)
        logger.propagate = True

    @contextlib.contextmanager
    def around(
        self, method: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Iterator[Call]:
        """The wrapped function's errors go through, and lrlog's own become a warning."""
        steps, call = getattr(self, f"_{method}")(arguments, keywords), (arguments, keywords)
        with self._harmless():
            call = next(steps)
        try:
            yield call
        finally:
            with self._harmless():
                next(steps, None)

    def before_step(self, optimizer: Any, count: int | None = None) -> None:
        """No hook of the optimizer's own is running now, so they may be added and removed."""
        trial = self._trials.get(optimizer, _NEW)
        if trial is _NEW and not self._is_in_lightning:
            with self._harmless():
                self._try(optimizer, count)
        elif trial and trial is not _NEW and trial.is_due:
            self._trials[optimizer] = None
            with self._harmless():
                self._log(trial)

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except ScheduleError:
            raise
        except Exception as error:
            self._warn.once("a part of the script is not watched, and it goes on: %r", error)

    def _try(self, optimizer: Any, count: int | None) -> None:
        from lrlog.integrations.autolog.trial import Trial
        from lrlog.integrations.torch import distributed, probe, wrappers

        if distributed.is_calling():  # to make its state, which is no update
            return
        self._note_training()
        self._trials.update(dict.fromkeys([optimizer, *wrappers.held_by(optimizer)]))
        layers = [layer for own in wrappers.unwrap(optimizer) for layer in own.layers]
        self._trials.update(dict.fromkeys(layers))
        if not any(layer in probe.logged_optimizers for layer in layers):
            options = Options(**self._options, step=count)
            self._trials[optimizer] = Trial(optimizer, options)

    def _log(self, trial: "Trial") -> None:
        """A further optimizer gets a tag of its own, unless it only repeats another."""
        number = len(self._logged) + 1
        is_repeat = any(map(trial.repeats, self._logged))
        if number > MAX_OPTIMIZERS and not is_repeat:
            self._warn.once("only the first %d optimizers are logged", MAX_OPTIMIZERS)
        if number > MAX_OPTIMIZERS or is_repeat or trial.is_closed or has_manual_logger():
            trial.close()
            return
        if number > 1:
            trial.rename(f"{trial.options.tag}-{number}")
        trainer = TrainerRuns(self._writers)
        self._logged.append(trial)
        trial.hand_over_to(
            WatchingRecorder.for_adapters([], self._own_sinks(), trial.options, trainer)
        )

    def _own_sinks(self) -> Any:
        if isinstance(self._sinks, str):
            self._sinks = trackers.target(self._sinks)
        return self._sinks

    def _note_training(self) -> None:
        if self._marker:
            Path(self._marker).touch()

    def _callback(self, module: str, others: Any) -> list[Any]:
        """None, if the script has one of lrlog's."""
        self._note_training()
        if any(isinstance(other, LoggingCallback) for other in others):
            return []
        cls = importlib.import_module(f"lrlog.integrations.{module}").LearningRateLoggingCallback
        callback = cls(self._own_sinks(), **self._fits_options)
        callback.recorder_class = WatchingRecorder
        return [callback]

    # Each of these runs up to its `yield` before the wrapped call, and the rest after it.

    def _keras_fit(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Call]:
        is_placed = len(arguments) > _KERAS_CALLBACKS
        given = (arguments[_KERAS_CALLBACKS] if is_placed else keywords.get("callbacks")) or []
        listed = (
            list(given) if isinstance(given, list | tuple) else getattr(given, "callbacks", [given])
        )
        ours = self._callback("keras", listed)
        if hasattr(given, "callbacks"):  # a CallbackList, which has been given its model already
            raise CannotFollow("fit was given a CallbackList; put lrlog's callback into it")
        if is_placed:
            yield (
                (*arguments[:_KERAS_CALLBACKS], listed + ours, *arguments[_KERAS_CALLBACKS + 1 :]),
                keywords,
            )
        else:
            yield arguments, keywords | {"callbacks": listed + ours}
        for callback in ours:
            callback.close()

    def _lightning_fit(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Iterator[Call]:
        """Its optimizers are the callback's to watch, and those of a search for a rate no one's."""
        trainer = arguments[0]
        trainer.callbacks += (ours := self._callback("lightning", trainer.callbacks))
        self._is_in_lightning = True
        yield arguments, keywords
        self._is_in_lightning = False
        trainer.callbacks = [it for it in trainer.callbacks if it not in ours]

    def _trainer_train(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Iterator[Call]:
        handler = arguments[0].callback_handler
        handler.callbacks += (ours := self._callback("transformers", handler.callbacks))
        yield arguments, keywords
        for callback in ours:
            handler.remove_callback(callback)
            callback.close()

    def _engine_step(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Call]:
        """Within its step, ZeRO shows the optimizer one group at a time."""
        if (engine := arguments[0]).optimizer is not None:
            self.before_step(engine.optimizer, engine.global_steps)
        yield arguments, keywords

    def _new_writer(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Call]:
        yield arguments, keywords
        writer = arguments[0]
        folder = Path(str(folder_of(writer)))
        has_one = any(other.file_writer for other in self._writers)  # that is open
        if not has_one and not re.search(r"(?i)(\b|_)(e?val|valid\w*|test)(\b|_)", folder.name):
            self._writers[:] = [writer]
            follow_new_runs()

    def _new_run(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Call]:
        yield arguments, keywords
        follow_new_runs()
