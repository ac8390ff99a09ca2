"""Finds a model's optimizers, and gives one view of those of Keras 3, Keras 2 and legacy Keras."""

import enum
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from lrlog.common.messages import Unknown
from lrlog.common.packages import loaded
from lrlog.common.tags import optimizer_suffixes
from lrlog.integrations.keras import _compat, skips
from lrlog.integrations.keras.variables import JaxState, Snapshot, Variable, is_keras_3, scalars_of

OPTIMIZERS = "keras.optimizers tf_keras.optimizers"


class RateKind(enum.Enum):
    """What an optimizer's rate comes from."""

    VARIABLE = enum.auto()  # A plain rate, which callbacks can set.
    SCHEDULE = enum.auto()
    FUNCTION = enum.auto()
    HIDDEN = enum.auto()  # This version of Keras does not show it.


class OptimizerView:
    """Reads the counter and the rate of one of a model's optimizers.

    The counter is Keras's own. It differs from the number of updates in two cases: under
    accumulation it counts batches, and in Keras 2 it counts skipped updates too.

    Attributes:
        model: The model.
        optimizer: The optimizer, without any `LossScaleOptimizer` around it.
        accumulation: The batches for each update.
        skips: The tally of skipped updates, if the counter includes any.
        is_regular: Whether each batch is known to add 1 to the counter.
        source: The variable, schedule or function that the rate comes from.
        rate_kind: Which of those it is.
    """

    def __init__(self, model: keras.Model, optimizer: keras.optimizers.Optimizer) -> None:
        self.model = model
        self.optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        self.accumulation: int = getattr(self.optimizer, "gradient_accumulation_steps", None) or 1
        self.skips = None if is_keras_3(self.optimizer) else skips.tally_for(optimizer)
        has_keras_step = model.train_function is not None and not has_custom_step(model)
        self.is_regular = has_keras_step and not scales_loss(model)
        self._outer_optimizer = optimizer
        self._take_source(_compat.rate_source(self.optimizer))

    @property
    def has_plain_rate(self) -> bool:
        """Whether the rate is a variable."""
        return self.rate_kind is RateKind.VARIABLE

    def refresh_source(self) -> None:
        """Notice if the program has assigned another schedule to `learning_rate`."""
        # For the other kinds, to ask again could mean to call the user's function.
        if self.rate_kind in (RateKind.VARIABLE, RateKind.SCHEDULE):
            source = _compat.rate_source(self.optimizer)
            if source is not self.source:
                self._take_source(source)

    def fetch(self, state: JaxState | None = None) -> Snapshot:
        """Begin to copy the counter, and after it the rate if that is plain."""
        return self._scalars.fetch(state)

    def read_counter(self) -> int:
        """Wait for the device, and return the counter."""
        return int(self.fetch().result()[0])

    def read_plain_rate(self) -> float:
        """Wait for the device, and return the value of the rate's variable."""
        return float(self.fetch().result()[1])

    def read_updates(self) -> int:
        """Return the updates so far, at a time when a checkpoint may have been loaded."""
        self.restart_skips()
        return self.updates_at(self.read_counter())

    def restart_skips(self) -> None:
        """Have `skips` go on from the present state, as a checkpoint may have been loaded."""
        if self.skips is not None:
            self.skips.start_from(self._outer_optimizer)

    def count_skips(self) -> None:
        """Bring `skips` up to date, after a batch."""
        if self.skips is not None:
            self.skips.count(self._outer_optimizer)

    def updates_at(self, counter: int) -> int:
        """Return the updates that had been made when the counter had this value.

        With `skips`, that must be its present value.
        """
        if self.skips is not None:
            return counter - self.skips.total
        return counter // self.accumulation

    def counter_during(self, update: int) -> int:
        """Return what the counter read in an update, which is what a schedule was given."""
        if self.skips is None:
            return (update + 1) * self.accumulation - 1
        if update < self.skips.first_update_after:
            raise Unknown("Keras 2 does not show which updates of an execution it skipped")
        return update + self.skips.total

    def check_settable(self, setter: str) -> None:
        """Raise ValueError if a callback, named `setter`, cannot set the rate of each update."""
        if self.rate_kind is RateKind.HIDDEN:
            reason = "this version of Keras does not show where the rate comes from"
        elif not self.has_plain_rate:
            reason = "the optimizer was built on a schedule object"
        elif batches_per_call(self.model) > 1:
            reason = "steps_per_execution is above 1"
        else:
            return
        package = "keras" if is_keras_3(self.optimizer) else "tf_keras"
        raise ValueError(
            f"{setter} cannot set each update's rate, because {reason}. Give the optimizer the "
            f"native form instead: "
            f"learning_rate=lrlog.integrations.{package}.LearningRateSchedule(schedule)."
        )

    def _take_source(self, source: Any) -> None:
        self.source = source
        self.rate_kind = _kind_of(source)
        variables = [self._counter_variable()]
        if self.has_plain_rate:
            variables.append(source)
        self._scalars = scalars_of(self.model, variables)

    def _counter_variable(self) -> Variable:
        if self.accumulation == 1:
            return self.optimizer.iterations
        # Under accumulation, `iterations` is computed from this variable.
        variables = self.optimizer.variables
        return next(variable for variable in variables if variable.name == "iteration")


def views_of(model: keras.Model) -> dict[str, OptimizerView]:
    """Return a view of each optimizer that the model's step may use, by the suffix of its tags."""
    candidates = [("", model.optimizer)]
    if has_custom_step(model):
        candidates += _optimizers_in_attributes(model)

    views = {}
    seen_ids = set()
    for suffix, optimizer in candidates:
        if optimizer is None or id(optimizer) in seen_ids:
            continue
        seen_ids.add(id(optimizer))
        for part_suffix, part in _parts_of(optimizer):
            views[suffix + part_suffix] = OptimizerView(model, part)
    return views


def has_custom_step(model: keras.Model) -> bool:
    """Return whether the model's `train_step` is the user's own."""
    package = type(model).train_step.__module__.partition(".")[0]
    return package not in ("keras", "tf_keras")


def scales_loss(model: keras.Model) -> bool:
    """Return whether the model has a `LossScaleOptimizer`, which may skip updates."""
    return hasattr(model.optimizer, "inner_optimizer")


def batches_per_call(model: keras.Model) -> int:
    """Return how many batches one call of `train_function` trains on, at most."""
    batches = model.steps_per_execution
    if hasattr(batches, "numpy"):  # Keras 2 keeps it in a variable.
        batches = batches.numpy()
    return int(batches or 1)


def _kind_of(source: object) -> RateKind:
    if source is None:
        return RateKind.HIDDEN
    if hasattr(source, "assign"):
        return RateKind.VARIABLE
    return RateKind.SCHEDULE if hasattr(source, "get_config") else RateKind.FUNCTION


def _parts_of(optimizer: keras.optimizers.Optimizer) -> Iterable[tuple[str, Any]]:
    """Return the optimizers within a `MultiOptimizer`, or else this one, each with a suffix."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(inner, loaded(OPTIMIZERS, "MultiOptimizer")):
        return [("", optimizer)]
    parts = list(inner.optimizers)
    if len(parts) <= 1:
        return [("", part) for part in parts]
    class_names = [type(part).__name__ for part in parts]
    return zip(optimizer_suffixes(class_names), parts, strict=True)


def _optimizers_in_attributes(model: keras.Model) -> Iterator[tuple[str, Any]]:
    """Yield the optimizers that a model holds, as a GAN does, each with a suffix.

    One may be an attribute, a member of a list or dict, or the optimizer of a compiled sub-model.
    """
    classes = (*loaded(OPTIMIZERS, "Optimizer"), *loaded(_compat.LEGACY_OPTIMIZERS, "Optimizer"))
    attributes = dict(vars(model))
    if hasattr(model, "named_children"):  # torch keeps sub-models apart from other attributes.
        attributes.update(model.named_children())

    for name, attribute in attributes.items():
        if name.startswith("_") and not isinstance(attribute, classes):
            continue  # Keras's own private lists hold the same sub-models again.
        for suffix, value in _with_members(f"/{name}", attribute):
            optimizer = value if isinstance(value, classes) else getattr(value, "optimizer", None)
            if isinstance(optimizer, classes) or hasattr(optimizer, "inner_optimizer"):
                yield suffix, optimizer


def _with_members(suffix: str, value: object) -> Iterator[tuple[str, object]]:
    yield suffix, value
    if isinstance(value, dict):
        yield from ((f"{suffix}/{key}", member) for key, member in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{suffix}/{index}", member) for index, member in enumerate(value))
