"""How points are laid out in an MLflow run."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from lrlog.common.tags import digest, tracker_key

# Run tags. The first two hold [metric key, tag], for `read`.
SERIES, PLAN, SETTINGS, SCHEDULE = (
    "lrlog.series.",
    "lrlog.plan.",
    "lrlog.settings.",
    "lrlog.schedule",
)
FINDING = "lrlog.finding."
STARTED = "lrlog.started"  # on a run that lrlog has to end
PLAN_PREFIX = "plan/"

# Characters that MLflow refuses on some system, and whatever makes a key an untidy path.
_FORBIDDEN = re.compile(r"[^\w\-. /]|^[/.]|/$|/(?=[/.])")
# A file store cannot hold both `a` and `a/b`.
_FORBIDDEN_IN_FILES = re.compile(r"[^\w\-. ]|^\.")


def key_of(name: str, is_in_files: bool) -> str:
    return tracker_key(name, _FORBIDDEN_IN_FILES if is_in_files else _FORBIDDEN)


def is_nested(key: str, others: Iterable[str]) -> bool:
    """Whether, as a path, it would lie within one of `others`, or one of them within it."""
    return any(key.startswith(f"{other}/") or other.startswith(f"{key}/") for other in others)


def flat_key_of(name: str) -> str:
    """One that is nested with no other."""
    return key_of(name, is_in_files=True) if "/" in name else f"{key_of(name, True)}-{digest(name)}"


def index_of(kind: str, keys: Mapping[str, str]) -> dict[str, str]:
    """The run tags that lead back from these metric keys, given by tag."""
    return {kind + digest(key): json.dumps([key, tag]) for tag, key in keys.items()}


def stored(kind: str, run: Any) -> list[Any]:
    return [json.loads(value) for name, value in run.data.tags.items() if name.startswith(kind)]
