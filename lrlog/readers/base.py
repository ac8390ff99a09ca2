"""What a reader is."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from typing import Any

from lrlog.analysis.curves import batches, gather
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.tags import names_a_rate
from lrlog.points import Point, StoredSettings

Tags = Container[str] | None
Progress = Callable[[Iterable[Any]], Iterable[Any]]  # passes batches on, and shows how many


_MAX_NOTED = 20_000


class Search(Container[str]):
    """The names in `tags`, or else those of a rate. It notes each name that it is asked about."""

    def __init__(self, tags: Collection[str] = ()) -> None:
        self.tags = set(tags)
        self.seen: dict[str, bool] = {}

    def __contains__(self, tag: object) -> bool:
        if (is_wanted := self.seen.get(name := str(tag))) is None:
            is_wanted = name in self.tags if self.tags else names_a_rate(name)
            if len(self.seen) < _MAX_NOTED:
                self.seen[name] = is_wanted
        return is_wanted


class Readable:
    """A stored run. A sink that writes `read` can be given to `lrlog.read` and `lrlog.check`."""

    def read(self, tags: Container[str] | None = None) -> Iterable[Point]:
        """The points in the order of writing: lrlog's series, or any tool's that are in `tags`."""
        raise TypeError(f"{self!r} cannot be read back; give its class a method read(tags)")

    def read_settings(self) -> Iterable[StoredSettings]:
        """What `write_settings` got, in the order of writing."""
        return ()

    def read_plan(self) -> Iterable[Point]:
        """What `write_plan` got."""
        return ()

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """All of that as one value."""
        written = gather(progress(batches(self.read(tags))))
        plan = gather(batches(self.read_plan())) if with_plan else {}
        stored = self.read_settings() if written or plan else ()
        return RunLog.of(written, list(map(Settings.from_dict, stored)), plan)

    def run_address(self) -> str | None:
        """The text for which `at` gives this run."""
        return None

    @classmethod
    def at(cls, address: str) -> Sequence["Readable"]:
        """The runs of this kind that `address` names: none, one, or all those in a folder."""
        return ()
