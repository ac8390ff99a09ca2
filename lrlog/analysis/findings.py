"""What a check finds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lrlog.common.guard import ReachesUser


class _Fields(NamedTuple):
    code: str
    tag: str
    step: int
    message: str


class Finding(_Fields):
    """A sign that a curve is not what was meant. It is a tuple of its first four attributes.

    Attributes:
        code: The symptom, such as zero or unfinished.
        tag: The series in which it was seen.
        step: The update at which it begins, or for the whole run's shape its last.
        message: The numbers, and the cause and its cure as far as they are known.
        cause: What the evidence shows, such as stepped-often; None if nothing does.
    """

    cause: str | None = None

    def __new__(
        cls, code: str, tag: str, step: int, message: str, cause: str | None = None
    ) -> "Finding":
        finding = super().__new__(cls, code, tag, step, message)
        finding.cause = cause
        return finding

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {"cause": self.cause}

    def _replace(self, **changes: Any) -> "Finding":
        return Finding(**self._asdict() | changes)

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


class ScheduleError(ReachesUser, RuntimeError):
    """Stops a run that has `checks="raise"`.

    Attributes:
        finding: Why.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


def is_jump(before: float, after: float) -> bool:
    """A rate that leaves 0 is a warmup's or a restart's, and has no ratio."""
    return before > 0 and not before / 2 <= after <= 2 * before


def messages_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """The findings that a logger's settings hold, for a tracker to show by their codes."""
    return {it["code"]: it["message"] for it in reversed(settings.get("findings", ()))}
