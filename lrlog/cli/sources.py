"""What the commands read: schedule files and runs."""

import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import click

from lrlog.analysis.runs import RunLog
from lrlog.common.credentials import redact
from lrlog.loading import finding
from lrlog.recipes import files
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule
from lrlog.sinks.journal import journal_folder

_Item = TypeVar("_Item")

_QUICK = 50  # batches that need no progress bar


def schedule_in(source: str) -> Schedule | Recipe | None:
    """None where it names a run. A log may be named .json too."""
    path = Path(source)
    if path.suffix.lower() not in (".yaml", ".yml", ".md", ".markdown", ".json") or path.is_dir():
        return None
    try:
        return files.load(path)
    except ValueError:
        form = path.suffix.lower() == ".json" and finding.form_of(path)
        if form and form.runs_among([path]):
            return None
        raise


def schedule_of(
    source: Schedule | Recipe,
    total: int | None,
    epoch: float | None,
    initial_lr: float | None,
    group: int,
) -> Schedule:
    """With the errors in the words of the command line."""
    try:
        if isinstance(source, Recipe):
            return source.schedule(epoch or 1, initial_lr, group)
        return source.resolve(total, epoch)
    except ValueError as error:
        message = str(error).replace("initial_lr", "--initial-lr")
        message = message.replace("pass total_steps=", "give --steps")
        raise ValueError(
            message.replace("pass steps_per_epoch=", "give --steps-per-epoch")
        ) from None


def load_run(source: str, tags: Collection[str] = ()) -> RunLog:
    """One that has points."""
    return finding.with_points(finding.find_one(source, tags, progress=with_progress), source, tags)


def load_runs(source: str, tags: Collection[str]) -> Iterator[RunLog]:
    """All those at `source`."""
    runs = finding.find(source, tags, progress=with_progress)
    return (finding.with_points(run, source, tags) for run in runs)


def short_name(run: RunLog) -> str:
    return redact(run.address.removeprefix("tensorboard:").removeprefix(f"{Path.cwd()}/"))


def latest_journal() -> str:
    folder = journal_folder()
    if not (journals := list(folder.glob("*.jsonl"))):
        raise ValueError(f"there is no journal in {folder}; name the run")
    return str(max(journals, key=lambda path: path.stat().st_mtime))


def with_progress(batches: Iterable[_Item], label: str = "reading") -> Iterator[_Item]:
    """On a terminal, a bar appears once the work has shown itself to be long."""
    rest = iter(batches)
    yield from itertools.islice(rest, _QUICK if sys.stderr.isatty() else None)
    for first in rest:
        with click.progressbar(itertools.chain([first], rest), label=label, file=sys.stderr) as bar:
            yield from bar
