"""The logger that `lrlog.attach` returns for torch optimizers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lrlog.integrations.attaching import not_an_optimizer
from lrlog.integrations.torch.hooks import Hooks
from lrlog.logger import Logger
from lrlog.options import Options
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.tags import check_distinct


class TorchLogger(Logger):
    """`fallbacks` are a trainer's counts of updates, for optimizers that hold none themselves."""

    def __init__(
        self,
        optimizers: Any,
        sinks: list[Sink] | None,
        options: Options,
        trainer: TrainerRuns | None = None,
        writes: bool = True,
        epoch_length: float | None = None,
        fallbacks: Sequence[int] = (),
    ) -> None:
        self._hooks = [
            Hooks(optimizer, options, suffix, fallbacks[index] if fallbacks else 0, epoch_length)
            for index, (suffix, optimizer) in enumerate(_by_suffix(optimizers))
        ]
        check_distinct(tag for hooks in self._hooks for tag in hooks.tags)
        super().__init__(sinks, options, trainer, writes, epoch_length)
        for hooks in self._hooks:
            hooks.install(self)

    def _counts(self) -> list[int]:
        return [hooks.count for hooks in self._hooks]

    def _settle(self) -> None:
        for hooks in self._hooks:
            hooks.settle()
        self._step = max(self._counts())

    def _sample(self) -> None:
        for hooks in self._hooks:
            hooks.sample()

    def _detach(self) -> None:
        for hooks in self._hooks:
            hooks.remove()


def _by_suffix(optimizers: Any) -> list[tuple[str, torch.optim.Optimizer]]:
    """One optimizer adds nothing to the stem. Several add their keys, or else their classes."""
    if isinstance(optimizers, Mapping) and optimizers:
        return [(f"/{name}", _unwrap(optimizer)) for name, optimizer in optimizers.items()]
    several = isinstance(optimizers, list | tuple) and optimizers
    listed = [_unwrap(optimizer) for optimizer in (optimizers if several else [optimizers])]
    if len(listed) == 1:
        return [("", listed[0])]
    names = [type(optimizer).__name__ for optimizer in listed]
    return [
        (f"/{name}-{index}" if names.count(name) > 1 else f"/{name}", optimizer)
        for index, (name, optimizer) in enumerate(zip(names, listed, strict=True))
    ]


def _unwrap(optimizer: Any) -> torch.optim.Optimizer:
    """The optimizer inside accelerate's or Lightning's wrapper: only it knows when it stepped."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
        optimizer = inner
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(not_an_optimizer(optimizer))
    return optimizer
