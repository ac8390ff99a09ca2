"""How points are laid out in a W&B run."""

import re

from lrlog.common.tags import tracker_key

SCHEME = "wandb:"  # of an address
AXIS = "lrlog/step"
CURVE = "lrlog/curve/"  # the charts that hold a shared run's whole curve
COPY = "lrlog/copy"  # in a row that only repeats a point of those charts
OVERVIEW = "lrlog/overview/"  # the live chart of the whole curve, and of the plan
PLAN = "plan/"  # before a planned series' tag there
SERIES = "lrlog/tag/"  # summary entries that map a key to its tag, for `read`
SETTINGS = "lrlog/settings/"  # summary entries
FINDING = "lrlog/finding/"  # summary entries
SCHEDULE = "lrlog_schedule"  # in the config
COLUMNS = ["step", "tag", "value", "wall_time", "epoch"]

# W&B takes `.` for nesting and `*` for a pattern, and keeps a leading `_` for itself.
_RESERVED = r"(?<=^lrlog)/(?=(step|copy|curve|overview|tag|settings|finding)(/|$))"
_FORBIDDEN = re.compile(rf"[^A-Za-z0-9_\-/]|^_(?!$)|{_RESERVED}")


def key_of(tag: str) -> str:
    key = tracker_key(tag, _FORBIDDEN)
    return f"lr{key}" if key.startswith("_") else key


def axis_of(key: str) -> str:
    """In a shared row each series needs its own axis, as their newest steps may differ."""
    return f"{AXIS}/{key}"
