"""Measures the longest that lrlog delays any one update, in a script that has loaded only torch.

Each round is a new process. It runs a bare loop with a scheduler as a control, and then the same
loop with a `TensorBoardSink`. An update's delay is its time less the median of the bare loop. That
is wall time, so it includes waits for lrlog's threads, and also any hiccup of the machine.
A loop lasts about two seconds, so work that lrlog does more rarely than that is not seen.
"""

import argparse
import statistics
import time

from harness import (
    call_in_new_process,
    close_or_fail,
    compile_checkout,
    installed_checkout,
    mean_of,
    print_table,
    rounds_within,
)

UPDATES = 3000
WARM_UP_UPDATES = 20
WIDTH = 128  # An update then takes about half a millisecond, so that a round is short.


def update_times(updates, attach=None):
    """Train, and return each update's seconds. `attach` is called with the optimizer first."""
    import torch

    model = torch.nn.Linear(WIDTH, WIDTH)
    batch = torch.randn(WIDTH, WIDTH)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    if attach:
        attach(optimizer)
    times = []
    for _ in range(updates):
        began = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        scheduler.step()
        times.append(time.perf_counter() - began)
    return times


def run_round():
    """Return the delays in seconds, by the label of their row."""
    update_times(WARM_UP_UPDATES)  # torch's own first updates are slow too.
    bare = update_times(UPDATES)
    usual = statistics.median(bare)
    log = None
    attach_seconds = None

    def attach(optimizer):
        nonlocal log, attach_seconds
        began = time.perf_counter()
        import lrlog

        log = lrlog.attach(optimizer, lrlog.TensorBoardSink("tensorboard"))
        attach_seconds = time.perf_counter() - began

    logged = update_times(UPDATES, attach)
    close_or_fail(log)
    return {
        "The longest delay of any update": max(logged) - usual,
        "The first update": logged[0] - usual,
        "The longest after the first": max(logged[1:]) - usual,
        "Control: the longest in the bare loop": max(bare) - usual,
        "Importing and attaching, before the loop": attach_seconds,
    }


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="The time for all the rounds.")
    seconds = parser.parse_args().seconds

    compile_checkout(installed_checkout())
    rounds = [call_in_new_process(run_round) for _ in rounds_within(seconds)]
    rows = []
    for label in rounds[0]:
        milliseconds = [delays[label] * 1e3 for delays in rounds]
        rows.append([label, f"{mean_of(milliseconds):.0f} ms", f"{max(milliseconds):.0f} ms"])
    print_table(["Delay", "Mean", f"Worst of {len(rounds)} runs"], rows)


if __name__ == "__main__":
    main()
