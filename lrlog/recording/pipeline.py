"""Connects one recorder to its sinks and its checks."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lrlog.analysis.findings import Finding
from lrlog.analysis.settings import Settings
from lrlog.common.guard import ErrorsReachUser, Guard
from lrlog.delivery.choosing import SinkChoice, leaving_out_on_error, place_of
from lrlog.delivery.outputs import Outputs, deadline_in
from lrlog.monitoring.findings import LiveFindings
from lrlog.monitoring.monitor import Monitor
from lrlog.monitoring.outlook import Outlook
from lrlog.monitoring.planner import Planner
from lrlog.options import Options
from lrlog.planning.info import ScheduleInfo
from lrlog.points import Point
from lrlog.recording import ranks
from lrlog.sinks import trackers
from lrlog.sinks.base import Run, Sink

_MAX_STORED_FINDINGS = 8  # The settings must fit into one of MLflow's tags.

# Under checks="raise", the training thread checks each of the first updates. After those it checks
# each time that the run has grown by a tenth, within these limits of updates.
_FIRST_UPDATES = 20
_FEWEST_BETWEEN_CHECKS = 5
_MOST_BETWEEN_CHECKS = 1000


class Pipeline:
    """Takes a recorder's updates to its sinks and to the checks, and keeps its settings.

    Args:
        choice: The sinks that were asked for.
        options: The logger's options.
        actions: What each check's finding leads to.
        run: What the sinks are told of the run.
        outlook: What is known of the run ahead.
        last_steps: It returns the step of each optimizer's latest update, by tag prefix.
        guard: The logger's guard.

    Attributes:
        writes: Whether this process writes. It is final from `begin` on.
        settings: What the sinks have been told, or None before `begin`.
    """

    def __init__(
        self,
        choice: SinkChoice,
        options: Options,
        actions: Mapping[str, str],
        run: Run,
        outlook: Outlook,
        last_steps: Callable[[], dict[str, int]],
        guard: Guard,
    ) -> None:
        self.writes = False
        self.settings: Settings | None = None
        self.outputs = Outputs(options, run)
        checks_guard = guard.for_part("The rate is still logged, but mistakes may go unreported.")
        self.findings = LiveFindings(actions, self._report_finding, checks_guard)
        self.planner = Planner(
            options, outlook, self.findings, run.trainer.warnings, self._send_plan
        )
        self.monitor = Monitor(self.findings, self.planner, last_steps, checks_guard)
        self._choice = choice
        self._run = run
        self._outlook = outlook
        self._runs_checks = False
        self._next_check: float = 0 if self.findings.may_raise else math.inf
        self._lock = threading.RLock()  # Findings and plans come from the monitor's thread too.

    @property
    def journal(self) -> Path | None:
        """The journal's path, if this process writes one."""
        return self._choice.journal.path if self._choice.journal and self.writes else None

    def open_early(self) -> None:
        """Open the given sinks if this is surely rank 0, so that a mistake raises at once."""
        self.writes = self._run.trainer.writes and ranks.is_surely_first()
        if not self.writes:
            return
        # This imports the trackers' sinks now, so that the first update need not wait for that.
        trackers.in_use()
        try:
            with ErrorsReachUser():
                for sink in self._choice.explicit:
                    self.outputs.open(sink)
        except BaseException:
            self.outputs.release(None)
            self.wait(deadline_in(None))
            raise

    def begin(self, settings: Settings) -> None:
        """Start at the first update, when the program has its runs and its process group."""
        self.writes = self._run.trainer.writes and ranks.writes()
        if self.writes:
            self._open_all()
        self._runs_checks = self.findings.may_raise or (self.writes and self.findings.are_wanted)
        with self._lock:
            if self.writes:
                self.outputs.begin()
            self._publish(self._outlook.with_schedule(self._outlook.with_lengths(settings)))
        self.monitor.start()

    def add_sink(self, sink: Sink, earlier_points: Sequence[Point]) -> None:
        """Send to one more sink from now on, after the points that it has missed."""
        self.outputs.open(sink)
        with self._lock:
            if self.settings is not None:  # Otherwise `begin` is yet to come.
                self.outputs.begin(earlier_points)

    def send_update(self, update: Sequence[Point], is_required: bool, is_sampled: bool) -> None:
        """Put one update to the sinks' rules, and to the checks, whatever the window."""
        self.outputs.send_update(update, is_required, is_sampled)
        if self._runs_checks and not is_sampled:
            self.monitor.note_update(update, is_required)

    def stop_on_finding(self, step: int) -> None:
        """Run the checks if they are due, and raise `ScheduleError` if the user asked for that."""
        if step < self._next_check or self.settings is None:
            return
        updates = step - self.settings.first_step
        pause = min(max(updates // 10, _FEWEST_BETWEEN_CHECKS), _MOST_BETWEEN_CHECKS)
        self._next_check = step + (1 if updates < _FIRST_UPDATES else pause)
        self.monitor.check()
        # To raise at the last update would only cost the user the trained model.
        total_steps = self.settings.total_steps
        if not total_steps or step < total_steps - 1:
            self.findings.raise_if_asked()

    def end_epoch(self) -> None:
        """Record the latest update, which was the last of an epoch."""
        self.outputs.end_epoch()
        self.monitor.end_epoch()

    def resume(self, step: int, tags: Iterable[str]) -> None:
        """Have these series go on from `step`."""
        self.outputs.restart(step, list(tags))
        self.monitor.restart()
        if self.findings.may_raise:
            self._next_check = step
        self.change_settings(first_step=step)

    def describe(self, info: ScheduleInfo) -> None:
        """Take in what an adapter knows of the run ahead, and begin a plan from it."""
        self._outlook.add(info)
        self.planner.describe(info)
        self.refresh_lengths()
        if self.planner.is_busy:
            self.monitor.start()

    def refresh_lengths(self) -> None:
        """Tell the sinks if the estimate of the run's length has changed."""
        with self._lock:
            if self.settings is not None:
                self._publish(self._outlook.with_lengths(self.settings))

    def change_settings(self, **changes: Any) -> None:
        """Tell the sinks of new values for some fields of `Settings`."""
        with self._lock:
            if self.settings is not None:
                self._publish(replace(self.settings, **changes))

    def wait(self, deadline: float) -> bool:
        """Wait for the released sinks, and return whether they have every point."""
        return self.outputs.wait(deadline, self._choice.journal)

    def _open_all(self) -> None:
        found = self._choice.find_trackers(self._run.trainer)
        for sink in [*self._choice.explicit, *found]:
            with leaving_out_on_error():
                self.outputs.open(sink)
        # Any sink but the journal counts as a tracker. A journal's place is its path, as text.
        has_tracker = any(place_of(sink) != str(self.journal) for sink in self.outputs.sinks)
        if self._choice.follows_program and self._run.trainer.expects_tracker and not has_tracker:
            self._mention_no_tracker()

    def _mention_no_tracker(self) -> None:
        place = f"only to {self.journal}, which `lrlog plot` draws" if self.journal else "nowhere"
        self._run.trainer.warnings.once(
            "No tracker was found to follow, so the rate goes %s. To choose a tracker, give a sink "
            'such as lrlog.TensorBoardSink("runs/a") or your SummaryWriter.',
            place,
        )

    def _publish(self, settings: Settings) -> None:
        findings = tuple(self.findings.findings[:_MAX_STORED_FINDINGS])
        settings = replace(settings, findings=findings)
        if settings != self.settings:
            self.settings = settings
            self.monitor.note_settings(settings)
            self.outputs.send_settings(replace(settings, time=time.time()))

    def _send_plan(self, points: Sequence[Point]) -> None:
        with self._lock:
            self.outputs.send_plan(points)

    def _report_finding(self, finding: Finding) -> None:
        if self.writes:
            self._run.trainer.warnings.once("%s", finding, about=(finding.code, finding.tag))
        self.change_settings()  # No field is given, because `_publish` adds the findings.
