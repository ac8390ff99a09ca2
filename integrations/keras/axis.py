"""Where an optimizer's updates lie in its run, which may have had other optimizers."""

import contextlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lrlog.common.messages import log
from lrlog.common.packages import loaded
from lrlog.common.paths import local_path
from lrlog.integrations import KERAS_CALLBACKS
from lrlog.integrations.keras.optimizer import OptimizerView

_offsets: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # by optimizer


def is_new(view: OptimizerView) -> bool:
    """Whether this process has not logged the optimizer before."""
    return view.optimizer not in _offsets


def offset_of(
    view: OptimizerView, epoch: int, length: float | None, ended_at: int | None, backup: Path | None
) -> int:
    """The run's step at the optimizer's own update 0, in a fit that begins at `epoch`.

    The model's last fit `ended_at` a step. `backup` is what `backup_file` gave.
    """
    if is_new(view):
        if view.updates(view.batches(is_fresh=True)):
            _offsets[view.optimizer] = _read(backup)
        else:
            _offsets[view.optimizer] = _first_step(epoch, length) if ended_at is None else ended_at
    _write(backup, _offsets[view.optimizer])
    return _offsets[view.optimizer]


def backup_file(callbacks: Sequence[Any]) -> Path | None:
    """Where the offset is kept for `BackupAndRestore`, whose own files have no room for it."""
    for other in callbacks:
        if isinstance(other, loaded(KERAS_CALLBACKS, "BackupAndRestore")):
            folder = local_path(other.backup_dir)
            return folder and folder / "lrlog_offset.txt"
    return None


def epoch_length(view: OptimizerView, params: Any, given: int | None) -> float | None:
    """In updates. Keras accumulates across epochs, so it may be a fraction."""
    batches = (params or {}).get("steps")
    return given or (batches / view.accumulation if batches else None)


def _first_step(epoch: int, length: float | None) -> int:
    if epoch and not length:
        log.warning(
            "the steps begin at 0 again in epoch %d, as the optimizer is new and the length of "
            "an epoch is not known; pass steps_per_epoch=",
            epoch,
        )
    return int(epoch * (length or 0))


def _read(file: Path | None) -> int:
    with contextlib.suppress(OSError, ValueError):
        return int(file.read_text()) if file else 0
    return 0


def _write(file: Path | None, offset: int) -> None:
    if file and offset != _read(file):
        with contextlib.suppress(OSError):  # the backup itself will fail, and say why
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{offset}\n")
