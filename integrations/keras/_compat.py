"""All that lrlog uses of Keras's private names, each with a safe result for when it is gone."""

from typing import Any

import keras

from lrlog.common.packages import loaded

_RATE_SOURCE = "_learning_rate"
_JAX_STATE = "_jax_state"
_IS_JAX_STATE_SYNCED = "_jax_state_synced"
_JAX_STATE_PARTS = ("trainable_variables", "non_trainable_variables", "optimizer_variables")

LEGACY_OPTIMIZERS = "keras.optimizers.legacy tf_keras.optimizers.legacy"


def rate_source(optimizer: keras.optimizers.Optimizer) -> Any:
    """Return the variable, schedule or function that the rate comes from, or None if unknown.

    The public `learning_rate` hides a schedule: Keras 3 returns its value for the next update, and
    Keras 2 a variable that only mirrors it. So the public name serves only for a legacy optimizer,
    and for a variable of Keras 3.
    """
    source = getattr(optimizer, _RATE_SOURCE, None)
    if source is not None:
        return source
    shown = optimizer.learning_rate
    is_legacy = isinstance(optimizer, loaded(LEGACY_OPTIMIZERS, "Optimizer"))
    return shown if is_legacy or isinstance(shown, loaded("keras", "Variable")) else None


def live_jax_state(model: keras.Model) -> list[list[Any]] | None:
    """Return the arrays that `fit` holds between two batches, or None if the variables hold them.

    On JAX, `fit` empties the variables. The public `jax_state_sync` fills them again, and the next
    batch empties them, which takes 2 ms for 300 variables. That is the fallback.
    """
    is_synced = getattr(model, _IS_JAX_STATE_SYNCED, None)
    if is_synced:
        return None
    state = getattr(model, _JAX_STATE, None) or {}
    if is_synced is None or not all(part in state for part in _JAX_STATE_PARTS):
        model.jax_state_sync()
        return None
    return [state[part] for part in _JAX_STATE_PARTS]


class CallbackForBothVersions(keras.callbacks.Callback):
    """A callback that Keras 2 accepts, even if `keras` is Keras 3.

    Keras 2 asks each callback for these private names, and Keras 3's base class lacks them. A Keras
    that stops asking leaves them unused.
    """

    def __init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True  # Otherwise Keras 2 waits for each batch's logs.

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False
