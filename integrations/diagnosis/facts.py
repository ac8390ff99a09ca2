"""What a trainer's configuration says about a run's schedulers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lrlog.analysis.evidence import Evidence
from lrlog.integrations.diagnosis.schedulers import Stepped


@dataclass(frozen=True)
class TrainerFacts:
    """What is known before the first update.

    Attributes:
        schedulers: Those that the trainer or `plan=` names. Without any, they are searched for.
        evidence: What the configuration shows.
        resumed_at: The trainer's step, if it goes on from a checkpoint.
        lightning_has_none: Whether Lightning would step schedulers, but was given none.
    """

    schedulers: Sequence[Stepped] = ()
    evidence: Evidence = field(default_factory=Evidence)
    resumed_at: int = 0
    lightning_has_none: bool = False
