"""A sink that prints."""

from collections.abc import Sequence

from lrlog.common.messages import printable
from lrlog.points import Point
from lrlog.sinks.base import Sink


class ConsoleSink(Sink):
    """Prints a line for each point to standard output. It takes the arguments of `Sink`."""

    def write(self, points: Sequence[Point]) -> None:
        """Print the points, all at once so that no other output falls within a line."""
        lines = [
            f"step {step}: {printable(tag)} = {value:.6g}\n" for step, tag, value, *_ in points
        ]
        print("".join(lines), end="", flush=True)
