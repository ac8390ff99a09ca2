"""Tells how a run ended, and closes the loggers that are still open when the program ends."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from lrlog.delivery.outputs import deadline_in
from lrlog.recording import _compat
from lrlog.sinks.base import Status


class Closing(NamedTuple):
    """The two halves of a logger's `close`, so that many loggers can deliver at the same time."""

    release: Callable[[float | None], None]
    wait: Callable[[float], bool]


_unclosed: dict[Closing, None] = {}
_before_closing: dict[Callable[[], None], None] = {}
_after_closing: dict[Callable[[], None], None] = {}
_workers_with_hook: set[int] = set()  # Their process ids.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unclosed.clear)


def close_at_exit(logger: Closing) -> None:
    """Have the logger closed when the program ends.

    Call it again after opening sinks. Exit handlers run from last to first, and lrlog's must run
    before the one with which W&B finishes its run.
    """
    _unclosed[logger] = None
    _register()


def call_before_closing(function: Callable[[], None]) -> None:
    """Have a function called when the program ends, before the loggers are closed."""
    _before_closing[function] = None
    _register()


def call_after_closing(function: Callable[[], None]) -> None:
    """Have a function called when the program ends, after the loggers are closed."""
    _after_closing[function] = None
    _register()


def _register() -> None:
    """Make `_close_all` the newest exit handler, which runs first, and have a worker call it."""
    atexit.unregister(_close_all)
    atexit.register(_close_all)
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None
    if is_worker and os.getpid() not in _workers_with_hook:
        _workers_with_hook.add(os.getpid())
        _compat.call_when_worker_ends(_close_all)


def forget(logger: Closing) -> None:
    """Note that the logger has been closed."""
    _unclosed.pop(logger, None)


def _close_all() -> None:
    for function in list(_before_closing):
        function()
    loggers = list(_unclosed)
    deadline = deadline_in(None)
    for logger in loggers:
        logger.release(None)
    for logger in loggers:
        logger.wait(deadline)
    for function in list(_after_closing):
        function()
    is_interactive = hasattr(sys, "ps1")
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not is_interactive:
        _compat.keep_exit_status_of_interrupt()


def current_errors() -> list[BaseException]:
    """Return the exception that is being handled, and the one that the program did not catch."""
    errors = (sys.exc_info()[1], getattr(sys, "last_value", None))
    return [error for error in errors if error is not None]


def status_after(error: BaseException) -> Status | None:
    """Return how an exception ends a run, or None if it is a normal way to stop."""
    if isinstance(error, SystemExit):
        return "failed" if error.code else None
    if isinstance(error, StopIteration | GeneratorExit):
        return None
    return "killed" if isinstance(error, KeyboardInterrupt) else "failed"
