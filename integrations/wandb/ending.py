"""What lrlog does when a W&B run ends.

The program may call `finish()` while loggers are still open, and they must deliver their points
first. And if the run ends without a row of the user's, the shared rows had nothing to join, so the
curve then gets rows of its own.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from lrlog.common.guard import Guard
from lrlog.integrations.wandb import _compat, layout, runs
from lrlog.integrations.wandb.rows import SharedRows
from lrlog.integrations.wandb.series import Row

if TYPE_CHECKING:
    import wandb

Drain = Callable[[], None]  # Makes one open sink deliver all that its loggers have recorded.

# By the process and the run. A forked child inherits its parent's entries, and never uses them.
_endings: dict[tuple[int, wandb.Run], RunEnding] = {}


def ending_of(run: wandb.Run) -> RunEnding:
    """Return the `RunEnding` that all of this process's sinks share for `run`."""
    key = (os.getpid(), run)
    if key not in _endings:
        _endings[key] = RunEnding(run)
    return _endings[key]


class RunEnding:
    """Waits for a run's `finish()`, or for the program to exit without it."""

    def __init__(self, run: wandb.Run) -> None:
        self._run = run
        self._pid = os.getpid()
        self._service_address = _compat.service_address()
        self._drains: list[Drain] = []  # One for each open sink.
        self._shared_writers: list[SharedRows] = []  # Kept only while the run has no rows.
        self._is_exiting = False
        self._guard = Guard("The last points may be missing from the W&B run.")
        _compat.call_before_finish(run, self._before_finish)
        # Exit handlers run last to first, so this precedes the one that `wandb.init` registered.
        atexit.register(self._at_exit)

    def add_sink(self, drain: Drain, shared_writer: SharedRows | None) -> None:
        """Note a sink that has begun to write to the run."""
        self._drains.append(drain)
        if shared_writer is not None:
            self._shared_writers.append(shared_writer)

    def remove_sink(self, drain: Drain) -> None:
        """Note that a sink is closed. A `close` that is retried calls this a second time."""
        if drain in self._drains:
            self._drains.remove(drain)
        if self._is_exiting and not self._drains:
            self._fill_if_empty()

    def release_curves(self) -> None:
        """Free the curves that were kept to fill the run, if it has rows by now."""
        if self._shared_writers and runs.may_have_rows(self._run):
            self._shared_writers.clear()

    def _before_finish(self) -> None:
        if self._pid != os.getpid():
            return
        atexit.unregister(self._at_exit)
        _endings.pop((self._pid, self._run), None)
        for drain in list(self._drains):
            with self._guard:
                drain()
        with self._guard:
            self._fill_if_empty()

    def _at_exit(self) -> None:
        """Fill the run, now or when lrlog's own exit handler has closed the last sink.

        W&B ends the run after this without calling `finish()`. If another process started the run,
        it goes on there, and may yet get rows.
        """
        with self._guard:
            is_connected = self._service_address == _compat.service_address()
            is_own_process = self._pid == os.getpid()
            if is_own_process and is_connected and _compat.ends_with_this_process(self._run):
                self._is_exiting = True
                if not self._drains:
                    self._fill_if_empty()

    def _fill_if_empty(self) -> None:
        """Give the curves rows of their own if the run has none."""
        self.release_curves()  # This leaves no writers if the run has rows.
        rows = [row for writer in self._shared_writers for row in writer.curve_as_rows()]
        self._shared_writers.clear()
        if not rows:
            return

        # The pending row holds each series' newest point, but it becomes the run's first row. So
        # overwrite those points with the earliest ones, which this loop comes to last.
        first_row: Row = {}
        for row in reversed(rows):
            first_row.update(row)
        keys_before = set(self._run.summary.keys())
        self._run.log(first_row, commit=True)

        # The script may have had values in the pending row too, which the summary shows only now.
        # Then the run has a row of the user's, and lrlog must add none.
        new_keys = set(self._run.summary.keys()) - keys_before - first_row.keys()
        # W&B's own keys begin with "_".
        has_users_values = any(not key.startswith(("_", "lrlog/")) for key in new_keys)
        if has_users_values:
            return
        self._run.define_metric(layout.COPY, hidden=True)
        for row in rows:
            is_in_first_row = row.items() <= first_row.items()
            if not is_in_first_row:
                self._run.log(row | {layout.COPY: 1})
