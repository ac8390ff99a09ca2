"""What every logger does: take each update's numbers, and put them to the rule."""

import atexit
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lrlog.driving import constant_logging
from lrlog.messages import Unknown, Warnings
from lrlog.options import Options
from lrlog.outputs import Outputs
from lrlog.points import Point
from lrlog.ranks import is_rank_zero
from lrlog.rule import Rule
from lrlog.sinks.base import Sink, TrainerRuns

if TYPE_CHECKING:
    from typing_extensions import Self

_RELIEVE_EVERY = 250  # points between looks at the buffers' sizes
_new_tuple = tuple.__new__  # builds a Point in half the time that Point(...) takes


class Logger:
    """The base of `Recorder` and of what `attach` returns.

    A trainer's callback passes what only it knows: `trainer`, whether this process `writes`, and
    `epoch_length`, the updates in an epoch, for a recipe.
    """

    def __init__(
        self,
        sinks: list[Sink] | None,
        options: Options,
        trainer: TrainerRuns | None = None,
        writes: bool = True,
        epoch_length: float | None = None,
    ) -> None:
        self._options = options
        self._steps_per_epoch = options.steps_per_epoch
        self._constant_logging = constant_logging(
            options.schedule, options.steps_per_epoch or epoch_length
        )
        self._warn = Warnings()
        self._rules: dict[str, list[Rule]] = {}
        self._last: dict[str, float] = {}
        self._step = 0
        self._epoch = 0
        self._until_relief = _RELIEVE_EVERY
        self._closed = False
        self._delivered = True
        self._outputs = Outputs(options)
        if writes and is_rank_zero():
            self._outputs.open(sinks, trainer or TrainerRuns())
        # After the sinks are open: exit handlers run last to first, and W&B registers one too.
        atexit.register(self.close)
        util = sys.modules.get("multiprocessing.util")
        if util and util.process.parent_process():  # a forked worker skips atexit
            util.Finalize(None, self.close, exitpriority=0)

    @property
    def step(self) -> int:
        """The number of updates so far."""
        self._settle()
        return self._step

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        return dict(self._last)

    @property
    def journal(self) -> Path | None:
        """The journal's path, if this process writes one."""
        return self._outputs.journal

    def end_epoch(self) -> None:
        """Say that the latest update was the last of an epoch."""
        self._settle()
        self._sample()
        for rules in self._rules.values():
            for rule in rules:
                rule.keep_latest()
        self._epoch += 1

    def flush(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds (default 30) for the sinks. True if they have it all."""
        self._settle()
        return self._outputs.flush(timeout) and self._delivered

    def close(self, timeout: float | None = None) -> bool:
        """End the epoch, deliver what is left and close the sinks. True if they have it all.

        By default it waits up to 30 seconds, and only 3 for a sink that keeps failing.
        """
        if not self._closed:
            self._closed = True
            atexit.unregister(self.close)
            try:
                self.end_epoch()
            finally:
                self._detach()
                self._rules.clear()
                self._delivered = self._outputs.close(timeout)
        return self._delivered

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _record(self, step: int, tag: str, value: float, sampled: bool = False) -> None:
        """Put one value to the rule. This is the hot path."""
        try:
            rules = self._rules[tag]
        except KeyError:
            rules = self._rules[tag] = self._outputs.rules(sampled)
        if value != value:
            self._warn.once("%s is NaN at step %d", tag, step)
        self._last[tag] = value
        length = self._steps_per_epoch
        point = _new_tuple(
            Point, (step, tag, value, time.time(), step // length if length else self._epoch)
        )
        for rule in rules:
            rule.offer(point, step, value)
        if (length and (step + 1) % length == 0) or (
            self._constant_logging and not sampled and self._is_logged_constantly(step)
        ):
            for rule in rules:
                rule.keep_latest()
        self._until_relief -= 1
        if not self._until_relief:
            self._until_relief = _RELIEVE_EVERY
            self._outputs.relieve()

    def _record_all(self, step: int, values: Mapping[str, float], sampled: bool = False) -> None:
        for tag, value in values.items():
            self._record(step, tag, value, sampled)

    def _is_logged_constantly(self, step: int) -> bool:
        return any(step in steps for steps in self._constant_logging)

    def _is_sampled(self, step: int) -> bool:
        """Whether any sink would record a sampled series at `step`."""
        length = self._steps_per_epoch
        ends_epoch = length is not None and (step + 1) % length == 0
        return step in self._options.window and (ends_epoch or self._outputs.is_multiple(step))

    def _resume(self, tags: Sequence[str]) -> None:
        """Start these series afresh, so that the next update is their first."""
        for tag in tags:
            self._rules.pop(tag, None)

    def _leave_out(self, tag: str, error: Exception) -> None:
        """Warn, once for each tag, that its value cannot be known."""
        why = error if isinstance(error, Unknown) else repr(error)
        self._warn.once(f"{tag.replace('%', '%%')} is left out: %s", why)

    def _settle(self) -> None:
        """Record any update whose numbers were still on their way from a device."""

    def _sample(self) -> None:
        """Record the sampled series of the latest update."""

    def _detach(self) -> None:
        """Stop watching the optimizer."""
