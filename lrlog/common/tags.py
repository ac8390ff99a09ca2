"""The names of series: lrlog's own tags, and telling a rate by its name in another tool's log."""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

DEFAULT_TAG = "learning_rate"
SHARED_PREFIX = "lrlog/"  # It precedes lrlog's keys in a place that the script logs to as well.
EXTRAS = ("momentum", "weight_decay", "layer_rates")

_MAX_KEY_BYTES = 200  # MLflow allows 250 characters, and its file store makes a file of a key.
_DIGEST_LENGTH = 8
_CACHED_TAGS = 4096  # The functions that run at each update remember their result for this many.

# "lr" or "learning rate" as a word of its own, or at the end of a name in camel case.
_RATE_WORD = re.compile(r"(?i:(?<![a-z])(lrs?|learning[ _-]?rates?)(?![a-z]))|(?<=[a-z])L[Rr]\b")

# Names that have such a word and yet are no rate: Lightning's `lr-SGD-momentum`, the columns that
# W&B adds to an export, a metric of one rate in a sweep, and a setting such as `lr_decay`.
_SETTINGS = "decay|gamma|factor|scale|mult|multiplier|warmup|patience|ratio|drop"
_METRICS = "loss|acc|accuracy|auc|psnr"
_OTHER_NUMBER = re.compile(
    rf"(?i)(-momentum|-weight_decay|__min|__max|__step)$|^(?!.*/)({_METRICS})[ _]lr"
    rf"|(lr|rate)[ _]({_SETTINGS}|{_METRICS})(?![a-z])"
)


def has_rate_word(text: str) -> bool:
    """Return whether the text has "lr" or "learning rate" in it, as a word."""
    return bool(_RATE_WORD.search(text))


def names_a_rate(name: str) -> bool:
    """Return whether another tool's name is a rate's: `train/lr`, but not `lr-SGD-momentum`."""
    return has_rate_word(name) and not _OTHER_NUMBER.search(name)


def group_suffix(index: int, name: object) -> str:
    """Return the end of a param group's tags, which depends on that group alone."""
    if name is not None and name != "":
        return f"/{name}"
    return f"/group{index}" if index else ""


def optimizer_suffixes(names: Sequence[str]) -> list[str]:
    """Return what tells optimizers' tags apart: their names, numbered where those repeat."""
    return [
        f"/{name}-{index}" if names.count(name) > 1 else f"/{name}"
        for index, name in enumerate(names)
    ]


def extra_prefix(prefix: str, extra: str) -> str:
    """Return what the tags of an extra begin with, where the rates' tags begin with `prefix`."""
    return extra if prefix == DEFAULT_TAG else f"{prefix}/{extra}"


@functools.lru_cache(maxsize=_CACHED_TAGS)
def is_rate(tag: str) -> bool:
    """Return whether a tag is a group's rate, and no extra."""
    parts = tag.split("/")
    # By default an extra's tag is "momentum", so "learning_rate/momentum" is a group's rate.
    return parts[0] == DEFAULT_TAG or not any(part in EXTRAS for part in parts)


def belongs_to(prefix: str, tag: str) -> bool:
    """Return whether a logger with `tag=prefix` may have made this tag."""
    prefixes = (prefix, *(extra_prefix(prefix, extra) for extra in EXTRAS))
    return any(tag == start or tag.startswith(f"{start}/") for start in prefixes)


def check_distinct(tags: Iterable[str]) -> None:
    """Raise `ValueError` if two series have the same tag."""
    for tag, count in Counter(tags).items():
        if count > 1:
            raise ValueError(f'{count} series share the tag {tag!r}. Give each its own "name".')


@functools.lru_cache(maxsize=_CACHED_TAGS)
def storable(tag: str) -> str:
    """Return the tag with any lone surrogate escaped, because no tracker takes one."""
    return tag.encode(errors="backslashreplace").decode()


def tracker_key(tag: str, forbidden: re.Pattern[str]) -> str:
    """Return the tag if a tracker accepts it, or else a cleaned form that ends in a digest."""
    encoded = tag.encode(errors="replace")
    if not forbidden.search(tag) and len(encoded) <= _MAX_KEY_BYTES:
        return tag
    shortened = encoded[: _MAX_KEY_BYTES - _DIGEST_LENGTH - 1].decode(errors="ignore")
    return f"{forbidden.sub('_', shortened)}-{digest(tag)}"


def digest(text: str) -> str:
    """Return a short fingerprint of the text, which is the same in every process."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
