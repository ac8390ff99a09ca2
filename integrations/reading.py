"""`lrlog.read`: from a source to the reader that understands it."""

import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from lrlog.points import Point, surviving
from lrlog.sinks.base import Refused
from lrlog.sinks.journal import read_journal


def read(source: Any, tags: str | Collection[str] | None = None) -> list[Point]:
    """The points of a run, in step order, without those that a resume overwrote.

    `source` is a journal, a TensorBoard folder, `mlflow:<run id>`, or a W&B run: the object, its
    folder, or `wandb:<entity>/<project>/<id>`. By default all of lrlog's series are read. `tags`
    picks some, or names series that another tool logged.
    """
    wanted = {tags} if isinstance(tags, str) else set(tags or ())
    try:
        return surviving(_written(_as_text(source), wanted))
    except Refused as error:
        raise ValueError(f"cannot read {source}: {error}") from error


def _as_text(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    if (wandb := sys.modules.get("wandb")) and isinstance(source, wandb.Run):
        return str(source.settings.sync_file)
    if wandb and hasattr(source, "scan_history"):  # from wandb.Api()
        return "wandb:" + "/".join(source.path)
    raise TypeError(f"source must be a path, 'mlflow:<run id>' or a W&B run, got {source!r}")


def _written(source: str, tags: set[str]) -> Iterable[Point]:
    tracker, _, name = source.partition(":")
    if tracker == "mlflow" and name:
        from lrlog.integrations.mlflow import reading as mlflow

        return mlflow.read_run(name, tags)

    path = Path(name if tracker in ("tensorboard", "wandb") and name else source).expanduser()
    if tracker == "wandb" and name.count("/") == 2 and not path.exists():
        from lrlog.integrations.wandb import reading as wandb

        return wandb.read_online(name, tags)
    if not path.exists():
        raise FileNotFoundError(f"no such journal or folder: {path}")
    if path.suffix == ".wandb" or any(path.glob("*.wandb")) or any(path.glob("*run-*/*.wandb")):
        from lrlog.integrations.wandb import reading as wandb

        return wandb.read_folder(path, tags)
    if not path.is_dir():
        return (point for point in read_journal(path) if not tags or point.tag in tags)
    if not any(path.rglob("*tfevents*")):
        raise ValueError(f"{path} holds no TensorBoard or W&B run; for a journal, name its file")
    from lrlog.integrations.tensorboard import reading as tensorboard

    return tensorboard.read_folder(path, tags)
