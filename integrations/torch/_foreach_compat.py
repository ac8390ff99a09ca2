"""Operations on lists of tensors, through torch's private `_foreach` functions.

On a GPU, these handle a whole list in a few kernel launches, where a loop needs a launch for each
tensor. torch's own optimizers use them, and there is no public equivalent. If one of them is gone,
the loop gives the same result.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensors = Sequence[torch.Tensor]


def add(tensors: Tensors, others: Tensors, alpha: float) -> Tensors:
    """Return `tensor + alpha · other` for each pair."""
    return _for_each("add", [tensors, others], alpha=alpha)


def add_(tensors: Tensors, others: Tensors, alpha: float = 1) -> None:
    """Add `alpha · other` to each tensor, in place."""
    _for_each("add_", [tensors, others], alpha=alpha)


def mul_(tensors: Tensors, factor: float) -> None:
    """Multiply each tensor by `factor`, in place."""
    _for_each("mul_", [tensors], factor)


def addcmul_(tensors: Tensors, others: Tensors, factors: Tensors, value: float = 1) -> None:
    """Add `value · other · factor` to each tensor, in place."""
    _for_each("addcmul_", [tensors, others, factors], value=value)


def norms(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """Return the Euclidean norm of each tensor, summed in `dtype`."""
    if torch.__version__ < "2.4":  # Its `_foreach_norm` takes no dtype.
        return _for_each("norm", [[tensor.to(dtype) for tensor in tensors]])
    return _for_each("norm", [tensors], dtype=dtype)


def _for_each(method: str, lists: list[Tensors], *scalars: float, **options: Any) -> Tensors:
    """Call a tensor's `method` on each tensor of the first list, with its peers in the others."""
    function: Callable[..., Tensors] | None = getattr(torch, f"_foreach_{method}", None)
    if function is not None:
        return function(*lists, *scalars, **options)
    return [
        getattr(tensor, method)(*peers, *scalars, **options)
        for tensor, *peers in zip(*lists, strict=True)
    ]
