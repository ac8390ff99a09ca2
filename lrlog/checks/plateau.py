"""A plateau scheduler has cut twice, and its metric never beat its first value; or the metric's
name contradicts the mode.

```py
# Wrong
scheduler = ReduceLROnPlateau(optimizer, "min", patience=2)
train(after_epoch=lambda: scheduler.step(accuracy()))
# [plateau] ReduceLROnPlateau has cut the rate twice, and its metric never beat its first
# value. Its mode "min" may be wrong

# Right
scheduler = ReduceLROnPlateau(optimizer, "max", patience=2)
train(after_epoch=lambda: scheduler.step(accuracy()))
```
"""

import re
from collections.abc import Iterator

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.checks import Seen

RANK, NEEDS = 6, "evidence"

_WORDS = {
    "min": "loss|error|err|perplexity|ppl|wer|cer|mse|mae|rmse|nll",
    "max": "acc|accuracy|f1|auc|auroc|iou|miou|dice|map|precision|recall|bleu|rouge|psnr|ssim",
}


def find(run: RunLog) -> Iterator[Seen]:
    known, tag = run.evidence, run.tags[0]
    name, mode = known.metric or ("", "")
    if (right := _mode_of(name)) and right != mode:
        seen = f"{known.scheduler} cuts the rate when {name} gets better"
        cause = Cause("plateau-mode", f'Its mode is "{mode}". Give it mode="{right}"')
        yield Seen(tag, run.latest_settings.first_step, seen, cause)
    elif known.vain_cuts >= 2:
        seen = (
            f"{known.scheduler} has cut the rate twice, and its metric never beat its first value"
        )
        guess = "The model may not be learning" if right else f'Its mode "{mode}" may be wrong'
        yield Seen(
            tag, run.curves[tag].steps[run.curves[tag].changes()[-1]], seen, Cause(None, guess)
        )


def _mode_of(name: str) -> str | None:
    """A dice_loss is a loss, and a neg_accuracy no accuracy."""
    words = re.findall(r"[a-z]+1?", name.lower())
    if name.startswith(("-", "1-")) or {"neg", "negative", "minus", "inv"} & set(words):
        return None
    return next((it for it, own in _WORDS.items() if set(own.split("|")) & set(words)), None)
