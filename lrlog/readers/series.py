"""Finds the rows of a log that make a curve together.

The rows that have a rate are grouped by their wording. The largest group whose counters move is
the main curve. Each other group is compared with it, and is a part of the same curve, a curve of
its own, or a remark such as a banner, an evaluation or a closing summary.
"""

import enum
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrlog.analysis.curves import Floats, Ints
from lrlog.readers.columns import Columns, Rates
from lrlog.readers.launches import is_printed_at_launches
from lrlog.readers.names import counter_named, names_a_setting
from lrlog.readers.rows import Wording

_EVALUATION = re.compile(r"(?i)(val|valid|validat[a-z]+|test|testing|eval[a-z]*)(_.*)?")
_SUMMARY = re.compile(r"(?i)(best|final|summary|config)(_.*)?")

_MAX_LEADS_OF_BANNERS = 10  # Banners and summaries mention a rate in fewer ways than this.
_MIN_SETTINGS_OF_DUMP = 3  # A line of progress may repeat the seed, or the number of epochs.

# Two lines about the same update may round its rate differently, or be one update apart.
_RATE_TOLERANCE = 0.05
# Around a peak, a true value does not lie between its neighbours, so some may disagree.
_MIN_AGREEING_SHARE = 0.8


@dataclass(frozen=True)
class Group:
    """The rows of one rate that have the same lead and the same counters.

    Attributes:
        rates: The rows and their values.
        wording: The commonest wording among them.
        counters_move: Whether any counter changes from row to row.
        is_of_launches: Whether the script prints such a line only when it is launched.
    """

    rates: Rates
    wording: Wording
    counters_move: bool
    is_of_launches: bool

    @property
    def is_remark(self) -> bool:
        """Whether its words say that it reports an evaluation or a summary."""
        lead = self.wording.lead
        if any(word.lower().startswith("train") for word in lead):  # As in "train loss, val loss".
            return False
        return any(_EVALUATION.fullmatch(word) or _SUMMARY.fullmatch(word) for word in lead)

    @property
    def may_be_curve(self) -> bool:
        """Whether it could be a curve if the log had nothing else."""
        if not self.wording.is_console_text:
            return True
        if self.is_of_launches:
            return False
        # A script that was launched several times may have had another `steps` each time.
        is_configuration = sum(map(names_a_setting, self.wording.fields)) >= _MIN_SETTINGS_OF_DUMP
        return not is_configuration and (self.counters_move or self.reports_loss)

    @property
    def reports_loss(self) -> bool:
        """Whether its lines show progress without a counter, by having a loss beside the rate."""
        has_setting = any(map(names_a_setting, self.wording.fields))
        is_summary = any(map(_SUMMARY.fullmatch, self.wording.words))
        return len(self.rates) > 1 and self.wording.has_loss and not (has_setting or is_summary)

    def interleaves_with(self, other: "Group") -> bool:
        """Return whether each of the two groups begins before the other ends."""
        rows = self.rates.rows
        other_rows = other.rates.rows
        return bool(rows[0] < other_rows[-1] and other_rows[0] < rows[-1])


class Relation(enum.Enum):
    """What a group of rows is to the main curve."""

    SAME_CURVE = enum.auto()
    OTHER_CURVE = enum.auto()
    REMARK = enum.auto()
    UNCLEAR = enum.auto()  # It looks like a curve, but has no place on the main curve's axis.


class Grouper:
    """Splits the rates of one log by the labels and the wordings of their rows."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._counters = list(columns.counters.values())
        self._wordings = list(columns.wordings)
        self._wording_ids = np.asarray(columns.wording_ids)
        self._labels = list(columns.labels)
        self._label_ids = np.asarray(columns.label_ids)
        # A spreadsheet's totals take one row. With more rows, "sum" is the name of a run.
        has_one_row = np.bincount(self._label_ids, minlength=len(self._labels)) == 1
        self._is_aggregate = has_one_row & [_names_an_aggregate(label) for label in self._labels]

    def wording_of(self, row: int) -> Wording:
        """Return the wording of a row."""
        return self._wordings[int(self._wording_ids[row])]

    def split_by_label(self, rates: Rates) -> dict[str, Rates]:
        """Split rates by fields such as `run`, and name each part. A single part has no name."""
        rates = rates.where(~self._is_aggregate[self._label_ids[rates.rows]])
        parts = rates.split_by(self._label_ids[rates.rows])
        labelled = [label_id for label_id in parts if self._labels[label_id]]
        if len(labelled) < 2:
            return {"": rates}
        if len(parts) == len(rates):
            # With a new label on every row, the rows are the results of a sweep, unless a counter
            # shows that they are the progress of one run.
            rises = (np.diff(column.at(rates.rows)) > 0 for column in self._counters)
            return {"": rates} if any(rising.all() for rising in rises) else {}

        labels = [self._labels[label_id] for label_id in parts]
        shared = set.intersection(*(set(self._labels[label_id]) for label_id in labelled))
        names = [_label_name([pair for pair in label if pair not in shared]) for label in labels]
        return dict(zip(_made_distinct(names), parts.values(), strict=True))

    def groups(self, rates: Rates) -> list[Group]:
        """Group rates by the lead and the counters of their rows."""
        parts = rates.split_by(self._wording_ids[rates.rows])
        by_wording = [self._group(part, self._wordings[index]) for index, part in parts.items()]
        leads = {group.wording.lead for group in by_wording}
        # Lines that each name a file or quote a sample are alike only in their fields.
        has_free_text = len(leads) > max(_MAX_LEADS_OF_BANNERS, len(rates) / 2)

        alike = defaultdict(list)
        for group in by_wording:
            fields = group.wording.fields
            counters = frozenset(filter(counter_named, fields))
            form = ((), fields) if has_free_text else (group.wording.lead, counters)
            alike[form].append(group)
        return [group for similar in alike.values() for group in self._merge_variants(similar)]

    def _merge_variants(self, groups: list[Group]) -> list[Group]:
        """Merge the usual lines of one lead with those that have more or fewer fields."""
        usual = max(groups, key=lambda group: (group.counters_move, len(group.rates)))
        variants = []
        others = []
        for group in groups:
            if _is_variant(group, usual):
                variants.append(group.rates)
            else:
                others.append(group)
        return [self._group(Rates.merged(variants), usual.wording), *others]

    def _group(self, rates: Rates, wording: Wording) -> Group:
        counters_move = False
        if len(rates) > 1:
            counters_move = any(_changes(column.at(rates.rows)) for column in self._counters)
        is_of_launches = is_printed_at_launches(self._columns, rates, wording)
        return Group(rates, wording, counters_move, is_of_launches)


def main_group(groups: Sequence[Group]) -> Group | None:
    """Return the group that is the log's curve, or None if no group can be a curve."""
    curves = [group for group in groups if group.may_be_curve]
    if not curves:
        return None
    largest = max(curves, key=prominence)
    if largest.is_remark:
        # Some scripts print the rate only when they evaluate, so a remark may have to serve.
        frequent = [group for group in curves if len(group.rates) >= len(largest.rates) / 2]
        training = [
            group for group in frequent if group.interleaves_with(largest) and not group.is_remark
        ]
        return max(training, key=prominence, default=largest)
    return largest


def prominence(group: Group) -> tuple[bool, int, int]:
    """Return a key by which the group that is most likely to be the curve sorts last."""
    return group.counters_move, len(group.rates), len(group.wording.fields)


class MainCurve:
    """The main group of a rate on the log's axis, with which the other groups are compared."""

    def __init__(self, group: Group, steps_by_row: Floats) -> None:
        self._group = group
        self._steps_by_row = steps_by_row
        self._rates = self._with_steps(group.rates)
        self._steps = steps_by_row[self._rates.rows]

    def relation_of(self, other: Group) -> Relation:
        """Decide what another group of the same rate is to this curve.

        Lines between this curve's lines are its points with more to say, remarks, or another
        optimizer's curve. Lines before or after all of them are remarks or another stage.
        """
        rates = self._with_steps(other.rates)
        is_interleaved = other.interleaves_with(self._group)
        if not len(rates) or not len(self._rates):
            shows_progress = other.counters_move or other.reports_loss
            is_other_training = shows_progress and not (is_interleaved or other.is_remark)
            return Relation.UNCLEAR if is_other_training else Relation.REMARK
        if is_interleaved and self._fills_gaps(other, rates):
            return Relation.SAME_CURVE
        if self._is_first_line(other, rates):
            return Relation.SAME_CURVE if self._leads_into_curve(rates) else Relation.UNCLEAR
        is_remark = other.is_remark and not self._group.is_remark
        if is_remark or not other.may_be_curve:
            return Relation.REMARK
        if is_interleaved:
            return self._relation_of_interleaved(other, rates)
        return Relation.SAME_CURVE if self._is_other_stage(other, rates) else Relation.UNCLEAR

    def _fills_gaps(self, other: Group, rates: Rates) -> bool:
        """Return whether `other` holds the steps that a script printed with more to say."""
        usual = self._group.wording
        wording = other.wording
        begins_alike = usual.words[:1] == wording.words[:1]
        reads_alike = usual.lead == wording.lead or usual.fields <= wording.fields
        if not (usual.is_console_text and begins_alike and reads_alike):
            return False
        inner, following = self._inner_rows(rates)
        steps = self._steps_by_row[inner.rows]
        in_gaps = (self._steps[following - 1] < steps) & (steps < self._steps[following])
        return bool(len(inner) and in_gaps.all() and self._agrees(rates))

    def _is_first_line(self, other: Group, rates: Rates) -> bool:
        """Return whether `other` is the line before this curve's, with some text in front of it.

        A prompt or a message without a line ending is often glued to the first line of training.
        """
        if len(rates) > 1 or len(self._rates) < 2 or other.is_remark:
            return False
        usual = self._group.wording
        ends_alike = other.wording.words[-len(usual.words) :] == usual.words
        reads_alike = usual.has_loss and ends_alike and other.wording.fields == usual.fields
        row = rates.rows[0]
        first_step, second_step = self._steps[:2]
        is_one_interval_before = self._steps_by_row[row] == 2 * first_step - second_step
        return bool(reads_alike and row < self._rates.rows[0] and is_one_interval_before)

    def _leads_into_curve(self, rates: Rates) -> bool:
        """Return whether a single rate is in line with the first two of this curve."""
        first, second = self._rates.values[:2]
        return bool(abs(rates.values[0] - (2 * first - second)) <= _RATE_TOLERANCE * first)

    def _relation_of_interleaved(self, other: Group, rates: Rates) -> Relation:
        """Tell another optimizer's lines from remarks that repeat this curve's rate."""
        if not other.counters_move and self._group.counters_move:
            return Relation.REMARK
        has_same_fields = other.wording.fields == self._group.wording.fields
        alternates = abs(len(rates) - len(self._rates)) <= 1
        if has_same_fields and alternates:
            return Relation.OTHER_CURVE
        if self._agrees(rates):
            return Relation.REMARK
        is_frequent = len(rates) >= len(self._rates) / 2
        return Relation.OTHER_CURVE if has_same_fields or is_frequent else Relation.UNCLEAR

    def _is_other_stage(self, other: Group, rates: Rates) -> bool:
        """Return whether `other` is a similar report of the steps before or after these.

        Later lines that start over count too. They are added to this curve, in which
        `attempts.run_starts` then finds that they begin a new run.
        """
        usual = self._group.wording
        if other.wording.fields != usual.fields and other.wording.lead != usual.lead:
            return False
        earlier = self._steps
        later = self._steps_by_row[rates.rows]
        other_is_later = rates.rows[0] > self._rates.rows[0]
        if not other_is_later:
            earlier, later = later, earlier
        carries_on = later[0] > earlier[-1]
        starts_over = other_is_later and len(rates) > 1 and later[0] <= earlier[0]
        return bool(carries_on or starts_over)

    def _agrees(self, rates: Rates) -> bool:
        """Return whether `rates` lie between this curve's values before and after them."""
        inner, following = self._inner_rows(rates)
        before = self._rates.values[following - 1]
        after = self._rates.values[following]
        low = np.minimum(before, after) * (1 - _RATE_TOLERANCE)
        high = np.maximum(before, after) * (1 + _RATE_TOLERANCE)
        agreeing = np.count_nonzero((low <= inner.values) & (inner.values <= high))
        return bool(agreeing >= _MIN_AGREEING_SHARE * len(inner))

    def _inner_rows(self, rates: Rates) -> tuple[Rates, Ints]:
        """Return the rates that stand between two rows of this curve, and the later one's index."""
        following: Ints = np.searchsorted(self._rates.rows, rates.rows)
        is_inner = (following > 0) & (following < len(self._rates))
        return rates[is_inner], following[is_inner]

    def _with_steps(self, rates: Rates) -> Rates:
        return rates.where(~np.isnan(self._steps_by_row[rates.rows]))


def distinguishing_names(wordings: Sequence[Wording]) -> list[str]:
    """Name each of several curves by the first word that its lines do not share with the others."""
    shared = set.intersection(*(set(wording.words) for wording in wordings))
    names = []
    for wording in wordings:
        distinct = (word for word in (*wording.lead, *wording.words) if word not in shared)
        names.append(next(distinct, ""))
    return _made_distinct(names)


def _made_distinct(names: list[str]) -> list[str]:
    """Number the names from 1, if some of them are the same."""
    if len(set(names)) == len(names):
        return names
    return [f"{name}{number}" for number, name in enumerate(names, 1)]


def _names_an_aggregate(label: Sequence[tuple[str, str]]) -> bool:
    """Return whether a label marks the row of totals that a spreadsheet adds below the runs."""
    return any(value.lower() in ("total", "sum", "average") for _, value in label)


def _label_name(label: list[tuple[str, str]]) -> str:
    """Spell `run=baseline` as "baseline", and `fold=2` as "fold2"."""
    return "/".join(name + value if value.isdigit() else value for name, value in label)


def _is_variant(group: Group, usual: Group) -> bool:
    """Return whether lines with the usual lead are the usual lines with more or fewer fields."""
    fields = group.wording.fields
    usual_fields = usual.wording.fields
    adds_setting = any(map(names_a_setting, fields - usual_fields))
    if adds_setting and not group.counters_move:
        return False
    return fields <= usual_fields or usual_fields <= fields


def _changes(values: Floats) -> bool:
    known = values[~np.isnan(values)]
    return bool(len(known) and known.min() < known.max())
