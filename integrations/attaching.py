"""`lrlog.attach`, which gives an optimizer the adapter that understands it."""

import sys
from collections.abc import Sequence
from typing import Any

from lrlog.common.messages import not_an_optimizer, suggesting
from lrlog.common.packages import loaded
from lrlog.integrations.attachments import Attachment
from lrlog.options import Checks, Journal, Options, RateReader
from lrlog.recipes.sources import ScheduleLike
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder
from lrlog.rule import OnChange, UpdateFreq
from lrlog.schedules.lengths import Length
from lrlog.sinks.trackers import Sinks, as_sinks


@suggesting
def attach(
    optimizer: Any,
    sinks: Sinks = None,
    *,
    update_freq: UpdateFreq | None = None,
    on_change: OnChange | None = None,
    corners: bool = False,
    start_step: int | None = None,
    end_step: int | None = None,
    steps_per_epoch: int | None = None,
    total_steps: int | None = None,
    step: int | None = None,
    tag: str | None = None,
    journal: Journal = True,
    schedule: ScheduleLike | None = None,
    relative: bool = False,
    drive_until: Length | None = None,
    plan: Any = False,
    checks: Checks = True,
    extras: Sequence[str] = (),
    rate_reader: RateReader | None = None,
) -> Recorder:
    """Log the rate of each update of `optimizer`, with no call inside the training loop.

    To attach again to the same optimizer, with the same tag and sinks, replaces the first logger.
    So does attaching to a new optimizer, once the first has been discarded. A notebook's cell can
    therefore be run twice.

    Args:
        optimizer: A torch optimizer or a wrapper of one, a list of them or a dict by name, or one
            of `lrlog.optimizers`.
        sinks: One sink or a list. A `SummaryWriter`, a W&B run, an `Accelerator`, a `Fabric` or
            a Lightning logger serves as one. By default, the trackers that the program uses.
        update_freq: Record each update whose number this divides; or `"batch"` for all, or
            `"epoch"` for none but the last of each epoch, which is always recorded. `"auto"` is
            each at first, and each tenth from step 1,000. Unless this or `on_change` is given, the
            trackers and the journal use `"auto"`, and other sinks `"epoch"`.
        on_change: Also record where the rate changes. By default, and for `True`, every change;
            `"shape"`, only what the chart needs; `0.01`, a change of more than 1%; `False`, none.
        corners: Also record the update before a change, so that a drop looks like one.
        start_step: The first update to log; by default, 0.
        end_step: The first update not to log. None or -1 is no end.
        steps_per_epoch: The updates in an epoch. Callbacks get it from the trainer.
        total_steps: The run's length in updates. Callbacks get it from the trainer.
        step: The updates already made, for a resume that lrlog cannot count.
        tag: What the names of the series begin with. By default it is `learning_rate`, which
            becomes `lrlog/learning_rate` in a place that your script logs to as well. A tag that
            you give is used everywhere exactly as written.
        journal: The path of the local copy of the points. True is a new file, and False none.
        schedule: Set the rate too: from a schedule, a number, a function of the step, a
            configuration, a recipe or its modifiers, or a file that holds one of these. With
            several optimizers, also a dict of those by their names.
        relative: Take `schedule` as a factor on each group's own starting rate.
        drive_until: The last update whose rate `schedule` sets, as a number, `"3%"` or
            `"2 epochs"`. After it, something else may take over.
        plan: True draws the whole curve ahead, and lets lrlog call a function of yours for that.
            A torch scheduler, or a list, does so too, and spares the search for it.
        checks: What a finding leads to: `"warn"`, `"raise"` or `"ignore"`; or a dict of those by
            code, with `"default"` for the rest. False ignores all, and a list its codes.
        extras: Also log any of `"momentum"`, `"weight_decay"` and `"layer_rates"`.
        rate_reader: A function of the optimizer and one group, which gives the rate that an
            update really used.

    Returns:
        The recorder. Use it in `with`, or call its `close`.
    """
    options = Options.among(locals())
    attachment = Attachment(optimizer, as_sinks(sinks), options)
    attachment.close_the_one_it_repeats()
    recorder = Recorder.for_adapters(_adapters_for(optimizer, options), attachment.sinks, options)
    attachment.remember(recorder)
    return recorder


def _adapters_for(optimizer: Any, options: Options) -> Sequence[Adapter]:
    # Each framework's adapter is imported only now, because it loads that framework.
    if isinstance(optimizer, loaded("lrlog.optimizers", "Optimizer")):
        from lrlog.optimizers.probe import adapter_for

        return [adapter_for(optimizer, options)]
    is_optax = isinstance(optimizer, loaded("optax", "GradientTransformation"))  # It is a tuple.
    if "torch" in sys.modules and not is_optax:
        from lrlog.integrations.torch_adapters import adapters_to_attach

        return adapters_to_attach(optimizer, options)
    raise not_an_optimizer(optimizer)
