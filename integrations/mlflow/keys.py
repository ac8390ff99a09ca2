"""Chooses a metric key that the store accepts for each series."""

import re
from collections.abc import Callable, Iterable, Iterator

from lrlog.common.tags import SHARED_PREFIX, digest, tracker_key

# The characters that MLflow refuses on some system, and whatever makes a key an untidy path.
_FORBIDDEN = re.compile(r"[^\w\-. /]|^[/.]|/$|/(?=[/.])")
_FORBIDDEN_IN_FILE_NAME = re.compile(r"[^\w\-. ]|^\.")


class KeyChooser:
    """Turns names into the metric keys of one run.

    A file store keeps each metric in a file whose path is the key. It therefore cannot hold
    nested keys, such as `learning_rate` and `learning_rate/head`.

    Args:
        existing_keys: The keys that the run has already.
        is_file_store: Whether the store is known to be a file store.
        can_nest_keys: Asks the store whether it accepts nested keys, which may take requests.
    """

    def __init__(
        self, existing_keys: Iterable[str], is_file_store: bool, can_nest_keys: Callable[[], bool]
    ) -> None:
        self._is_file_store = is_file_store
        self._can_nest_keys = can_nest_keys
        self._keys: set[str] = set()
        self._folders: set[str] = set()
        for key in existing_keys:
            self.add(key)

    def key_for(self, name: str) -> str:
        """Return `name` if the store accepts it, or else a similar key that ends in a digest."""
        key = _file_store_key(name) if self._is_file_store else tracker_key(name, _FORBIDDEN)
        if self._is_nested(key) and not self._can_nest_keys():
            return _flat_key(name)
        return key

    def add(self, key: str) -> None:
        """Note that the run has this key from now on."""
        self._keys.add(key)
        self._folders.update(_folders_of(key))

    def _is_nested(self, key: str) -> bool:
        """Return whether `key`, as a path, contains another key or lies within one."""
        return key in self._folders or not self._keys.isdisjoint(_folders_of(key))


def _folders_of(key: str) -> Iterator[str]:
    """Yield `a` and `a/b` for the key `a/b/c`."""
    return (key[: slash.start()] for slash in re.finditer("/", key))


def _file_store_key(name: str) -> str:
    """Return a key in which only the prefix `lrlog/` is a folder."""
    prefix = SHARED_PREFIX if name.startswith(SHARED_PREFIX) else ""
    return prefix + tracker_key(name.removeprefix(prefix), _FORBIDDEN_IN_FILE_NAME)


def _flat_key(name: str) -> str:
    """Return a key that is nested with no other."""
    key = tracker_key(name, _FORBIDDEN_IN_FILE_NAME)
    # Replacing a slash has added a digest. A name without a slash clashes with a folder of the same
    # name, as `a` does with `a/b`, so it needs a digest too.
    return key if "/" in name else f"{key}-{digest(name)}"
