"""Sets a Keras optimizer's rate from a schedule."""

from collections.abc import Callable

from lrlog.integrations.keras.optimizer import OptimizerView


class Driver:
    def __init__(self, schedule: Callable[[int], float]) -> None:
        self._schedule = schedule
        self._wanted: float | None = None
        self._stored: float | None = None  # the same, as the variable rounds it

    def drive(self, view: OptimizerView, step: int) -> bool:
        """Set the rate to `schedule(step)`. Returns whether something else had changed it."""
        contested = self._stored is not None and view.plain_rate() != self._stored
        wanted = self._schedule(step)
        if contested or wanted != self._wanted:  # on JAX an assignment copies the model's state
            view.set_rate(wanted)
            self._wanted, self._stored = wanted, view.plain_rate()
        return contested
