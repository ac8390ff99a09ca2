"""Runs two fits in two processes that take turns, so that both meet the same noise.

A shared machine's speed drifts by far more than 1% from one second to the next. So each process
makes a few updates, which is called a stretch, and then stops while the other makes as many. A
stopped process runs none of its threads, so a logger's background work falls into its own
stretches. Where one update is long, a stretch is split into several turns. This needs Linux.

A sleep or a wait for the disk goes on while its process is stopped, so only part of it is timed.

`Worker` is the side of the measuring process. Run as a script, this file is the worker itself.
"""

import contextlib
import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from harness import environment_for

REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"
OUTPUT_FILE = "output.txt"

# By default, glibc gives large tensors back to the system after each update. On a virtual machine,
# getting them again can take longer than the update itself, and that time varies widely.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass(frozen=True)
class Request:
    """One fit that a worker is asked to run.

    Attributes:
        destination: Where the rate goes, in the words of the workload's module.
        is_logged: Whether lrlog takes part. The fit is otherwise the same.
        updates: How many updates to make.
        schedule_length: The updates over which the rate decays. A warm-up fit ends sooner.
        stretch_length: The updates in each stretch.
        batch_size: The rows in a batch, which decide how long an update takes.
    """

    destination: str
    is_logged: bool
    updates: int
    schedule_length: int
    stretch_length: int
    batch_size: int


class TurnEnd(NamedTuple):
    """The stretch that a turn was part of, and its end by `perf_counter`, which processes share."""

    stretch: int
    time: float


class Worker:
    """A process that runs a workload's fits, one turn at a time.

    Args:
        workload: The name of a module in `workloads`.
        folder: A new folder for all that the process writes.
        launcher: The command that runs a script, such as Python itself.
        variables: More environment variables.
    """

    def __init__(
        self, workload: str, folder: Path, launcher: Sequence[str], variables: dict[str, str]
    ) -> None:
        self.folder = folder
        self._children: list[psutil.Process] = []  # W&B works in a process of its own.
        self._turn_starts: list[float] = []
        folder.mkdir()
        with (folder / OUTPUT_FILE).open("w") as output:
            self._process = subprocess.Popen(
                [*launcher, Path(__file__).resolve(), workload],
                cwd=folder,
                env=environment_for(folder, **KEEP_FREED_MEMORY, **variables),
                stdout=output,
                stderr=output,
            )

    @property
    def output(self) -> str:
        """All that the process has printed."""
        return (self.folder / OUTPUT_FILE).read_text()

    @property
    def has_finished(self) -> bool:
        """Whether the latest fit has ended."""
        return (self.folder / RESULT_FILE).exists()

    def wait_until_stopped(self) -> None:
        """Wait for the process to stop itself, as it does after its imports and each turn."""
        _, status = os.waitpid(self._process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            sys.exit(f"A worker ended before its fit did. It printed:\n{self.output}")
        self._signal_children(signal.SIGSTOP)

    def begin_preparing(self, request: Request) -> None:
        """Let the process do all that comes before the timed part of a fit."""
        (self.folder / RESULT_FILE).unlink(missing_ok=True)
        (self.folder / REQUEST_FILE).write_text(json.dumps(asdict(request)))
        self._resume()

    def wait_until_prepared(self) -> None:
        """Wait for the process to reach the timed part, and note the children that it has."""
        self.wait_until_stopped()
        self._children = psutil.Process(self._process.pid).children(recursive=True)
        self._signal_children(signal.SIGSTOP)
        self._turn_starts = []

    def run_turn(self) -> None:
        """Give the process one turn."""
        # The worker cannot note the start, since one of lrlog's threads may wake before its own.
        self._turn_starts.append(time.perf_counter())
        self._resume()
        self.wait_until_stopped()

    def stretch_seconds(self) -> list[float]:
        """Return how long each stretch of the finished fit took."""
        ends = [TurnEnd(*end) for end in json.loads((self.folder / RESULT_FILE).read_text())]
        seconds = [0.0] * (ends[-1].stretch + 1)
        for start, end in zip(self._turn_starts, ends, strict=True):
            seconds[end.stretch] += end.time - start
        return seconds

    def close(self) -> None:
        """End the process and its children."""
        self._signal_children(signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def _resume(self) -> None:
        self._signal_children(signal.SIGCONT)
        os.kill(self._process.pid, signal.SIGCONT)

    def _signal_children(self, number: int) -> None:
        for child in self._children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)


def take_turns(workers: Sequence[Worker], requests: Sequence[Request]) -> list[list[float]]:
    """Run one fit in each worker, and return the seconds of each fit's stretches."""
    for worker, request in zip(workers, requests, strict=True):
        worker.begin_preparing(request)
    for worker in workers:
        worker.wait_until_prepared()
    while not workers[0].has_finished:
        for worker in workers:
            worker.run_turn()
    return [worker.stretch_seconds() for worker in workers]


class Stopwatch:
    """Times a fit within a worker, and stops the process between turns."""

    def __init__(self) -> None:
        self.turn_ends: list[TurnEnd] = []
        self._stretch_length = 1
        self._updates = 0
        self._wait_for_device: Callable[[], object] | None = None
        self._seconds_stopped = 0.0
        self._stopped_at: float | None = None

    @contextlib.contextmanager
    def timing(
        self, request: Request, wait_for_device: Callable[[], object] | None = None
    ) -> Iterator[None]:
        """Time the block, which must hold all of lrlog's work, from making a sink to `close`.

        Args:
            request: The fit that the block runs.
            wait_for_device: For a framework that computes asynchronously, a function that returns
                when the updates so far are done. It is called at the end of each turn.
        """
        self.turn_ends = []
        self._stretch_length = request.stretch_length
        self._updates = 0
        self._wait_for_device = wait_for_device
        gc.collect()  # Both sides begin equally far from the next full collection.
        self.stop_process()
        yield
        self._note_end_of_turn()

    def begin_update(self) -> None:
        """Count an update that is about to begin, and first end the turn if a stretch is over."""
        if self._updates and self._updates % self._stretch_length == 0:
            self.end_turn()
        self._updates += 1

    def end_turn(self) -> None:
        """Let the other worker run. Both must call this at the same places in their fits."""
        self._note_end_of_turn()
        self.stop_process()

    def running_time(self) -> float:
        """Return the time on a clock that stands still while the process is stopped."""
        stopped_at = self._stopped_at
        if stopped_at is not None:
            return stopped_at
        return time.perf_counter() - self._seconds_stopped

    def stop_process(self) -> None:
        """Stop all threads until the measuring process gives this one another turn."""
        running_time = self.running_time()
        self._stopped_at = running_time
        # One core may be slower than another, so both workers wake up on the same core.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        os.kill(os.getpid(), signal.SIGSTOP)
        os.sched_setaffinity(0, cores)
        # This is the total of all stops, and makes `running_time` go on from where it stood.
        self._seconds_stopped = time.perf_counter() - running_time
        self._stopped_at = None

    def _note_end_of_turn(self) -> None:
        if self._wait_for_device:
            self._wait_for_device()
        stretch = (self._updates - 1) // self._stretch_length
        self.turn_ends.append(TurnEnd(stretch, time.perf_counter()))


def serve(workload_name: str) -> None:
    """Run the fits that the measuring process asks for, until it ends this process."""
    workload = importlib.import_module(f"workloads.{workload_name}")
    stopwatch = Stopwatch()
    # lrlog's threads write and check at intervals of this clock. If it ran on during the other
    # worker's turns, they would do so twice as often for each update as in a real fit.
    time.monotonic = stopwatch.running_time
    while True:
        stopwatch.stop_process()
        request = Request(**json.loads(Path(REQUEST_FILE).read_text()))
        workload.fit(request, stopwatch)
        Path(RESULT_FILE).write_text(json.dumps(stopwatch.turn_ends))


if __name__ == "__main__":
    serve(sys.argv[1])
