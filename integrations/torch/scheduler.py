"""A schedule as one of torch's own schedulers."""

from typing import Any

import torch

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
        self._driver = Driver(
            BoundSchedule(Options(), as_source(schedule), RunLength(steps_per_epoch))
        )
        self._driver.adopt(optimizer.param_groups)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._driver.rates(self.optimizer.param_groups, self.last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Plain values only: it loads without lrlog, and a resumed run may take a new schedule."""
        return {key: value for key, value in super().state_dict().items() if key != "_driver"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        groups = self.optimizer.param_groups
        self._driver.adopt(groups)
        self._driver.drive(groups, self.last_epoch)
        self._last_lr = self.get_lr()
