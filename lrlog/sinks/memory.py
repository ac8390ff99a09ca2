"""A sink that keeps its points in a list."""

from collections.abc import Container, Iterable, Sequence

from lrlog.points import Point, StoredSettings
from lrlog.rule import OnChange, UpdateFreq
from lrlog.sinks.base import Sink


class MemorySink(Sink):
    """Keeps every point in `points`, for tests. Read it after the logger's `flush` or `close`.

    It takes the arguments of `Sink`.
    """

    _settings: tuple[StoredSettings, ...] = ()
    _plan: tuple[Point, ...] = ()

    def __init__(
        self,
        *,
        update_freq: UpdateFreq | None = None,
        on_change: OnChange | None = None,
        corners: bool | None = None,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        self.points: list[Point] = []

    def write(self, points: Sequence[Point]) -> None:
        """Add the points to `points`."""
        self.points.extend(points)

    def write_settings(self, settings: StoredSettings) -> None:
        """Keep the settings."""
        self._settings += (settings,)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Keep the plan."""
        self._plan += tuple(points)

    def read(self, tags: Container[str] | None = None) -> Iterable[Point]:
        """Return the points so far."""
        return [point for point in self.points if tags is None or point.tag in tags]

    def read_settings(self) -> Iterable[StoredSettings]:
        """Return the settings so far."""
        return self._settings

    def read_plan(self) -> Iterable[Point]:
        """Return the plan so far."""
        return self._plan
