"""Works out each sink's cadence from its own options and the logger's."""

from dataclasses import fields, replace

from lrlog.common.messages import Warnings
from lrlog.delivery.routes import Route
from lrlog.options import Options
from lrlog.rule import Cadence
from lrlog.sinks.base import Sink

# The notice about too many points comes once the points that changes have caused reach both limits.
_MANY_CHANGES = 200
_MANY_TIMES = 5  # This is a multiple of the points that `update_freq` asks for.

_TOO_MANY_POINTS = (
    "update_freq=%r accounts for %d of the points so far, and changes of the rate for %d. For "
    'fewer, pass on_change="shape", which keeps those that the chart needs, or on_change=False, '
    "which keeps none of them. To keep them all without this notice, pass on_change=True."
)


def cadence_of(sink: Sink | type[Sink], options: Options) -> Cadence:
    """Return how often a sink records. Its own options win over the logger's."""
    given = {item.name: getattr(sink, item.name) for item in fields(Cadence)}
    overrides = {name: value for name, value in given.items() if value is not None}
    has_choice = _is_given("update_freq", sink, options) or _is_given("on_change", sink, options)
    if sink.is_charted is True and not has_choice:
        overrides["update_freq"] = "auto"
    return replace(options.cadence, **overrides)


def has_only_update_freq(sink: Sink, options: Options) -> bool:
    """Return whether the user chose `update_freq` for this sink, and left `on_change` alone."""
    return _is_given("update_freq", sink, options) and not _is_given("on_change", sink, options)


def mention_too_many_points(route: Route, steps: range, epochs: int, warnings: Warnings) -> None:
    """Tell a user who chose `update_freq` alone if changes have caused far more points than it."""
    interval = route.cadence.interval_at(steps.stop)
    asked_for = 1 + ((len(steps) - 1) // interval if interval else epochs)
    changes = route.most_changes
    if changes >= max(_MANY_TIMES * asked_for, _MANY_CHANGES):
        warnings.once(_TOO_MANY_POINTS, route.cadence.update_freq, asked_for, changes)


def _is_given(option: str, sink: Sink | type[Sink], options: Options) -> bool:
    return getattr(sink, option) is not None or getattr(options, option) is not None
