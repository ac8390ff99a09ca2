"""Builds named param groups from patterns in the parameters' names."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from lrlog.common.arguments import number
from lrlog.common.messages import log, suggest
from lrlog.common.patterns import Patterns

PARAMETER_NAMES = WeakIdKeyDictionary()
"""The name of each parameter that `param_groups` has seen, which LARS needs for its exclusions.

The groups cannot hold the names, because torch would then refuse every later group without names.
"""

_DEFAULT_GROUP = "default"
_RULE_KEYS = ("pattern", "lr_mult", "decay_mult")


def param_groups(
    named_parameters: Iterable[tuple[str, torch.Tensor]],
    rules: Mapping[str, Mapping[str, Any]],
    *,
    lr: float,
    weight_decay: float | None = None,
) -> list[dict[str, Any]]:
    """Build param groups for any torch optimizer, which lrlog drives and logs by their names.

    A parameter joins the first group whose pattern is found in its name. The remaining parameters
    form the group "default", which comes first. Empty groups are left out.

    Args:
        named_parameters: The result of `model.named_parameters()`.
        rules: For each group's name, a dict with its `pattern`, which is one regular expression or
            a list of them, and optionally its `lr_mult` and `decay_mult`.
        lr: The rate that each `lr_mult` multiplies.
        weight_decay: The weight decay that each `decay_mult` multiplies.
    """
    pairs = list(named_parameters)
    if not all(isinstance(item, tuple) for item in pairs):
        raise TypeError("param_groups needs the parameters' names. Pass model.named_parameters().")
    if _DEFAULT_GROUP in rules:
        raise ValueError(
            f"The name {_DEFAULT_GROUP!r} is kept for the parameters that no rule matches. "
            "Give your group another name."
        )
    all_names = [name for name, _ in pairs]
    PARAMETER_NAMES.update({parameter: name for name, parameter in pairs})

    unmatched = pairs
    groups = []
    for group_name, rule in rules.items():
        patterns = _patterns_of(group_name, rule)
        patterns.warn_of_unused(all_names)
        members = [parameter for name, parameter in unmatched if patterns.match(name)]
        unmatched = [(name, parameter) for name, parameter in unmatched if not patterns.match(name)]
        if not members and any(map(patterns.match, all_names)):
            log.warning(
                "The group %r is empty, because earlier groups took all the parameters that it "
                "matches. Put its rule before theirs.",
                group_name,
            )
        groups.append(_build_group(group_name, members, rule, lr, weight_decay))

    remaining = [parameter for _, parameter in unmatched]
    default_group = _build_group(_DEFAULT_GROUP, remaining, {}, lr, weight_decay)
    return [group for group in (default_group, *groups) if group["params"]]


def _patterns_of(group_name: str, rule: object) -> Patterns:
    """Check the keys of a group's rule, and return its patterns."""
    if not isinstance(rule, Mapping) or "pattern" not in rule:
        raise ValueError(f"The group {group_name!r} needs a rule such as {{'pattern': 'bias'}}.")
    for key in rule:
        if key not in _RULE_KEYS:
            advice = suggest(str(key), _RULE_KEYS)
            raise ValueError(f"The group {group_name!r} has the unknown key {key!r}. {advice}")
    return Patterns(f"the group {group_name!r}", rule["pattern"])


def _build_group(
    name: str,
    parameters: list[torch.Tensor],
    rule: Mapping[str, Any],
    lr: float,
    weight_decay: float | None,
) -> dict[str, Any]:
    lr_mult = number("lr_mult", rule.get("lr_mult", 1.0))
    group = {"name": name, "params": parameters, "lr": lr * lr_mult, "lr_mult": lr_mult}
    if weight_decay is not None:
        group["weight_decay"] = weight_decay * number("decay_mult", rule.get("decay_mult", 1.0))
    elif "decay_mult" in rule:
        raise ValueError(
            f"The group {name!r} has a decay_mult, but there is no weight decay to multiply. "
            "Pass weight_decay= to param_groups."
        )
    return group
