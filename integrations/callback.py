"""What the callbacks for Keras, Lightning and the Hugging Face Trainer share."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Any

from lrlog.logger import Logger
from lrlog.options import Options, Sinks, as_sinks


class LoggingCallback:
    """Holds the options, and a logger for each `fit`."""

    _logger: Logger | None = None

    def __init__(self, sinks: Sinks = None, **options: Any) -> None:
        """Log the rate of each update to `sinks`: by default, wherever the trainer logs.

        The options are `start_step`, `end_step`, `update_freq`, `on_change`, `corners`,
        `steps_per_epoch`, `tag`, `journal`, `schedule`, `extras` and `rate_reader`.
        """
        super().__init__()
        self._sinks = as_sinks(sinks)
        self._options = Options.parse(options)

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self._logger.step if self._logger else 0

    @property
    def last(self) -> dict[str, float]:
        """The latest value of each tag, recorded or not."""
        return self._logger.last if self._logger else {}

    @property
    def journal(self) -> Path | None:
        """The journal's path, once training has begun, if this process writes one."""
        return self._logger.journal if self._logger else None

    def flush(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds (default 30) for the sinks. True if they have it all."""
        return self._logger.flush(timeout) if self._logger else True

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        return self._logger.close(timeout) if self._logger else True

    def _next_options(self) -> Options:
        """Close the last fit's logger. The next one carries on in the same journal."""
        self.close()
        if self.journal and self._options.journal is True:
            self._options = replace(self._options, journal=self.journal)
        return self._options

    def _end_epoch(self) -> None:
        if self._logger:
            self._logger.end_epoch()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options, and starts its own logger when it is used."""
        return {name: value for name, value in vars(self).items() if name != "_logger"}


def fellow_callbacks(callback: object) -> list[Any]:
    """The list that the trainer is calling `callback` from, in its order.

    Keras and the Hugging Face Trainer hand a callback nothing that leads to that list, so it is
    taken from the caller's frame.
    """
    frame = inspect.currentframe()
    for _ in range(8):
        if (frame := frame and frame.f_back) is None:
            break
        if "self" in frame.f_code.co_varnames[:1]:
            callbacks = getattr(frame.f_locals.get("self"), "callbacks", None)
            if isinstance(callbacks, list) and any(other is callback for other in callbacks):
                return list(callbacks)
    return [callback]


def is_a(callback: object, package: str, name: str) -> bool:
    """`isinstance`, for a class whose package must not be imported just to ask."""
    return any(
        cls.__name__ == name and cls.__module__.partition(".")[0] in package.split()
        for cls in type(callback).__mro__
    )
