"""Loads what the commands are given: schedule files and runs."""

import itertools
import sys
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import click

from lrlog.analysis.runs import RunLog
from lrlog.common.credentials import redact
from lrlog.loading import finding, pipes
from lrlog.readers.forms import form_of
from lrlog.recipes import files
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule
from lrlog.sinks.journal import journal_folder

_Batch = TypeVar("_Batch")

_SCHEDULE_SUFFIXES = (".yaml", ".yml", ".md", ".markdown", ".json")
_BATCHES_WITHOUT_BAR = 50  # These take about a second, which needs no progress bar.

# A schedule's errors name Python's arguments, for which a command has flags.
_FLAGS_BY_ARGUMENT = {
    "initial_lr": "--initial-lr",
    "pass total_steps=": "give --steps",
    "pass steps_per_epoch=": "give --steps-per-epoch",
}


def schedule_in(source: str) -> Schedule | Recipe | None:
    """Return the schedule or the recipe in the file `source`, or None if `source` names a run."""
    _keep_for_this_command(source)
    path = Path(source)
    suffix = path.suffix.lower()
    if suffix not in _SCHEDULE_SUFFIXES or path.is_dir():
        return None
    try:
        return files.load(path)
    except ValueError:
        if suffix == ".json" and _is_log(path):
            return None
        raise


def schedule_of(
    loaded: Schedule | Recipe,
    total_steps: int | None,
    steps_per_epoch: float | None,
    initial_lr: float | None,
    group: int,
) -> Schedule:
    """Fit a schedule or a recipe to a run. An error names the flag that is missing.

    Args:
        loaded: What `schedule_in` returned.
        total_steps: The run's length in updates.
        steps_per_epoch: The number of updates in an epoch. Without it, a recipe counts in epochs.
        initial_lr: The optimizer's rate before a recipe changes it.
        group: The index of the parameter group whose schedule a recipe is to give.
    """
    try:
        if isinstance(loaded, Recipe):
            return loaded.schedule(steps_per_epoch or 1, initial_lr, group)
        return loaded.resolve(total_steps, steps_per_epoch)
    except ValueError as error:
        message = str(error)
        for argument, flag in _FLAGS_BY_ARGUMENT.items():
            message = message.replace(argument, flag)
        raise ValueError(message) from None


def load_run(source: str, tags: Collection[str] = ()) -> RunLog:
    """Load the one run at `source`, and raise an error if it has no points."""
    _keep_for_this_command(source)
    run = finding.find_one(source, tags, progress=with_progress)
    return finding.with_points(run, source, tags)


def load_runs(source: str, tags: Collection[str]) -> Iterator[RunLog]:
    """Load all the runs at `source`, and raise an error if none has points."""
    _keep_for_this_command(source)
    runs = finding.find(source, tags, progress=with_progress)
    return (finding.with_points(run, source, tags) for run in runs)


def short_name(run: RunLog) -> str:
    """Return a run's address as a user would type it in the working folder."""
    return redact(run.address.removeprefix("tensorboard:").removeprefix(f"{Path.cwd()}/"))


def latest_journal() -> str:
    """Return the path of the journal that was written last in lrlog's default folder."""
    folder = journal_folder()
    journals = list(folder.glob("*.jsonl"))
    if not journals:
        raise ValueError(f"There is no journal in {folder}. Name the run to read.")
    return str(max(journals, key=lambda path: path.stat().st_mtime))


def with_progress(batches: Iterable[_Batch], label: str = "reading") -> Iterator[_Batch]:
    """Yield the batches, and show a bar on a terminal once the work has proved to be long."""
    remaining = iter(batches)
    if not sys.stderr.isatty():
        yield from remaining
        return
    yield from itertools.islice(remaining, _BATCHES_WITHOUT_BAR)
    peeked = list(itertools.islice(remaining, 1))  # A bar is shown only if any work is left.
    if peeked:
        remaining = itertools.chain(peeked, remaining)
        with click.progressbar(remaining, label=label, file=sys.stderr) as bar:
            yield from bar


def _is_log(path: Path) -> bool:
    form = form_of(path)
    return form is not None and bool(form.runs_among([path]))


def _keep_for_this_command(source: str) -> None:
    """Let the command read `source` again if it is a pipe, as it does to try another tag."""
    context = click.get_current_context(silent=True)
    if context is not None and pipes.pipe_named_by(source):
        context.with_resource(pipes.keeping_copies())
