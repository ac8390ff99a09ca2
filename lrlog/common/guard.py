"""The error boundary between a user's training and lrlog.

Every hook, callback and wrapper runs lrlog's own code inside `with guard:`, and the user's code
outside it. A surprise within lrlog then costs a warning, and never the run.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from lrlog.common.messages import log

DEBUG_VARIABLE = "LRLOG_DEBUG"  # When it is set, as in lrlog's tests, a guard hides nothing.

_REACHES_USER = "lrlog_reaches_user"  # The attribute that marks an error which a guard lets pass.


class ReachesUser(Exception):
    """The base class of errors that lrlog raises on purpose, and that a guard lets pass."""

    lrlog_reaches_user = True


def let_through(error: Exception) -> None:
    """Mark an error of any class, so that a guard lets it pass."""
    vars(error)[_REACHES_USER] = True


@contextmanager
def errors_reach_user() -> Iterator[None]:
    """Let any error in the block pass the guards around it.

    This is for checking the user's arguments, and for setting the rate under `schedule=`, where
    to go on would be to train at the wrong rate.
    """
    try:
        yield
    except Exception as error:
        let_through(error)
        raise


class Guard:
    """A context manager that turns lrlog's unexpected errors into one warning.

    It never catches `SystemExit` or `KeyboardInterrupt`.

    Args:
        consequence: A sentence that tells the user what a failure costs.
        lets_pass: Of the errors that are meant for the user, the classes that may reach them.

    Attributes:
        has_failed: Whether it has caught an error.
    """

    def __init__(
        self,
        consequence: str = "The learning rate may be missing from the logs from here on.",
        lets_pass: type[Exception] = Exception,
    ) -> None:
        self.has_failed = False
        self._consequence = consequence
        self._lets_pass = lets_pass

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        is_meant_for_user = getattr(error, _REACHES_USER, False)
        if is_meant_for_user and isinstance(error, self._lets_pass):
            return False
        if os.environ.get(DEBUG_VARIABLE) and not is_meant_for_user:
            return False
        if not self.has_failed:
            self.has_failed = True
            log.warning(
                "An error occurred within lrlog, and training goes on: %r. %s To see where it "
                "occurred, run again with %s=1.",
                error,
                self._consequence,
                DEBUG_VARIABLE,
            )
        return True
