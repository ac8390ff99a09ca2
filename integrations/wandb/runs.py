"""Finds the program's W&B runs, starts new ones, and tells W&B's lasting errors from outages."""

from __future__ import annotations

import contextlib
import re
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from lrlog.common.packages import loaded, require
from lrlog.integrations import LIGHTNING_LOGGERS
from lrlog.integrations.wandb import _compat
from lrlog.sinks.base import Refused, TrainerRuns

if TYPE_CHECKING:
    import wandb

_BAD_API_KEY = re.compile(
    r"(?i)status 40[13]|unauthori[sz]ed|key.* invalid|not logged in|permission"
)

_started_by_lrlog: weakref.WeakSet[wandb.Run] = weakref.WeakSet()


def active() -> wandb.Run | None:
    """Return the program's current run, if it has one. This never imports wandb."""
    return getattr(sys.modules.get("wandb"), "run", None) or _compat.newest_unfinished_run()


def of_trainer(trainer: TrainerRuns) -> wandb.Run | None:
    """Return the run of a trainer's W&B logger, or else the program's current run."""
    for reporter in trainer.reporters:
        if isinstance(reporter, loaded(LIGHTNING_LOGGERS, "WandbLogger")):
            return reporter.experiment
    return active()


def fits(run: wandb.Run, init_arguments: Mapping[str, object]) -> bool:
    """Return whether a sink with these arguments for `wandb.init` may use an existing run.

    A run that another sink started is shared only with a sink that has no such arguments.
    """
    asked = {name: value for name, value in init_arguments.items() if value is not None}
    if asked.get("reinit") == "create_new":
        return False
    if asked and run in _started_by_lrlog:
        return False
    names = asked.keys() & {"entity", "project", "id"}
    return all(getattr(run, name) in ("", None, asked[name]) for name in names)


def start(init_arguments: Mapping[str, object], resumed_id: str | None) -> wandb.Run:
    """Start a run, or resume the run `resumed_id`, and leave the program's own run open."""
    arguments = dict(init_arguments)
    if resumed_id:
        # These were applied when the run began, and W&B rejects them beside `resume`.
        arguments.pop("fork_from", None)
        arguments.pop("resume_from", None)
        arguments.update(id=resumed_id, resume="allow")
    if active() is not None:
        require_version((0, 20), "A second W&B run beside the active one")
        arguments["reinit"] = "create_new"
    run = require("wandb").init(**arguments)
    _started_by_lrlog.add(run)
    return run


def syncs_tensorboard(run: wandb.Run) -> bool:
    """Return whether W&B turns the events of the program's TensorBoard writers into rows."""
    if run.disabled:
        return False
    was_asked_to = getattr(run.settings, "sync_tensorboard", False)  # Older versions lack it.
    return was_asked_to or _compat.has_patched_tensorboard()


def may_have_rows(run: wandb.Run) -> bool:
    """Return whether the run has rows, or may get some that its row counter does not show.

    With `mode="shared"` other processes log rows too. TensorBoard's events become rows seconds
    after they were written, or only when the run ends.
    """
    return run.settings.mode == "shared" or syncs_tensorboard(run) or run.step > 0


def require_version(minimum: tuple[int, int], feature: str) -> None:
    """Raise `ValueError` if the installed wandb is too old for `feature`."""
    if _compat.installed_version() < minimum:
        raise ValueError(
            f"{feature} needs wandb {minimum[0]}.{minimum[1]} or later, but "
            f"{require('wandb').__version__} is installed. Upgrade wandb."
        )


@contextlib.contextmanager
def refusing_on_lasting_errors() -> Iterator[None]:
    """Raise `Refused` in place of an error of W&B's that no retry can mend.

    W&B raises `AuthenticationError`, a kind of `CommError`, whenever it could not check the API
    key, even in an outage. Only the message tells that the key is wrong.
    """
    errors = require("wandb").errors
    try:
        yield
    except (errors.UsageError, errors.CommError) as error:
        if isinstance(error, errors.CommError) and not _BAD_API_KEY.search(str(error)):
            raise
        # For a finished run, W&B adds advice about the failed call, which the user did not make.
        reason = str(error).partition(" The call to")[0]
        raise Refused(reason.rstrip(".")) from error
