"""Recognizes a call of `lrlog.attach` that repeats an earlier one, as when a cell is run twice."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from lrlog.options import Options
from lrlog.recording.recorder import Recorder
from lrlog.sinks import trackers
from lrlog.sinks.base import Sink
from lrlog.sinks.journal import as_journal

_attachments: weakref.WeakKeyDictionary[Recorder, "Attachment"] = weakref.WeakKeyDictionary()


class Attachment:
    """The arguments of one call that say what is logged, and where to.

    Attributes:
        sinks: The checked sinks.
        optimizers: Weak references to the optimizers.
        options: The checked options.
        destination: A value that is equal for calls which log to the same places.
    """

    def __init__(self, optimizer: Any, sinks: Sequence[object] | None, options: Options) -> None:
        self.sinks = sinks
        self.optimizers = _references_to(optimizer)
        self.options = options
        journal = None if isinstance(options.journal, bool) else as_journal(options.journal)
        places = None if sinks is None else {_place_of(sink) for sink in sinks}
        self.destination = (places, journal and journal.path)

    def remember(self, recorder: Recorder) -> None:
        """Note the logger that the call made."""
        _attachments[recorder] = self

    def close_the_one_it_repeats(self) -> None:
        """Close any open logger that an equal call made, without its warning of no updates."""
        for recorder, earlier in list(_attachments.items()):
            if not recorder.is_closed and self._repeats(earlier):
                recorder.is_excused = True
                recorder.close()

    def _repeats(self, earlier: "Attachment") -> bool:
        ids = [id(reference()) for reference in self.optimizers]
        has_same_optimizers = ids == [id(reference()) for reference in earlier.optimizers]
        window = self.options.window
        earlier_window = earlier.options.window
        overlaps = max(window.start, earlier_window.start) < min(window.stop, earlier_window.stop)
        has_same_series = self.options.tag == earlier.options.tag and overlaps
        return has_same_optimizers and has_same_series and self.destination == earlier.destination


def _references_to(given: Any) -> list[weakref.ref[Any]]:
    if isinstance(given, Mapping):
        given = list(given.values())
    if isinstance(given, list | tuple):
        return [reference for item in given for reference in _references_to(item)]
    return [weakref.ref(given)] if hasattr(given, "__weakref__") else []


def _place_of(sink: object) -> object:
    """Return a value that is the same for a sink, and for one that the same line of code makes."""
    if not isinstance(sink, Sink):
        return id(sink)
    is_tracker_without_run = type(sink) in trackers.table()
    return sink.run_address() or (type(sink) if is_tracker_without_run else id(sink))
