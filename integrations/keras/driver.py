"""Sets a Keras optimizer's rate from a schedule."""

from collections.abc import Callable

from lrlog.driving import TWO_OWNERS
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.messages import Warnings


class Driver:
    """Owns the rate over `steps`, and leaves it alone before and after.

    A fit that resumes past `steps` gets their last rate, unless `is_superseded` says that
    something else has had its turn since.
    """

    def __init__(
        self,
        view: OptimizerView,
        schedule: Callable[[int], float],
        steps: range,
        is_superseded: Callable[[int], bool],
    ) -> None:
        self._view = view
        self._schedule = schedule
        self._steps = steps
        self._is_superseded = is_superseded
        self._warn = Warnings()
        self._is_first_batch = True
        self._wanted: float | None = None
        self._stored: float | None = None  # the same, as the variable rounds it

    def before_batch(self, step: int) -> None:
        resumed_past = self._is_first_batch and self._steps and step >= self._steps.stop
        self._is_first_batch = False
        if step in self._steps:
            if self._stored is not None and self._view.plain_rate() != self._stored:
                self._warn.once(TWO_OWNERS, step)
                self._wanted = None
            self._set(self._schedule(step))
        elif resumed_past and not self._is_superseded(step):
            self._set(self._schedule(self._steps[-1]))

    def _set(self, rate: float) -> None:
        if rate != self._wanted:  # on JAX an assignment copies the model's state
            self._view.set_rate(rate)
            self._wanted, self._stored = rate, self._view.plain_rate()
