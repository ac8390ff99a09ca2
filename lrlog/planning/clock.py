"""Maps the run's step to a position in a schedule."""

import math
import sys
from typing import NamedTuple

# Positions are rounded to this many decimals, or one that should be a boundary could fall short.
DECIMALS = 6


class Clock(NamedTuple):
    """At the run's `step` a schedule is at `position`, and it moves on by `speed` each update."""

    step: int
    position: float
    speed: float = 1

    def at(self, step: int) -> float:
        """Return the schedule's position at a step of the run."""
        if self.speed == 1:
            return self.position + step - self.step
        return round(self.position + (step - self.step) * self.speed, DECIMALS)

    def step_at(self, position: float) -> int:
        """Return the first step of the run at which the schedule has got this far."""
        if not self.speed:
            return self.step if position <= self.position else sys.maxsize
        return self.step + math.ceil(round((position - self.position) / self.speed, DECIMALS))

    def aimed(self, step: int, goal_step: float, goal: float) -> "Clock":
        """Return a clock that goes on from this one at `step`, to reach `goal` at `goal_step`."""
        position = self.at(step)
        speed = max(goal - position, 0) / max(goal_step - step, 1)
        return Clock(step, position, speed)
