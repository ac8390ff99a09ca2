"""What the benchmarks share: new processes, confidence intervals and Markdown tables."""

import compileall
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

QUIET_AND_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

# A benchmark does not inherit these, which would put its runs among the user's real ones.
OUTPUT_FOLDER_VARIABLES = ("LRLOG_DIR", "WANDB_DIR")

# Training computes on one thread, as the host of a GPU does. Frameworks that spread each matrix
# product over all cores make the timing far noisier.
ONE_COMPUTE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}

# The 97.5th percentile of Student's t distribution, by degrees of freedom.
STUDENTS_T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 10: 2.23, 15: 2.13, 30: 2.04}

FEWEST_ROUNDS = 2  # One round gives no confidence interval.

# A new process runs this with a script's path, a function's name and its arguments as JSON.
CALL_FUNCTION = """
import json, pathlib, runpy, sys
script, name, arguments = sys.argv[1:]
sys.path.insert(0, str(pathlib.Path(script).parent))
result_file = pathlib.Path("result.json").absolute()
result = runpy.run_path(script)[name](*json.loads(arguments))
result_file.write_text(json.dumps(result))
"""


@dataclass(frozen=True)
class Estimate:
    """A figure, and half the width of its 95% confidence interval."""

    value: float
    margin: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.margin:{spec}}"


def margin_of(standard_error: float, degrees_of_freedom: int) -> float:
    """Return half the width of a 95% interval, erring on the wide side of the table."""
    nearest_below = max(degrees for degrees in STUDENTS_T if degrees <= degrees_of_freedom)
    return STUDENTS_T[nearest_below] * standard_error


def mean_of(values: Sequence[float]) -> Estimate:
    """Estimate the mean. A median would hide a cost that only some of the values include."""
    standard_error = statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(statistics.mean(values), margin_of(standard_error, len(values) - 1))


def ratio_of(values: Sequence[float], peer_values: Sequence[float]) -> Estimate:
    """Estimate the ratio of two means, from rounds that each measured both.

    The error comes from how far each round is from that ratio, so a slow spell that hits both
    sides of a round does not widen the interval.
    """
    ratio = sum(values) / sum(peer_values)
    residuals = [value - ratio * peer for value, peer in zip(values, peer_values, strict=True)]
    return Estimate(ratio, mean_of(residuals).margin / statistics.mean(peer_values))


def rounds_within(seconds: float) -> Iterator[int]:
    """Count rounds for as long as one more is likely to fit into the time."""
    began = time.monotonic()
    rounds = 0

    def has_time_for_another() -> bool:
        elapsed = time.monotonic() - began
        return elapsed * (rounds + 1) / rounds < seconds

    while rounds < FEWEST_ROUNDS or has_time_for_another():
        yield rounds
        rounds += 1


def installed_checkout() -> Path:
    """Return the folder from which `import lrlog` loads the package. PYTHONPATH can choose it."""
    return Path(importlib.util.find_spec("lrlog").origin).resolve().parents[1]


def compile_checkout(checkout: Path) -> None:
    """Write lrlog's bytecode, as pip does, so that no figure includes compiling its source."""
    compileall.compile_dir(checkout / "lrlog", quiet=1)
    compileall.compile_dir(checkout / "lrlog" / "integrations", quiet=1)  # It is a symbolic link.


def environment_for(folder: Path | str, **variables: str) -> dict[str, str]:
    """Return the environment for a process that works in `folder`."""
    local = {"PYTHONPATH": str(installed_checkout()), "WANDB_DATA_DIR": str(folder)}
    inherited = {
        name: value for name, value in os.environ.items() if name not in OUTPUT_FOLDER_VARIABLES
    }
    return inherited | QUIET_AND_OFFLINE | ONE_COMPUTE_THREAD | local | variables


def call_in_new_process(function: Callable, *arguments: object, **variables: str):
    """Call a script's function in a new process and an empty folder, and return its result.

    The arguments and the result travel as JSON. `variables` are added to the environment.
    """
    script = Path(function.__code__.co_filename).resolve()
    call = [str(script), function.__name__, json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as folder:
        process = subprocess.run(
            [sys.executable, "-c", CALL_FUNCTION, *call],
            cwd=folder,
            env=environment_for(folder, **variables),
            capture_output=True,
            text=True,
        )
        if process.returncode:
            sys.exit(f"{function.__name__} failed:\n{process.stderr}")
        return json.loads(Path(folder, "result.json").read_text())


def close_or_fail(log) -> None:
    """Close a logger, and fail unless it delivered everything. A broken logger would look fast."""
    if not log.close():
        raise RuntimeError("lrlog did not deliver every point, so the timing is worthless.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a Markdown table. Each row appears as soon as it has been measured."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
    print()
