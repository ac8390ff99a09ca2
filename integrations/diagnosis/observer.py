"""The observer through which diagnosis sees a torch optimizer's updates."""

from collections.abc import Sequence

from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.pace import Observation
from lrlog.integrations.diagnosis.resuming import Jumps, Resume
from lrlog.integrations.diagnosis.schedulers import Stepped, curve_length_of
from lrlog.integrations.diagnosis.watch import SchedulerWatch, TorchAdapter
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import Observer


class Diagnosis(Observer):
    """Watches one optimizer's schedulers, and the first updates after each resume.

    It waits for an accelerator only where a rate is a tensor there, to copy the rates as numbers:
    once at the first update, and once more after each resume.

    Args:
        adapter: The optimizer's adapter.
        all_adapters: Those of all the logger's optimizers.
        length: The run's length.
        facts: What a trainer or the user has said of this optimizer's schedulers.

    Attributes:
        quiet_updates: During this many first updates it only keeps their rates, so that a
            short-lived optimizer costs next to nothing. Set it before the adapter is attached.
    """

    quiet_updates: int = 0

    def __init__(
        self,
        adapter: TorchAdapter,
        all_adapters: Sequence[TorchAdapter],
        length: RunLength,
        facts: TrainerFacts,
    ) -> None:
        self._adapter = adapter
        self._probe = adapter.probe
        self._watch = SchedulerWatch(adapter, all_adapters, length, facts)
        self._resume: Resume | None = None
        self._updates_seen = 0
        if facts.resumed_at and any(map(_has_begun_anew, facts.schedulers)):
            self._watch.note(resumed_at=facts.resumed_at)

    def begin(self) -> None:
        """Start to watch the schedulers, and take over a checkpoint that was loaded before."""
        self._watch.begin(may_start=not self._is_quiet)
        self._take_loaded_state()

    def restart(self) -> None:
        """Measure the schedulers anew, and compare the next updates with the checkpoint."""
        self._watch.restart()
        self._take_loaded_state()

    def see_step(self) -> None:
        """Read the schedulers now, because they may have moved on by the time of `see_update`."""
        if self._adapter.count >= self._watch.due and not self._is_quiet:
            self._watch.read_schedulers()

    def see_update(self, step: int, values: dict[str, float]) -> None:
        """Observe the update if that is due, and compare it if a resume is under way."""
        self._updates_seen += 1
        tags = self._adapter.tags
        all_series = self._probe.reader.rate_series
        rates = [values.get(tags[series]) if series else None for series in all_series]
        if step >= self._watch.due and any(rate is not None for rate in rates):
            self._watch.observe(step, rates)
        if self._resume:
            self._resume.add(Observation(step, rates, ()))
            self._compare_with_checkpoint(self._resume, is_last=False)
        self._watch.describe()
        self._update_due()

    def finish(self) -> None:
        """Describe what the whole run shows."""
        if self._resume:
            self._compare_with_checkpoint(self._resume, is_last=True)
        self._watch.finish(self._is_quiet)

    def detach(self) -> None:
        """Let go of the schedulers."""
        self._watch.detach()

    @property
    def _is_quiet(self) -> bool:
        return self._updates_seen < self.quiet_updates

    def _update_due(self) -> None:
        self.due = 0 if self._resume else self._watch.due

    def _take_loaded_state(self) -> None:
        state = self._probe.loaded_state
        optimizer = self._probe.optimizer
        self._probe.loaded_state = None
        self._resume = None
        if state and optimizer is not None and self._probe.reader.reads_plain_rate:
            self._resume = Resume(state, optimizer, self._watch)
        self._update_due()

    def _compare_with_checkpoint(self, resume: Resume, is_last: bool) -> None:
        first_step = resume.first_step
        if first_step is None:
            return
        schedule = self._adapter.schedule
        if schedule and first_step < schedule.end:
            rates = [group.rate for group in self._probe.driven_groups()]
            self._report(first_step, resume.compare_with_schedule(rates))
        else:
            counts = self._watch.counts_at_start(is_last)
            jumped = None if counts is None else resume.compare(counts)
            if jumped:
                self._watch.describe()  # The cause must be known before the jump is.
                self._report(*jumped)
        if resume.is_over:
            self._resume = None

    def _report(self, step: int, jumps: Jumps) -> None:
        """Give the recorder the checkpoint's rate of each logged group that has jumped, by tag."""
        all_series = enumerate(self._probe.reader.rate_series)
        tags = self._adapter.tags
        saved = {
            tags[series]: jumps[index] for index, series in all_series if series and index in jumps
        }
        if saved:
            self._adapter.recorder.compare_with_checkpoint(step, saved)


def _has_begun_anew(stepped: Stepped) -> bool:
    """Return whether a scheduler that states a length is still at its step 0."""
    return bool(curve_length_of(stepped.scheduler)) and not stepped.count
