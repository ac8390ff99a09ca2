"""How time and memory grow with the job. See docs/figures.md."""

import json
import resource
import shutil
import subprocess
import sys
import time

from harness import isolated, print_table, start

import lrlog


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def record(log, updates, groups, changes_every):
    names = [f"g{index}" for index in range(groups)]
    for step in range(updates):
        if step % changes_every == 0:
            rates = dict.fromkeys(names, 1 / (step + 3))
        log.record(step, rates)


def seconds_per_point(updates, groups, changes_every):
    """To TensorBoard and the journal, drain included, for each value that is put to the rule."""
    log = lrlog.Recorder(lrlog.TensorBoardSink("tb"))
    began = time.perf_counter()
    record(log, updates, groups, changes_every)
    assert log.close(600)
    seconds = time.perf_counter() - began
    shutil.rmtree("tb")
    return seconds / (updates * groups), peak_megabytes()


def memory_with_a_dead_tracker(updates, groups):
    class Dead(lrlog.Sink):
        def write(self, points):
            raise ConnectionError

    log = lrlog.Recorder(Dead())
    record(log, updates, groups, 1)
    log.flush(5)
    log.close(1)
    with log.journal.open("rb") as journal:
        assert sum(1 for _ in journal) == updates * groups
    return peak_megabytes()


def plotting():
    with lrlog.Recorder(journal="run.jsonl") as log:
        record(log, 1_000_000, 1, 1)
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "lrlog", "plot", "run.jsonl"], check=True, capture_output=True
    )
    plotted = time.perf_counter()
    with log.journal.open() as journal:
        list(map(json.loads, journal))
    return plotted - began, time.perf_counter() - plotted


def growth():
    # 200 groups changing at each of 1,000,000 updates would write 30 GB, so the last two rows
    # change at every tenth.
    jobs = [(100_000, 2, 1), (1_000_000, 2, 1), (10_000, 200, 1), (100_000, 200, 1)]
    first = {}
    for job in [*jobs, (100_000, 200, 10), (1_000_000, 200, 10)]:
        seconds, megabytes = isolated(seconds_per_point, *job)
        ratio = seconds / first.setdefault(job[2], seconds)
        yield (
            *(f"{n:,}" for n in job),
            f"{seconds * 1e6:.2f} µs",
            f"{ratio:.2f}",
            f"{megabytes:.0f} MB",
        )


def main():
    header = (
        "Updates",
        "Groups",
        "Changes every",
        "Time a value",
        "Ratio to the first",
        "Peak memory",
    )
    print_table(header, growth())
    jobs = [(100_000, 2), (1_000_000, 2), (100_000, 200)]
    print_table(
        ("Updates", "Groups", "Peak memory with a dead tracker"),
        ((f"{u:,}", g, f"{isolated(memory_with_a_dead_tracker, u, g):.0f} MB") for u, g in jobs),
    )
    ours, parsing = isolated(plotting)
    print(
        f"`lrlog plot` of 1,000,000 points: {ours:.1f} s, {ours / parsing:.1f} times `json.loads`"
    )


if __name__ == "__main__":
    start(globals())
