"""The recorder for a script that did not ask for one."""

import itertools
from collections import deque
from collections.abc import Sequence

from lrlog.common.guard import Guard
from lrlog.common.messages import Warnings
from lrlog.delivery.choosing import leaving_out_on_error, without_conflicts
from lrlog.integrations.autolog import output, summary
from lrlog.options import Options
from lrlog.points import Point
from lrlog.recording import exit
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.sinks.journal import JournalSink
from lrlog.sinks.trackers import Sinks

_MAX_EARLIER_POINTS = 50_000  # They are kept for a tracker's run that the script starts later.

_numbers = itertools.count()


class WatchingRecorder(Recorder):
    """Only watches: it leaves checkpoints alone, and adds its run to the closing summary.

    Attributes:
        label: What tells the user which optimizer this is, such as "SGD at train.py:52".
    """

    saves_state = False
    label: str | None = None

    @classmethod
    def new_guard(cls, warnings: Warnings) -> Guard:
        """Return a guard that not even a mistake in the set-up may pass."""
        return output.guard()

    def start(
        self,
        sinks: Sinks,
        options: Options,
        trainer: TrainerRuns | None = None,
        total_steps: int | None = None,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        """Open the sinks. The script need have no tracker, and gets no warning twice."""
        trainer = trainer or TrainerRuns()
        trainer.warnings = output.warnings
        trainer.expects_tracker = False
        self._earlier_points: deque[Point] = deque(maxlen=_MAX_EARLIER_POINTS)
        self._number = next(_numbers)
        self._written_sinks: list[Sink] = []
        super().start(sinks, options, trainer, total_steps, adapters)
        self._warnings = output.warnings
        exit.call_after_closing(summary.report)

    def adopt(self, adapter: Adapter) -> None:
        """Take on an adapter that is watching its optimizer already."""
        self._run.has_model = True
        self._adapters.append(adapter)
        adapter.recorder = self

    def follow(self, sinks: Sequence[Sink]) -> None:
        """Write to these sinks too, beginning with the points that they have missed."""
        pipeline = self._pipeline
        if self.is_closed or not pipeline.writes:
            return
        for sink in without_conflicts(sinks, pipeline.outputs.sinks):
            with leaving_out_on_error():
                pipeline.add_sink(sink, list(self._earlier_points))

    def close_after_trackers(self) -> None:
        """Close at exit before a tracker that the script has just started ends its run."""
        exit.close_at_exit(self._closing)

    def close_soon(self) -> None:
        """Stop logging, and let the sinks finish in the background."""
        self._release(None)
        self._earlier_points.clear()

    def flush_all(self, timeout: float) -> None:
        """Deliver everything so far, with the latest update, because the process may be killed."""
        if not self.is_closed:
            self._record_latest_update()
        self.flush(timeout)

    def note_new_logger(self) -> None:
        """Give way to the script's own logger."""
        self.close()

    def _begin(self, step: int) -> None:
        super()._begin(step)
        if self.label is not None:  # Only a loop's recorder follows runs that start later.
            self._pipeline.outputs.subscribe(self._earlier_points.extend, like=JournalSink)

    def _warn_if_nothing_was_logged(self) -> None:
        if self.has_updates:  # Otherwise it has given way to another logger.
            super()._warn_if_nothing_was_logged()

    def _finish_run(self) -> None:
        if self._pipeline.writes and self.has_updates:
            self._written_sinks = self._pipeline.outputs.sinks
        super()._finish_run()

    def _wait(self, deadline: float) -> bool:
        is_delivered = super()._wait(deadline)
        with self.guard:
            self._add_to_summary()
        return is_delivered

    def _add_to_summary(self) -> None:
        if not self._written_sinks:
            return
        # After the wait, the outputs keep only the sinks that are missing points.
        undelivered = self._pipeline.outputs.sinks
        delivered = [sink for sink in self._written_sinks if sink not in undelivered]
        self._written_sinks = []
        is_in_journal = any(isinstance(sink, JournalSink) for sink in delivered)
        addresses = [sink.run_address() for sink in delivered if not isinstance(sink, JournalSink)]
        storage = summary.Storage(
            self.journal if is_in_journal else None, tuple(filter(None, addresses))
        )
        identity = (self.journal or self._number, self.options.tag)
        run = self._pipeline.monitor.whole_run()
        run_summary = summary.RunSummary.of(run, self.findings, storage, self._number, self.label)
        if run_summary is None:
            summary.add_without_curve(identity, storage)
        else:
            summary.add(identity, run_summary)
