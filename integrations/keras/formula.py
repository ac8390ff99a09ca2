"""Works out the rate that a Keras update applied, which no optimizer keeps a record of.

The rate follows from the optimizer's counter and its Python settings, such as its schedule. An
eager step uses those settings as they are. A compiled step keeps those that it was traced with,
until something, such as a shorter last batch, has it traced again. So once a setting has changed
under a compiled step, nothing shows which value is in use.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras

from lrlog.common.messages import Unknown
from lrlog.common.packages import loaded
from lrlog.integrations.keras._compat import LEGACY_OPTIMIZERS
from lrlog.integrations.keras.optimizers import OPTIMIZERS, OptimizerView, RateKind
from lrlog.integrations.keras.schedule_values import settings_of, values_of
from lrlog.integrations.keras.variables import is_step_compiled
from lrlog.recording.series import Series

_MEMORY_ATTRIBUTE = "lrlog_step_memories"

_CHANGED_AFTER_TRACING = (
    "its setting was changed after Keras had compiled the training step, and nothing shows whether "
    "the step uses the old value or the new. Call compile() again after such a change"
)
_WHY_UNKNOWN = {
    RateKind.FUNCTION: (
        "the rate is a function without arguments, and another call may not give what the update "
        "got. Use a LearningRateSchedule"
    ),
    RateKind.HIDDEN: (
        "this version of Keras does not show where the rate comes from. Upgrade lrlog, or give the "
        "rate to an lrlog.Recorder"
    ),
}


class RateSettings(NamedTuple):
    """All the Python values that an optimizer's rate depends on."""

    source_id: int
    of_schedule: dict[str, object]
    warmup_steps: object
    adam_lr_ratio: object

    @classmethod
    def of(cls, view: OptimizerView) -> "RateSettings":
        """Return the settings as they are now."""
        view.refresh_source()
        attributes = vars(view.optimizer)
        return cls(
            id(view.source),
            settings_of(view.source) if view.rate_kind is RateKind.SCHEDULE else {},
            attributes.get("warmup_steps"),
            attributes.get("adam_lr_ratio"),
        )


class RateFormula:
    """Gives an optimizer's rates for one state of its settings.

    Attributes:
        settings: That state.
        schedule: The values of the optimizer's schedule, if it has one.
        factors: What the rate is multiplied by, for each series.
    """

    def __init__(self, view: OptimizerView, settings: RateSettings) -> None:
        optimizer = view.optimizer
        self.settings = settings
        self.schedule = None
        if view.rate_kind is RateKind.SCHEDULE:
            self.schedule = values_of(view.source, view.model)
        self.factors = {Series(): 1.0}
        if isinstance(optimizer, loaded(OPTIMIZERS, "Muon")) and optimizer.adam_lr_ratio != 1:
            self.factors[Series(group="/adamw")] = float(optimizer.adam_lr_ratio)

        self._view = view
        self._source = view.source  # While this is held, no other object can get its id.
        self._rate_kind = view.rate_kind
        self._decay = _hidden_decay_of(optimizer)
        is_schedule_free = isinstance(optimizer, loaded(OPTIMIZERS, "ScheduleFreeAdamW"))
        self._warmup_steps = optimizer.warmup_steps if is_schedule_free else 0

    def rate_of(self, update: int, plain_rate: float | None) -> float:
        """Return the rate that an update applied, before `factors`.

        Args:
            update: Its number, by the optimizer's own count.
            plain_rate: What the rate's variable held, if there is one.
        """
        if plain_rate is not None:
            return self._adjusted(plain_rate, update)
        if self.schedule is None:
            raise Unknown(_WHY_UNKNOWN[self._rate_kind])
        return self._adjusted(self.schedule.rate_at(self._view.counter_during(update)), update)

    def rates_ahead(self, updates: Sequence[int]) -> Iterator[float]:
        """Yield the rates that the schedule has for these updates, before `factors`."""
        if self.schedule is None:
            raise Unknown(_WHY_UNKNOWN[self._rate_kind])
        counters = [self._view.counter_during(update) for update in updates]
        yield from map(self._adjusted, self.schedule.rates_ahead(counters), updates)

    def _adjusted(self, rate: float, update: int) -> float:
        """Apply the decay or warmup that some optimizers add by themselves."""
        if self._decay:
            rate /= 1 + self._decay * self._view.counter_during(update)
        if self._warmup_steps:
            rate *= min((update + 1) / self._warmup_steps, 1)
        return rate


class StepMemory:
    """What lrlog keeps about one optimizer for as long as the model keeps its training step.

    Keras reuses that step in each `fit` until `compile` is called again. So does lrlog with this
    object, which also spares each fit from compiling and evaluating the schedule anew.
    """

    def __init__(self, view: OptimizerView) -> None:
        self._optimizer = view.optimizer  # While this is held, no other object can get its id.
        self._is_compiled = is_step_compiled(view.model)
        self._formula: RateFormula | None = None
        self._traced_settings: dict[str, object] = {}
        self._changed_kinds: set[str] = set()

    @classmethod
    def of(cls, view: OptimizerView, train_function: object) -> "StepMemory":
        """Return an optimizer's memory. It is stored on `train_function`, and so goes with it."""
        memories: dict[int, StepMemory] = getattr(train_function, _MEMORY_ATTRIBUTE, {})
        with contextlib.suppress(AttributeError):  # A loop of the user's own has no such function.
            setattr(train_function, _MEMORY_ATTRIBUTE, memories)
        return memories.setdefault(id(view.optimizer), cls(view))

    def formula_for(self, view: OptimizerView, settings: RateSettings) -> RateFormula:
        """Return the formula for the optimizer's present settings."""
        if self._formula is None or self._formula.settings != settings:
            self._formula = RateFormula(view, settings)
        return self._formula

    def doubt_about(self, kind: str, setting: object) -> Unknown | None:
        """Return why the batch that has just run may not have used a setting, if it may not have.

        Args:
            kind: The kind of series that the setting decides, such as "momentum".
            setting: Its present value.
        """
        if not self._is_compiled:
            return None
        if self._traced_settings.setdefault(kind, setting) != setting:
            self._changed_kinds.add(kind)
        return Unknown(_CHANGED_AFTER_TRACING) if kind in self._changed_kinds else None


def _hidden_decay_of(optimizer: keras.optimizers.Optimizer) -> float:
    """Return a legacy optimizer's `decay`, which it applies without showing it in its rate."""
    is_legacy = isinstance(optimizer, loaded(LEGACY_OPTIMIZERS, "Optimizer"))
    # Nadam's `decay` acts on its momentum.
    is_nadam = isinstance(optimizer, loaded(LEGACY_OPTIMIZERS, "Nadam"))
    return float(optimizer.decay) if is_legacy and not is_nadam else 0.0
