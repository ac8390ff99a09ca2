"""What a check finds, and the error that stops a run for it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lrlog.common.guard import ReachesUser

_JUMP_RATIO = 2  # No smooth schedule changes the rate this much from one update to the next.


class _Fields(NamedTuple):
    """The attributes that make up a finding's tuple, and that two equal findings share."""

    code: str
    tag: str
    step: int
    message: str


class Finding(_Fields):
    """A sign that a curve is not what was meant. It is a tuple of its first four attributes.

    Attributes:
        code: The symptom, such as "zero" or "unfinished".
        tag: The series in which it was seen.
        step: The update at which it begins. For the shape of the whole run, it is the last update.
        message: What happened, why, and what to do, as far as that is known.
        cause: What the evidence shows, such as "stepped-often", or None if nothing does.
    """

    cause: str | None = None

    def __new__(
        cls, code: str, tag: str, step: int, message: str, cause: str | None = None
    ) -> "Finding":
        """Keep `cause` beside the tuple, so that a finding still unpacks into four values."""
        finding = super().__new__(cls, code, tag, step, message)
        finding.cause = cause
        return finding

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | {"cause": self.cause}

    def _replace(self, **changes: Any) -> "Finding":
        return Finding(**self._asdict() | changes)

    __replace__ = _replace  # `copy.replace` calls this, from Python 3.13 on.

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


class ScheduleError(ReachesUser, RuntimeError):
    """Stops a run that has `checks="raise"`.

    Attributes:
        finding: The finding that stopped it.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding


def is_jump(before: float, after: float) -> bool:
    """Return whether a rate has more than doubled or halved. To leave 0 is a warmup's doing."""
    return before > 0 and not before / _JUMP_RATIO <= after <= before * _JUMP_RATIO


def messages_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the first message of each code in a logger's stored settings, for a tracker."""
    findings = reversed(settings.get("findings", ()))
    return {finding["code"]: finding["message"] for finding in findings}
