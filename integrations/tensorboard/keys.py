"""The keys under which TensorBoard shows lrlog's series.

A script's or trainer's writer uses `lrlog.sinks.keys.SharedKeys`. This module has the other rules.
"""

from typing import Protocol

from lrlog.analysis.settings import Settings
from lrlog.common.tags import SHARED_PREFIX
from lrlog.integrations.tensorboard.folders import SUFFIX, folder_at
from lrlog.integrations.tensorboard.reading import TensorBoardRun
from lrlog.sinks.keys import SharedKeys


class Keys(Protocol):
    """A rule that gives each tag its key."""

    def add_logger(self, tag: str, key_prefix: str) -> None:
        """Note the `tag` and the `key_prefix` of a logger whose points will follow."""

    def key_of(self, tag: str) -> str:
        """Return the key of the series `tag`."""


class PlainKeys:
    """The rule for a `TensorBoardSink`'s own file, where each key is the tag itself."""

    def add_logger(self, tag: str, key_prefix: str) -> None:
        """Do nothing, since no logger's prefix applies here."""

    def key_of(self, tag: str) -> str:
        """Return the tag."""
        return tag


class ContinuedKeys:
    """The rule for `lrlog sync`, which adds to a run that may be a trainer's.

    In a folder with only lrlog's files, each key is the tag. Any other folder is shared with a
    script. There, a series keeps the key that it has, and a new series follows `SharedKeys`. If the
    script has written to that key too, the series gets the prefix `lrlog/` instead.
    """

    def __init__(self, run: TensorBoardRun) -> None:
        names = folder_at(run.log_dir).file_sizes()
        self._is_shared = any(not name.endswith(SUFFIX) for name in names)
        self._lrlog_keys: dict[str, str] = {}
        self._users_keys: set[str] = set()
        self._shared_keys = SharedKeys()
        if not self._is_shared:
            return
        for point, tag in run.scalars():
            if tag is None:
                self._users_keys.add(point.tag)
            else:
                self._lrlog_keys[tag] = point.tag
        for settings in map(Settings.from_dict, run.read_settings()):
            if settings.tag:
                self.add_logger(settings.tag, settings.key_prefix)

    def add_logger(self, tag: str, key_prefix: str) -> None:
        """Note a logger, for those of its series that are new to the run."""
        self._shared_keys.add_logger(tag, key_prefix)

    def key_of(self, tag: str) -> str:
        """Return the key that continues the series, and hides none of the user's."""
        if not self._is_shared:
            return tag
        key = self._lrlog_keys.get(tag) or self._shared_keys.key_of(tag)
        return SHARED_PREFIX + tag if key in self._users_keys else key
