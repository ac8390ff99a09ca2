"""Turns what a Keras optimizer shows around each batch into the rates of its updates."""

import contextlib
import functools
from collections.abc import Callable

from lrlog.integrations.keras import variables
from lrlog.integrations.keras.driver import Driver
from lrlog.integrations.keras.lars import LARS
from lrlog.integrations.keras.neighbours import Neighbours
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.integrations.keras.rates import Rates
from lrlog.logger import Logger
from lrlog.messages import Unknown
from lrlog.options import Options
from lrlog.sinks.base import Sink
from lrlog.tags import extra_stem


class KerasLogger(Logger):
    """One `fit`."""

    def __init__(
        self,
        view: OptimizerView,
        sinks: list[Sink] | None,
        options: Options,
        neighbours: Neighbours,
        epoch_length: float | None,
        driver: Driver | None,
    ) -> None:
        self._view = view
        self._driver = driver
        self._rates = Rates(view, options, neighbours)
        self._layers_stem = None
        if "layer_rates" in options.extras:
            if not isinstance(view.optimizer, LARS):
                raise ValueError('extras=("layer_rates",) needs lrlog.integrations.keras.LARS')
            self._layers_stem = extra_stem(options.tag, "layer_rates")
        self._updated = self._in_batch = False
        super().__init__(sinks, options, neighbours.runs(), epoch_length=epoch_length)

    def begin_epoch(self, epoch: int) -> None:
        """A callback may have loaded a checkpoint since the last batch."""
        self._epoch, self._step = epoch, self._view.recount()

    def before_batch(self) -> None:
        if self._driver:
            self._driver.before_batch(self._step)
        self._rates.before_batch()
        self._in_batch = True

    def after_batch(self) -> None:
        """Keras's count is the only thing to trust: a batch may hold no update, or several."""
        self._in_batch = False
        first, self._step = self._step, self._view.count()
        for step in range(first, self._step):
            self._updated = True
            for tag, read in self._rates.by_tag.items():
                try:
                    value = read(step)
                except Exception as error:  # whatever a schedule or a reader does, training goes on
                    self._leave_out(tag, error)
                else:
                    self._record(step, tag, value)
            if self._layers_stem and self._is_sampled(step):
                if step == self._step - 1:
                    self._sample()
                else:
                    self._leave_out(
                        "layer_rates", Unknown("only an execution's last update shows them")
                    )

    def close(self, timeout: float | None = None) -> bool:
        if self._in_batch:  # an exception came before our hook, perhaps after the update
            with contextlib.suppress(RuntimeError, ValueError):  # JAX may have freed the state
                self.after_batch()
        return super().close(timeout)

    def _sample(self) -> None:
        if self._layers_stem and self._updated:
            rates = {tag: rate for tag, read in self._layers.items() if not (rate := read()) < 0}
            self._record_all(self._step - 1, rates, sampled=True)

    @functools.cached_property
    def _layers(self) -> dict[str, Callable[[], float]]:
        """Not before the first update: on TensorFlow, that is what builds the optimizer."""
        return {
            f"{self._layers_stem}/{path}": variables.reader(self._view.model, variable)
            for path, variable in self._view.optimizer._latest_rates()
        }
