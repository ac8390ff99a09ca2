"""What the other callbacks of a `fit` do."""

import sys
from typing import Any

from lrlog.integrations.callback import fellow_callbacks, is_a
from lrlog.sinks.base import TrainerRuns

_KERAS = "keras tf_keras"
_SETTERS = ("LearningRateScheduler", "ReduceLROnPlateau")


class Neighbours:
    """Build it inside one of `callback`'s hooks."""

    def __init__(self, callback: object) -> None:
        everyone = fellow_callbacks(callback)
        place = [id(other) for other in everyone].index(id(callback))
        self.all = everyone[:place] + everyone[place + 1 :]
        # Who may set the rate between our hook and the update, or the update and our next hook.
        self.may_set_before_update = any(_hooks(other, "begin") for other in everyone[place + 1 :])
        self.may_set_after_update = any(_hooks(other, "end") for other in everyone[:place])
        self.set_rate_by_epoch = any(is_a(c, _KERAS, name) for c in self.all for name in _SETTERS)

    def runs(self) -> TrainerRuns:
        runs = TrainerRuns()
        for other in self.all:
            if is_a(other, _KERAS, "TensorBoard"):
                runs.tensorboard_dirs.append(str(other.log_dir))
            elif is_a(other, "mlflow", "MlflowCallback"):
                runs.logs_rate_to_mlflow = self.set_rate_by_epoch  # which add it to the logs
            elif is_a(other, "wandb", "WandbMetricsLogger"):
                runs.wandb_run = sys.modules["wandb"].run
        return runs


def _hooks(callback: Any, moment: str) -> bool:
    """Whether it has a batch hook that did not come with Keras or a tracker."""
    hooks = (getattr(callback, f"on_{train}batch_{moment}", None) for train in ("train_", ""))
    packages = {(getattr(hook, "__module__", "") or "").partition(".")[0] for hook in hooks if hook}
    if "lrlog" in packages and (moment == "end" or not callback._sets_rate):
        packages.remove("lrlog")
    return bool(packages - {"keras", "tf_keras", "mlflow", "wandb"})
