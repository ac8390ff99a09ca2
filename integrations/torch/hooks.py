"""Watches one optimizer through its hooks."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from lrlog.checks import as_rate
from lrlog.driving import TWO_OWNERS
from lrlog.integrations.torch import devices
from lrlog.integrations.torch.counting import COUNT, is_phantom_step, restored_count
from lrlog.integrations.torch.driver import Driver
from lrlog.integrations.torch.lars import LARS
from lrlog.integrations.torch.rates import Group, Reader, read_extra, reader_for
from lrlog.logger import Logger
from lrlog.messages import Unknown, log
from lrlog.options import Options
from lrlog.tags import check_distinct, extra_stem, group_suffix


class Hooks:
    """Counts an optimizer's updates, drives its rate if asked, and reports to a logger.

    `suffix` tells this optimizer's tags from another's. `fallback` is the count to go on from if
    the optimizer holds none.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        options: Options,
        suffix: str,
        fallback: int,
        epoch_length: float | None,
    ) -> None:
        self.count = restored_count(optimizer, fallback)
        self._optimizer = weakref.ref(optimizer)  # an unclosed logger must not keep a model alive
        self._stem = options.tag + suffix
        reader, self._read_early = (
            (options.rate_reader, False) if options.rate_reader else reader_for(optimizer)
        )
        self._readers: dict[str, Reader | None] = {self._stem: reader}  # by stem
        self._layers_stem = None
        for name in options.extras:
            stem = extra_stem(options.tag, name) + suffix
            if name != "layer_rates":
                self._readers[stem] = functools.partial(read_extra, name)
            elif isinstance(optimizer, LARS):
                self._layers_stem = stem
            else:
                raise ValueError('extras=("layer_rates",) needs lrlog.integrations.torch.LARS')
        check_distinct(
            self._stem + group_suffix(index, group.get("name"))
            for index, group in enumerate(optimizer.param_groups)
        )
        self._driver = None
        if options.schedule is not None:
            self._driver = Driver(options.schedule, options.steps_per_epoch or epoch_length)
            self._driver.adopt(optimizer.param_groups)
        # Each hook costs time at every update, so this one is there only where it has work.
        self._has_pre_hook = bool(self._driver or reader or _may_fire_twice(optimizer))
        self._stepping = self._saw_tensor = False
        self._early: dict[str, Any] = {}
        self._pending: tuple[list[str], devices.Fetch] | None = None
        self._layer_rates: Any = None
        self._name_groups(optimizer.param_groups)

    def install(self, logger: Logger) -> None:
        optimizer = self._optimizer()
        assert optimizer is not None
        self._logger = logger
        self._take_over(optimizer)
        self._handles = [
            optimizer.register_step_post_hook(self._after_step),
            optimizer.register_state_dict_pre_hook(lambda optimizer: self.settle()),
            optimizer.register_load_state_dict_pre_hook(lambda optimizer, state: self.settle()),
            optimizer.register_load_state_dict_post_hook(self._after_load),
        ]
        if self._has_pre_hook:
            self._handles.append(optimizer.register_step_pre_hook(self._before_step))

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def settle(self) -> None:
        """Record the update whose numbers were left on their way from the GPU."""
        if self._pending and (optimizer := self._optimizer()) is not None:
            (tags, fetch), self._pending = self._pending, None
            skipped, *values = fetch.result()
            if not skipped:
                self._finish_update(optimizer, dict(zip(tags, map(float, values), strict=True)))

    def sample(self) -> None:
        """Record the layers' rates in the latest update."""
        if self._layer_rates:
            rates = {
                f"{self._layers_stem}/{name}": rate
                for names, rates in self._layer_rates
                for name, rate in zip(names, rates.tolist(), strict=True)
            }
            self._logger._record_all(self.count - 1, rates, sampled=True)

    def _take_over(self, optimizer: torch.optim.Optimizer) -> None:
        optimizer.param_groups[0][COUNT] = self.count
        if self._driver:
            self._driver.drive(optimizer.param_groups, self.count)

    def _after_load(self, optimizer: torch.optim.Optimizer) -> None:
        self.count = restored_count(optimizer)
        self._layer_rates = None
        self._name_groups(optimizer.param_groups)
        self._logger._resume([tag for tag, _, _ in self._series])
        if self._driver:
            self._driver.adopt(optimizer.param_groups)
        self._take_over(optimizer)

    def _name_groups(self, groups: list[Group]) -> None:
        self._suffixes = [group_suffix(i, group.get("name")) for i, group in enumerate(groups)]
        self.tags = [self._stem + suffix for suffix in self._suffixes]
        self._series: list[tuple[str, int, Reader | None]] = []
        taken: set[str] = set()
        for index, suffix in enumerate(self._suffixes):
            if suffix in taken:
                log.warning("group %d is left out: the tag %r is taken", index, self.tags[index])
                continue
            taken.add(suffix)
            self._series += [(stem + suffix, index, read) for stem, read in self._readers.items()]
        is_plain = len(self._series) == 1 and not (self._series[0][2] or self._layers_stem)
        self._lone_tag = self.tags[0] if is_plain else None

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_dynamo_compiling():
            _uncompiled(self._before_step, optimizer, args, kwargs)
            return
        # Where the hooks fire twice, the outer pre-hook and the inner post-hook act.
        nested = self._stepping
        groups = optimizer.param_groups
        rate = groups[0].get("lr")
        self._stepping = (type(rate) is float and rate != 0) or not is_phantom_step(rate)
        if nested or not self._stepping:
            return
        if self._pending:
            self.settle()
        if self._driver and self._driver.drive(groups, self.count):
            self._logger._warn.once(TWO_OWNERS, self.count)
        if self._read_early:
            self._early = self._read(optimizer)

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        """The rate is read after the step, because a closure may have changed it."""
        if is_dynamo_compiling():
            _uncompiled(self._after_step, optimizer, args, kwargs)
            return
        if self._has_pre_hook:
            if not self._stepping:
                return
            self._stepping = False
        groups = optimizer.param_groups
        first = groups[0]
        rate = first.get("lr")
        # The commonest case, in as few operations as it takes.
        if (
            self._lone_tag
            and type(rate) is float
            and rate
            and len(groups) == 1
            and "found_inf" not in optimizer.__dict__
            and not self._pending
        ):
            step = self.count
            self.count = first[COUNT] = step + 1
            self._logger._record(step, self._lone_tag, rate)
        elif not is_phantom_step(rate):
            self._after_any_step(optimizer)

    def _after_any_step(self, optimizer: Any) -> None:
        self.settle()
        values = self._early if self._read_early else self._read(optimizer)
        # GradScaler calls a fused optimizer even to skip, and says so only in this tensor.
        skipped = optimizer.__dict__.get("found_inf")
        if skipped is None and not self._saw_tensor:
            self._finish_update(optimizer, values)
            return
        numbers = [skipped, *values.values()]
        self._pending = list(values), devices.Fetch(numbers)
        if not any(map(devices.is_remote, numbers)):
            self.settle()

    def _read(self, optimizer: Any) -> dict[str, Any]:
        """By tag, floats or tensors."""
        groups = optimizer.param_groups
        if len(groups) != len(self._suffixes):
            self._name_groups(groups)
        values = {}
        for tag, index, read in self._series:
            try:
                value = read(optimizer, groups[index]) if read else groups[index].get("lr")
                if type(value) is not float:
                    value = self._as_number(value)
                values[tag] = value
            except Exception as error:  # whatever a reader does, training goes on
                self._logger._leave_out(tag, error)
        return values

    def _as_number(self, value: Any) -> Any:
        if value is None:
            raise Unknown("the optimizer does not show its rate; pass rate_reader= to read it")
        if isinstance(value, torch.Tensor) and value.numel() == 1:
            self._saw_tensor = True
            return value
        return as_rate(value)

    def _finish_update(self, optimizer: Any, values: dict[str, float]) -> None:
        step = self.count
        self.count = optimizer.param_groups[0][COUNT] = step + 1
        self._logger._record_all(step, values)
        if self._layers_stem:
            self._layer_rates = optimizer._latest_rates
            if self._logger._is_sampled(step):
                self.sample()


def _may_fire_twice(optimizer: torch.optim.Optimizer) -> bool:
    """A `step` that calls `super().step()` does. `Optimizer` has a `step` of its own too."""
    return sum("step" in vars(cls) for cls in type(optimizer).__mro__) > 2


@torch.compiler.disable
def _uncompiled(hook: Callable[..., None], *arguments: Any) -> None:
    """Only used while compiling: wrapping the hooks themselves would double their cost."""
    hook(*arguments)
