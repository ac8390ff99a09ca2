"""The series of one optimizer, and their tags."""

from collections.abc import Mapping
from typing import NamedTuple

from lrlog.common.tags import extra_prefix

RATE = "rate"
LAYER_RATES = "layer_rates"


class Series(NamedTuple):
    """One curve of an optimizer, as a probe names it.

    Attributes:
        kind: `RATE`, or the name of an extra, such as "momentum".
        group: What tells the param group from the optimizer's others, such as "" or "/head".
    """

    kind: str = RATE
    group: str = ""


# What one update used. An exception is the reason why a value cannot be known.
Values = Mapping[Series, float | Exception]


class SeriesTags(dict[Series, str]):
    """Gives each series of one optimizer its tag, as in `tags[Series("momentum", "/head")]`.

    Args:
        logger_tag: The logger's `tag` option.
        suffix: What tells this optimizer from the logger's others, such as "" or "/generator".
    """

    def __init__(self, logger_tag: str, suffix: str) -> None:
        super().__init__()
        self._logger_tag = logger_tag
        self._suffix = suffix

    def __missing__(self, series: Series) -> str:
        is_rate = series.kind == RATE
        prefix = self._logger_tag if is_rate else extra_prefix(self._logger_tag, series.kind)
        self[series] = prefix + self._suffix + series.group
        return self[series]
