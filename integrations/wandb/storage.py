"""Gets the records of a W&B run from its files on disk, or from W&B's server."""

import contextlib
import functools
import glob
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrlog.common.packages import require
from lrlog.integrations.wandb import _compat, layout, runs

HistoryRow = Mapping[str, Any]

Location = Path | str  # A run's `.wandb` file, or its "entity/project/id" on the server.

_SERVER_PATH = re.compile(r"[^/.~][^/]*/[^/]+/[^/]+")

# Where the file is: in a run's folder, in the folder `wandb`, and in the folder above that.
_RUN_FILE_PATTERNS = ("*.wandb", "*run-*/*.wandb", "wandb/*run-*/*.wandb")
_START_TIME = re.compile(r"run-(\d{8}_\d{6})")  # In the name of a run's folder.


@dataclass(frozen=True)
class Segment:
    """One stretch of a run. On disk each resume begins another, and the server joins them.

    Attributes:
        read_rows: Returns the rows of its history, anew at each call.
        summary: Its summary.
        step_metrics: The key of the x-axis, for each name or pattern that `define_metric` got.
        fetch: Returns the local path of one of the run's files, given its name.
    """

    read_rows: Callable[[], Iterable[HistoryRow]]
    summary: HistoryRow
    step_metrics: Mapping[str, str]
    fetch: Callable[[str], Path]


def locate(address: str) -> Location | None:
    """Return where the run at `address` is stored, or None if that names no W&B run.

    A run on disk comes first. A mere folder named `entity/project/id` is no sign of one, because
    W&B's client makes such a folder when it reads from the server.
    """
    name = address.removeprefix(layout.SCHEME)
    if run_file := _latest_run_file(Path(name).expanduser()):
        return run_file
    is_on_server = address.startswith(layout.SCHEME) and _SERVER_PATH.fullmatch(name)
    return name if is_on_server else None


@contextlib.contextmanager
def open_segments(location: Location | None) -> Iterator[list[Segment]]:
    """Give a run's segments in order. Files from the server are deleted after the block."""
    if location is None:
        yield []
    elif isinstance(location, Path):
        yield _segments_on_disk(location)
    else:
        with tempfile.TemporaryDirectory() as download_folder:
            yield [_segment_on_server(location, download_folder)]


def _latest_run_file(path: Path) -> Path | None:
    candidates = [path]
    if path.is_dir():
        candidates = [file for pattern in _RUN_FILE_PATTERNS for file in path.glob(pattern)]
    files = [file for file in candidates if file.suffix == ".wandb" and file.is_file()]
    return max(files, key=_start_order).resolve() if files else None


def _start_order(run_file: Path) -> tuple[str, float]:
    """Return a key that sorts runs by their start, and within one second by their last write."""
    match = _START_TIME.search(run_file.parent.name)
    return match[1] if match else "", run_file.stat().st_mtime


def _segments_on_disk(run_file: Path) -> list[Segment]:
    """Return a segment for each file of the run. A resume gets a new folder, and the same name."""
    runs.require_version((0, 31), "Reading a W&B run's local files")
    name = glob.escape(run_file.name)  # It holds the run's id, which may have "[" or "*" in it.
    files = {run_file, *run_file.parent.parent.glob(f"*run-*/{name}")}
    return [_segment_in_file(file) for file in sorted(files, key=_start_order)]


def _segment_in_file(run_file: Path) -> Segment:
    summary: dict[str, Any] = {}
    step_metrics = {}
    for record in _read_records(run_file):
        if record["type"] == "summary":
            summary.update(record["summary"].get("update", {}))
        elif record["type"] == "metric" and record["metric"].get("step_metric"):
            metric = record["metric"]
            step_metrics[metric.get("name") or metric["glob_name"]] = metric["step_metric"]
    read_rows = functools.partial(_read_rows, run_file)
    return Segment(read_rows, summary, step_metrics, fetch=(run_file.parent / "files").joinpath)


def _read_rows(run_file: Path) -> Iterator[HistoryRow]:
    for record in _read_records(run_file):
        if record["type"] == "history":
            yield record["history"].get("item", {})


def _read_records(run_file: Path) -> Iterator[Mapping[str, Any]]:
    """Yield the file's records. W&B's only public reader for them is a command."""
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(run_file)]
    last_message = b""
    # `-m` imports from the working folder first, and the user's may hold a wandb.py or a random.py.
    # So the command works in the run's folder.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=run_file.parent
    ) as process:
        assert process.stdout is not None
        for line in process.stdout:
            if line.startswith(b"{"):
                yield json.loads(line)
            else:
                last_message = line
    if process.returncode:
        raise ValueError(
            f"W&B cannot read {run_file}: {last_message.decode(errors='replace').strip()}"
        )


def _segment_on_server(run_path: str, download_folder: str) -> Segment:
    run = require("wandb").Api().run(run_path)

    def download(name: str) -> Path:
        run.file(name).download(download_folder, replace=True).close()
        return Path(download_folder, name)

    step_metrics = _compat.step_metrics_on_server(run)
    return Segment(run.scan_history, dict(run.summary_metrics), step_metrics, download)
