"""A schedule as one of torch's own schedulers."""

from typing import Any

import torch

from lrlog.integrations.torch import _compat
from lrlog.integrations.torch.driver import Driver
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.length import RunLength
from lrlog.recipes.sources import ScheduleLike, as_source


class LRScheduler(torch.optim.lr_scheduler.LRScheduler):
    """Gives each group `schedule(s) × lr_mult`, where `s` counts your calls of `step()`.

    `lrlog.attach(schedule=...)` needs no such calls.

    Args:
        optimizer: A torch optimizer.
        schedule: A recipe, or a schedule that does not depend on the run's length.
        last_epoch: As for torch's own schedulers.
        steps_per_epoch: The updates in an epoch, for a recipe or a length in epochs.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        schedule: ScheduleLike,
        last_epoch: int = -1,
        *,
        steps_per_epoch: int | None = None,
    ) -> None:
        bound = BoundSchedule(Options(), as_source(schedule), RunLength(steps_per_epoch))
        self._driver = Driver(bound)
        self._driver.adopt(optimizer.param_groups)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each group's rate at the scheduler's present step."""
        self._driver.refresh(self.optimizer.param_groups)
        return [rate(self.last_epoch) for rate in self._driver.group_rates]

    def state_dict(self) -> dict[str, Any]:
        """Return plain values, which load without lrlog, and also into another schedule."""
        return {key: value for key, value in super().state_dict().items() if key != "_driver"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state, and set the rates of the step that it holds."""
        super().load_state_dict(state_dict)
        groups = self.optimizer.param_groups
        self._driver.adopt(groups)
        self._driver.write(groups, self.get_lr())
        _compat.set_last_rates(self, self.get_lr())
