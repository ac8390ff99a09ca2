"""The keys of lrlog's series in a place that it shares with the user's script.

lrlog cannot see which keys a script will log, and many log `learning_rate`. So in a shared place
its own keys begin with `lrlog/`, unless the user has chosen the name with `tag=`.
"""

from lrlog.common.tags import SHARED_PREFIX, belongs_to


class SharedKeys:
    """Gives each tag its key, for all the loggers that write to one sink."""

    def __init__(self) -> None:
        self._key_prefixes: dict[str, str] = {}

    def add_logger(self, tag: str, key_prefix: str) -> None:
        """Note a logger's `tag` and `key_prefix`, which its `Run` and its settings both have."""
        self._key_prefixes = self._key_prefixes | {tag: key_prefix}

    def key_of(self, tag: str) -> str:
        """Return the key of the series `tag`, before the tracker's own rules for names apply."""
        owners = [logger_tag for logger_tag in self._key_prefixes if belongs_to(logger_tag, tag)]
        if not owners:
            return SHARED_PREFIX + tag
        return self._key_prefixes[max(owners, key=len)] + tag
