"""Keras 2 (`tf_keras`): the same two callbacks, and its own native form of a schedule."""

from typing import Any

from lrlog.messages import needs_extra

with needs_extra("tf-keras"):
    import tensorflow as tf
    import tf_keras

    from lrlog.integrations.keras import LearningRateLoggingCallback, LRModifierCallback
    from lrlog.integrations.keras.schedule import Native

__all__ = ["LRModifierCallback", "LearningRateLoggingCallback", "LearningRateSchedule"]


@tf_keras.saving.register_keras_serializable(package="lrlog")
class LearningRateSchedule(Native, tf_keras.optimizers.schedules.LearningRateSchedule):
    """Pass it as an optimizer's `learning_rate`. Import it before `load_model`."""

    def __call__(self, step: Any) -> Any:
        return self.schedule(tf.cast(step, tf.int64) // self.accumulation_steps)
