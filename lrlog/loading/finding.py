"""Loads the runs that a source holds. The public functions and the commands all begin here."""

import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lrlog.analysis.runs import RunLog
from lrlog.common.credentials import redact
from lrlog.common.paths import local_path
from lrlog.common.tags import SHARED_PREFIX, names_a_rate
from lrlog.loading import pipes, units
from lrlog.loading.locating import Logger, Source, readers_by_kind
from lrlog.loading.resumes import join_resumes
from lrlog.readers.base import Progress, Readable, Search
from lrlog.readers.log_file import PIPED
from lrlog.sinks.base import Refused

Names = str | Collection[str] | None

# An error lists no more than this many, so that it stays readable.
_MAX_NAMES_LISTED = 20
_MAX_RUNS_LISTED = 5


def find(
    source: Source, tags: Names = None, with_plan: bool = False, progress: Progress = iter
) -> Iterator[RunLog]:
    """Return the runs at `source` that have the wanted series.

    Of several kinds of run in a folder, only the first kind that has such runs is returned. If
    there are none, the result is one run without curves, which `with_points` can explain.

    Args:
        source: What `lrlog.read` takes.
        tags: The wanted series. By default lrlog's or, failing those, any named like a rate.
        with_plan: Whether to look for runs that have a plan, and read it.
        progress: A function that the batches of points pass through, to show progress.
    """
    if pipe := pipes.pipe_named_by(source):
        with pipes.keeping_copies() as copies:
            runs = list(find(copies.file_of(pipe), tags, with_plan, progress))
        return iter([replace(run, address=_name_of(source)) for run in runs])

    kinds = readers_by_kind(source)
    search = Search(in_both_forms(tags))
    for wanted, readers in itertools.product(_searches_in_order(search, with_plan), kinds):
        found = _load_runs(readers, wanted, with_plan, progress)
        first = next(found, None)
        if first is not None:
            return itertools.chain([first], found)
    return iter([RunLog({}, names=list(search.seen))])


def find_one(
    source: Source, tags: Names = None, with_plan: bool = False, progress: Progress = iter
) -> RunLog:
    """Return the only run that `find` finds, or the one at `source` itself, or raise an error."""
    runs = find(source, tags, with_plan, progress)
    first = next(runs)
    if not isinstance(source, str | os.PathLike):
        return first
    path = local_path(str(source).removeprefix("tensorboard:"))
    place = str(path or source).rstrip("/")
    # A run's address is its absolute path or its URL, perhaps after a prefix like "tensorboard:".
    is_at_source_itself = first.address.endswith(place)
    if is_at_source_itself:  # Runs in its subfolders do not make it ambiguous.
        return first
    addresses = [first.address, *(run.address for run in runs)]
    if len(addresses) > 1:
        listed = ", ".join(addresses[:_MAX_RUNS_LISTED])
        raise ValueError(redact(f"{place} holds {len(addresses)} runs. Name one of them: {listed}"))
    return first


def with_points(run: RunLog, source: Source, tags: Names) -> RunLog:
    """Return `run` if it has a curve. Otherwise raise an error that says what the log has."""
    if not run.curves:
        raise ValueError(no_curve_message(run, source, tags))
    return run


def no_curve_message(run: RunLog, source: Source, tags: Names) -> str:
    """Say that a run has no curve of the wanted series, and what its log has instead."""
    return redact(f"{_name_of(source)} {_why_no_curve(run.names, tags)}")


def in_both_forms(tags: Names) -> set[str]:
    """Return `tags` as given and without lrlog's prefix, so that "lrlog/x" also finds "x"."""
    given = _as_set(tags)
    return given | {tag.removeprefix(SHARED_PREFIX) for tag in given}


def _as_set(tags: Names) -> set[str]:
    return {tags} if isinstance(tags, str) else set(tags or ())


def _searches_in_order(search: Search, with_plan: bool) -> list[Search | None]:
    """Return what to look for until a run is found. None stands for the series that lrlog wrote."""
    if search.tags:
        return [search]
    if with_plan:  # Only lrlog writes plans.
        return [None]
    return [None, search]


def _load_runs(
    readers: Sequence[Readable], search: Search | None, with_plan: bool, progress: Progress
) -> Iterator[RunLog]:
    """Yield the runs that have what is wanted. Only runs side by side can resume each other."""
    readers_by_folder = defaultdict(list)
    for reader in readers:
        readers_by_folder[Path(str(reader.run_address())).parent].append(reader)
    for neighbours in readers_by_folder.values():
        runs = (_load(reader, search, with_plan, progress) for reader in neighbours)
        yield from join_resumes([run for run in runs if (run.plan if with_plan else run.curves)])


def _load(reader: Readable, search: Search | None, with_plan: bool, progress: Progress) -> RunLog:
    """Read one run, and add the names that it has to those that `search` has seen."""
    if search is None:
        return _read(reader, None, with_plan, progress)
    run_search = Search(search.tags)  # The unit depends on the names of this run alone.
    run = _read(reader, run_search, with_plan, progress)
    search.seen |= run_search.seen
    units.note_unit(run, run_search.seen)
    if not search.tags:
        units.warn_of_convention(run)
    return run


def _read(reader: Readable, search: Search | None, with_plan: bool, progress: Progress) -> RunLog:
    try:
        run = reader.read_run(search, with_plan, progress)
    except Refused as error:
        raise ValueError(redact(f"lrlog cannot read {reader!r}: {error}")) from error
    run.address = str(reader.run_address())
    return run


def _name_of(source: Source) -> str:
    """Return what a message calls `source`."""
    if isinstance(source, list | tuple):
        return "The list"
    if isinstance(source, Logger):
        return str(source.journal)
    return PIPED if source == pipes.STANDARD_INPUT else str(source)


def _why_no_curve(names: Sequence[str], tags: Names) -> str:
    """Finish a sentence about a log that has `names`, but no curve of the wanted series."""
    wanted = Search(in_both_forms(tags))
    if mentioned := [name for name in names if name in wanted]:
        return (
            f"has no curve. It mentions {_listed(mentioned)}, but has no points: a curve needs "
            "rows or lines of one form that follow the progress of one run. A setting, a "
            "summary or a rate that is printed once at each launch is not a point."
        )

    described = " or ".join(map(repr, sorted(_as_set(tags)))) or "that is named like a rate"
    problem = f"has no points in a series {described}"
    if not names:
        return f"{problem}, and no named numbers were found in it."
    rates_first = sorted(names, key=lambda name: not names_a_rate(name))
    return f"{problem}; its names are: {_listed(rates_first)}. Choose one with --tag or tags=."


def _listed(names: Sequence[str]) -> str:
    left_out = len(names) - _MAX_NAMES_LISTED
    listed = ", ".join(names[:_MAX_NAMES_LISTED])
    return f"{listed} and {left_out} more" if left_out > 0 else listed
