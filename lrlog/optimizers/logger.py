"""The logger that `lrlog.attach` returns for the NumPy optimizers."""

from lrlog.driving import TWO_OWNERS, rate_function
from lrlog.logger import Logger
from lrlog.messages import Unknown
from lrlog.optimizers.base import Optimizer
from lrlog.optimizers.specs import L2Regularizer
from lrlog.options import Options
from lrlog.sinks.base import Sink
from lrlog.tags import extra_stem


class NumpyLogger(Logger):
    """One series for the optimizer's rate, and one for each parameter whose rate is its own."""

    def __init__(self, optimizer: Optimizer, sinks: list[Sink] | None, options: Options) -> None:
        if options.rate_reader or "layer_rates" in options.extras:
            raise ValueError("rate_reader and layer_rates do not apply to lrlog.optimizers")
        self._optimizer = optimizer
        self._schedule = options.schedule and rate_function(
            options.schedule, options.steps_per_epoch, optimizer.lr
        )
        self._scheduled = optimizer.lr  # the rate as the schedule left it
        self._rate: float | None = None  # of the update under way
        super().__init__(sinks, options)
        self._step = optimizer._updates
        optimizer._observers.append(self)

    def _before_update(self, epoch: int) -> None:
        if epoch != self._epoch:
            self.end_epoch()
            self._epoch = epoch
        self._rate = None
        if self._schedule:
            if self._optimizer.lr != self._scheduled:
                self._warn.once(TWO_OWNERS, self._step)
            self._optimizer.lr = self._scheduled = self._schedule(self._optimizer._updates)

    def _applied(self, name: str, lr: float, lr_mult: float) -> None:
        self._step = self._optimizer._updates
        stem, values = self._options.tag, {}
        if self._schedule and lr != self._scheduled:
            self._warn.once(TWO_OWNERS, self._step - 1)
        if self._rate is None:
            self._rate = values[stem] = float(lr)
            values |= self._extras()
        tag = f"{stem}/{name}"
        if lr_mult != 1 or lr != self._rate or tag in self._rules:
            values[tag] = float(lr * lr_mult)
        self._record_all(self._step - 1, values)

    def _extras(self) -> dict[str, float]:
        optimizer, regularizer = self._optimizer, self._optimizer._common.regularizer
        known = {"momentum": getattr(optimizer, "momentum", getattr(optimizer, "beta_1", None))}
        if regularizer is None or isinstance(regularizer, L2Regularizer):
            known["weight_decay"] = regularizer.coefficient if regularizer else 0.0
        values = {}
        for name in self._options.extras:
            tag = extra_stem(self._options.tag, name)
            if (value := known.get(name)) is None:
                self._leave_out(tag, Unknown(f"the optimizer has no {name}"))
            else:
                values[tag] = float(value)
        return values

    def _detach(self) -> None:
        self._optimizer._observers.remove(self)
