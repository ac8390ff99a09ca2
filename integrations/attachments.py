"""Recognizes a call of `lrlog.attach` that repeats an earlier one, as when a cell is run twice."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from lrlog.integrations.tensorboard import writers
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
        self.destination = (places, journal.path if journal else None)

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
        window = self.options.window
        earlier_window = earlier.options.window
        overlaps = max(window.start, earlier_window.start) < min(window.stop, earlier_window.stop)
        has_same_series = self.options.tag == earlier.options.tag and overlaps
        has_same_destination = self.destination == earlier.destination
        return has_same_series and has_same_destination and self._takes_over_from(earlier)

    def _takes_over_from(self, earlier: "Attachment") -> bool:
        """Return whether the earlier call's optimizers are these, or have all been discarded.

        A cell that builds its optimizer discards the previous one each time that it is run.
        """
        previous = [reference() for reference in earlier.optimizers]
        if not previous:
            return False
        if all(optimizer is None for optimizer in previous):
            return True
        # An optimizer may define `==` as it likes.
        return list(map(id, previous)) == [id(reference()) for reference in self.optimizers]


def _references_to(given: Any) -> list[weakref.ref[Any]]:
    if isinstance(given, Mapping):
        given = list(given.values())
    if isinstance(given, list | tuple):
        return [reference for item in given for reference in _references_to(item)]
    return [weakref.ref(given)] if hasattr(given, "__weakref__") else []


def _place_of(sink: object) -> object:
    """Return a value that is the same for a sink, and for one that the same line of code makes."""
    if isinstance(sink, writers.summary_writer_types()):
        return writers.folder_of(sink)
    if not isinstance(sink, Sink):
        return id(sink)
    is_tracker_without_run = type(sink) in trackers.in_use()
    return sink.run_address() or (type(sink) if is_tracker_without_run else id(sink))
