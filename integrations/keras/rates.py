"""What a Keras update really used."""

from collections.abc import Callable

from lrlog.checks import as_rate
from lrlog.integrations.callback import is_a
from lrlog.integrations.keras import variables
from lrlog.integrations.keras.lookup import lookup
from lrlog.integrations.keras.neighbours import Neighbours
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.integrations.keras.schedule import Native
from lrlog.messages import SCALED_BY_PARAMETER, Unknown, log
from lrlog.options import Options
from lrlog.tags import extra_stem


class Rates:
    """`by_tag` has, for each series, a function from an update of the last batch to its value."""

    def __init__(self, view: OptimizerView, options: Options, neighbours: Neighbours) -> None:
        self._view = view
        self._reader = options.rate_reader
        # A plain rate is read on the side of the update where no other callback can come between.
        self._read_after = view.has_plain_rate and neighbours.may_set_before_update
        self._read_before = view.has_plain_rate and (
            neighbours.may_set_after_update or not self._read_after
        )
        self._before = 0.0
        self._lookup = (
            lookup(view.source, view.model) if hasattr(view.source, "get_config") else None
        )
        self._decay = view.legacy_decay()
        self._is_adafactor = is_a(view.optimizer, "keras tf_keras", "Adafactor")
        self.by_tag: dict[str, Callable[[int], float]] = {options.tag: self._rate}
        for name in options.extras:
            if name != "layer_rates":
                self.by_tag[extra_stem(options.tag, name)] = _extra(view, name)
        if isinstance(view.source, Native) and view.source.accumulation_steps != view.accumulation:
            log.warning(
                "the schedule will not count updates: build the LearningRateSchedule with "
                "accumulation_steps=%d, as the optimizer has",
                view.accumulation,
            )

    def before_batch(self) -> None:
        if self._read_before:
            self._before = self._view.plain_rate()

    def _rate(self, step: int) -> float:
        view = self._view
        if view.has_plain_rate:
            rate = self._plain_rate()
        elif self._lookup:
            rate = self._lookup(self._own_step(step))
        else:
            raise Unknown("the rate is a function without arguments; use a LearningRateSchedule")
        if self._decay:
            rate /= 1 + self._decay * self._own_step(step)
        if self._reader:
            variables.sync(view.model)
            return as_rate(self._reader(view.optimizer, {"lr": rate, "step": step}))
        if self._is_adafactor:
            raise Unknown(SCALED_BY_PARAMETER)
        return rate

    def _plain_rate(self) -> float:
        if not self._read_after:
            return self._before
        after: float = self._view.plain_rate()
        if self._read_before and after != self._before:
            raise Unknown(
                "callbacks on both sides of this one may have set it around the update; "
                "put LearningRateLoggingCallback first or last in the list"
            )
        return after

    def _own_step(self, step: int) -> int:
        if (own := self._view.own_step(step)) is None:
            raise Unknown("Keras 2 does not show which updates of an execution it skipped")
        return own


def _extra(view: OptimizerView, name: str) -> Callable[[int], float]:
    """Adam's first beta is its momentum."""
    optimizer = view.optimizer
    if name == "momentum" and not hasattr(optimizer, name):
        name = "beta_1" if hasattr(optimizer, "beta_1") else name

    def read(step: int) -> float:
        if not hasattr(optimizer, name):
            raise Unknown(f"the optimizer has no {name}")
        value = getattr(optimizer, name)
        return as_rate(0.0 if value is None else value)

    first = getattr(optimizer, name, None)
    is_eager = view.model.run_eagerly or (
        variables.backend_of(view.model) == "torch" and not view.model.jit_compile
    )
    if is_eager or not isinstance(first, int | float):
        return read
    return lambda step: float(first)  # a compiled step keeps the number that it was traced with
