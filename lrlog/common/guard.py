"""The error boundary between a user's training and lrlog.

Every hook, callback and wrapper runs lrlog's own code inside `with guard:`, and the user's code
outside it. A surprise within lrlog then costs a warning, and never the run.
"""

import os
from types import TracebackType
from typing import Literal

from lrlog.common.messages import Warnings

DEBUG_VARIABLE = "LRLOG_DEBUG"  # When it is set, as in lrlog's tests, a guard hides nothing.

_MARK = "lrlog_reaches_user"  # An error with this attribute is meant for the user.
_WARNING = (
    "An error occurred within lrlog, and training goes on: %r. %s To see where it occurred, run "
    "again with %s=1."
)


class ReachesUser(Exception):
    """The base class of errors that lrlog raises on purpose, and that a guard lets pass."""

    lrlog_reaches_user = True  # This is the attribute that `_MARK` names.


class Guard:
    """A context manager that turns lrlog's unexpected errors into one warning.

    It never catches `SystemExit` or `KeyboardInterrupt`.

    Args:
        consequence: A sentence that tells the user what a failure costs.
        lets_pass: An error that is meant for the user is raised only if it is of this class.
            Otherwise it becomes a warning too.
        warnings: Guards that share this give only one warning between them.

    Attributes:
        has_failed: Whether it has caught an error.
    """

    def __init__(
        self,
        consequence: str = "The learning rate may be missing from the logs from here on.",
        lets_pass: type[Exception] = Exception,
        warnings: Warnings | None = None,
    ) -> None:
        self.has_failed = False
        self._consequence = consequence
        self._lets_pass = lets_pass
        self._warnings = warnings or Warnings()

    @property
    def has_warned(self) -> bool:
        """Whether this guard, or one that shares its warning, has caught an error."""
        return self._warnings.has_given(_WARNING)

    def for_part(self, consequence: str) -> "Guard":
        """Return a guard for one part of the same logger, which can fail by itself."""
        return Guard(consequence, self._lets_pass, self._warnings)

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is None or not self._catches(error):
            return False
        self.has_failed = True
        self._warnings.once(_WARNING, error, self._consequence, DEBUG_VARIABLE)
        return True

    def _catches(self, error: BaseException) -> bool:
        if not isinstance(error, Exception):
            return False
        is_meant_for_user = getattr(error, _MARK, False)
        if is_meant_for_user:
            return not isinstance(error, self._lets_pass)
        return not os.environ.get(DEBUG_VARIABLE)


class ErrorsReachUser(Guard):
    """Takes a guard's place where any error must reach the user, through the guards around it.

    That is so for checking the user's arguments, and for setting the rate under `schedule=`,
    where to go on would be to train at the wrong rate.
    """

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        if isinstance(error, Exception):
            vars(error)[_MARK] = True
        return False
