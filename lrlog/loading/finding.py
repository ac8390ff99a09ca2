"""From a source to the reader that understands it, and to its runs."""

import atexit
import contextlib
import functools
import itertools
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.credentials import redact
from lrlog.common.messages import log
from lrlog.common.paths import local_path
from lrlog.common.tags import SHARED_PREFIX
from lrlog.points import Point
from lrlog.readers.base import Progress, Readable, Search, Tags
from lrlog.readers.forms import FORMS, form_of
from lrlog.readers.log_file import PIPED
from lrlog.readers.text_file import MAX_FILE_BYTES
from lrlog.sinks import trackers
from lrlog.sinks.base import Refused
from lrlog.sinks.memory import MemorySink

Names = str | Collection[str] | None

_IN_EPOCHS = ("epoch_learning_rate", "epoch_lr", "epoch/learning_rate")  # Keras's
_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".log", ".txt", ".out")  # looked at in a folder
_LISTED = 20  # names in an error


def find(
    source: Any, tags: Names = None, with_plan: bool = False, progress: Progress = iter
) -> Iterator[RunLog]:
    """The runs at `source` that have such points, or a plan: all of the first kind that does.

    If there are none, it is one without curves.
    """
    kinds = _runs_at(source)
    search = Search(in_both_forms(tags))
    searches: list[Tags] = [search] if search.tags else [None] if with_plan else [None, search]
    for wanted, kind in itertools.product(searches, kinds):
        loaded = (_load(readable, wanted, with_plan, progress) for readable in kind)
        runs = _joined(run for run in loaded if (run.plan if with_plan else run.curves))
        for first in runs:
            return itertools.chain([first], runs)
    return iter([RunLog({}, names=list(search.seen))])


def with_points(run: RunLog, source: Any, tags: Names) -> RunLog:
    """`run`, unless nothing was found in it."""
    if run.curves:
        return run
    wanted = " or ".join(map(repr, sorted(as_set(tags))))
    lacking = f"has no points in a series {wanted or 'that is named like a rate'}"
    more = f" and {len(run.names) - _LISTED} more" if len(run.names) > _LISTED else ""
    names = sorted(run.names, key=lambda name: name not in Search())[:_LISTED]
    listed = f"its names are: {', '.join(names)}{more}" if names else "no named numbers were found"
    place = "the list" if isinstance(source, list | tuple) else PIPED if source == "-" else source
    raise ValueError(redact(f"{place} {lacking}; {listed}"))


def find_one(
    source: Any, tags: Names = None, with_plan: bool = False, progress: Progress = iter
) -> RunLog:
    """Of several, the one at `source` itself."""
    first = next(runs := find(source, tags, with_plan, progress))
    if not isinstance(source, str | os.PathLike):
        return first
    place = str(local_path(str(source).removeprefix("tensorboard:")) or source).rstrip("/")
    if not first.address.endswith(place) and (others := [run.address for run in runs]):
        listed = ", ".join([first.address, *others[:4]])
        raise ValueError(
            redact(f"{place} holds {len(others) + 1} runs; name one of them: {listed}")
        )
    return first


def _logs_in(folder: Path) -> list[Sequence[Readable]]:
    """For each form of file, its runs."""
    files = defaultdict(list)
    for file in sorted(it for it in folder.rglob("*") if it.suffix.lower() in _SUFFIXES):
        with contextlib.suppress(OSError):
            if file.is_file() and (form := form_of(file)):
                files[form].append(file)
    return [form.runs_among(files[form]) for form in FORMS]


def _runs_at(source: Any) -> list[Sequence[Readable]]:
    """For each kind of tracker that has some, its runs."""
    if isinstance(source, Readable):
        return [[source]]
    if isinstance(source, list | tuple):
        (listed := MemorySink()).write([Point(*point) for point in source])
        return [[listed]]
    if not isinstance(source, str | os.PathLike):
        if held := list(trackers.through(source)):
            return [held]
        raise TypeError(f"source must be a path, 'mlflow:<run id>' or a W&B run, got {source!r}")
    address = os.fspath(source)
    if address == "-" or ((path := local_path(address)) and path.is_fifo()):
        address = _spooled(address)
    path, tracked = local_path(address), filter(None, (it.at(address) for it in trackers.table()))
    if path and path.is_dir():  # only a folder can hold runs of several kinds
        if kinds := [*tracked, *filter(None, _logs_in(path))]:
            return kinds
    elif runs := next(tracked, None):
        return [runs]
    elif path and path.is_file() and (form := form_of(path)):
        return [[form(path)]]
    if path is None or path.exists():
        raise ValueError(f"{redact(address)} holds no run: no journal, tracker's or trainer's log")
    raise FileNotFoundError(f"no such journal or folder: {address}")


def _load(readable: Readable, tags: Tags, with_plan: bool, progress: Progress) -> RunLog:
    try:
        run = readable.read_run(tags, with_plan, progress)
    except Refused as error:
        raise ValueError(redact(f"cannot read {readable!r}: {error}")) from error
    run.address, tag = str(readable.run_address()), next(iter(run.curves), "")
    if tag in _IN_EPOCHS:
        run.settings = [*run.settings, Settings(axis="epoch")]
    is_guessed = isinstance(tags, Search) and not tags.tags
    if is_guessed and (tag in _IN_EPOCHS or tag == "train/learning_rate"):
        counted = (
            "Keras counts epochs; under a schedule object, each has the next epoch's first rate"
            if tag in _IN_EPOCHS
            else "if the Trainer wrote it, step s holds the rate of update s - 1"
        )
        log.warning("%s is another tool's series: %s", tag, counted)
    return run


def _joined(runs: Iterator[RunLog]) -> Iterator[RunLog]:
    """A trainer may give each resume a folder of its own, beside the last."""
    for latest in runs:
        for run in runs:
            earlier, later = sorted((latest, run), key=_first_step)
            if _goes_on(earlier, later):
                log.warning("%s is read as the resume of %s", later.address, earlier.address)
                curves = {
                    tag: it.followed_by(later.curves[tag]) for tag, it in earlier.curves.items()
                }
                joined = RunLog.of(curves, [*earlier.settings, *later.settings], earlier.plan)
                latest = replace(joined, address=later.address)
            else:
                yield latest
                latest = run
        yield latest


def _first_step(run: RunLog) -> int:
    return min((int(curve.steps[0]) for curve in run.curves.values()), default=0)


def _goes_on(earlier: RunLog, later: RunLog) -> bool:
    """Whether `later` begins midway, after `earlier` ended and where that had been."""
    if not earlier.curves or earlier.tags != later.tags:
        return False
    old, new = (run.curves[run.tags[0]] for run in (earlier, later))
    spacing = np.diff(new.steps[:2], append=new.steps[0] + 1).max()
    is_beside = Path(earlier.address).parent == Path(later.address).parent
    is_midway = old.steps[0] + spacing <= new.steps[0] <= old.steps[-1] + 2 * spacing
    return bool(is_beside and is_midway and 0 < old.times[-1] <= new.times[0])


@functools.cache
def _spooled(address: str) -> str:
    """A pipe can be read only once, and its form has to be known first."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    pipe = sys.stdin.buffer if address == "-" else Path(address).open("rb")  # noqa: SIM115
    with Path(folder, PIPED).open("wb") as file:
        while file.tell() <= MAX_FILE_BYTES and (data := pipe.read(1 << 20)):
            file.write(data)
    return file.name


def in_both_forms(tags: Names) -> set[str]:
    """Return `tags`, and the tag behind each key that a tracker shows with lrlog's prefix."""
    return as_set(tags) | {tag.removeprefix(SHARED_PREFIX) for tag in as_set(tags)}


def as_set(tags: Names) -> set[str]:
    return {tags} if isinstance(tags, str) else set(tags or ())
