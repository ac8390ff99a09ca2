"""LARS, layer-wise adaptive rate scaling, for PyTorch.

LARS multiplies the rate of each parameter by a trust ratio, `eeta · ‖weight‖ / ‖update‖`, so that
every layer moves by about the same share of its size.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from lrlog.common.arguments import number, positive
from lrlog.common.patterns import Patterns
from lrlog.integrations.torch import _compat
from lrlog.integrations.torch._compat import Tensors
from lrlog.integrations.torch.groups import PARAMETER_NAMES

# On a CPU, about this many elements are updated together. As float32 they take 4 MB, so they stay
# in the cache from one operation to the next.
_CPU_BATCH_ELEMENTS = 2**20

# The keys of a param group.
_NO_DECAY = "exclude_from_weight_decay"
_NO_ADAPTATION = "exclude_from_layer_adaptation"
_NAMES = "param_names"


class _BatchKey(NamedTuple):
    """What parameters must have in common to be updated by the same operations."""

    is_decayed: bool
    is_adapted: bool
    device: torch.device
    dtype: torch.dtype
    cpu_batch_index: int


class LARS(torch.optim.Optimizer):
    """Layer-wise adaptive rate scaling, with the arithmetic of the TensorFlow Model Garden's LARS.

    Args:
        params: `model.named_parameters()`, or param groups that hold such pairs.
        lr: The rate, before it is multiplied by each layer's trust ratio.
        momentum: The share of the last update that the next one keeps.
        weight_decay: The factor of the weights that is added to the gradient.
        eeta: The factor in the trust ratio, `eeta · ‖weight‖ / ‖update‖`.
        nesterov: Whether to use Nesterov's momentum.
        classic_momentum: Whether the rate scales the gradient before it enters the momentum
            buffer. Otherwise it scales what comes out of the buffer.
        exclude_from_weight_decay: Regular expressions. A parameter in whose name one of them is
            found gets no weight decay.
        exclude_from_layer_adaptation: Regular expressions for the parameters whose trust ratio
            is 1. The default is the list in `exclude_from_weight_decay`.
    """

    latest_rates: Sequence[tuple[list[str], torch.Tensor]] = ()
    """For each batch of adapted layers in the latest update, their names and their rates."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | torch.Tensor = 0.01,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        eeta: float = 0.001,
        nesterov: bool = False,
        classic_momentum: bool = True,
        exclude_from_weight_decay: Sequence[str] | None = None,
        exclude_from_layer_adaptation: Sequence[str] | None = None,
    ) -> None:
        no_decay = Patterns(_NO_DECAY, exclude_from_weight_decay)
        no_adaptation = no_decay
        if exclude_from_layer_adaptation is not None:
            no_adaptation = Patterns(_NO_ADAPTATION, exclude_from_layer_adaptation)
        defaults = {
            "lr": lr if isinstance(lr, torch.Tensor) else number("lr", lr),
            "momentum": number("momentum", momentum),
            "weight_decay": number("weight_decay", weight_decay),
            "eeta": positive("eeta", eeta),
            "nesterov": nesterov,
            "classic_momentum": classic_momentum,
            _NO_DECAY: no_decay.texts,
            _NO_ADAPTATION: no_adaptation.texts,
        }
        super().__init__(params, defaults)

        names = [name for group in self.param_groups for name in group.get(_NAMES, ())]
        if not names and (no_decay.texts or no_adaptation.texts):
            raise TypeError(
                "LARS cannot apply its exclusions, because the parameters have no names. "
                "Pass model.named_parameters()."
            )
        no_decay.warn_of_unused(names)
        if no_adaptation is not no_decay:
            no_adaptation.warn_of_unused(names)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group whose parameters may be `(name, parameter)` pairs, and store their names.

        torch must not see any names while it adds a group. Before 2.6 it refuses pairs, and since
        then it demands names in all groups or in none.
        """
        names_from_params = _split_off_names(param_group)
        groups = [*self.param_groups, param_group]
        # The new group is among these, since it may bring a "param_names" key, which then wins.
        hidden_names = [group.pop(_NAMES, None) for group in groups]
        try:
            super().add_param_group(param_group)
        finally:
            for group, group_names in zip(groups, hidden_names, strict=True):
                if group_names is not None:
                    group[_NAMES] = group_names
        if names_from_params and all(names_from_params):
            param_group.setdefault(_NAMES, names_from_params)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient, without reading a value from the device."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        # All batches are formed first, so that a sparse gradient fails before any weight has moved.
        used_names: set[str] = set()
        batches_by_group = [
            _batches(group, index, used_names) for index, group in enumerate(self.param_groups)
        ]
        latest_rates = []
        for group, batches in zip(self.param_groups, batches_by_group, strict=True):
            for key, weights_by_name in batches.items():
                rates = self._update(group, key, list(weights_by_name.values()))
                if key.is_adapted:
                    latest_rates.append((list(weights_by_name), rates))
        self.latest_rates = latest_rates
        return loss

    def _update(self, group: dict[str, Any], key: _BatchKey, weights: Tensors) -> torch.Tensor:
        """Update one batch of parameters, and return the rate that each of them got.

        With the momentum `m`, its buffer `b` and the gradient `g`, the two kinds of update are:

            classic:    b = m·b + rate·g    w −= b         Nesterov: w −= rate·g + m·b
            otherwise:  b = m·b + g         w −= rate·b    Nesterov: w −= rate·(g + m·b)

        The trust ratio within `rate` takes the norm of whatever `rate` multiplies.
        """
        momentum = group["momentum"]
        grads: Tensors = [weight.grad for weight in weights]
        if key.is_decayed and group["weight_decay"]:
            grads = _compat.foreach_add(grads, weights, alpha=group["weight_decay"])
        buffers = [self._momentum_buffer(weight) for weight in weights]
        _compat.foreach_mul_(buffers, momentum)

        if group["classic_momentum"]:
            rates = _layer_rates(group, key, weights, grads)
            _compat.foreach_addcmul_(buffers, grads, rates.unbind())
            if group["nesterov"]:
                _compat.foreach_addcmul_(weights, grads, rates.unbind(), value=-1)
                _compat.foreach_add_(weights, buffers, alpha=-momentum)
            else:
                _compat.foreach_add_(weights, buffers, alpha=-1)
        else:
            _compat.foreach_add_(buffers, grads)
            updates: Tensors = buffers
            if group["nesterov"]:
                updates = _compat.foreach_add(grads, buffers, alpha=momentum)
            rates = _layer_rates(group, key, weights, updates)
            _compat.foreach_addcmul_(weights, updates, rates.unbind(), value=-1)
        return rates

    def _momentum_buffer(self, weight: torch.Tensor) -> torch.Tensor:
        state = self.state[weight]
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = torch.zeros_like(weight)
        return state["momentum_buffer"]


def _split_off_names(param_group: dict[str, Any]) -> list[str | None]:
    """Leave only tensors in the group's "params", and return the name of each, if it has one."""
    given = param_group["params"]
    if isinstance(given, set):
        return []  # It stays a set, so that torch refuses it for having no order.
    if isinstance(given, torch.Tensor):
        given = [given]
    pairs = [
        item if isinstance(item, tuple) else (PARAMETER_NAMES.get(item), item) for item in given
    ]
    param_group["params"] = [weight for _, weight in pairs]
    return [name for name, _ in pairs]


def _batches(
    group: dict[str, Any], group_index: int, used_names: set[str]
) -> dict[_BatchKey, dict[str, torch.Tensor]]:
    """Sort the group's parameters that have a gradient into batches, each under a unique name.

    Two models in one optimizer may both have a "weight". A name that is in `used_names` already
    gets the parameter's position in the optimizer, as in "weight#2". Each name is added to the set.
    """
    no_decay = Patterns(_NO_DECAY, group[_NO_DECAY])
    no_adaptation = Patterns(_NO_ADAPTATION, group[_NO_ADAPTATION])
    weights = group["params"]
    names = group.get(_NAMES) or [f"{group_index}.{index}" for index in range(len(weights))]

    batches: defaultdict[_BatchKey, dict[str, torch.Tensor]] = defaultdict(dict)
    elements_so_far = 0
    for name, weight in zip(names, weights, strict=True):
        unique_name = f"{name}#{len(used_names)}" if name in used_names else name
        used_names.add(unique_name)
        if weight.grad is None:
            continue
        if weight.grad.is_sparse:
            raise RuntimeError(
                f"The gradient of {name} is sparse, but LARS needs dense gradients. "
                "Build its layer with sparse=False."
            )
        elements_so_far += weight.numel()
        key = _BatchKey(
            is_decayed=not no_decay.match(name),
            is_adapted=not no_adaptation.match(name),
            device=weight.device,
            dtype=weight.dtype,
            cpu_batch_index=elements_so_far // _CPU_BATCH_ELEMENTS if weight.is_cpu else 0,
        )
        batches[key][unique_name] = weight
    return batches


def _layer_rates(
    group: dict[str, Any], key: _BatchKey, weights: Tensors, updates: Tensors
) -> torch.Tensor:
    """Multiply the group's rate by each trust ratio, which is 1 where either norm is 0."""
    dtype = torch.promote_types(key.dtype, torch.float32)  # A norm may overflow half precision.
    if not key.is_adapted:
        return torch.ones(len(weights), dtype=dtype, device=key.device) * group["lr"]
    weight_norms = _norms(weights, dtype)
    update_norms = _norms(updates, dtype)
    has_norms = (weight_norms > 0) & (update_norms > 0)
    trust_ratios = torch.where(has_norms, group["eeta"] * weight_norms / update_norms, 1.0)
    return trust_ratios * group["lr"]


def _norms(tensors: Tensors, dtype: torch.dtype) -> torch.Tensor:
    """Return a vector with the Euclidean norm of each tensor, summed in `dtype`."""
    first = tensors[0]
    is_plain_tensor = type(first.data) is torch.Tensor  # A subclass may be unable to flatten.
    if first.is_cpu and first.dtype == torch.float32 and is_plain_tensor:
        # On a CPU, a dot product is twice as fast as torch's norm.
        vectors = [tensor.ravel() for tensor in tensors]
        return torch.stack([vector.dot(vector) for vector in vectors]).sqrt()
    return torch.stack(_compat.foreach_norms(tensors, dtype))
