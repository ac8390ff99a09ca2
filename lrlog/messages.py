"""Helpers for the warnings and errors that users read."""

import difflib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

log = logging.getLogger("lrlog")

_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s]+(?=@)|(?:(?<=password=)|(?<=token=)|(?<=secret=)|(?<=key=))[^&\s]+",
    re.IGNORECASE,
)


class Unknown(Exception):
    """Says why the value of a series cannot be known."""


SCALED_BY_PARAMETER = (
    "this Adafactor scales its rate by each parameter's size, so no one number was applied; "
    "to log a number of your choice, pass rate_reader="
)


class Warnings:
    """Logs each distinct warning once."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def once(self, message: str, *details: object) -> None:
        """Warn, unless `message` was given before, whatever its `details` were then."""
        if message not in self._given:
            self._given.add(message)
            log.warning(message, *details)


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `name` most resembles, whatever its case."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:100].lower(), by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error about an unknown name."""
    known = sorted(known)
    if match := nearest(name, known):
        return f"did you mean {match!r}?"
    return f"expected one of: {', '.join(known[:30])}" if known else "there are none"


def redact(text: str) -> str:
    """Hide the credentials in any URL within `text`."""
    return _CREDENTIALS.sub("***", text)


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this part of lrlog needs the package {error.name!r}; install lrlog with its "
            f'[{extra}] extra, for example: pip install ".[{extra}]" in its checkout',
            name=error.name,
        ) from error
