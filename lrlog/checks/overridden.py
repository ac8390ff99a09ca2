"""A loaded state has another starting rate than this process asked for, or DeepSpeed's
configuration replaced what `TrainingArguments` asked for.

```py
# Wrong
optimizer.load_state_dict(checkpoint(lr=0.5))
train()
# [overridden] this run asked for a rate of 0.1, and trains with 0.5. The loaded state
# replaced it, by its "lr". After loading, set each group's "lr" and "initial_lr", and a
# scheduler's base_lrs; or ask for the checkpoint's rate

# Right
optimizer.load_state_dict(checkpoint(lr=0.5))
optimizer.param_groups[0]["lr"] = 0.1
train()
```
"""

from collections.abc import Iterator

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.checks import Seen

NEEDS = "evidence"

_CURES = {
    "checkpoint": 'After loading, set each group\'s "lr" and "initial_lr", and a scheduler\'s '
    "base_lrs; or ask for the checkpoint's rate",
    "deepspeed": 'Remove "scheduler" from its configuration',
}
_OWNERS = {"checkpoint": "The loaded state", "deepspeed": "DeepSpeed's configuration"}


def find(run: RunLog) -> Iterator[Seen]:
    if replaced := run.evidence.replaced:
        owner, setting, asked, used = replaced
        seen = f"this run asked for {asked}, and trains with {used}"
        cause = Cause(owner, f"{_OWNERS[owner]} replaced it, by its {setting}. {_CURES[owner]}")
        yield Seen(run.tags[0], run.latest_settings.first_step, seen, cause)
