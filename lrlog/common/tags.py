"""The names of series."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence

DEFAULT_TAG = "learning_rate"
SHARED_PREFIX = "lrlog/"  # Before lrlog's keys, in a place that the script logs to as well.
EXTRAS = ("momentum", "weight_decay", "layer_rates")
_MAX_KEY_BYTES = 200  # MLflow allows 250 characters, and its file store makes a file of a key

_RATE_WORD = re.compile(r"(?i:(?<![a-z])(lrs?|learning[ _-]?rates?)(?![a-z]))|(?<=[a-z])L[Rr]\b")
_SETTINGS = "decay|gamma|factor|scale|mult|multiplier|warmup|patience|ratio|drop"
_METRICS = "loss|acc|accuracy|auc|psnr"
_OTHER_NUMBER = re.compile(
    rf"(?i)(-momentum|-weight_decay|__min|__max|__step)$|^(?!.*/)({_METRICS})[ _]lr"
    rf"|(lr|rate)[ _]({_SETTINGS}|{_METRICS})(?![a-z])"
)


def has_rate_word(text: str) -> bool:
    return bool(_RATE_WORD.search(text))


def names_a_rate(name: str) -> bool:
    """Whether another tool's name is that of a rate: `train/lr`, but not `lr-SGD-momentum`."""
    return has_rate_word(name) and not _OTHER_NUMBER.search(name)


def group_suffix(index: int, name: object) -> str:
    """What follows the prefix in a group's tags. It depends on that group alone."""
    if name is not None and name != "":
        return f"/{name}"
    return f"/group{index}" if index else ""


def extra_prefix(prefix: str, extra: str) -> str:
    """The prefix of `momentum` and the like: distinct wherever the rate's prefix is."""
    return extra if prefix == DEFAULT_TAG else f"{prefix}/{extra}"


def is_rate(tag: str) -> bool:
    """Whether it is a group's rate, and no extra. Under the default prefix, all is a rate."""
    parts = tag.split("/")
    return parts[0] == DEFAULT_TAG or not any(part in EXTRAS for part in parts)


def belongs_to(prefix: str, tag: str) -> bool:
    """Whether a logger with `tag=prefix` may have made `tag`."""
    prefixes = (prefix, *(extra_prefix(prefix, extra) for extra in EXTRAS))
    return any(tag == one or tag.startswith(one + "/") for one in prefixes)


def optimizer_suffixes(names: Sequence[str]) -> list[str]:
    """What tells several optimizers' tags apart: their names, numbered where they repeat."""
    return [f"/{name}-{i}" if names.count(name) > 1 else f"/{name}" for i, name in enumerate(names)]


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
