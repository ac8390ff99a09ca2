"""Counts the healthy runs that get a finding.

Usage: python benchmarks/false_alarms.py [LOOPS [FITS]]

LOOPS is the number of generated torch loops, and FITS the number of real fits in each trainer.
"""

import collections
import functools
import gc
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import lrlog

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import healthy

Run = Callable[[], list[lrlog.Finding]]

LOOPS = 5000
FITS = 100


def all_runs(loops: int, fits: int) -> Iterator[tuple[str, int, Run]]:
    """Yield each run's kind and seed, and a function that makes the run."""
    for seed in range(loops):
        path, has_skips = healthy.kind_of(seed)
        kind = f"torch, {path}, with skips" if has_skips else f"torch, {path}"
        yield kind, seed, functools.partial(healthy.findings_of, seed)
    for trainer in healthy.TRAINERS:
        for seed in range(fits):
            yield trainer, seed, functools.partial(healthy.findings_of_fit, trainer, seed)


def count_alarms(loops: int, fits: int) -> int:
    """Make the runs, print each false alarm and then a table, and return the alarms in all."""
    runs: collections.Counter[str] = collections.Counter()
    alarms: collections.Counter[str] = collections.Counter()
    for kind, seed, run in all_runs(loops, fits):
        # Otherwise each search for a scheduler would go through the objects of four frameworks.
        gc.collect()
        gc.freeze()
        try:
            findings = run()
        except lrlog.ScheduleError as error:
            findings = [error.finding]
        runs[kind] += 1
        if findings:
            alarms[kind] += 1
            print(f"{kind}, seed {seed}: {findings[0]}", flush=True)
    for kind in sorted(runs):
        print(f"{kind}: {alarms[kind]} of {runs[kind]}")
    print(f"{alarms.total()} of {runs.total()} healthy runs got a finding.")
    return alarms.total()


def main() -> None:
    """Run the benchmark in a temporary folder, and fail if there was any false alarm."""
    loops = int(sys.argv[1]) if len(sys.argv) > 1 else LOOPS
    fits = int(sys.argv[2]) if len(sys.argv) > 2 else FITS
    os.environ["LRLOG_DEBUG"] = "1"  # An error within a check must not pass for silence.
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        alarms = count_alarms(loops, fits)
    sys.exit(1 if alarms else 0)


if __name__ == "__main__":
    main()
