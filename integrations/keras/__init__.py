"""Logs and sets the rate in Keras 3, on every backend. All but `LARS` serves Keras 2 as well.

`callbacks` holds what the user passes to `fit`. At a fit's first batch, `fit` builds a
`probe.KerasProbe` for each of the model's optimizers. `batches` has the probes read their
optimizers after each batch, and `formula` turns what they read into the rate that was applied.
"""

from typing import TYPE_CHECKING, NoReturn

from lrlog.common.packages import needs_extra

with needs_extra("keras"):
    import keras

    from lrlog.integrations.keras.callbacks import LearningRateLoggingCallback, LRModifierCallback
    from lrlog.integrations.keras.schedule import LearningRateSchedule

__all__ = ["LARS", "LRModifierCallback", "LearningRateLoggingCallback", "LearningRateSchedule"]

if TYPE_CHECKING or hasattr(keras, "ops"):
    from lrlog.integrations.keras.lars import LARS
else:
    __all__.remove("LARS")

    def __getattr__(name: str) -> NoReturn:
        if name == "LARS":
            raise ImportError(f"LARS needs Keras 3, but this is Keras {keras.__version__}.")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
