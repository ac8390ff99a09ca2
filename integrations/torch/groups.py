"""Named param groups from name patterns."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from lrlog.common.arguments import number
from lrlog.common.messages import log, suggest
from lrlog.common.patterns import Patterns

# For LARS. In a group, names would make torch refuse every later group that has none.
NAMES = WeakIdKeyDictionary()

_REST = "default"
_KEYS = ("pattern", "lr_mult", "decay_mult")


def param_groups(
    named_parameters: Iterable[tuple[str, torch.Tensor]],
    rules: Mapping[str, Mapping[str, Any]],
    *,
    lr: float,
    weight_decay: float | None = None,
) -> list[dict[str, Any]]:
    """Param groups for any torch optimizer, each driven and logged under its own name.

    Args:
        named_parameters: As `model.named_parameters()` gives them.
        rules: By a group's name, its `pattern` (one regular expression or a list), `lr_mult` and
            `decay_mult`. A parameter joins the first group that matches it, or else "default".
        lr: The rate that each `lr_mult` multiplies.
        weight_decay: What each `decay_mult` multiplies.
    """
    rest = list(named_parameters)
    if not all(isinstance(item, tuple) for item in rest):
        raise TypeError("param_groups needs the parameters' names; pass model.named_parameters()")
    if _REST in rules:
        raise ValueError(f"the name {_REST!r} is kept for the parameters that no rule matches")
    all_names = [name for name, _ in rest]

    def group(name: str, members: list[Any], rule: Mapping[str, Any]) -> dict[str, Any]:
        mult = number("lr_mult", rule.get("lr_mult", 1.0))
        made = {"name": name, "params": [p for _, p in members], "lr": lr * mult, "lr_mult": mult}
        if weight_decay is not None:
            made["weight_decay"] = weight_decay * number("decay_mult", rule.get("decay_mult", 1.0))
        elif "decay_mult" in rule:
            raise ValueError(f"the group {name!r} has a decay_mult; pass weight_decay= for it")
        NAMES.update({parameter: full_name for full_name, parameter in members})
        return made

    groups = []
    for name, rule in rules.items():
        if not isinstance(rule, Mapping) or "pattern" not in rule:
            raise ValueError(f"the group {name!r} needs a rule such as {{'pattern': 'bias'}}")
        for key in rule.keys() - _KEYS:
            raise ValueError(f"unknown key {key!r} in the group {name!r}. {suggest(key, _KEYS)}")
        patterns = Patterns(f"the group {name!r}", rule["pattern"])
        patterns.warn_of_unused(all_names)
        members = [item for item in rest if patterns.match(item[0])]
        rest = [item for item in rest if not patterns.match(item[0])]
        if not members and any(map(patterns.match, all_names)):
            log.warning("the group %r is empty: earlier groups took all that it matches", name)
        groups.append(group(name, members, rule))
    return [group for group in (group(_REST, rest, {}), *groups) if group["params"]]
