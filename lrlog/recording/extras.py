"""Reads the series that `extras=` adds, from any framework's optimizer."""

from collections.abc import Callable
from typing import Any

from lrlog.common.guard import ReachesUser
from lrlog.common.messages import Unknown

# The names that optimizers have for each extra. Adam's first beta is its momentum.
_SETTING_NAMES = {
    "momentum": ("momentum", "betas", "beta1", "beta_1"),
    "weight_decay": ("weight_decay",),
}


class NoLayerRates(ReachesUser, ValueError):
    """Layer rates were asked of an optimizer that has none."""


def read_extra(name: str, setting: Callable[[str], Any]) -> Any:
    """Return the value of `momentum` or `weight_decay`.

    Args:
        name: The extra.
        setting: It returns the optimizer's setting of a given name, or None.
    """
    for setting_name in _SETTING_NAMES[name]:
        value = setting(setting_name)
        if value is not None:
            return value[0] if setting_name == "betas" else value
    raise Unknown(f"the optimizer has no {name}")


def no_layer_rates(framework: str) -> NoLayerRates:
    """Return the error for `extras=("layer_rates",)` with an optimizer other than LARS."""
    return NoLayerRates(
        f'This optimizer has no layer rates. extras=("layer_rates",) needs '
        f"lrlog.integrations.{framework}.LARS."
    )
