"""Collects a live run's findings, and reports each mistake once, as `checks=` asks."""

import threading
from collections.abc import Callable, Mapping

from lrlog.analysis.findings import Finding, ScheduleError
from lrlog.analysis.runs import RunLog
from lrlog.checks import check_run, is_same_mistake
from lrlog.common.guard import Guard

# A scheduler that is stepped for each micro-batch runs a little slower than measured, because
# each epoch's last accumulation is short. So a symptom past this share of the run may never come.
_SURELY_REACHED = 0.9


class LiveFindings:
    """The findings of one logger. Any thread may have a run checked.

    Args:
        actions: For each check's code, "ignore", "warn" or "raise".
        report: It is called with each new finding that is not ignored.
        guard: It keeps a check's failure away from training.

    Attributes:
        findings: Those findings, in the order in which they were made.
        are_wanted: Whether any check is on.
        may_raise: Whether any finding would stop the run.
    """

    def __init__(
        self, actions: Mapping[str, str], report: Callable[[Finding], None], guard: Guard
    ) -> None:
        self.findings: list[Finding] = []
        self.are_wanted = set(actions.values()) != {"ignore"}
        self.may_raise = "raise" in actions.values()
        self._actions = actions
        self._report = report
        self._with_ignored: list[Finding] = []
        self._considered_for_raising = 0
        self._lock = threading.RLock()
        self._guard = guard

    def check(self, run: RunLog) -> None:
        """Run the checks on the curve so far, or on a planned one."""
        with self._guard:
            found = check_run(run)
            if run.is_planned:
                found = [finding for finding in found if _will_happen(finding, run)]
            with self._lock:
                for finding in found:
                    self._add(finding, run)

    def raise_if_asked(self) -> None:
        """Raise `ScheduleError` once for each such finding, so that a program may go on."""
        for finding in self.findings[self._considered_for_raising :]:
            self._considered_for_raising += 1
            if self._actions[finding.code] == "raise":
                raise ScheduleError(finding)

    def _add(self, finding: Finding, run: RunLog) -> None:
        """Report a finding, unless its mistake has been reported or ignored under any code."""
        if any(is_same_mistake(finding, earlier, run) for earlier in self._with_ignored):
            return
        self._with_ignored.append(finding)
        if self._actions[finding.code] != "ignore":
            self.findings.append(finding)
            self._report(finding)


def _will_happen(finding: Finding, plan: RunLog) -> bool:
    """Return whether the run will surely get as far as a symptom that its plan shows."""
    evidence = plan.evidence
    is_too_slow = finding.cause in ("too-long", "stepped-by-epoch") or finding.code == "unfinished"
    if is_too_slow:  # To stop early would only make that worse.
        return True
    if evidence.may_stop_early and finding.cause != "stepped-often":
        return False
    # A scheduler that is ahead of the updates has been stepped for skipped ones, which the run's
    # stated length may count too.
    skipped = max(-evidence.start, 0)
    is_stepped_often = (evidence.pace or 1) > 1
    share_reached = _SURELY_REACHED if is_stepped_often else 1
    return finding.step + skipped <= share_reached * plan.last_step
