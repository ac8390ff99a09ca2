"""The recorder for a script that did not ask for one."""

from collections import deque
from collections.abc import Sequence

from lrlog.analysis.explaining import explain_curve
from lrlog.analysis.findings import ScheduleError
from lrlog.common.guard import Guard
from lrlog.common.messages import Warnings, log
from lrlog.delivery.choosing import active_trackers, leaving_out_on_error, without_conflicts
from lrlog.options import Options
from lrlog.points import Point
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder, open_recorders
from lrlog.sinks.base import TrainerRuns
from lrlog.sinks.journal import JournalSink
from lrlog.sinks.trackers import Sinks

_MAX_EARLIER_POINTS = 50_000  # They are kept for a tracker's run that the script starts later.


class WatchingRecorder(Recorder):
    """Only watches: it leaves checkpoints alone, follows later runs, and sums up at the end."""

    saves_state = False

    @classmethod
    def new_guard(cls, warnings: Warnings) -> Guard:
        """Let only a finding stop the script, and no mistake in lrlog's own set-up."""
        return Guard(lets_pass=ScheduleError, warnings=warnings)

    def start(
        self,
        sinks: Sinks,
        options: Options,
        trainer: TrainerRuns | None = None,
        total_steps: int | None = None,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        """Open the sinks. If none are given, `follow_new_runs` finds them."""
        self._follows_script = sinks is None
        self._earlier_points: deque[Point] = deque(maxlen=_MAX_EARLIER_POINTS)
        self._places: list[str] = []
        super().start([] if sinks is None else sinks, options, trainer, total_steps, adapters)

    def adopt(self, adapter: Adapter) -> None:
        """Take on an adapter that is watching its optimizer already."""
        self._run.has_model = True
        self._adapters.append(adapter)
        adapter.recorder = self

    def note_new_logger(self) -> None:
        """Yield to the script's own logger."""
        self.close()

    def follow_new_runs(self) -> None:
        """Add a sink for each kind of tracker that it has none of, with the earlier points."""
        pipeline = self._pipeline
        if not (self._follows_script and pipeline.writes and pipeline.settings):
            return
        sinks = pipeline.outputs.sinks
        for found in without_conflicts(active_trackers(self._run.trainer), sinks):
            if not any(isinstance(sink, type(found)) for sink in sinks):
                with leaving_out_on_error():
                    pipeline.add_sink(found, list(self._earlier_points))

    def _begin(self, step: int) -> None:
        super()._begin(step)
        if self._follows_script:
            self._pipeline.outputs.subscribe(self._earlier_points.extend, like=JournalSink)
            self.follow_new_runs()

    def _warn_if_nothing_was_logged(self) -> None:
        if self.has_updates:  # Otherwise it may have yielded to another logger.
            super()._warn_if_nothing_was_logged()

    def _finish_run(self) -> None:
        super()._finish_run()
        if self._pipeline.writes and self._pipeline.settings:
            addresses = (sink.run_address() for sink in self._pipeline.outputs.sinks)
            self._places = list(filter(None, addresses))

    def _wait(self, deadline: float) -> bool:
        is_delivered = super()._wait(deadline)
        with self.guard:
            self._sum_up()
        return is_delivered

    def _sum_up(self) -> None:
        """Say once what the rate did, and where to see it."""
        if not self._places:
            return
        places = " and ".join(self._places)
        self._places = []
        run = self._pipeline.monitor.whole_run()
        for tag in run.tags[:1]:
            log.warning("%s %s.", tag, explain_curve(run.curves[tag], run.unit).summary)
        log.warning("The curve is in %s", places)


def follow_new_runs() -> None:
    """Tell each watching recorder that the script has started a run, or made a writer."""
    for recorder in open_recorders():
        if isinstance(recorder, WatchingRecorder):
            recorder.follow_new_runs()


def has_manual_logger() -> bool:
    """Return whether the script is telling a `Recorder` of its own the rates."""
    return any(
        recorder.has_updates and not recorder.sees_optimizer for recorder in open_recorders()
    )
