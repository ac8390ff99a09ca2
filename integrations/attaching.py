"""`lrlog.attach`: from an optimizer to the logger that understands it."""

import sys
from typing import Any

from lrlog.logger import Logger
from lrlog.options import Options, Sinks, as_sinks


def attach(optimizer: Any, sinks: Sinks = None, **options: Any) -> Logger:
    """Log the rate of each update of `optimizer`, with no call inside the training loop.

    `optimizer` is a torch optimizer, a list or a dict by name of several, or one of
    `lrlog.optimizers`. `sinks` is one sink or a list; left out, an active MLflow or W&B run is
    followed. The options are `start_step`, `end_step`, `update_freq`, `on_change`, `corners`,
    `steps_per_epoch`, `tag`, `journal`, `schedule`, `extras` and `rate_reader`.
    """
    checked, listed = Options.parse(options), as_sinks(sinks)
    family = sys.modules.get("lrlog.optimizers")
    if family and isinstance(optimizer, family.Optimizer):
        from lrlog.optimizers.logger import NumpyLogger

        return NumpyLogger(optimizer, listed, checked)
    if "torch" not in sys.modules:
        raise TypeError(not_an_optimizer(optimizer))
    from lrlog.integrations.torch.logger import TorchLogger

    return TorchLogger(optimizer, listed, checked)


def not_an_optimizer(value: object) -> str:
    return (
        f"attach takes a torch optimizer or one of lrlog.optimizers, got {type(value).__name__}; "
        "in Keras use LearningRateLoggingCallback, and in any other loop lrlog.Recorder"
    )
