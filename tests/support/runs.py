"""Runs and files for the command line."""

from pathlib import Path

import lrlog

RECIPE = """\
modifiers:
  - !EpochRangeModifier {end_epoch: 4}
  - !LearningRateFunctionModifier
    {lr_func: linear, init_lr: 0, final_lr: 0.1, start_epoch: 0, end_epoch: 1}
  - !LearningRateModifier
    {lr_class: MultiStepLR, lr_kwargs: {milestones: [2.5]}, init_lr: 0.1, start_epoch: 1}
  - !GMPruningModifier {}
"""


def file(name, text):
    Path(name).write_text(text)
    return name


def journal(name, rate, span=range(100), sinks=(), **options):
    with lrlog.Recorder(sinks, journal=f"{name}.jsonl", **options) as log:
        for step in span:
            log.record(step, rate(step))
    return f"{name}.jsonl"
