"""Measures one update to a `TensorBoardSink`, with the drain, beside `add_scalar` for each group.

A torch loop that does no other work runs bare, with lrlog, with `add_scalar`, and bare again as a
control. The clock starts after the first update, and stops when the logger has been closed. The
loops take turns, in rounds, and the bare loop's time in the same round is subtracted from each.
The last column is the ratio for the control, which would be 0 on a machine without noise.
"""

import argparse
import tempfile
import time

from harness import (
    call_in_new_process,
    close_or_fail,
    mean_of,
    print_table,
    ratio_of,
    rounds_within,
)

GROUP_COUNTS = (1, 2, 8)
POINTS = 10_000  # In each loop. That is enough for the costs of closing to weigh little.


def seconds_per_update(optimizer, updates, after_update=None, close=None):
    """Time a loop in which each group's rate changes at every update."""

    def update(step):
        for group in optimizer.param_groups:
            group["lr"] = 1 / (step + 3)
        optimizer.step()
        if after_update:
            after_update(step)

    update(0)
    began = time.perf_counter()
    for step in range(1, updates + 1):
        update(step)
    if close:
        close()
    return (time.perf_counter() - began) / updates


def with_lrlog(optimizer, updates):
    """Time the loop with lrlog, its journal and its checks."""
    import lrlog

    log = lrlog.attach(optimizer, lrlog.TensorBoardSink(tempfile.mkdtemp(dir=".")))
    return seconds_per_update(optimizer, updates, close=lambda: close_or_fail(log))


def with_add_scalar(optimizer, updates):
    """Time the loop with torch's own writer."""
    from torch.utils.tensorboard import SummaryWriter

    writer = SummaryWriter(tempfile.mkdtemp(dir="."))

    def log_rates(step):
        for index, group in enumerate(optimizer.param_groups):
            writer.add_scalar(f"learning_rate/{index}", group["lr"], step)

    return seconds_per_update(optimizer, updates, log_rates, writer.close)


LOOPS = {
    "bare": seconds_per_update,
    "lrlog": with_lrlog,
    "control": seconds_per_update,
    "add_scalar": with_add_scalar,
}


def run_round(groups, updates):
    """Return how much longer an update takes in each loop than in the bare one, in microseconds."""
    import torch

    seconds = {}
    for name, loop in LOOPS.items():
        optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(groups)], lr=0.1)
        seconds[name] = loop(optimizer, updates)
    return {name: (value - seconds["bare"]) * 1e6 for name, value in seconds.items()}


def measure(seconds):
    """Return the table's rows."""
    run_round(groups=1, updates=10)  # This does the imports.
    rows = []
    for groups in GROUP_COUNTS:
        budget = seconds / len(GROUP_COUNTS)
        rounds = [run_round(groups, POINTS // groups) for _ in rounds_within(budget)]
        costs = {name: [extra[name] for extra in rounds] for name in LOOPS}
        rows.append(
            [
                str(groups),
                f"{mean_of(costs['lrlog']):.0f} µs",
                f"{mean_of(costs['add_scalar']):.0f} µs",
                f"{ratio_of(costs['lrlog'], costs['add_scalar']):.2f}",
                f"{ratio_of(costs['control'], costs['add_scalar']):.2f}",
            ]
        )
    return rows


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="The time for all the rows.")
    rows = call_in_new_process(measure, parser.parse_args().seconds)
    print_table(["Groups", "lrlog", "`add_scalar`", "Ratio", "Control, truly 0"], rows)


if __name__ == "__main__":
    main()
