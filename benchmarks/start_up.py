"""Measures `import lrlog` beside `import numpy`, and `lrlog run` beside plain Python."""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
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

TIME_IMPORT = (
    "import time; began = time.perf_counter(); import {}; print(time.perf_counter() - began)"
)


def run_python(folder, *arguments):
    """Run Python in `folder`, and return what it printed."""
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment_for(folder),
        capture_output=True,
        check=True,
    )
    return process.stdout


def import_seconds(folder, module):
    """Return how long a new process takes to import the module."""
    return float(run_python(folder, "-c", TIME_IMPORT.format(module)))


def script_seconds(folder, *launcher):
    """Return how long an empty script takes from start to end."""
    Path(folder, "empty.py").touch()
    began = time.perf_counter()
    run_python(folder, *launcher, "empty.py")
    return time.perf_counter() - began


def compare(label, measure, peer_label, measure_peer, seconds):
    """Return a row for two measurements, which take turns."""
    measure()  # This brings the files into the system's cache.
    measure_peer()
    times = []
    peer_times = []
    for _ in rounds_within(seconds):
        times.append(measure() * 1e3)
        peer_times.append(measure_peer() * 1e3)
    ratio = ratio_of(times, peer_times)
    return [label, f"{mean_of(times):.1f} ms", peer_label, f"{ratio:.3f}"]


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=8, help="The time for both rows.")
    seconds = parser.parse_args().seconds / 2

    compile_checkout(installed_checkout())
    with tempfile.TemporaryDirectory() as folder:
        importing = compare(
            "`import lrlog`",
            functools.partial(import_seconds, folder, "lrlog"),
            "`import numpy`",
            functools.partial(import_seconds, folder, "numpy"),
            seconds,
        )
        launching = compare(
            "`lrlog run` of an empty script",
            functools.partial(script_seconds, folder, "-m", "lrlog", "run"),
            "`python`",
            functools.partial(script_seconds, folder),
            seconds,
        )
    print_table(["What", "Time", "Peer", "Ratio"], [importing, launching])


if __name__ == "__main__":
    main()
