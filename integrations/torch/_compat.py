"""The private names of torch, and the inspection of frames, that lrlog cannot do without."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

Tensors = Sequence[torch.Tensor]


def is_called_from(package: str) -> bool:
    """Return whether code of this package is among the callers.

    Distributed checkpointing, Accelerate and ZeRO call an optimizer's methods for ends of their
    own, and nothing but the stack tells those calls from the user's.
    """
    return package in sys.modules and next(_frames_of(package), None) is not None


def keys_being_loaded(package: str) -> Iterable[str] | None:
    """Return the keys of the distributed checkpoint that a caller is loading, if they show.

    The loader gives the objects that it fills no way to ask which keys the checkpoint has.
    """
    for frame in _frames_of(package):
        metadata = frame.f_locals.get("metadata")
        keys: Iterable[str] | None = getattr(metadata, "state_dict_metadata", None)
        if keys:
            return keys
    return None


def _frames_of(package: str) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(package):
            yield frame
        frame = frame.f_back


def count_of_changes(tensor: torch.Tensor) -> int | None:
    """Return how often a tensor was changed in place, which unlike its value needs no wait.

    Without this name, lrlog only misses that something else sets a rate on a device.
    """
    return getattr(tensor, "_version", None)


def set_last_rates(scheduler: Any, rates: list[float]) -> None:
    """Set what a scheduler's `get_last_lr` returns, which has no setter.

    Without this name, a trainer's own chart shows its scheduler's rate, as it does without lrlog.
    """
    if hasattr(scheduler, "_last_lr"):
        scheduler._last_lr = rates


def forbids_graph_breaks() -> bool:
    """Return whether the code that Dynamo is tracing has `fullgraph=True`, which it does not say.

    Without these names the answer is no, so that an ordinary compiled step is still logged.
    """
    try:
        tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
        return bool(tracer.one_graph or getattr(tracer, "error_on_graph_break", False))
    except (KeyError, AttributeError):
        return False


def foreach_add(tensors: Tensors, others: Tensors, alpha: float) -> Tensors:
    """Return `tensor + alpha · other` for each pair."""
    return _for_each("add", [tensors, others], alpha=alpha)


def foreach_add_(tensors: Tensors, others: Tensors, alpha: float = 1) -> None:
    """Add `alpha · other` to each tensor, in place."""
    _for_each("add_", [tensors, others], alpha=alpha)


def foreach_mul_(tensors: Tensors, factor: float) -> None:
    """Multiply each tensor by `factor`, in place."""
    _for_each("mul_", [tensors], factor)


def foreach_addcmul_(tensors: Tensors, others: Tensors, factors: Tensors, value: float = 1) -> None:
    """Add `value · other · factor` to each tensor, in place."""
    _for_each("addcmul_", [tensors, others, factors], value=value)


def foreach_norms(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """Return the Euclidean norm of each tensor, summed in `dtype`."""
    if torch.__version__ < "2.4":  # Its `_foreach_norm` takes no dtype.
        return _for_each("norm", [[tensor.to(dtype) for tensor in tensors]])
    return _for_each("norm", [tensors], dtype=dtype)


def _for_each(method: str, lists: list[Tensors], *scalars: float, **options: Any) -> Tensors:
    """Call a tensor's `method` on each tensor of the first list, with its peers in the others.

    On a GPU, torch's private `_foreach` functions handle a whole list in a few kernel launches,
    where a loop needs a launch for each tensor. torch's own optimizers use them, and there is no
    public equivalent. If one of them is gone, the loop gives the same result.
    """
    function: Callable[..., Tensors] | None = getattr(torch, f"_foreach_{method}", None)
    if function is not None:
        return function(*lists, *scalars, **options)
    return [
        getattr(tensor, method)(*peers, *scalars, **options)
        for tensor, *peers in zip(*lists, strict=True)
    ]
