import fnmatch
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lrlog.integrations.wandb.rows import AXIS, CURVE, SERIES, axis_of
from lrlog.messages import needs_extra
from lrlog.points import Point

with needs_extra("wandb"):
    import wandb

Row = Mapping[str, Any]


def read_folder(path: Path, tags: Collection[str] | None) -> Iterator[Point]:
    """A run on disk: its `.wandb` file, its folder, or the `wandb` folder for the latest run."""
    if path.is_dir():
        path = max([*path.glob("*.wandb"), *path.glob("*run-*/*.wandb")], key=_started)
    path = path.resolve()
    # Each time that a run is resumed it gets a new folder, with a file of the same name.
    for file in sorted({path, *path.parent.parent.glob(f"*run-*/{path.name}")}, key=_started):
        summary: dict[str, Any] = {}
        rows, axes = [], {}
        for record in _records(file):
            if record["type"] == "history":
                rows.append(record["history"].get("item", {}))
            elif record["type"] == "summary":
                summary |= record["summary"].get("update", {})
            elif record["type"] == "metric" and (axis := record["metric"].get("step_metric")):
                axes[record["metric"].get("name") or record["metric"]["glob_name"]] = axis
        yield from _points(rows, summary, axes, tags, (file.parent / "files").joinpath)


def read_online(run_path: str, tags: Collection[str] | None) -> Iterator[Point]:
    """The run `entity/project/id` on W&B's server."""
    run = wandb.Api().run(run_path)
    with tempfile.TemporaryDirectory() as folder:

        def download(name: str) -> Path:
            run.file(name).download(folder, replace=True).close()
            return Path(folder, name)

        yield from _points(run.scan_history(), dict(run.summary_metrics), {}, tags, download)


def _started(file: Path) -> tuple[str, float]:
    return file.parent.name.partition("run-")[2][:15], file.stat().st_mtime


def _records(file: Path) -> Iterator[Row]:
    """Through W&B's own reader of its log files, which is a command."""
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(file)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=file.parent
    ) as process:
        assert process.stdout is not None
        complaint = b""
        for line in process.stdout:
            if line.startswith(b"{"):
                yield json.loads(line)
            else:
                complaint = line
    if process.returncode:
        raise ValueError(f"W&B cannot read {file}: {complaint.decode(errors='replace').strip()}")


def _points(
    rows: Iterable[Row],
    summary: Row,
    axes: Mapping[str, str],
    tags: Collection[str] | None,
    fetch: Callable[[str], Path],
) -> Iterator[Point]:
    ours = {key.removeprefix(SERIES): tag for key, tag in summary.items() if key.startswith(SERIES)}
    series = {key: tag for key, tag in ours.items() if not tags or tag in tags}
    series |= {tag: tag for tag in tags or () if tag not in ours.values()}
    for row in rows:
        for key in sorted(series.keys() & row.keys()):
            defined = (axis for name, axis in axes.items() if fnmatch.fnmatchcase(key, name))
            candidates = [axis_of(key), AXIS] if key in ours else [*defined]
            step = next(row[axis] for axis in [*candidates, "_step"] if row.get(axis) is not None)
            if row[key] is not None:
                yield Point(int(step), series[key], float(row[key]), row["_timestamp"], None)
        # A chart holds all of a shared run's points, and so replaces those that came before it.
        charted = [
            Point(step, tag, math.nan if value is None else float(value), wall_time, epoch)
            for name in _tables(row)
            for step, tag, value, wall_time, epoch in json.loads(fetch(name).read_bytes())["data"]
            if not tags or tag in tags
        ]
        yield from sorted(charted, key=lambda point: point.step)


def _tables(row: Row) -> Iterator[str]:
    for key, value in row.items():
        if key.startswith(CURVE):
            if isinstance(value, dict):
                yield value["path"]
            elif key.endswith("_table.path"):  # the log file's reader flattens a row
                yield value
