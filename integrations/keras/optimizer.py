"""One view of the optimizers of Keras 3, Keras 2 and its legacy family."""

from typing import Any

import keras

from lrlog.integrations.keras import variables
from lrlog.integrations.keras.skips import skips_of


class OptimizerView:
    """The count and rate of a model's optimizer."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        self.accumulation: int = getattr(self.optimizer, "gradient_accumulation_steps", None) or 1
        self.is_keras_3 = isinstance(self.optimizer, keras.optimizers.Optimizer)
        self.skips = None if self.is_keras_3 else skips_of(model.optimizer)
        self.source = _rate_source(self.optimizer)
        self.has_plain_rate = not callable(self.source)
        if self.has_plain_rate:
            self.plain_rate = variables.reader(model, self.source)
        # Keras 3's `iterations` is derived; its first variable counts the batches.
        counter = self.optimizer.variables[0] if self.is_keras_3 else self.optimizer.iterations
        self._batches = variables.reader(model, counter)

    def count(self) -> int:
        """The number of updates applied so far."""
        if self.skips is None:
            return int(self._batches() // self.accumulation)
        self.skips.update(self.model.optimizer)
        return int(self._batches() - self.skips.total)

    def recount(self) -> int:
        """The same, where a checkpoint may have been loaded since the last call."""
        if self.skips is not None:
            self.skips.catch_up(self.model.optimizer)
        return self.count()

    def legacy_decay(self) -> float:
        """The `decay` of a legacy optimizer, which applies it and shows the rate without it."""
        is_legacy = any(cls.__name__ == "OptimizerV2" for cls in type(self.optimizer).__mro__)
        return float(self.optimizer.decay) if is_legacy else 0.0

    def own_step(self, step: int) -> int | None:
        """What the optimizer's own counter read in update `step`, if that can be known."""
        if self.skips is None:
            return (step + 1) * self.accumulation - 1
        return step + self.skips.total if step >= self.skips.placed_from else None

    def set_rate(self, rate: float) -> None:
        variables.sync(self.model)
        self.source.assign(rate)

    def check_settable(self, who: str) -> None:
        """Refuse where a callback cannot set the rate of each update."""
        if not self.has_plain_rate:
            why = "the optimizer was built on a schedule object"
        elif (self.model.steps_per_execution or 1) > 1:
            why = "steps_per_execution is above 1"
        else:
            return
        native = f"lrlog.integrations.{'keras' if self.is_keras_3 else 'tf_keras'}"
        raise ValueError(
            f"{who} cannot set each update's rate, because {why}. Give the optimizer the native "
            f"form instead: learning_rate={native}.LearningRateSchedule(schedule)"
        )


def _rate_source(optimizer: Any) -> Any:
    """The variable, schedule object or function that the rate comes from.

    The public `learning_rate` evaluates a schedule, for the next update, and only the legacy
    optimizers return the object itself.
    """
    source = getattr(optimizer, "_learning_rate", None)
    return optimizer.learning_rate if source is None else source
