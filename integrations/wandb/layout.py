"""The keys under which lrlog stores things in a W&B run. Stored runs depend on all of them."""

import re

from lrlog.common.tags import tracker_key

SCHEME = "wandb:"  # What an address of a W&B run begins with.

# Keys in the run's rows.
AXIS = "lrlog/step"  # The step of the points in a row.
COPY = "lrlog/copy"  # Marks a row that only repeats points of the curve's charts.
CURVE = "lrlog/curve/"  # The prefix of the charts that hold every point.
OVERVIEW = "lrlog/overview/"  # The prefix of the live chart of the thinned curve and the plan.

# Prefixes of entries in the run's summary.
SERIES = "lrlog/tag/"  # Followed by a series' key. The entry holds the series' tag.
SETTINGS = "lrlog/settings/"
FINDING = "lrlog/finding/"

SCHEDULE = "lrlog_schedule"  # The key in the run's config.

COLUMNS = ["step", "tag", "value", "wall_time", "epoch"]  # Of a chart's table, as in a `Point`.
TABLE_SUFFIX = "_table"  # W&B stores a chart's table under the chart's key and this.
PLAN = "plan/"  # What the tag of a planned series begins with in the overview.

_RESERVED_NAMES = "|".join(
    key.split("/")[1] for key in (AXIS, COPY, CURVE, OVERVIEW, SERIES, SETTINGS, FINDING)
)
_FORBIDDEN = re.compile(
    r"[^A-Za-z0-9_\-/]"  # W&B takes "." for nesting, and "*" for a pattern.
    r"|^_(?!$)"  # It keeps keys with a leading "_" for itself.
    rf"|(?<=^lrlog)/(?=({_RESERVED_NAMES})(/|$))"  # The key would be among those above.
)


def safe_key(name: str) -> str:
    """Return `name`, cleaned and with a digest added if it has a special meaning as a key."""
    key = tracker_key(name, _FORBIDDEN)
    # Cleaning replaces characters with "_", so the key may still begin with one.
    return f"lr{key}" if key.startswith("_") else key


def axis_of(key: str) -> str:
    """Return the key that holds a series' step in a row of the user's.

    Each series has a separate axis there, because their newest points may have different steps.
    """
    return f"{AXIS}/{key}"
