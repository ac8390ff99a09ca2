"""How lrlog's warnings reach the user, and helpers for wording errors."""

import contextlib
import difflib
import functools
import inspect
import logging
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from lrlog.common.credentials import redact, redact_uris

_Function = TypeVar("_Function", bound=Callable[..., Any])

PREFIX = "lrlog: "  # Each message has it, because a handler's format may not name the logger.

SCALED_BY_PARAMETER = (
    "this optimizer gives each parameter a step size of its own, so no one number was applied. "
    "To log a number of your choice, pass rate_reader="
)

_MAX_NAME_LENGTH = 100  # Comparing a longer name with the known ones would only waste time.
_MAX_NAMES_LISTED = 30

logger = logging.getLogger("lrlog")
if logger.level == logging.NOTSET:
    # Without a level of its own, importing mlflow.pytorch would silence it through the root's.
    logger.setLevel(logging.WARNING)

# An object is in this set while its trainer draws a progress bar other than tqdm's.
progress_bar_owners: weakref.WeakSet[object] = weakref.WeakSet()


class Unknown(Exception):
    """The reason why the value of a series cannot be known."""


class CannotFollow(TypeError):
    """The reason why lrlog cannot see an optimizer's updates.

    `lrlog.attach` raises it. A callback that only logs turns it into a warning.
    """


class _Log:
    """Sends warnings to the Python logger `lrlog`, without credentials or control characters."""

    def warning(self, message: str, *details: object, command: str = "") -> None:
        """Log a warning.

        Args:
            message: The text, with a `%` placeholder for each of `details`.
            *details: The values for the placeholders.
            command: A shell command to end the text with. Only its URIs are redacted, so that it
                still works when a password is also one of its words.
        """
        if not logger.isEnabledFor(logging.WARNING):
            return
        text = redact(message % details if details else message) + redact_uris(command)
        with _clear_of_progress_bars():
            logger.warning("%s%s", PREFIX, printable(text), stacklevel=2)


log = _Log()


@contextlib.contextmanager
def _clear_of_progress_bars() -> Iterator[None]:
    """Let what the block prints begin at the start of a line."""
    with contextlib.ExitStack() as stack:
        # A closed stream, or a bar that another thread is closing, must not cost the message.
        with contextlib.suppress(Exception):
            if progress_bar_owners:
                print(file=sys.stderr)
            if tqdm := sys.modules.get("tqdm"):
                # Creating tqdm's lock would fix the start method of multiprocessing.
                stack.enter_context(tqdm.tqdm.external_write_mode(sys.stderr, nolock=True))
        yield


class Warnings:
    """Logs each distinct warning once."""

    def __init__(self) -> None:
        self._given: set[object] = set()

    def clear(self) -> None:
        """Forget which warnings were given."""
        self._given.clear()

    def has_given(self, message: str) -> bool:
        """Return whether this warning has been given by a call of `once` without `about`."""
        return (message, None) in self._given

    def once(self, message: str, *details: object, about: object = None) -> None:
        """Warn once for each pair of `message` and `about`, whatever the `details` are."""
        if (message, about) not in self._given:
            self._given.add((message, about))
            log.warning(message, *details)


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on, or could not encode."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def not_an_optimizer(value: object) -> CannotFollow:
    """Return the error for a value that is no supported optimizer, with advice that fits it."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    if packages & {"keras", "tf_keras"}:
        advice = (
            "For Keras, give fit a lrlog.integrations.keras.LearningRateLoggingCallback. In a "
            "loop of your own, call lrlog.Recorder().record(step, rate) before each update."
        )
    elif packages & {"optax", "flax"}:
        advice = "For optax, use lrlog.integrations.optax.StateRecorder."
    else:
        advice = "In Keras, use LearningRateLoggingCallback, and in any other loop lrlog.Recorder."
    return CannotFollow(
        "lrlog expected a torch optimizer or one of lrlog.optimizers, but got "
        f"{type(value).__name__}. {advice}"
    )


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `name` most resembles, whatever its case."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    lowercase = name[:_MAX_NAME_LENGTH].lower()
    matches = difflib.get_close_matches(lowercase, by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that helps with an unknown name, to follow the one that reports it."""
    known = sorted(known)
    if match := nearest(name, known):
        return f"Did you mean {match!r}?"
    if not known:
        return "There are none to choose from."
    return f"Use one of: {', '.join(known[:_MAX_NAMES_LISTED])}."


def suggesting(function: _Function) -> _Function:
    """Make a misspelt keyword name the option that was meant, as Python does only from 3.13."""

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        known = inspect.signature(function).parameters.keys() - {"self"}
        if unknown := sorted(keywords.keys() - known):
            raise TypeError(f"There is no option {unknown[0]!r}. {suggest(unknown[0], known)}")
        return function(*arguments, **keywords)

    return cast(_Function, checked)
