"""What other tools call the step, the epoch, the run's length and the run itself.

A name only makes a number a candidate. `axis` decides from the values which one is the step.
"""

import enum
import functools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

# The console reader gives these names to numbers that have none in the text.
PROGRESS_BAR = "(bar)"  # The 6 in "10%|#  | 6/60".
WITHIN_EPOCH = "(brackets)"  # The 150 in "Epoch 3 [150/640]".
TOTAL_SUFFIX = " (total)"  # In "step 10/500", the 500 is named "step (total)".
UNNAMED_TOTAL = "(unnamed)" + TOTAL_SUFFIX  # The 500 in "[10/500]", which may count anything.
ABOVE_SUFFIX = " (above)"  # The counter was printed on an earlier line.
BELOW_SUFFIX = " (below)"  # The counter was printed on a later line.

# The unit of a number without a name, which may count updates, samples or anything else.
UNKNOWN_UNIT = "step"


@dataclass(frozen=True)
class Counter:
    """What a name suggests about a number that may count the progress of training.

    Attributes:
        unit: What it counts: "update", "timestep", "epoch" or `UNKNOWN_UNIT`.
        rank: Of several counters that advance, the one with the lowest rank is preferred.
        is_vague: Whether the name often stands for something else, such as a size or a time.
        is_inherited: Whether the number was printed on another line than the rate.
    """

    unit: str
    rank: int
    is_vague: bool = False
    is_inherited: bool = False


class Role(enum.Enum):
    """What a field that is neither a rate nor a counter says about its row."""

    LENGTH = enum.auto()  # The step at which the run, or the epoch, ends.
    LABEL = enum.auto()  # Which of several runs or parameter groups the row belongs to.
    MODE = enum.auto()  # What the program was doing, such as "train" or "val".


# The patterns match names as `_plain` spells them. Ranks are compared among the counters of epochs,
# and among all the others.
_COUNTERS = {
    r"(total_|num_)?timesteps": Counter("timestep", 0),
    r"(global|current|optimizer|optim|opt|train)_?(steps?|iter)|num_updates": Counter("update", 1),
    r"step": Counter("update", 2),
    r"iter(ation)?|itr|update": Counter("update", 3),
    r"steps|iters|iterations|updates": Counter("update", 4),
    r"s|it": Counter("update", 5, is_vague=True),
    r"_step": Counter("update", 6, is_vague=True),  # W&B's count of the calls to `log`
    r"batch(_idx|_id)?": Counter("update", 7, is_vague=True),
    re.escape(WITHIN_EPOCH): Counter(UNKNOWN_UNIT, 8, is_vague=True),
    re.escape(PROGRESS_BAR): Counter(UNKNOWN_UNIT, 9, is_vague=True),
    r"epoch": Counter("epoch", 0),
    r"ep|(cur|current)_epoch|epoch_(id|idx|num)": Counter("epoch", 1, is_vague=True),
}
_ROLES = {
    r"(total|max)_(steps|iters?|iterations|updates)|.*_\(total\)": Role.LENGTH,
    r"(run|experiment|exp|trial|model)(_id|_name)?|fold|seed|(param_)?group|optimizer": Role.LABEL,
    r"mode|phase|split|stage|event": Role.MODE,
}
_SECTION = re.compile(r"^(train|trainer|training|time)[/_.]")
_SETTING = re.compile(r"(?i)(\w*_)?(epochs|seed|workers|freq|interval)|warmup_\w*")


@functools.lru_cache(maxsize=4096)
def counter_named(name: str) -> Counter | None:
    """Return the counter that `name` stands for, or None if it is not a counter's name."""
    printed_name = name.removesuffix(ABOVE_SUFFIX).removesuffix(BELOW_SUFFIX)
    for pattern, counter in _COUNTERS.items():
        if re.fullmatch(pattern, _plain(printed_name)):
            return replace(counter, is_inherited=name != printed_name)
    return None


@functools.lru_cache(maxsize=4096)
def role_of(name: str) -> Role | None:
    """Return the role that `name` stands for, or None if it has none."""
    plain = _plain(name)
    return next((role for pattern, role in _ROLES.items() if re.fullmatch(pattern, plain)), None)


def is_made_up(name: str) -> bool:
    """Return whether the console reader made `name` up, so that a user cannot know it."""
    return name.endswith((PROGRESS_BAR, WITHIN_EPOCH, TOTAL_SUFFIX, ABOVE_SUFFIX, BELOW_SUFFIX))


def reports_progress(names: Collection[str]) -> bool:
    """Return whether a row with these names has a loss, or a counter and a number beside it."""
    if any(map(names_a_setting, names)):
        return False
    printed = [name for name in names if ABOVE_SUFFIX not in name and BELOW_SUFFIX not in name]
    has_loss = any(name.lower().endswith("loss") for name in printed)
    return has_loss or (len(printed) > 1 and any(map(counter_named, printed)))


def names_a_setting(name: str) -> bool:
    """Return whether `name` is typical of a line that prints the run's configuration."""
    return bool(_SETTING.fullmatch(name))


def _plain(name: str) -> str:
    """Spell a name in one way, so that "Train/Global Step" becomes "global_step"."""
    return _SECTION.sub("", re.sub(r"[ -]", "_", name.strip().lower()))
