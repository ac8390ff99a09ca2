"""Chooses a logger's sinks: those that were given, the journal, and the program's trackers."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from lrlog.common.messages import log
from lrlog.sinks import trackers
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.sinks.journal import JournalSink


class SinkChoice:
    """The sinks that a logger's arguments ask for.

    Args:
        given: The checked `sinks` argument: sinks, and objects such as a writer. None asks lrlog
            to follow the trackers that the program uses.
        journal: The sink that the `journal` option asks for.

    Attributes:
        follows_program: Whether no sinks were given.
        journal: The logger's journal, which may be one of the given sinks.
        explicit: The sinks that can be opened before the first update, with the journal.
    """

    def __init__(self, given: Sequence[object] | None, journal: JournalSink | None) -> None:
        self.follows_program = given is None
        self.explicit = [sink for sink in given or () if isinstance(sink, Sink)]
        self._held = [held for held in given or () if not isinstance(held, Sink)]

        journals = [sink for sink in self.explicit if isinstance(sink, JournalSink)]
        if journal is not None:
            # A given sink for the same file takes the place of the option's.
            journals = [sink for sink in journals if sink.path == journal.path]
        self.journal = journals[0] if journals else journal
        if journal is not None and self.journal is journal:
            self.explicit.append(journal)

    def find_trackers(self, trainer: TrainerRuns) -> list[Sink]:
        """Return the sinks for the program's writers and runs, as of its first update."""
        found: list[Sink] = []
        for held in self._held:
            with leaving_out_on_error():
                found += trackers.through(held)
        if self.follows_program:
            found += active_trackers(trainer)
        for tracker in trackers.in_use():
            with leaving_out_on_error():
                found += tracker.beside([*self.explicit, *found])
        found = without_conflicts(found, self.explicit)
        # A sink that an earlier fit found for the same place knows what it has written there.
        return [trainer.followed.setdefault(place_of(sink), sink) for sink in found]


def active_trackers(trainer: TrainerRuns) -> list[Sink]:
    """Return a sink for each run that the trainer or the program has open."""
    found: list[Sink] = []
    for tracker in trackers.in_use():
        with leaving_out_on_error():
            found += tracker.active(trainer)
    return found


def without_conflicts(found: Sequence[Sink], others: Iterable[Sink]) -> list[Sink]:
    """Leave out each found sink that another sink says would do harm beside it."""
    sinks = [*others, *found]
    return [sink for sink in found if not any(other.conflicts_with(sink) for other in sinks)]


def place_of(sink: Sink) -> object:
    """Return a value that is equal for sinks which write to the same run."""
    return sink.run_address() or id(sink)


@contextlib.contextmanager
def leaving_out_on_error() -> Iterator[None]:
    """Keep one tracker's failure from costing the other trackers their points."""
    try:
        yield
    except Exception as error:
        log.warning("A tracker is left out, and training goes on: %s", error)
