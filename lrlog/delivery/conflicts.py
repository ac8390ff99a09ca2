"""Warns when a logger's curve would blend with another logger's, or hide an earlier run."""

import contextlib
import os
import time
import weakref
from collections.abc import Iterable
from dataclasses import replace

from lrlog.analysis.runs import are_rivals
from lrlog.analysis.settings import Settings
from lrlog.common.messages import Warnings, log
from lrlog.delivery.choosing import place_of
from lrlog.options import Options
from lrlog.sinks.base import Sink

_WILL_BLEND = (
    "Two open loggers write %r to %r, so their curves will blend. Close the first, or give one of "
    "them another tag=."
)
_HIDES_EARLIER_RUN = (
    "%r already holds a run of %r. This one begins at step 0 too, so it hides that one from "
    "lrlog.read, and hides it or blends with it in a chart. To keep both, start a run for each, in "
    "its own folder and journal, or give each its own tag=. If this is a resume, load the "
    "optimizer's state too, or give the updates made so far as step= or --step."
)


class Claim:
    """The series, steps and places that one logger writes to.

    Attributes:
        tag: What the tags of its series begin with.
        window: The steps that it logs.
        sinks: Its sinks, once it has begun to write.
    """

    def __init__(self, options: Options, warnings: Warnings) -> None:
        self.tag = options.tag
        self.window = options.window
        self.sinks: list[Sink] = []
        self._warnings = warnings
        self._opened_at = time.time()
        self._will_blend = False
        self._hides_earlier_run: dict[int, bool] = {}  # By the id of a sink.

    def begin(self, sinks: Iterable[Sink]) -> None:
        """Warn if another open logger writes the same series to one of these sinks."""
        self.sinks = list(sinks)
        _open_claims[weakref.ref(self)] = None
        claims = [reference() for reference in list(_open_claims)]
        others = [claim for claim in claims if claim is not self]
        rivals = [other for other in others if other is not None and self._overlaps(other)]
        taken = {place_of(sink) for rival in rivals for sink in rival.sinks}
        for sink in self.sinks:
            if place_of(sink) in taken:
                log.warning(_WILL_BLEND, self.tag, sink)
                self._will_blend = True
                return

    def end(self) -> None:
        """Note that the logger has closed."""
        _open_claims.pop(weakref.ref(self), None)

    def settings_for(self, sink: Sink, settings: Settings) -> Settings:
        """Return the settings to store in a sink. Call it on the sink's own thread.

        If this run hides an earlier one there, it warns once, and the settings say when this run
        began. That is how a reader tells the two apart.
        """
        if id(sink) not in self._hides_earlier_run:
            hides = not self._will_blend and _holds_earlier_run(sink, settings)
            self._hides_earlier_run[id(sink)] = hides
            if hides:
                self._warnings.once(_HIDES_EARLIER_RUN, sink, settings.tag)
        if self._hides_earlier_run[id(sink)]:
            return replace(settings, began=self._opened_at)
        return settings

    def _overlaps(self, other: "Claim") -> bool:
        start = max(self.window.start, other.window.start)
        stop = min(self.window.stop, other.window.stop)
        return self.tag == other.tag and start < stop


def _holds_earlier_run(sink: Sink, settings: Settings) -> bool:
    if settings.first_step:  # This is a resume, which goes on with that run.
        return False
    with contextlib.suppress(Exception):  # A sink that cannot be read may still be written.
        earlier = map(Settings.from_dict, sink.earlier_settings())
        return any(are_rivals(settings, other) for other in earlier)
    return False


# This is a dict because, unlike a WeakSet, it can be listed while another thread adds to it.
_open_claims: dict[weakref.ref[Claim], None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_claims.clear)
