"""Keras 3 on every backend. The two callbacks serve Keras 2 (`tf_keras`) as well."""

from lrlog.messages import needs_extra

with needs_extra("keras"):
    from lrlog.integrations.keras.callbacks import LearningRateLoggingCallback, LRModifierCallback
    from lrlog.integrations.keras.lars import LARS
    from lrlog.integrations.keras.schedule import LearningRateSchedule

__all__ = ["LARS", "LRModifierCallback", "LearningRateLoggingCallback", "LearningRateSchedule"]
