"""All use of wandb's private names, and of behaviour that differs between its versions."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lrlog.common.packages import loaded, require

if TYPE_CHECKING:
    import wandb

_RUN_MODULE = "wandb.sdk.wandb_run"

# In this range of wandb's versions, an offline run contacts W&B's server whenever a table is logged
# as an artifact. The fix may have come before the end of the range.
_FIRST_THAT_ASKS_OFFLINE = (0, 18, 7)
_KNOWN_TO_STAY_OFFLINE = (0, 19, 11)

# The numbers of some fields of wandb's `MetricRecord`.
_NAME = "1"
_PATTERN = "2"
_STEP_NAME = "4"
_STEP_INDEX = "5"  # The step metric's place in the list of definitions, counted from 1.


def installed_version() -> tuple[int, ...]:
    """Return the first three numbers of wandb's version."""
    numbers = re.findall(r"\d+", require("wandb").__version__)
    return tuple(int(number) for number in numbers[:3])


def run_types() -> tuple[type, ...]:
    """Return the class of what `wandb.init` returns, which older versions do not export."""
    return loaded(f"wandb {_RUN_MODULE}", "Run")


def newest_unfinished_run() -> wandb.Run | None:
    """Return the newest run that is not finished, or None if W&B does not tell.

    A run that was made with `reinit="create_new"` is not `wandb.run`, and no public name lists it.
    """
    get_session = getattr(sys.modules.get("wandb.sdk.wandb_setup"), "singleton", None)
    if get_session is None:
        return None
    return getattr(get_session(), "most_recent_active_run", None)


def call_before_finish(run: wandb.Run, hook: Callable[[], None]) -> None:
    """Have `run.finish()` call `hook` while the run still takes data. W&B has no public way.

    Without these names the hook is never called. A sink then warns of the points that came late.
    """
    module = sys.modules.get(_RUN_MODULE)
    hook_class = getattr(module, "TeardownHook", None)
    early_stage = getattr(getattr(module, "TeardownStage", None), "EARLY", None)
    hooks = getattr(run, "_teardown_hooks", None)
    if hook_class and early_stage is not None and isinstance(hooks, list):
        hooks.append(hook_class(hook, early_stage))


def ends_with_this_process(run: wandb.Run) -> bool:
    """Return whether this process started the run and has not finished it. False if unknown."""
    is_finished = getattr(run, "_is_finished", True)
    return not is_finished and getattr(run, "_init_pid", None) == os.getpid()


def service_address() -> str | None:
    """Return what identifies W&B's background process, or None if there is none.

    `wandb.teardown()` ends that process and its runs, but does not mark the runs as finished.
    """
    return os.environ.get("WANDB_SERVICE")


def has_patched_tensorboard() -> bool:
    """Return whether W&B follows the event writers that the program makes. False if unknown.

    No setting shows this after `wandb.tensorboard.patch()`, or in the runs that follow one with
    `sync_tensorboard=True`.
    """
    patched = getattr(sys.modules.get("wandb"), "patched", {})
    return bool(patched.get("tensorboard"))


def summary_entries(run: wandb.Run, prefix: str) -> dict[str, Any]:
    """Return the entries of a live run's summary whose keys begin with `prefix`.

    Each lookup fetches the whole summary, so `dict(run.summary)` takes quadratic time. Older
    versions lack `items`, and there only the wanted keys are looked up.
    """
    summary = run.summary
    if hasattr(type(summary), "items"):
        return {key: value for key, value in summary.items() if key.startswith(prefix)}
    keys = summary.keys()
    return {key: summary[key] for key in keys if key.startswith(prefix)}


def keep_table_offline(run: wandb.Run, table: wandb.Table, key: str) -> None:
    """Keep an offline run from contacting the server when `table` is logged under `key`.

    Without a network that request hangs. A table that is already bound to the run is stored only
    as a file of the run, and not as an artifact too, so no request is made.
    """
    asks_server = _FIRST_THAT_ASKS_OFFLINE <= installed_version() < _KNOWN_TO_STAY_OFFLINE
    if asks_server and run.offline and hasattr(table, "bind_to_run"):
        table.bind_to_run(run, key, "summary")


def step_metrics_on_server(api_run: object) -> dict[str, str]:
    """Return the step metric of each name or pattern that `define_metric` was given.

    The public API has no name for them. The client stores each definition in the run's config,
    under the field numbers of its `MetricRecord`. If they are not there, the result is empty.
    """
    internal_config = getattr(api_run, "rawconfig", {}).get("_wandb", {})
    unwrapped_config = internal_config.get("value", internal_config)
    metrics = unwrapped_config.get("m", [])  # The key "m" holds the list of definitions.
    step_metrics = {}
    for metric in metrics:
        name = metric.get(_NAME) or metric.get(_PATTERN)
        step_metric = metric.get(_STEP_NAME)
        if not step_metric and _STEP_INDEX in metric:
            step_metric = metrics[metric[_STEP_INDEX] - 1].get(_NAME)
        if name and step_metric:
            step_metrics[name] = step_metric
    return step_metrics
