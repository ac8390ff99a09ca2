"""The probe for a torch optimizer, which sees its updates and checkpoints through its hooks."""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary

from lrlog.integrations.torch import checkpoints, counting, devices, distributed, zero
from lrlog.integrations.torch.checkpoints import LoadedState
from lrlog.integrations.torch.driver import Driver
from lrlog.integrations.torch.hooks import Hook
from lrlog.integrations.torch.rates import Group, default_rate
from lrlog.integrations.torch.reading import GroupReader, RawValues
from lrlog.integrations.torch.wrappers import Unwrapped, parts_of
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.recording.optimizer_adapter import DrivenGroup, OptimizerAdapter, Probe
from lrlog.recording.series import LAYER_RATES, Series, Values

# The optimizers that have had a logger, so that to attach again is not taken for a resume. Each
# has a weak reference to its latest recorder. The keys are ids, as an optimizer may define __eq__.
logged_optimizers = WeakIdKeyDictionary()

_IN_CUDA_GRAPH = (
    "the update is captured in a CUDA graph, whose replays call no hook, so lrlog can neither see "
    "nor set their rate. Fill the rate's tensor yourself, and tell a Recorder"
)
_IN_FULL_GRAPH = (
    "the optimizer's step is compiled with fullgraph=True, which allows no hook, so lrlog can "
    "neither see nor set its rate. Compile it without fullgraph=True"
)


class TorchProbe(Probe):
    """Reads and sets the rates of one torch optimizer.

    It holds the optimizer weakly, so that a logger which is never closed keeps no model alive.

    Attributes:
        reader: It knows the optimizer's series.
        groups: The param groups that move the weights. ZeRO swaps the optimizer's own list.
        count_at_start: The optimizer's updates when the probe was made, or None if unknown.
        has_past: Whether the optimizer had made updates, or loaded a state, by then.
        has_lost_count: Set it before `attach` to have the user told that the count starts anew.
        loaded_state: What the latest checkpoint held, until an observer takes it.
    """

    adapter: OptimizerAdapter["TorchProbe"]

    def __init__(self, unwrapped: Unwrapped, options: Options) -> None:
        optimizer = unwrapped.optimizer
        self.reader = GroupReader(optimizer, options)
        self.groups: list[Group] = optimizer.param_groups
        self._given_count = options.step  # It overrules any checkpoint until the first update.
        self.count_at_start = self._count_in(optimizer, self.groups)
        self.has_past = counting.has_past(optimizer)
        self.has_lost_count = False
        self.loaded_state: LoadedState | None = None

        self._optimizer = weakref.ref(optimizer, self._forget_groups)
        self._wrappers = [weakref.ref(wrapper) for wrapper in unwrapped.wrappers]
        self._parts = [weakref.ref(part) for part in parts_of(optimizer)]
        self._default_rate = default_rate(optimizer)
        self._driver: Driver | None = None
        self._driven_groups: list[DrivenGroup] | None = None
        self._are_multipliers_stored = False

        self._post_hook = Hook(self._after_step, self._leave_out_full_graph)
        self._handles: list[RemovableHandle] = []
        self._has_pre_hook = self.reader.is_before_update or _may_call_hooks_twice(optimizer)
        self._is_in_update = False
        self._slices = zero.Slices()
        # Where a finding may stop the run, each update is reported within its own step. Otherwise
        # a rank that saves a checkpoint would read it early, and stop alone.
        self._waits_for_device = "raise" in options.actions.values()
        self._early_values: RawValues = {}
        self._layer_rates: Sequence[tuple[list[str], torch.Tensor]] = ()

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer, or None once the program has dropped it."""
        return self._optimizer()

    def attach(self, adapter: OptimizerAdapter["TorchProbe"]) -> None:
        """Register the hooks, and take over from any checkpoint that was loaded before."""
        self.adapter = adapter
        optimizer: Any = self.optimizer
        self._handles.append(optimizer.register_step_post_hook(self._post_hook))
        if self._has_pre_hook:  # Each hook costs time, so this one is added only if it has work.
            self._handles.append(optimizer.register_step_pre_hook(Hook(self._before_step)))
        wrappers = (wrapper() for wrapper in self._wrappers)
        for layer in (*filter(None, wrappers), optimizer):
            self._handles += [
                layer.register_state_dict_post_hook(Hook(self._after_save)),
                layer.register_load_state_dict_pre_hook(Hook(self._before_load)),
                layer.register_load_state_dict_post_hook(Hook(self._after_load)),
            ]
        self._note_earlier_load(optimizer)
        self._register(optimizer)
        if self.has_lost_count:
            self._warn_of_lost_count()
        adapter.preset_rates(adapter.count)

    def detach(self) -> None:
        """Remove the hooks. The groups keep lrlog's keys, as a checkpoint may yet be saved."""
        for handle in self._handles:
            handle.remove()
        if self._handles and self.adapter.count and self.adapter.recorder.saves_state:
            self._store_state(self.groups)
        self._handles = []
        self._forget_groups()

    def refresh(self) -> None:
        """Notice a state that was loaded without the hooks being called."""
        optimizer = self.optimizer
        if self._handles and optimizer is not None:
            self._notice_new_groups(optimizer)

    def read_sampled(self) -> Values:
        """Return the rate of each layer, if the optimizer is LARS and they were asked for."""
        return {
            Series(LAYER_RATES, f"/{name}"): rate
            for names, rates in self._layer_rates
            for name, rate in zip(names, rates.tolist(), strict=True)
        }

    def take_schedule(self, schedule: BoundSchedule) -> None:
        """Work out each group's multiplier."""
        self._driver = Driver(schedule)
        self._driver.adopt(self.groups, [group.get(checkpoints.LEFT) for group in self.groups])
        self._has_pre_hook = True

    def driven_groups(self) -> Sequence[DrivenGroup]:
        """Return each group's scheduled rate, after following any change to the groups."""
        driver = self._driver
        if driver is None:
            return ()
        if driver.refresh(self.groups) or self._driven_groups is None:
            # Within a step, ZeRO 3 has emptied all the groups but one, so they keep their names.
            if not self.reader.are_named(self.groups):
                self._name_groups()
            starts = [multiplier.start for multiplier in driver.multipliers]
            self._driven_groups = list(
                map(DrivenGroup, self.reader.rate_series, driver.group_rates, starts)
            )
        return self._driven_groups

    def set_rates(self, rates: Sequence[float]) -> bool:
        """Write the rates into the groups."""
        return self._driver is not None and self._driver.write(self.groups, rates)

    # The hooks around a step.

    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        with self.adapter.step_guard:
            # Where the hooks are called twice, the outer pre-hook and the inner post-hook act.
            is_nested = self._is_in_update
            self._is_in_update = self._begins_update(optimizer, is_made=False)
            if is_nested or not self._is_in_update:
                return
            self.adapter.set_rates(self.adapter.count)
            if self.reader.is_before_update:
                self._early_values = self._read(optimizer)

    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        """Report the update. The rate is read only now, because a closure may have changed it."""
        with self.adapter.step_guard:
            if self._has_pre_hook:
                is_update = self._is_in_update
                self._is_in_update = False
            else:
                is_update = self._begins_update(optimizer, is_made=True)
            if not is_update:
                return
            self._given_count = None
            self.adapter.note_step()
            values = self._early_values if self.reader.is_before_update else self._read(optimizer)
            if self.reader.has_layer_rates:
                self._layer_rates = optimizer.latest_rates
            # GradScaler steps a fused optimizer even to skip, and says so only in this tensor.
            skip_flag = getattr(optimizer, "found_inf", None)
            are_all_floats = set(map(type, values.values())) == {float}
            if skip_flag is None and are_all_floats:
                self.finish_update(values)
                return
            numbers = [skip_flag, *values.values()]
            self.adapter.defer(_DeviceReading(self, list(values), devices.HostCopy(numbers)))
            if self._waits_for_device or not any(map(devices.is_remote, numbers)):
                self.adapter.read_pending(wait=True)

    def finish_update(self, values: Values) -> None:
        """Report an update that was not skipped, whose values have reached the host."""
        adapter = self.adapter
        step = adapter.count
        adapter.record_update(values)
        with adapter.recorder.guard:
            if self._layer_rates and adapter.recorder.samples(step):
                adapter.sample()
            # A compiled step would be compiled again after each change in the groups.
            if not self._post_hook.is_compiled:
                self._mark_live_groups(self.groups)

    def _begins_update(self, optimizer: Optimizer, is_made: bool) -> bool:
        """Return whether this call of `step` is a new update, and catch up with what came before.

        Args:
            optimizer: The optimizer that is being stepped.
            is_made: Whether the step has been made already.
        """
        groups = optimizer.param_groups
        if not groups or self.adapter.step_guard.has_failed:
            return False
        if devices.is_capturing():
            self.adapter.recorder.leave_out(self.adapter.stem, _IN_CUDA_GRAPH)
            return False
        rate = groups[0].get("lr")
        may_be_zero = type(rate) is not float or rate == 0
        if may_be_zero and distributed.is_empty_step(rate):
            return False
        self.adapter.read_pending(wait=True)
        if groups is not self.groups or self._parts:
            self._notice_new_groups(optimizer, updates_since=int(is_made))
        # ZeRO makes several calls for one update, of which only the first counts.
        return "deepspeed" not in sys.modules or self._slices.begins_update(groups)

    def _read(self, optimizer: Optimizer) -> RawValues:
        if not self.reader.are_named(self.groups):
            self._name_groups()
        return self.reader.read(optimizer, self.groups)

    def _name_groups(self) -> None:
        self.reader.name_groups(self.groups)
        self._driven_groups = None
        for index in self.reader.duplicates:
            name = self.groups[index].get("name")
            reason = f'the name {name!r} is taken. Give the group a "name" of its own'
            self.adapter.recorder.leave_out(f"Group {index}", reason)

    def _leave_out_full_graph(self) -> None:
        if self._driver is not None:
            raise RuntimeError(f"schedule= cannot be applied, because {_IN_FULL_GRAPH}.")
        with self.adapter.step_guard:
            self.adapter.recorder.leave_out(self.adapter.stem, _IN_FULL_GRAPH)

    # Saving.

    def _after_save(self, optimizer: Optimizer, state: dict[str, Any]) -> None:
        adapter = self.adapter
        adapter.settle()
        with adapter.recorder.guard:
            if adapter.recorder.saves_state and not adapter.step_guard.has_failed:
                if adapter.count > adapter.offset:
                    self._store_state(state["param_groups"])
                else:
                    checkpoints.store_no_updates(optimizer.param_groups, state["param_groups"])
            adapter.recorder.write_local()

    def _store_state(self, groups: list[Group]) -> None:
        checkpoints.store_count(groups, self.adapter.count, self.adapter.offset)
        checkpoints.store_rates(groups, self._default_rate)
        if self._driver is not None:
            self._driver.store(groups)

    def _mark_live_groups(self, groups: list[Group]) -> None:
        """Keep lrlog's keys in the live groups too, for an optimizer that is pickled whole."""
        adapter = self.adapter
        if adapter.recorder.saves_state:
            checkpoints.store_count(groups, adapter.count, adapter.offset)
        if self._driver is not None and not self._are_multipliers_stored:
            self._driver.store(groups)
            self._are_multipliers_stored = True

    # Loading.

    def _before_load(self, optimizer: Optimizer, state: dict[str, Any]) -> None:
        self.adapter.settle()

    def _after_load(self, layer: Optimizer) -> None:
        with self.adapter.step_guard:
            self._resume(layer, layer.param_groups)
            # A wrapper's load may leave the optimizers within it with the groups that they had.
            live_groups = self._live_groups(self.optimizer)
            if live_groups is not self.groups:
                self._mark_live_groups(live_groups)

    def _notice_new_groups(self, optimizer: Optimizer, updates_since: int = 0) -> None:
        """Follow an optimizer that has another list of groups now.

        New groups that come with a count mean a resume, because bitsandbytes loads a state without
        the hooks. ZeRO's passing list of one group is ignored. Any other list is taken as it is.
        """
        groups = self._live_groups(optimizer)
        if groups is self.groups or not groups:
            return
        is_known = any(groups[0] is group for group in self.groups)
        if not is_known and counting.restored_count(optimizer, groups) is not None:
            self._resume(optimizer, groups, updates_since)
            return
        is_slice_of_zero = is_known and len(groups) == 1 and zero.is_stepping()
        if not is_slice_of_zero:
            self.groups = groups

    def _live_groups(self, optimizer: Any) -> list[Group]:
        """Return the groups that move the weights: those of its parts, if it has any."""
        parts = filter(None, (part() for part in self._parts))
        groups_of_parts = [group for part in parts for group in part.param_groups]
        return groups_of_parts or optimizer.param_groups

    def _resume(self, optimizer: Optimizer, groups: list[Group], updates_since: int = 0) -> None:
        """Go on from a state that has been loaded into these groups."""
        self.groups = groups
        self._layer_rates = ()
        self._are_multipliers_stored = False
        self._name_groups()
        own_count = self._count_in(optimizer, groups, updates_since)
        if own_count is None and not self.adapter.recorder.saves_state:
            # No checkpoint of this run has a count, and to start again would hide the curve so far.
            own_count = self.adapter.count - self.adapter.offset
        elif own_count is None:
            self._warn_of_lost_count()
        saved_rates = checkpoints.take_saved_rates(groups)
        state = LoadedState.take_from(groups, checkpoints.rates_of(groups))
        run_step = (own_count or 0) + self.adapter.offset
        self.loaded_state = state if run_step else None
        self.adapter.resume(own_count or 0)
        if self._driver is not None:
            self._driver.adopt(groups, saved_rates)
            self.adapter.preset_rates(self.adapter.count)
            self._driver.accept_any_rates()  # A wrapper may go on to copy the loaded rates back.

    def _note_earlier_load(self, optimizer: Optimizer) -> None:
        """Keep what a checkpoint held, if one was loaded before lrlog was attached."""
        groups = optimizer.param_groups
        rates = checkpoints.take_saved_rates(groups)
        was_saved_without_lrlog = not any(rates) and counting.count_in_state(optimizer)
        if self._driver is not None and was_saved_without_lrlog:
            # `schedule=` has set no rate yet, so the groups' rates stand in for the saved ones.
            rates = checkpoints.rates_of(groups)
        state = LoadedState.take_from(groups, rates)
        has_updates = self.adapter.count > self.adapter.offset
        if has_updates and optimizer not in logged_optimizers:
            self.loaded_state = state

    def _register(self, optimizer: Optimizer) -> None:
        earlier = logged_optimizers[optimizer]() if optimizer in logged_optimizers else None
        if earlier is not None:
            earlier.note_new_logger()
        logged_optimizers[optimizer] = weakref.ref(self.adapter.recorder)

    def _count_in(
        self, optimizer: Optimizer, groups: list[Group], updates_since: int = 0
    ) -> int | None:
        restored = counting.restored_count(optimizer, groups, updates_since)
        return restored if self._given_count is None else self._given_count

    def _warn_of_lost_count(self) -> None:
        self.adapter.recorder.warn(
            "%s counts from 0, because its optimizer's state does not say how many updates were "
            "made before. If this is a resume, give their number to attach as step=.",
            self.adapter.stem,
        )

    def _forget_groups(self, dead_optimizer: object = None) -> None:
        self.groups = []


@dataclass
class _DeviceReading:
    """One step's skip flag and values, while they are copied from the device."""

    probe: TorchProbe
    series: list[Series]
    copies: devices.HostCopy

    def is_ready(self) -> bool:
        return self.copies.is_ready()

    def deliver(self) -> None:
        is_skipped, *copies = self.copies.result()
        if not is_skipped:
            values = [copy if isinstance(copy, Exception) else float(copy) for copy in copies]
            self.probe.finish_update(dict(zip(self.series, values, strict=True)))


def _may_call_hooks_twice(optimizer: Optimizer) -> bool:
    """Return whether its `step` may call `super().step()`, which calls the hooks again."""
    classes_with_step = sum("step" in vars(cls) for cls in type(optimizer).__mro__)
    return classes_with_step > 2  # `Optimizer` itself has one, and so has any plain optimizer.
