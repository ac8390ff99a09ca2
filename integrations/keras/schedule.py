"""A schedule as one of Keras's own, which runs inside the compiled step."""

from typing import Any

import keras

from lrlog.checks import whole
from lrlog.schedules import from_dict
from lrlog.schedules.curves import as_schedule


class Native:
    """What the native forms for Keras 3 and Keras 2 share."""

    def __init__(self, schedule: Any, accumulation_steps: int = 1) -> None:
        """Under `gradient_accumulation_steps=k`, pass `k` here too.

        Keras then hands a schedule its count of batches, not of updates.
        """
        self.schedule = as_schedule(schedule)
        self.accumulation_steps = whole("accumulation_steps", accumulation_steps, minimum=1)

    def get_config(self) -> dict[str, Any]:
        return {"schedule": self.schedule.to_dict(), "accumulation_steps": self.accumulation_steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Native":
        return cls(from_dict(config["schedule"]), config["accumulation_steps"])


@keras.saving.register_keras_serializable(package="lrlog")
class LearningRateSchedule(Native, keras.optimizers.schedules.LearningRateSchedule):
    """Pass it as an optimizer's `learning_rate`. Import it before `load_model`."""

    def __call__(self, step: Any) -> Any:
        return self.schedule(keras.ops.convert_to_tensor(step) // self.accumulation_steps)
