"""What the benchmarks share: a process and a scratch folder for each measurement."""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for its situations and servers

QUIET_AND_OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


FOLDERS = (f"run{number}" for number in itertools.count())


def rounds(count, *contestants):
    """Each one's results, after a round to warm up. They take turns, so a slow spell hits all."""
    results = [[run() for run in contestants] for _ in range(count + 1)]
    return list(zip(*results[1:], strict=True))


def middle(values):
    """Their median, and the ends of its 95% confidence interval, whatever their distribution."""
    values = sorted(values)
    cut = max(math.floor(len(values) / 2 - 0.98 * math.sqrt(len(values)) - 0.5), 0)
    return statistics.median(values), values[cut], values[-1 - cut]


def is_chosen(function):
    return function.__name__ in sys.argv[1:] or not sys.argv[1:]


def isolated(function, *arguments, **env):
    """Call a function of the running script in a new process, and return its result."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, function.__code__.co_filename, "--call", function.__name__],
            input=json.dumps(arguments),
            cwd=folder,
            env=os.environ | QUIET_AND_OFFLINE | {"WANDB_DATA_DIR": folder} | env,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.rpartition("RESULT")[2].splitlines()[0])


def start(namespace):
    if sys.argv[1:2] == ["--call"]:
        print("RESULT", json.dumps(namespace[sys.argv[2]](*json.load(sys.stdin))))
    else:
        namespace["main"]()


def print_table(header, rows):
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
