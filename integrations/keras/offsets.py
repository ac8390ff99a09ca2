"""Works out each optimizer's offset, which is the run's step at its own update 0.

A model that is compiled again gets a new optimizer, whose count starts at 0, while the run's steps
go on.
"""

import contextlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lrlog.common.messages import log
from lrlog.common.packages import loaded
from lrlog.common.paths import local_path
from lrlog.integrations import KERAS_CALLBACKS
from lrlog.integrations.callback import steps_so_far
from lrlog.integrations.keras.optimizers import OptimizerView

_BACKUP_FILE = "lrlog_offset.txt"

_offsets: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()  # By optimizer.


def was_logged_before(view: OptimizerView) -> bool:
    """Return whether this process has logged the optimizer in an earlier fit."""
    return view.optimizer in _offsets


def offset_of(
    view: OptimizerView,
    own_count: int,
    first_epoch: int,
    epoch_length: float | None,
    callbacks: Sequence[object],
) -> int:
    """Return an optimizer's offset as a fit begins, and keep it for later fits and for a backup.

    Args:
        view: The optimizer.
        own_count: The updates that it has made.
        first_epoch: The fit's first epoch.
        epoch_length: The updates in an epoch, if that is known.
        callbacks: The fit's callbacks.
    """
    backup = _backup_file(callbacks)
    end_of_last_fit = steps_so_far(view.model)
    if was_logged_before(view):
        offset = _offsets[view.optimizer]
    elif own_count:
        offset = _read_backup(backup)
    elif end_of_last_fit is not None:
        offset = end_of_last_fit
    else:
        offset = _first_step_of(first_epoch, epoch_length)
    _offsets[view.optimizer] = offset
    _write_backup(backup, offset)
    return offset


def _first_step_of(epoch: int, epoch_length: float | None) -> int:
    if epoch and not epoch_length:
        log.warning(
            "The steps begin at 0 again in epoch %d, because the optimizer is new and the length "
            "of an epoch is not known. To go on from the earlier epochs, pass steps_per_epoch=.",
            epoch,
        )
    return int(epoch * (epoch_length or 0))


def _backup_file(callbacks: Sequence[Any]) -> Path | None:
    """Return where the offset is kept beside `BackupAndRestore`'s files, which have no room."""
    for callback in callbacks:
        if isinstance(callback, loaded(KERAS_CALLBACKS, "BackupAndRestore")):
            folder = local_path(callback.backup_dir)
            return folder / _BACKUP_FILE if folder else None
    return None


def _read_backup(file: Path | None) -> int:
    if file is not None:
        with contextlib.suppress(OSError, ValueError):
            return int(file.read_text())
    return 0


def _write_backup(file: Path | None, offset: int) -> None:
    if file is not None and offset != _read_backup(file):
        with contextlib.suppress(OSError):  # The backup itself will fail too, and say why.
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{offset}\n")
