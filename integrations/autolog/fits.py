"""Adds lrlog's callback to each fit of Keras, Lightning and the Hugging Face Trainer."""

import importlib
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lrlog.delivery.choosing import active_trackers, place_of
from lrlog.integrations.autolog import marker, output
from lrlog.integrations.autolog.journals import Journals
from lrlog.integrations.autolog.patching import Call
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.callback import LoggingCallback
from lrlog.sinks.base import TrainerRuns

Afterwards = Callable[[], None] | None

_KERAS_CALLBACKS = 6  # Their place among the arguments of `fit`, which begin with the model.


class Fits:
    """Keeps one callback for each model, so that its repeated fits are one run with one journal.

    Args:
        options: The options for each callback.
        given_sinks: It returns the sinks that the user chose, or None to follow the trainer's.
        journals: It names the journal of each model.
    """

    def __init__(
        self, options: dict[str, Any], given_sinks: Callable[[], Any], journals: Journals
    ) -> None:
        # A trainer knows the step itself.
        self._options = {name: value for name, value in options.items() if name != "step"}
        self._given_sinks = given_sinks
        self._journals = journals
        # By the id of the model. A callback is taken out of here for the time of a fit.
        self._callbacks: dict[int, LoggingCallback] = {}
        self._models_by_places: Counter[frozenset[object]] = Counter()
        self._lightning_fits = 0

    @property
    def is_in_lightning(self) -> bool:
        """Whether any fit of Lightning is under way. One may run within another."""
        return self._lightning_fits > 0

    def keras_fit(self, call: Call) -> Afterwards:
        """Add the callback to the argument `callbacks`."""
        is_positional = len(call.arguments) > _KERAS_CALLBACKS
        given: Any = (
            call.arguments[_KERAS_CALLBACKS] if is_positional else call.keywords.get("callbacks")
        )
        is_callback_list = hasattr(given, "callbacks")
        if is_callback_list:
            callbacks = given.callbacks
        elif isinstance(given, list | tuple):
            callbacks = list(given)
        else:
            callbacks = [given] if given else []
        callback = self._callback_for("keras", call.arguments[0], callbacks)
        if callback is None:
            return None
        if is_callback_list:  # It has been given its model already, so nothing can be added.
            output.warnings.once(
                "A fit is not logged, because it was given a CallbackList. To log it, put lrlog's "
                "LearningRateLoggingCallback into that list."
            )
            return None
        if is_positional:
            call.arguments[_KERAS_CALLBACKS] = [*callbacks, callback]
        else:
            call.keywords["callbacks"] = [*callbacks, callback]
        return lambda: self._put_away(callback, call.arguments[0])

    def lightning_fit(self, call: Call) -> Afterwards:
        """Add the callback to the trainer for this fit."""
        trainer = call.arguments[0]
        model = call.arguments[1] if len(call.arguments) > 1 else call.keywords["model"]
        callback = self._callback_for("lightning", model, trainer.callbacks)
        if callback is not None:
            trainer.callbacks.append(callback)
        self._lightning_fits += 1

        def afterwards() -> None:
            self._lightning_fits -= 1
            if callback is not None:
                trainer.callbacks = [other for other in trainer.callbacks if other is not callback]
                self._put_away(callback, model)

        return afterwards

    def trainer_train(self, call: Call) -> Afterwards:
        """Add the callback to the Trainer for this call."""
        trainer = call.arguments[0]
        handler = trainer.callback_handler
        # With `model_init`, as in a search, each call has a new model.
        # That model does not exist yet, so the call stands in for it as the callback's key.
        model = call if getattr(trainer, "model_init", None) else trainer.model
        callback = self._callback_for("transformers", model, handler.callbacks)
        if callback is None:
            return None
        handler.callbacks.append(callback)

        def afterwards() -> None:
            handler.remove_callback(callback)
            self._put_away(callback, model)

        return afterwards

    def forget_parent(self) -> None:
        """Give each fit of a forked child a new callback, and so a journal of its own."""
        self._callbacks.clear()
        self._models_by_places.clear()

    def _callback_for(
        self, integration: str, model: object, callbacks: Sequence[object]
    ) -> LoggingCallback | None:
        """Return the model's callback, or None if the script has one of lrlog's."""
        marker.note_training()
        if any(isinstance(other, LoggingCallback) for other in callbacks):
            return None
        if id(model) in self._callbacks:
            return self._callbacks.pop(id(model))
        # Forget the callback when the model is freed, as another object may then get its id.
        weakref.finalize(model, self._callbacks.pop, id(model), None)
        module = importlib.import_module(f"lrlog.integrations.{integration}")
        options = self._options | {"journal": self._journals.next_option()}
        callback: LoggingCallback = module.LearningRateLoggingCallback(
            self._given_sinks(), **options
        )
        callback.recorder_class = WatchingRecorder
        if places := self._known_places(integration):
            self._models_by_places[places] += 1
            number = self._models_by_places[places]
            if number > 1:
                callback.extend_tag(f"-{number}")
        return callback

    def _known_places(self, integration: str) -> frozenset[object]:
        """Return the places that a new model's rate will go to, as far as they are known now.

        Models that share them need different tags, as an actor and a critic do. Lightning and the
        Trainer open places of their own during the fit.
        """
        if self._given_sinks() is not None:
            return frozenset(["the given sinks"])
        if integration == "keras":
            return frozenset(map(place_of, active_trackers(TrainerRuns())))
        return frozenset()

    def _put_away(self, callback: LoggingCallback, model: object) -> None:
        """Close the callback, and keep a copy for the next fit that does not hold the model."""
        callback.close()
        self._callbacks[id(model)] = callback.for_next_fit()
