"""The names of series."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

DEFAULT_STEM = "learning_rate"
_MAX_KEY_BYTES = 200  # MLflow allows 250 characters, and its file store makes a file of a key


def group_suffix(index: int, name: object) -> str:
    """What follows the stem in a group's tags. It depends on that group alone."""
    if name is not None and name != "":
        return f"/{name}"
    return f"/group{index}" if index else ""


def extra_stem(stem: str, extra: str) -> str:
    """The stem of `momentum` and the like: distinct wherever the rate's stem is."""
    return extra if stem == DEFAULT_STEM else f"{stem}/{extra}"


def check_distinct(tags: Iterable[str]) -> None:
    for tag, count in Counter(tags).items():
        if count > 1:
            raise ValueError(f'{count} series share the tag {tag!r}; give each its own "name"')


def tracker_key(tag: str, forbidden: re.Pattern[str]) -> str:
    """`tag` if a tracker accepts it, or else a likeness that a digest keeps distinct."""
    encoded = tag.encode(errors="replace")
    if not forbidden.search(tag) and len(encoded) <= _MAX_KEY_BYTES:
        return tag
    likeness = forbidden.sub("_", encoded[: _MAX_KEY_BYTES - 9].decode(errors="ignore"))
    return f"{likeness}-{digest(tag)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]
