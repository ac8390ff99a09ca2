"""What torch's schedulers say of themselves, and where to find those of an optimizer."""

import gc
import itertools
import weakref
from typing import Any

from torch.optim import lr_scheduler
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau, SequentialLR

from lrlog.integrations.torch.rates import Group

_LENGTHS = ("T_max", "total_steps", "total_iters")  # what schedulers call theirs
_PURE = ("torch.optim.lr_scheduler", "transformers.optimization")


class Stepped:
    """A scheduler that is stepped `times` after `every` updates, or epochs.

    `times` is None until it has been measured. `metric` is what a trainer gives it.
    """

    def __init__(
        self,
        scheduler: Any,
        every: int = 1,
        by_epoch: bool = False,
        times: int | None = 1,
        metric: str = "",
    ) -> None:
        own = getattr(scheduler, "scheduler", scheduler)  # as accelerate wraps it
        self.every, self.by_epoch, self.metric = every, by_epoch, metric
        self.is_plateau = isinstance(own, ReduceLROnPlateau)
        self.times = None if self.is_plateau else times
        self._own = weakref.ref(own)  # it holds its optimizer, and so the model

    @property
    def scheduler(self) -> Any:
        """None once the program has dropped it."""
        return self._own()

    @property
    def count(self) -> int:
        own = self.scheduler
        is_chain = isinstance(own, lr_scheduler.ChainedScheduler)  # which keeps no count itself
        return int(getattr(_parts(own)[0] if is_chain else own, "last_epoch", 0))

    def pace(self, epoch_length: float | None) -> float | None:
        """Its steps for each update."""
        interval = epoch_length if self.by_epoch else 1
        return self.times / self.every / interval if self.times and interval else None


def in_memory() -> list[Any]:
    """Nothing leads from an optimizer to its schedulers. This looks at every object, once."""
    classes = [LRScheduler, ReduceLROnPlateau]
    for cls in classes:
        classes += cls.__subclasses__()
    objects = gc.get_objects()
    found = list(itertools.compress(objects, map(set(classes).__contains__, map(type, objects))))
    within = {id(part) for scheduler in found for part in _parts(scheduler)}
    return [scheduler for scheduler in found if id(scheduler) not in within]


def groups_of(scheduler: Any) -> list[Group]:
    return getattr(getattr(scheduler, "optimizer", None), "param_groups", None) or [{}]


def length_of(scheduler: Any) -> int | None:
    """The step at which it ends, if it says."""
    if isinstance(scheduler, SequentialLR):
        last = length_of(_parts(scheduler)[-1])
        return last and last + int(scheduler._milestones[-1])
    if total := _keywords(scheduler).get("num_training_steps"):
        return max(int(total), warmup_of(scheduler) or 0)
    lengths = (getattr(scheduler, name, None) for name in _LENGTHS)
    own = next((length for length in lengths if isinstance(length, int)), None)
    is_decay = type(scheduler) is not lr_scheduler.ConstantLR and not warmup_of(scheduler)
    return own if is_decay and hasattr(scheduler, "last_epoch") else None


def warmup_of(scheduler: Any) -> int | None:
    if isinstance(scheduler, SequentialLR):
        return warmup_of(_parts(scheduler)[0])
    if isinstance(scheduler, lr_scheduler.LinearLR):
        return scheduler.total_iters if scheduler.start_factor < scheduler.end_factor else None
    return int(_keywords(scheduler).get("num_warmup_steps") or 0) or None


def is_pure(scheduler: Any) -> bool:
    """Whether all its code is a library's, which may be called ahead of its time."""
    functions = [getattr(it, "func", it) for it in getattr(scheduler, "lr_lambdas", ())]
    functions += filter(None, [getattr(scheduler, "_scale_fn_custom", None)])
    own = (getattr(it, "__module__", None) in _PURE for it in (type(scheduler), *functions))
    return all(own) and all(map(is_pure, _parts(scheduler)))


def _keywords(scheduler: Any) -> dict[str, Any]:
    """As transformers builds its schedulers."""
    is_lambda = isinstance(scheduler, LambdaLR)
    return getattr(scheduler.lr_lambdas[0], "keywords", {}) if is_lambda else {}


def _parts(scheduler: Any) -> list[Any]:
    """Those of a SequentialLR or a ChainedScheduler have no public name."""
    return list(getattr(scheduler, "_schedulers", ()))
