"""The interface of a stored run, and the search for its series."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Any

from lrlog.analysis.curves import batches, gather
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.tags import names_a_rate
from lrlog.points import Point, StoredSettings

# The series to read. None stands for those that lrlog wrote.
Tags = Container[str] | None

# Passes batches of any type on unchanged, and may show how many have passed.
Progress = Callable[[Iterable[Any]], Iterable[Any]]

_MAX_NAMES_REMEMBERED = 20_000  # This bounds the memory for a log that invents names without end.


class Search(Container[str]):
    """A container of the wanted tags, which remembers every name that a reader asks about.

    When nothing is found, an error can then list the names that the log does have.

    Attributes:
        tags: The wanted tags. If it is empty, every name of a learning rate is wanted.
        seen: Each name that was asked about, and whether it is wanted.
    """

    def __init__(self, tags: Collection[str] = ()) -> None:
        self.tags = set(tags)
        self.seen: dict[str, bool] = {}

    def __contains__(self, tag: object) -> bool:
        name = str(tag)
        is_wanted = self.seen.get(name)
        if is_wanted is None:
            is_wanted = name in self.tags if self.tags else names_a_rate(name)
            if len(self.seen) < _MAX_NAMES_REMEMBERED:
                self.seen[name] = is_wanted
        return is_wanted


class Readable:
    """A stored run.

    A sink that implements `read` can be given to `lrlog.read`, `lrlog.check` and `lrlog.explain`.
    """

    def read(self, tags: Container[str] | None = None) -> Iterable[Point]:
        """Return the stored points, in the order in which they were written.

        Args:
            tags: The series to read, whichever tool logged them. By default, those that lrlog
                wrote are read.
        """
        raise TypeError(
            f"{self!r} cannot be read back, because its class has no method read(tags). "
            "Add that method, or read the run's journal."
        )

    def read_settings(self) -> Iterable[StoredSettings]:
        """Return the settings that `write_settings` stored, in the order of writing."""
        return ()

    def read_plan(self) -> Iterable[Point]:
        """Return the planned points that `write_plan` stored."""
        return ()

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """Read the points and the settings into one value.

        Args:
            tags: The series to read, as for `read`.
            with_plan: Whether to read the planned points too.
            progress: A function that the batches of points pass through, to show progress.
        """
        written = gather(progress(batches(self.read(tags))))
        plan = gather(batches(self.read_plan())) if with_plan else {}
        settings = []
        if written or plan:
            settings = [Settings.from_dict(stored) for stored in self.read_settings()]
        return RunLog.of(written, settings, plan)

    def run_address(self) -> str | None:
        """Return the address at which `at` finds this run, or None if it has none."""
        return None

    @classmethod
    def at(cls, address: str) -> Sequence["Readable"]:
        """Return the runs of this class that `address` names. A folder may hold several."""
        return ()
