"""Decides which series a torch optimizer has, and reads their values from its param groups."""

from typing import Any, NamedTuple

import torch

from lrlog.common.arguments import as_rate
from lrlog.common.messages import Unknown
from lrlog.common.tags import group_suffix
from lrlog.integrations.torch.lars import LARS
from lrlog.integrations.torch.rates import Group, RateSource, Reader, plain_rate, rate_source_of
from lrlog.options import Options
from lrlog.recording.extras import no_layer_rates, read_extra
from lrlog.recording.series import LAYER_RATES, RATE, Series

# As `Values`, but a number may still be a tensor.
RawValues = dict[Series, Any]


class _Column(NamedTuple):
    """One series, and how to read it from its group."""

    series: Series
    group_index: int
    read: Reader


class GroupReader:
    """Reads the rate and the extras of each of an optimizer's param groups.

    Attributes:
        is_before_update: Whether `read` must be called before the update, and not after.
        reads_plain_rate: Whether the rate is the group's own "lr".
        has_layer_rates: Whether the user asked for those.
        rate_series: For each group, its rate's series. A group without parameters has none.
        duplicates: The indices of groups that are left out, as an earlier one has their name.
    """

    def __init__(self, optimizer: torch.optim.Optimizer, options: Options) -> None:
        source = (
            RateSource(options.rate_reader) if options.rate_reader else rate_source_of(optimizer)
        )
        self.is_before_update = source.is_before_update
        self.reads_plain_rate = source.read is plain_rate
        self.has_layer_rates = LAYER_RATES in options.extras
        if self.has_layer_rates and not isinstance(optimizer, LARS):
            raise no_layer_rates("torch")
        self._readers = {RATE: source.read}
        for extra in options.extras:
            if extra != LAYER_RATES:
                self._readers[extra] = _reader_of_extra(extra)

        self.rate_series: list[Series | None] = []
        self.duplicates: list[int] = []
        self._columns: list[_Column] = []
        self._empty_groups: list[int] = []
        self.name_groups(optimizer.param_groups)

    def name_groups(self, groups: list[Group]) -> None:
        """Work out the series of these groups."""
        # ZeRO 3 empties all the groups between updates.
        are_all_empty = not any(group["params"] for group in groups)
        self.rate_series = []
        self.duplicates = []
        self._columns = []
        self._empty_groups = []
        for index, group in enumerate(groups):
            series = Series(RATE, group_suffix(index, group.get("name")))
            if not group["params"] and not are_all_empty:
                self._empty_groups.append(index)
                self.rate_series.append(None)
            elif series in self.rate_series:
                self.duplicates.append(index)
                self.rate_series.append(None)
            else:
                self.rate_series.append(series)
                for kind, read in self._readers.items():
                    self._columns.append(_Column(Series(kind, series.group), index, read))

    def are_named(self, groups: list[Group]) -> bool:
        """Return whether no group has been added, removed or filled since `name_groups`."""
        if len(groups) != len(self.rate_series):
            return False
        return not (self._empty_groups and any(groups[i]["params"] for i in self._empty_groups))

    def read(self, optimizer: torch.optim.Optimizer, groups: list[Group]) -> RawValues:
        """Return each series' value, or the reason why it cannot be known."""
        values: RawValues = {}
        for series, index, read in self._columns:
            try:
                value = read(optimizer, groups[index])
                values[series] = value if type(value) is float else _as_scalar(value)
            except Exception as error:  # Whatever a user's reader does, training goes on.
                values[series] = error.with_traceback(None)
        return values


def _reader_of_extra(name: str) -> Reader:
    return lambda optimizer, group: read_extra(name, group.get)


def _as_scalar(value: Any) -> float | torch.Tensor:
    """Return a float, or a tensor of one element, which may still be on a device."""
    if value is None:
        raise Unknown("the optimizer does not show its rate. To read it, pass rate_reader=")
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        return value
    try:
        return as_rate(value)
    except TypeError:
        raise Unknown(
            f"its value, a {type(value).__name__}, is not one number. To log a number of your "
            "choice, pass rate_reader="
        ) from None
