"""Measures how much longer a whole fit of 3,000 updates takes with lrlog than without it.

Two processes run the same fit, one with lrlog and one bare, and take turns of a few updates (see
turns.py). Then they swap roles and do it again, which cancels any difference between the processes.
Attaching, the first update, the background work and the drain are all timed, and so is whatever
lrlog imports on the way. The imports at the top of a script are not, on either side.
"""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import Estimate, compile_checkout, installed_checkout, margin_of, print_table
from turns import Request, Worker, take_turns
from workloads import EPOCH_LENGTH

import lrlog

WHOLE_FIT = 3000  # Updates.
FITS_PER_ROW = 4  # Each of two workers runs a bare fit and a logged one.
BLOCKS = 20  # A fit's noise is summed in this many blocks, long enough to be nearly independent.

TARGET_UPDATE_SECONDS = 0.005  # lrlog's goals for its cost are for updates of at least this long.
WARM_UP_UPDATES = 30
TRIAL_BATCH_SIZES = (16, 256)

PYTHON = (sys.executable,)
LRLOG_RUN = (sys.executable, "-m", "lrlog", "run")


@dataclass(frozen=True)
class Row:
    """One row of the table.

    Attributes:
        label: What the table calls it.
        workload: The module in `workloads` that runs the fit.
        destination: Where the rate goes, in that module's words.
        variables: Environment variables for both workers.
        launcher: The command that starts the worker which logs first.
        is_control: Whether both sides are bare, so that the true ratio is 1.
        update_seconds: Roughly how long an update takes, to turn a budget into a fit's length.
        stretch_length: The updates in each stretch.
        batch_size: The rows in a batch. By default, as many as make an update take 5 ms.
    """

    label: str
    workload: str
    destination: str = "sink"
    variables: dict[str, str] = field(default_factory=dict)
    launcher: Sequence[str] = PYTHON
    is_control: bool = False
    update_seconds: float = 0.006
    stretch_length: int = 5
    batch_size: int | None = None


def keras_row(backend: str, destination: str) -> Row:
    """Return the row for Keras on one of its backends."""
    place = "`TensorBoardSink`" if destination == "sink" else "its own writer"
    return Row(f"Keras on {backend}, {place}", "keras_fit", destination, {"KERAS_BACKEND": backend})


FINE_TUNE = Row(
    "distilgpt2, the callback", "fine_tune", update_seconds=0.4, stretch_length=1, batch_size=1
)

ROWS = {
    "control": Row("Control: a bare torch loop on both sides", "torch_loop", is_control=True),
    "torch": Row("A torch loop, `TensorBoardSink`", "torch_loop"),
    "lightning": Row("Lightning, `TensorBoardSink`", "lightning_fit"),
    "lightning-writer": Row("Lightning, its own writer", "lightning_fit", "writer"),
    "trainer": Row("The Trainer, `TensorBoardSink`", "trainer_fit"),
    "trainer-writer": Row("The Trainer, its own writer", "trainer_fit", "writer"),
    "keras-jax": keras_row("jax", "sink"),
    "keras-jax-writer": keras_row("jax", "writer"),
    "keras-tensorflow": keras_row("tensorflow", "sink"),
    "keras-tensorflow-writer": keras_row("tensorflow", "writer"),
    "keras-torch": keras_row("torch", "sink"),
    "keras-torch-writer": keras_row("torch", "writer"),
    "optax": Row("optax, `TensorBoardSink`", "optax_loop"),
    "trackers": Row("A torch loop, three trackers, MLflow on SQLite", "torch_loop", "trackers"),
    "clients": Row("The calls to MLflow and W&B alone, without lrlog", "torch_loop", "clients"),
    "distilgpt2": FINE_TUNE,
    "distilgpt2-run": replace(
        FINE_TUNE, label="distilgpt2, `lrlog run`", destination="writer", launcher=LRLOG_RUN
    ),
}


@dataclass(frozen=True)
class Round:
    """The seconds of each stretch, in two fits that took turns."""

    bare: list[float]
    logged: list[float]

    @property
    def extra(self) -> list[float]:
        """How much longer each stretch took in the logged fit."""
        return [logged - bare for logged, bare in zip(self.logged, self.bare, strict=True)]


def stretch_weights(stretches: int, stretch_length: int) -> list[float]:
    """Return how many times each measured stretch counts in a whole fit.

    A fit of full length is taken as it is. In a shorter one, the first quarter and the last stretch
    count once, because they hold the costs of starting and closing. The stretches between them
    stand in for the missing ones too.
    """
    opening = math.ceil(stretches / 4)
    steady = stretches - opening - 1
    missing = WHOLE_FIT / stretch_length - stretches
    return [1.0] * opening + [1 + missing / steady] * steady + [1.0]


def weighted(seconds: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Return each stretch's share of a whole fit, in seconds."""
    return [value * weight for value, weight in zip(seconds, weights, strict=True)]


def block_sums(values: Sequence[float]) -> list[float]:
    """Split the values into runs of nearly equal length, and return the sum of each."""
    blocks = min(BLOCKS, len(values))
    sums = [0.0] * blocks
    for index, value in enumerate(values):
        sums[index * blocks // len(values)] += value
    return sums


def slowdown(first: Round, second: Round, weights: Sequence[float]) -> Estimate:
    """Estimate the ratio of a whole logged fit to a whole bare one.

    The ratio comes from the sum of the two rounds' extra time, and its error from their difference.
    lrlog does the same work at the same place in both rounds, so the difference holds only noise,
    and the amount by which one worker is steadily faster than the other. That amount cancels in
    the sum, so it is taken out of the difference too.
    """
    first_extra = weighted(first.extra, weights)
    second_extra = weighted(second.extra, weights)
    bare_seconds = sum(weighted(first.bare, weights)) + sum(weighted(second.bare, weights))
    ratio = 1 + (sum(first_extra) + sum(second_extra)) / bare_seconds

    differences = [a - b for a, b in zip(first_extra, second_extra, strict=True)]
    steady_difference = sum(differences) / sum(weights)
    noise = block_sums(
        [
            difference - steady_difference * weight
            for difference, weight in zip(differences, weights, strict=True)
        ]
    )
    # The ratio rests on a sum, whose error grows with the root of the number of blocks.
    standard_error = statistics.stdev(noise) * math.sqrt(len(noise)) / bare_seconds
    return Estimate(ratio, margin_of(standard_error, len(noise) - 1))


def fit_length(row: Row, seconds: float) -> int:
    """Return how many updates each of a row's fits can make within the budget."""
    affordable = int(seconds / FITS_PER_ROW / row.update_seconds)
    if affordable > EPOCH_LENGTH:
        affordable -= affordable % EPOCH_LENGTH
    stretches = max(affordable // row.stretch_length, 4)  # `stretch_weights` needs a few.
    return min(stretches * row.stretch_length, WHOLE_FIT)


def warm_up(workers: Sequence[Worker], request: Request) -> Request:
    """Run short bare fits, and return the request with a batch size that suits this machine.

    The time of an update is nearly a straight line in the batch size, so two trials locate it. They
    go by the fastest stretch, so that real updates take at least the time that is aimed at.
    """
    short_fit = replace(request, updates=WARM_UP_UPDATES)

    def time_update(batch_size: int) -> float:
        fits = take_turns(workers, [replace(short_fit, batch_size=batch_size)] * len(workers))
        fastest_stretch = min(seconds for stretches in fits for seconds in stretches)
        return fastest_stretch / request.stretch_length

    small, large = TRIAL_BATCH_SIZES
    small_seconds = time_update(small)
    seconds_per_row = (time_update(large) - small_seconds) / (large - small)
    more_rows = math.ceil((TARGET_UPDATE_SECONDS - small_seconds) / seconds_per_row)
    batch_size = small + max(more_rows, 0)
    time_update(batch_size)  # A framework may compile its step again for this size.
    return replace(request, batch_size=batch_size)


def check_logging(worker: Worker, updates: int) -> None:
    """Make sure that lrlog logged every update, and pass on any warning that it gave."""
    for line in worker.output.splitlines():
        if line.startswith("lrlog: "):
            print(line, file=sys.stderr)
    steps = {point.step for point in lrlog.read(worker.folder / "lrlog_runs")}
    if steps != set(range(updates)):
        sys.exit(f"The journal has {len(steps)} of {updates} updates, so the timing is worthless.")


def run_rounds(row: Row, updates: int) -> tuple[Round, Round]:
    """Run a row's bare and logged fits, once in each of two workers."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = []
        for name, launcher in (("logs-first", row.launcher), ("logs-second", PYTHON)):
            worker = Worker(row.workload, folder / name, launcher, row.variables)
            stack.callback(worker.close)
            workers.append(worker)
        for worker in workers:
            worker.wait_until_stopped()

        bare = Request(
            destination=row.destination,
            is_logged=False,
            updates=updates,
            schedule_length=updates,
            stretch_length=row.stretch_length,
            batch_size=row.batch_size or 0,  # `warm_up` replaces the 0.
        )
        if row.batch_size is None:
            bare = warm_up(workers, bare)
        logged = replace(bare, is_logged=not row.is_control)

        first_logged, first_bare = take_turns(workers, [logged, bare])
        second_bare, second_logged = take_turns(workers, [bare, logged])
        has_journal = logged.is_logged and row.destination != "clients"
        if has_journal:
            for worker in workers:
                check_logging(worker, updates)
    return Round(first_bare, first_logged), Round(second_bare, second_logged)


def measure(row: Row, seconds: float) -> list[str]:
    """Return a row's cells."""
    updates = fit_length(row, seconds)
    first, second = run_rounds(row, updates)
    weights = stretch_weights(len(first.bare), row.stretch_length)
    bare_stretch = statistics.mean(first.bare[1:-1] + second.bare[1:-1])
    starting = statistics.mean([first.extra[0], second.extra[0]])
    closing = statistics.mean([first.extra[-1], second.extra[-1]])
    return [
        row.label,
        f"{bare_stretch / row.stretch_length * 1e3:.1f} ms",
        f"{slowdown(first, second, weights):.3f}",
        f"{starting * 1e3:.0f} ms",
        f"{closing * 1e3:.0f} ms",
        f"{updates:,}",
    ]


def main() -> None:
    """Measure the rows that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"Any of {', '.join(ROWS)}. The default is all.")
    parser.add_argument(
        "--seconds",
        type=float,
        default=75,
        help="The time for each row, without imports. From 75 on, fits of 5 ms run in full.",
    )
    arguments = parser.parse_args()
    for name in arguments.rows:
        if name not in ROWS:
            parser.error(f"There is no row {name!r}. Choose from {', '.join(ROWS)}.")

    compile_checkout(installed_checkout())
    header = ["Fit", "A bare update", "Ratio to the bare fit", "Start", "Close", "Updates run"]
    print_table(header, (measure(ROWS[name], arguments.seconds) for name in arguments.rows or ROWS))


if __name__ == "__main__":
    main()
