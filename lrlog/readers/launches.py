"""Recognises a rate that a script prints once each time that it is launched.

A job that was resumed has that line several times, with the counters moving in between, so the
lines look like a curve. But they say nothing about the training between the launches.
"""

import re

import numpy as np

from lrlog.analysis.curves import Bools, Floats
from lrlog.readers.columns import Columns, Rates
from lrlog.readers.names import counter_named
from lrlog.readers.rows import Wording

_RESUME_WORD = re.compile(r"(?i)(resum|restor|continu)[a-z]+|load(ed|ing)")
_CHANGE_WORD = re.compile(r"(?i)(adjust|chang|decay|decreas|drop|reduc)[a-z]*")

# A training and a validation line may stand between the rates of two steps. A launch prints more.
_MIN_REPORTS_OF_LAUNCH = 3

# A few launches may be equally long by chance, or because of a limit on their time.
_MIN_EVEN_INTERVALS = 4


def is_printed_at_launches(columns: Columns, rates: Rates, wording: Wording) -> bool:
    """Return whether some lines of one wording belong to the launches of a job.

    Such lines have no loss, and many reports of progress stand between them. They either speak of
    a resume, or begin before the training does and then do not keep pace with it.
    """
    if len(rates) < 2 or not wording.is_console_text or wording.has_loss:
        return False
    reports_before = np.asarray(columns.reports_before)[rates.rows]
    reports_between = np.diff(reports_before)
    # Each process of a distributed job may repeat the line.
    is_first_copy = np.append(True, reports_between > 0)
    reports_between = reports_between[reports_between > 0]
    if not len(reports_between) or np.median(reports_between) < _MIN_REPORTS_OF_LAUNCH:
        return False
    if _report_progress_themselves(columns, rates, is_first_copy):
        return False
    if any(map(_RESUME_WORD.fullmatch, wording.words)):
        return True
    if reports_before[0] > 0 or any(map(_CHANGE_WORD.fullmatch, wording.words)):
        return False
    return not _keeps_pace(columns, rates[is_first_copy], wording)


def _report_progress_themselves(columns: Columns, rates: Rates, is_first_copy: Bools) -> bool:
    """Return whether a counter rises from one line to the next with no report between."""
    rises = (np.diff(column.at(rates.rows)) > 0 for column in columns.counters.values())
    return any((rising & ~is_first_copy[1:]).any() for rising in rises)


def _keeps_pace(columns: Columns, rates: Rates, wording: Wording) -> bool:
    """Return whether the rates are printed in each epoch, or at even intervals of a counter."""
    for name, column in columns.counters.items():
        counter = counter_named(name)
        intervals = np.diff(column.at(rates.rows))
        intervals = intervals[~np.isnan(intervals)]
        if counter is None or not len(intervals):
            continue
        interval = _usual_interval(intervals)
        if counter.unit == "epoch" and interval == 1:
            return True
        # A constant rate without a counter in its line is what a setting looks like.
        may_be_setting = name not in wording.fields and np.ptp(rates.values) == 0
        if interval > 0 and len(intervals) >= _MIN_EVEN_INTERVALS and not may_be_setting:
            return True
    return False


def _usual_interval(intervals: Floats) -> float:
    """Return the value that more than half of the intervals have, or 0 if there is none."""
    median = float(np.median(intervals))
    return median if np.count_nonzero(intervals == median) > len(intervals) / 2 else 0
