"""Finds a plateau scheduler that takes improvement for a plateau, because its mode is wrong.

The metric's name may show that at once. Otherwise diagnosis notices when the scheduler has cut the
rate twice, although its metric has never beaten its first value.
"""

import re
from collections.abc import Iterator

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom

# The words that show a metric's mode. "min" comes first, because a "dice_loss" is a loss.
_WORDS = {
    "min": "loss error err perplexity ppl wer cer mse mae rmse nll",
    "max": "acc accuracy f1 auc auroc iou miou dice map precision recall bleu rouge psnr ssim",
}
_NEGATIONS = {"neg", "negative", "minus", "inv"}
_CUTS = 2  # One cut without any improvement happens in healthy runs that start slowly.


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom if the metric's name, or else the scheduler's cuts, contradict its mode."""
    evidence = run.evidence
    tag = run.tags[0]
    metric, mode = evidence.metric or ("", "")
    right_mode = _mode_of(metric)
    if right_mode and right_mode != mode:
        text = f"{evidence.scheduler} will cut the learning rate whenever {metric} keeps improving."
        cause = Cause("plateau-mode", f'It has mode="{mode}". Set mode="{right_mode}".')
        yield Symptom(tag, run.latest_settings.first_step, text, cause)
    elif evidence.vain_cuts >= _CUTS:
        text = (
            f"{evidence.scheduler} has cut the learning rate twice, and its metric has never "
            "beaten its first value."
        )
        other_mode = "max" if mode == "min" else "min"
        guess = f'Its mode="{mode}" may be wrong. If so, set mode="{other_mode}".'
        if right_mode:
            guess = "The model may not be learning. Check the loss, and the starting rate."
        curve = run.curves[tag]
        # The first of the changes is the first point. With fewer cuts logged, take the latest.
        second_cut = curve.changes()[: _CUTS + 1][-1]
        yield Symptom(tag, int(curve.steps[second_cut]), text, Cause(None, guess))


def _mode_of(metric: str) -> str | None:
    """Return the mode that a metric's name calls for, if it is a usual name and is not negated."""
    words = set(re.findall(r"f1|[a-z]+", metric.lower()))
    if metric.startswith(("-", "1-")) or words & _NEGATIONS:
        return None
    return next((mode for mode, usual in _WORDS.items() if words & set(usual.split())), None)
