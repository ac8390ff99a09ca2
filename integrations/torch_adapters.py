"""Builds an adapter, with its probe and its diagnosis, for each torch optimizer of a program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lrlog.common.packages import loaded
from lrlog.common.tags import check_distinct, group_suffix, optimizer_suffixes
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.observer import Diagnosis
from lrlog.integrations.diagnosis.schedulers import Stepped
from lrlog.integrations.torch import _compat
from lrlog.integrations.torch.counting import OFFSET
from lrlog.integrations.torch.probe import TorchProbe
from lrlog.integrations.torch.rates import first_group
from lrlog.integrations.torch.wrappers import Unwrapped, unwrap
from lrlog.options import Options
from lrlog.planning.binding import bind
from lrlog.planning.length import Estimate, RunLength
from lrlog.recording.optimizer_adapter import OptimizerAdapter

TorchAdapter = OptimizerAdapter[TorchProbe]

NO_FACTS = TrainerFacts()  # What diagnosis goes by if a trainer's configuration cannot be read.


def adapters_for(optimizers: Any, options: Options) -> list[TorchAdapter]:
    """Return an adapter for each optimizer. None of them has changed anything yet.

    Args:
        optimizers: One optimizer or wrapper, a list of them, or a dict of them by name.
        options: The logger's options.
    """
    adapters = []
    for suffix, unwrapped in _by_suffix(optimizers).items():
        probe = TorchProbe(unwrapped, options)
        adapters.append(OptimizerAdapter(probe, options, suffix, probe.count_at_start or 0))
    return adapters


def adapters_to_attach(optimizers: Any, options: Options) -> list[TorchAdapter]:
    """Return the adapters for a loop of the user's own, ready to be attached."""
    adapters = adapters_for(optimizers, options)
    schedulers = _schedulers_in(options.plan)
    for scheduler in schedulers:
        if not any(is_stepped_by(adapter, scheduler) for adapter in adapters):
            raise TypeError(
                f"plan must be True, or the schedulers of these optimizers, got {options.plan!r}."
            )
    facts = TrainerFacts([Stepped(scheduler, times=None) for scheduler in schedulers])
    prepare(adapters, options, [None] * len(adapters), facts)

    check_distinct(
        adapter.stem + group_suffix(index, group.get("name"))
        for adapter in adapters
        for index, group in enumerate(adapter.probe.groups)
    )
    # If one optimizer has made updates, this is a resume for those that keep no count too.
    has_any_count = any(adapter.count for adapter in adapters)
    for adapter in adapters:
        probe = adapter.probe
        has_past = has_any_count or (probe.has_past and not _is_freshly_prepared(probe, optimizers))
        probe.has_lost_count = has_past and probe.count_at_start is None
    return adapters


def place_in_fit(adapter: TorchAdapter, trainers_count: int, steps_so_far: int) -> None:
    """Say where an optimizer's updates lie in the run, as a trainer's fit begins.

    Args:
        adapter: The optimizer's adapter.
        trainers_count: The updates that the trainer has made, for an optimizer without a count.
        steps_so_far: The step at which the model's previous fit ended. An optimizer that begins
            with this fit goes on from there.
    """
    own_count = adapter.count or trainers_count
    default_offset = 0 if own_count else steps_so_far
    offset = first_group(adapter.probe.groups).get(OFFSET, default_offset)
    adapter.place_in_run(own_count, offset, _is_new(adapter))


def place_after(adapter: TorchAdapter, earlier: TorchAdapter) -> None:
    """Have an adapter go on counting from another, whose optimizer the trainer has built anew."""
    own_count = adapter.count or earlier.count - earlier.offset
    adapter.place_in_run(own_count, earlier.offset, _is_new(adapter))


def prepare(
    adapters: Sequence[TorchAdapter],
    options: Options,
    estimates: Sequence[Estimate | None],
    facts: TrainerFacts,
    replaced: Sequence[TorchAdapter] = (),
) -> int | None:
    """Give each adapter its schedule and its diagnosis, and return the run's length.

    Args:
        adapters: The adapters, placed in the run.
        options: The logger's options.
        estimates: For each adapter, the trainer's estimate of the run's length.
        facts: What the trainer or the user has said of the schedulers.
        replaced: The adapters that these replace within a fit. Their schedules go on.
    """
    keys = [adapter.key for adapter in adapters]
    schedules_in_use = {adapter.key: adapter.schedule for adapter in replaced}
    totals = []
    for adapter, estimate in zip(adapters, estimates, strict=True):
        length = estimate(adapter.count) if estimate else RunLength()
        schedule = schedules_in_use.get(adapter.key)
        schedule = schedule or bind(options, length, adapter.key, keys, estimate)
        if schedule:
            adapter.drive_with(schedule)
        length = replace(
            length,
            steps_per_epoch=options.steps_per_epoch or length.steps_per_epoch,
            total_steps=options.total_steps or length.total_steps,
        )
        totals.append(length.total_steps or 0)
        schedulers = [item for item in facts.schedulers if is_stepped_by(adapter, item.scheduler)]
        own_facts = replace(facts, schedulers=schedulers)
        adapter.observer = Diagnosis(adapter, adapters, length, own_facts)
    return max(totals) or None


def is_stepped_by(adapter: TorchAdapter, scheduler: Any) -> bool:
    """Return whether this scheduler sets the rate of the adapter's optimizer."""
    groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", ())
    return first_group(groups) is first_group(adapter.probe.groups)


def _is_new(adapter: TorchAdapter) -> bool:
    return not adapter.count and not adapter.probe.has_past


def _schedulers_in(plan: Any) -> list[Any]:
    if isinstance(plan, bool):
        return []
    return list(plan) if isinstance(plan, list | tuple) else [plan]


def _is_freshly_prepared(probe: TorchProbe, optimizers: Any) -> bool:
    """Return whether Accelerate has only loaded a fresh optimizer's own state back into it.

    `Accelerator.prepare` does so to move the state to its device, which looks like a resume.
    """
    if probe.optimizer is None or probe.optimizer.state:
        return False
    if _compat.is_called_from("accelerate.optimizer"):  # autolog sees no wrapper, but its step.
        return True
    if isinstance(optimizers, Mapping):
        optimizers = list(optimizers.values())
    listed = optimizers if isinstance(optimizers, list | tuple) else [optimizers]
    prepared = loaded("accelerate.optimizer", "AcceleratedOptimizer")
    return any(isinstance(optimizer, prepared) for optimizer in listed)


def _by_suffix(optimizers: Any) -> dict[str, Unwrapped]:
    """Return the optimizers by what tells their tags apart: their keys, or else their classes."""
    if isinstance(optimizers, Mapping) and optimizers:
        return {
            f"/{key}{suffix}": unwrapped
            for key, optimizer in optimizers.items()
            for suffix, unwrapped in _by_suffix(optimizer).items()
        }
    listed = optimizers if isinstance(optimizers, list | tuple) and optimizers else [optimizers]
    by_id = {id(found.optimizer): found for given in listed for found in unwrap(given)}
    distinct = list(by_id.values())
    if len(distinct) == 1:
        return {"": distinct[0]}
    class_names = [type(unwrapped.layers[0]).__name__ for unwrapped in distinct]
    return dict(zip(optimizer_suffixes(class_names), distinct, strict=True))
