"""Measures the memory for logging a long run, and the commands that then read its journal.

It measures the lrlog that Python imports, which PYTHONPATH can choose. The peer is one `json.loads`
for each line of the journal, or with `--against`, the same job in another checkout of lrlog. Each
checkout reads the journal that it wrote. Times are CPU time, and memory is the process's peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import (
    compile_checkout,
    environment_for,
    installed_checkout,
    mean_of,
    print_table,
    ratio_of,
    rounds_within,
)

LOG_A_RUN = """
import sys
import lrlog

updates = int(sys.argv[1])
schedule = lrlog.schedules.Cosine(0.1).with_warmup("3%").resolve(updates)
log = lrlog.Recorder(lrlog.TensorBoardSink(f"tensorboard-{updates}"), journal=sys.argv[2])
for step in range(updates):
    log.record(step, schedule(step))
if not log.close(timeout=600):
    sys.exit("lrlog did not deliver every point.")
"""

PARSE_THE_JOURNAL = """
import json

with open("run.jsonl") as journal:
    for line in journal:
        json.loads(line)
"""

COMMANDS = {
    "check": ["check", "run.jsonl"],
    "plot": ["plot", "run.jsonl"],
    "diff": ["diff", "run.jsonl", "run.jsonl"],
    "sync": ["sync", "run.jsonl", "--to", "tensorboard:{new_folder}"],
}


@dataclass(frozen=True)
class Usage:
    """What one process used."""

    seconds: float
    megabytes: float


class Checkout:
    """One version of lrlog, and a folder for its files."""

    def __init__(self, source: Path, folder: Path) -> None:
        if not (source / "lrlog" / "__init__.py").is_file():
            sys.exit(f"{source} is not a checkout of lrlog, because it has no lrlog/__init__.py.")
        self.source = source.resolve()
        self.folder = folder
        folder.mkdir()
        compile_checkout(source)

    def run_python(self, *arguments: str) -> Usage:
        """Run Python with this version of lrlog, and return what the process used.

        Linux counts this script's memory in a child's peak, so it must import nothing large.
        """
        errors = self.folder / "errors.txt"
        with errors.open("w") as stderr:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=self.folder,
                env=environment_for(self.folder, PYTHONPATH=str(self.source)),
                stdout=subprocess.DEVNULL,
                stderr=stderr,
            )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{arguments} failed with the lrlog in {self.source}:\n{errors.read_text()}")
        return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)  # It is in KiB.

    def run_command(self, name: str) -> Usage:
        """Run one of lrlog's commands on the journal."""
        with tempfile.TemporaryDirectory() as new_folder:
            arguments = [argument.format(new_folder=new_folder) for argument in COMMANDS[name]]
            return self.run_python("-m", "lrlog", *arguments)


def logging_row(checkouts: Sequence[Checkout], updates: int, journal: str) -> list[str]:
    """Log a run in each checkout, as fast as a loop can, and return the row for its memory."""
    usages = [each.run_python("-c", LOG_A_RUN, str(updates), journal) for each in checkouts]
    memory = " / ".join(f"{usage.megabytes:.0f} MB" for usage in usages)
    return [f"Logging {updates:,} updates, once", "", "", memory]


def command_row(checkouts: Sequence[Checkout], name: str, seconds: float) -> list[str]:
    """Return the row for a command, which takes turns with its peer."""
    measured, *others = checkouts
    usages = []
    peer_usages = []
    for _ in rounds_within(seconds):
        usages.append(measured.run_command(name))
        if others:
            peer_usages.append(others[0].run_command(name))
        else:
            peer_usages.append(measured.run_python("-c", PARSE_THE_JOURNAL))

    times = [usage.seconds for usage in usages]
    ratio = ratio_of(times, [usage.seconds for usage in peer_usages])
    memory = f"{max(usage.megabytes for usage in usages):.0f} MB"
    if others:
        memory += f" / {max(usage.megabytes for usage in peer_usages):.0f} MB"
    return [f"`{name}`", f"{mean_of(times):.1f} s", f"{ratio:.2f}", memory]


def measure(checkouts: Sequence[Checkout], arguments: argparse.Namespace):
    """Yield the table's rows."""
    yield logging_row(checkouts, arguments.points // 10, "short.jsonl")
    yield logging_row(checkouts, arguments.points, "run.jsonl")
    for name in arguments.commands:
        yield command_row(checkouts, name, arguments.seconds / len(arguments.commands))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000, help="The length of the run.")
    parser.add_argument("--against", type=Path, help="The folder of another checkout of lrlog.")
    parser.add_argument(
        "--commands", nargs="+", choices=COMMANDS, default=["check", "plot", "diff"]
    )
    parser.add_argument(
        "--seconds", type=float, default=60, help="The time for all the commands, after logging."
    )
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        checkouts = [Checkout(installed_checkout(), Path(folder, "measured"))]
        header = ["Job", "CPU time", "Ratio to `json.loads`", "Peak memory"]
        if arguments.against:
            checkouts.append(Checkout(arguments.against, Path(folder, "other")))
            header[2:] = ["Ratio to the other checkout", "Peak memory, this / the other"]
        print_table(header, measure(checkouts, arguments))


if __name__ == "__main__":
    main()
