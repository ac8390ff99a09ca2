"""How an adapter describes what lies ahead of its optimizer's rate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lrlog.analysis.evidence import Evidence
from lrlog.planning.binding import Rate

PlanRow = tuple[int, int | None, Mapping[str, float]]  # A step, its epoch, and the rates by tag.


@dataclass
class ScheduleInfo:
    """What an adapter knows of its optimizer's rate ahead of the updates. See `Recorder.describe`.

    Where lrlog's `schedule=` sets the rate, an adapter gives `driven`, `starts` and `first`.
    Otherwise it gives any of the other fields.

    Attributes:
        rows: The curve, in rising order: a step, its epoch or None, and a rate for each tag. They
            are read only for `plan=True` or if `is_pure`. An exception means that there is no plan.
        length: The step at which the schedule ends, if that is known.
        unknown: Why there are no rows. Leave it empty if they may yet come.
        evidence: What else is known of the scheduler, for the checks, by tag prefix.
        is_pure: Whether reading the rows has no effect, so that the checks may do so unasked.
        is_in_step: Whether the run's length is this optimizer's. By default that is so if it is
            the logger's only optimizer.
        driven: The rate of each tag, where lrlog's `schedule=` sets it.
        starts: The rate of each of those groups before any schedule.
        first: The step of the next update.
    """

    rows: Iterable[PlanRow] | None = None
    length: int | None = None
    unknown: str = "lrlog knows this rate ahead only from schedule="
    driven: Mapping[str, Rate] = field(default_factory=dict)
    starts: Sequence[float | None] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    is_pure: bool = False
    is_in_step: bool | None = None
    first: int = 0
