"""The native form of an lrlog schedule, which runs inside Keras's compiled step.

Saved models and pickles name this module and the schedule's attributes.
"""

from typing import Any

import keras

from lrlog.common.arguments import whole
from lrlog.schedules import from_dict
from lrlog.schedules.curves import as_resolved


class NativeSchedule:
    """What the native forms for Keras 3 and Keras 2 share."""

    def __init__(self, schedule: Any, accumulation_steps: int = 1) -> None:
        """Wrap an lrlog schedule.

        Args:
            schedule: A schedule whose lengths are all numbers. See `Schedule.resolve`.
            accumulation_steps: The optimizer's `gradient_accumulation_steps`. Under accumulation,
                Keras gives a schedule its count of batches, and not of updates.
        """
        self.schedule = as_resolved(schedule)
        self.accumulation_steps = whole("accumulation_steps", accumulation_steps, minimum=1)

    def get_config(self) -> dict[str, Any]:
        """Return the form in which Keras saves the schedule with a model."""
        return {"schedule": self.schedule.to_dict(), "accumulation_steps": self.accumulation_steps}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "NativeSchedule":
        """Rebuild a schedule from what `get_config` returned."""
        return cls(from_dict(config["schedule"]), config["accumulation_steps"])


@keras.saving.register_keras_serializable(package="lrlog")
class LearningRateSchedule(NativeSchedule, keras.optimizers.schedules.LearningRateSchedule):
    """An lrlog schedule that can be passed as a Keras optimizer's `learning_rate`.

    To load a saved model that uses it, import this class before you call `load_model`.
    """

    def __call__(self, step: Any) -> Any:
        """Return the rate, as a tensor, for the optimizer's count of batches."""
        # Keras passes a variable. Keras 2 has no `ops`, and there an addition gives a tensor.
        batches = keras.ops.convert_to_tensor(step) if hasattr(keras, "ops") else step + 0
        return self.schedule(batches // self.accumulation_steps)
