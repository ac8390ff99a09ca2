"""Asks about other packages without importing them, and names the extra that installs one."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def loaded(modules: str, name: str) -> tuple[Any, ...]:
    """Return the class `name` from each of these modules that is imported already.

    Use it with `isinstance`. A program that has not imported a module holds no instance of its
    classes, so there is no need to pay for the import.

    Args:
        modules: The names of the modules, separated by spaces.
        name: The name of the class.
    """
    found = (getattr(sys.modules.get(module), name, None) for module in modules.split())
    return tuple(cls for cls in found if isinstance(cls, type))


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This part of lrlog needs the package {error.name!r}. Install lrlog with its "
            f'[{extra}] extra, for example with pip install ".[{extra}]" in its checkout.',
            name=error.name,
        ) from error


def require(module: str, extra: str | None = None) -> Any:
    """Import a module that comes with `extra`, which by default has the module's name."""
    with needs_extra(extra or module):
        return importlib.import_module(module)
