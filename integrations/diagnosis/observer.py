"""The observer through which diagnosis sees a torch optimizer's updates."""

import contextlib
from collections.abc import Sequence

from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.resuming import Resume
from lrlog.integrations.diagnosis.schedulers import Stepped, length_of, warmup_of
from lrlog.integrations.diagnosis.watch import SchedulerWatch
from lrlog.integrations.torch.probe import TorchProbe
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import Observer, OptimizerAdapter


class Diagnosis(Observer):
    """Watches one optimizer's schedulers, and the first updates after each resume.

    Args:
        adapter: The optimizer's adapter.
        all_adapters: Those of all the logger's optimizers.
        length: The run's length.
        facts: What a trainer or the user has said of this optimizer's schedulers.
    """

    def __init__(
        self,
        adapter: OptimizerAdapter[TorchProbe],
        all_adapters: Sequence[OptimizerAdapter[TorchProbe]],
        length: RunLength,
        facts: TrainerFacts,
    ) -> None:
        self._adapter = adapter
        self._probe = adapter.probe
        self._resume: Resume | None = None
        self._watch = SchedulerWatch(adapter)
        self._watch.given = list(facts.schedulers)
        self._watch.length = length
        self._watch.known = facts.evidence
        self._watch.counts = lambda: (other.count for other in all_adapters)
        if facts.resumed_at and any(map(_has_begun_anew, facts.schedulers)):
            self._watch.note(resumed_at=facts.resumed_at)

    def begin(self) -> None:
        """Start to watch the schedulers, unless lrlog sets the rate itself."""
        if not self._adapter.schedule:
            self._watch.begin(self._probe.groups, self._adapter.count, self._adapter.recorder)
        self._take_loaded_state()

    def restart(self) -> None:
        """Measure the schedulers anew, and compare the next updates with the checkpoint."""
        self._watch.restart()
        self._take_loaded_state()

    def see_update(self, step: int, values: dict[str, float]) -> None:
        """Look at the schedulers if that is due, and at a resume if one is under way."""
        if step >= self._watch.due and values:
            self._watch.look(self._probe.groups, step, next(iter(values.values())))
        if self._resume:
            self._compare_with_checkpoint(self._resume, step, values)
        self.due = 0 if self._resume else self._watch.due

    def finish(self) -> None:
        """Describe what the whole run shows."""
        self._watch.finish(self._probe.groups, self._adapter.count)

    def detach(self) -> None:
        """Let go of the schedulers."""
        self._watch.detach()

    def _take_loaded_state(self) -> None:
        state = self._probe.loaded_state
        self._probe.loaded_state = None
        self._resume = Resume(state) if state and self._probe.reader.reads_plain_rate else None
        self.due = 0 if self._resume else self._watch.due

    def _compare_with_checkpoint(self, resume: Resume, step: int, values: dict[str, float]) -> None:
        adapter = self._adapter
        tags = [adapter.tags[series] if series else "" for series in self._probe.reader.rate_series]
        used = [values.get(tag) for tag in tags]
        if not adapter.schedule and used[0] is not None:
            with contextlib.suppress(TypeError, ValueError):  # The rates may be no numbers.
                resume.compare_settings(
                    self._probe.optimizer, self._probe.groups, used[0], self._watch
                )
        driven = [group.rate for group in self._probe.driven_groups()]
        jumps = resume.jumps(used, step, driven, self._watch)
        if not adapter.schedule:
            self._watch.tell()
        if jumps:
            rates = {tags[index]: rate for index, rate in jumps.items()}
            adapter.recorder.compare_with_checkpoint(step, rates)
        if resume.is_over:
            self._resume = None


def _has_begun_anew(stepped: Stepped) -> bool:
    has_curve = length_of(stepped.scheduler) or warmup_of(stepped.scheduler)
    return bool(has_curve) and not stepped.count
