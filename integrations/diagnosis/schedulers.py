"""What torch's schedulers say about themselves, and how to find those of an optimizer."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.optim import Optimizer
from torch.optim.lr_scheduler import (
    ChainedScheduler,
    ConstantLR,
    CyclicLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    ReduceLROnPlateau,
    SequentialLR,
)
from torch.utils.weak import WeakIdKeyDictionary

from lrlog.integrations.diagnosis import _compat
from lrlog.integrations.torch.rates import Group, first_group

# A torch scheduler, or whatever a trainer steps in its place. They share no base class.
Scheduler = Any

_LENGTH_ARGUMENTS = ("T_max", "total_steps", "total_iters")
_LIBRARY_MODULES = ("torch.optim.lr_scheduler", "transformers.optimization")


class Stepped:
    """A scheduler, and how often it is stepped: `times` times after `every` updates or epochs.

    Args:
        scheduler: It is held weakly, because it holds its optimizer, and so the model.
        every: The updates or epochs from one round of steps to the next.
        by_epoch: Whether `every` counts epochs.
        times: The steps in a round, or None while that is not known.
        metric: The name of the metric that a trainer gives to a plateau scheduler.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        every: int = 1,
        by_epoch: bool = False,
        times: int | None = 1,
        metric: str = "",
    ) -> None:
        unwrapped = getattr(scheduler, "scheduler", scheduler)  # Accelerate wraps it.
        self.every = every
        self.by_epoch = by_epoch
        self.metric = metric
        self.is_plateau = isinstance(unwrapped, ReduceLROnPlateau)
        self.times = None if self.is_plateau else times
        self._scheduler = weakref.ref(unwrapped)

    @property
    def scheduler(self) -> Scheduler:
        """The scheduler, or None once the program has dropped it."""
        return self._scheduler()

    @property
    def count(self) -> int:
        """The steps that the scheduler has taken."""
        return count_of(self.scheduler)

    def pace(self, epoch_length: float | None) -> float | None:
        """Return the scheduler's steps per update, if that is known."""
        updates = epoch_length if self.by_epoch else 1
        if not (self.times and updates):
            return None
        return self.times / self.every / updates


class Length(NamedTuple):
    """A number of a scheduler's steps, and the argument that sets it.

    Attributes:
        steps: The number.
        argument: The argument's name.
        offset: The steps of a sequence's earlier parts, which the argument does not count.
    """

    steps: int
    argument: str
    offset: int = 0


def count_of(scheduler: Scheduler) -> int:
    """Return the steps that a scheduler has taken, or 0 if it does not say."""
    parts = _compat.parts_of(scheduler)
    if isinstance(scheduler, ChainedScheduler) and parts:  # A chain keeps no count itself.
        return count_of(parts[0])
    return int(getattr(scheduler, "last_epoch", 0))


def phases_of(scheduler: Scheduler) -> list[tuple[int, Scheduler]]:
    """Return each part of a `SequentialLR` with the step at which it begins, or else nothing."""
    parts = _compat.parts_of(scheduler)
    starts = [0, *_compat.milestones_of(scheduler)]
    if not isinstance(scheduler, SequentialLR) or len(starts) != len(parts):
        return []
    return list(zip(starts, parts, strict=True))


def phase_at(scheduler: Scheduler, count: int) -> tuple[int, Scheduler] | None:
    """Return the item of `phases_of` that is in charge at this count, if there is one."""
    begun = [(start, part) for start, part in phases_of(scheduler) if start <= count]
    return begun[-1] if begun else None


def length_of(scheduler: Scheduler) -> Length | None:
    """Return the step at which a scheduler's decay ends, if it says."""
    if phases := phases_of(scheduler):
        start, last_part = phases[-1]
        last = length_of(last_part)
        return Length(start + last.steps, last.argument, start + last.offset) if last else None
    warmup = warmup_of(scheduler)
    if total := keywords_of(scheduler).get("num_training_steps"):
        return Length(max(int(total), warmup.steps if warmup else 0), "num_training_steps")
    is_decay = type(scheduler) is not ConstantLR and warmup is None
    if not (is_decay and hasattr(scheduler, "last_epoch")):
        return None
    for argument in _LENGTH_ARGUMENTS:
        steps = getattr(scheduler, argument, None)
        if isinstance(steps, int) and steps:
            return Length(steps, argument)
    return None


def warmup_of(scheduler: Scheduler) -> Length | None:
    """Return the length of a scheduler's warmup, if it says that it has one."""
    if phases := phases_of(scheduler):
        return warmup_of(phases[0][1])
    if isinstance(scheduler, LinearLR):
        rises = scheduler.start_factor < scheduler.end_factor and scheduler.total_iters
        return Length(scheduler.total_iters, "total_iters") if rises else None
    steps = int(keywords_of(scheduler).get("num_warmup_steps") or 0)
    return Length(steps, "num_warmup_steps") if steps else None


def curve_length_of(scheduler: Scheduler) -> int | None:
    """Return the step up to which a scheduler says that it moves the rate."""
    length = length_of(scheduler) or warmup_of(scheduler)
    return length.steps if length else None


def keywords_of(scheduler: Scheduler) -> dict[str, Any]:
    """Return the arguments of one of transformers' schedules, which are partial functions."""
    if not isinstance(scheduler, LambdaLR):
        return {}
    return getattr(scheduler.lr_lambdas[0], "keywords", {})


def is_pure(scheduler: Scheduler) -> bool:
    """Return whether a scheduler runs only a library's code, which may be called ahead of time."""
    if not isinstance(scheduler, LRScheduler):
        return False
    if isinstance(scheduler, CyclicLR) and _compat.may_have_custom_scale(scheduler):
        return False
    parts = _compat.parts_of(scheduler)
    if isinstance(scheduler, SequentialLR | ChainedScheduler) and not parts:
        return False
    functions = [getattr(given, "func", given) for given in getattr(scheduler, "lr_lambdas", ())]
    modules = [getattr(code, "__module__", None) for code in (type(scheduler), *functions)]
    return all(module in _LIBRARY_MODULES for module in modules) and all(map(is_pure, parts))


@dataclass
class Search:
    """What a search of memory has found for one optimizer. It holds the schedulers weakly.

    Attributes:
        schedulers: The optimizer's top-level schedulers.
        of_other_optimizers: The schedulers of other optimizers of the same parameters.
        is_hidden: Whether `gc.freeze` has hidden the optimizer, and so perhaps its schedulers.
        is_stale: Whether a logger has ended since, after which the program may build others.
    """

    schedulers: list[weakref.ref[Scheduler]]
    of_other_optimizers: list[weakref.ref[Scheduler]]
    is_hidden: bool
    is_stale: bool = False


_searches = WeakIdKeyDictionary()  # The keys are ids, as an optimizer may define __eq__.


def search_for(optimizer: Optimizer) -> Search:
    """Search memory for the optimizer's schedulers, unless an up-to-date result is remembered."""
    search: Search | None = _searches.get(optimizer)
    if search is None or search.is_stale:
        search = _search(optimizer)
        _searches[optimizer] = search
    return search


def alive(references: list[weakref.ref[Scheduler]]) -> list[Scheduler]:
    """Return those of the schedulers that the program has not dropped."""
    schedulers = (reference() for reference in references)
    return [scheduler for scheduler in schedulers if scheduler is not None]


def _search(optimizer: Optimizer) -> Search:
    """Find all schedulers, and sort them by their first param group, which wrappers share."""
    # The optimizer is sought too: if even that is not found, `gc.freeze` has hidden it.
    found = _compat.instances_of([*_scheduler_classes(), type(optimizer)])
    schedulers = [item for item in found if isinstance(item, LRScheduler | ReduceLROnPlateau)]
    parts = {id(part) for scheduler in schedulers for part in _compat.parts_of(scheduler)}

    search = Search([], [], is_hidden=all(item is not optimizer for item in found))
    group = first_group(optimizer.param_groups)
    for scheduler in schedulers:
        if id(scheduler) in parts:
            continue
        groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", ())
        if first_group(groups) is group:
            search.schedulers.append(weakref.ref(scheduler))
        elif _begin_with_same_parameter(first_group(groups), group):
            search.of_other_optimizers.append(weakref.ref(scheduler))
    return search


def _scheduler_classes() -> set[type]:
    classes: set[type] = set()
    unvisited: list[type] = [LRScheduler, ReduceLROnPlateau]
    while unvisited:
        cls = unvisited.pop()
        classes.add(cls)
        unvisited += cls.__subclasses__()
    return classes - {LRScheduler}  # That one is abstract, and each class makes the search slower.


def _begin_with_same_parameter(group: Group, other: Group) -> bool:
    parameters = group.get("params")
    others = other.get("params")
    return bool(parameters and others and parameters[0] is others[0])
