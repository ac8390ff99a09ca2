"""Tells what the steps of another tool's series count, where its tracker does not store that.

A text log names its step. TensorBoard, MLflow and W&B store only a number, so the unit has to be
inferred from the names of the series that the tool logs.
"""

import re
from collections.abc import Collection

from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.messages import log

_KERAS_RATES = ("epoch_learning_rate", "epoch_lr", "epoch/learning_rate")
_TRAINER_RATE = "train/learning_rate"

# A run that has a name for every pattern of an entry counts its steps in that entry's unit.
_SIGNS_OF_UNITS = (
    ("epoch", [r"lr/pg0|x/lr0", r"metrics/.*"]),  # Ultralytics and YOLOv5
    ("timestep", [r"time/(fps|total_timesteps)|rollout/.*"]),  # Stable-Baselines3
    ("timestep", [r"charts/(SPS|episodic_return)"]),  # CleanRL
)


def note_unit(run: RunLog, names: Collection[str]) -> None:
    """Give `run` the unit that the `names` of all its series show, unless its reader knew one."""
    if run.settings or not run.curves:
        return
    # Keras logs some series by the epoch and some by the batch, so only the one that was read
    # shows the unit.
    if run.tags[0] in _KERAS_RATES:
        run.settings = [Settings(axis="epoch")]
        return
    for unit, patterns in _SIGNS_OF_UNITS:
        if all(_any_matches(pattern, names) for pattern in patterns):
            run.settings = [Settings(axis=unit)]
            return


def warn_of_convention(run: RunLog) -> None:
    """Warn if the series that was taken for the rate is known to be off by one."""
    tag = next(iter(run.curves), "")
    if tag in _KERAS_RATES:
        log.warning(
            "%s is Keras's series, which counts epochs. If the optimizer has a schedule object, "
            "each epoch shows the first rate of the next one.",
            tag,
        )
    elif tag == _TRAINER_RATE and run.unit == "update":
        log.warning(
            "%s is another tool's series. If the Hugging Face Trainer wrote it, step s holds the "
            "rate of update s - 1.",
            tag,
        )


def _any_matches(pattern: str, names: Collection[str]) -> bool:
    return any(re.fullmatch(pattern, name) for name in names)
