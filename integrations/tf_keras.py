"""Keras 2: the same two callbacks as for Keras 3, and its own native form of a schedule."""

import importlib
import sys
from types import ModuleType
from typing import Any

from lrlog.common.packages import needs_extra

with needs_extra("tf-keras"):
    import keras
    import tensorflow as tf

    from lrlog.integrations.keras import LearningRateLoggingCallback, LRModifierCallback
    from lrlog.integrations.keras.schedule import NativeSchedule

__all__ = ["LRModifierCallback", "LearningRateLoggingCallback", "LearningRateSchedule"]


def _keras_2_packages() -> list[ModuleType]:
    """Return each package that is Keras 2 in this program.

    Beside Keras 3, that is `tf_keras`. Up to TensorFlow 2.15, `keras` itself is Keras 2. In that
    case `tf_keras` is added only if the program has imported it, because importing it makes
    `keras.models.load_model` lose the optimizer's state.
    """
    is_keras_3 = hasattr(keras, "ops")
    packages = [] if is_keras_3 else [keras]
    if is_keras_3 or "tf_keras" in sys.modules:
        with needs_extra("tf-keras"):
            packages.append(importlib.import_module("tf_keras"))
    return packages


_PACKAGES = _keras_2_packages()

# Each package accepts only schedules that derive from its own base class.
_BASES = tuple(package.optimizers.schedules.LearningRateSchedule for package in _PACKAGES)
_Keras2Schedule: Any = type("_Keras2Schedule", _BASES, {})


class LearningRateSchedule(NativeSchedule, _Keras2Schedule):
    """An lrlog schedule that can be passed as a Keras 2 optimizer's `learning_rate`.

    To load a saved model that uses it, import this class before you call `load_model`.
    """

    def __call__(self, step: Any) -> Any:
        """Return the rate, as a tensor, for the optimizer's `iterations`."""
        return self.schedule(tf.cast(step, tf.int64) // self.accumulation_steps)


for _package in _PACKAGES:
    _package.saving.register_keras_serializable(package="lrlog")(LearningRateSchedule)
