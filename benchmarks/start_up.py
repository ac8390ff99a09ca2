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

# The first loads almost nothing. The second loads what any logger needs, which includes NumPy.
IMPORTS = ("import lrlog", "from lrlog import Recorder")
TIME_IMPORT = "import time; began = time.perf_counter(); {}; print(time.perf_counter() - began)"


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


def import_seconds(folder, statement):
    """Return how long a new process takes for an import statement."""
    return float(run_python(folder, "-c", TIME_IMPORT.format(statement)))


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
    return [label, f"{mean_of(times):.1f} ms", peer_label, f"{ratio:.2f}"]


def measure_rows(folder, seconds_per_row):
    """Yield the table's rows."""
    import_numpy = functools.partial(import_seconds, folder, "import numpy")
    for statement in IMPORTS:
        import_lrlog = functools.partial(import_seconds, folder, statement)
        yield compare(
            f"`{statement}`", import_lrlog, "`import numpy`", import_numpy, seconds_per_row
        )
    lrlog_run = functools.partial(script_seconds, folder, "-m", "lrlog", "run")
    python = functools.partial(script_seconds, folder)
    yield compare("`lrlog run` of an empty script", lrlog_run, "`python`", python, seconds_per_row)


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=9, help="The time for all the rows.")
    seconds_per_row = parser.parse_args().seconds / (len(IMPORTS) + 1)

    compile_checkout(installed_checkout())
    with tempfile.TemporaryDirectory() as folder:
        print_table(["What", "Time", "Peer", "Ratio"], measure_rows(folder, seconds_per_row))


if __name__ == "__main__":
    main()
