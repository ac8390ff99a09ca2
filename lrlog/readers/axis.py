"""Chooses the step of another tool's log, from how its counters move over all the rows.

A counter that never changes is a setting, whatever its name. Of those that advance, the one that
counts updates is preferred. Without one, the axis is the epoch, and without that, the row.
"""

from dataclasses import dataclass

import numpy as np

from lrlog.analysis.curves import Floats, Ints
from lrlog.common.messages import log
from lrlog.readers.attempts import is_reversed, takes_turns
from lrlog.readers.columns import Column, Columns, Rates
from lrlog.readers.names import (
    ABOVE_SUFFIX,
    BELOW_SUFFIX,
    TOTAL_SUFFIX,
    UNKNOWN_UNIT,
    UNNAMED_TOTAL,
    Counter,
    counter_named,
)

_MAX_STEP = 2**53  # Above this, a float cannot hold every whole number.

# Resumes make a step fall now and then, but a shuffled column falls as often as it rises.
_MIN_FALLS_OF_DISORDER = 3
_MAX_FALLS_PER_RISE = 0.5

# Batches that are packed by length make the epochs of one run differ by a few percent.
_EPOCH_LENGTH_TOLERANCE = 0.05


@dataclass(frozen=True)
class Axis:
    """The place of each row of a log in its run. An array has NaN where a row does not say.

    Attributes:
        unit: What the steps count: "update", "timestep", "epoch" or "row". It is "step" if the
            log does not show what they count.
        steps: The step of each row.
        epochs: The epoch of each row, as it was printed.
        totals: A length that each row states, of the run or of an epoch. It stays the same
            throughout a run, so where it changes, a new run begins.
        total_is_run_length: Whether the totals are also known to be the run's length in steps.
    """

    unit: str
    steps: Floats
    epochs: Floats
    totals: Floats
    total_is_run_length: bool = False


@dataclass(frozen=True)
class _Candidate:
    """A counter, with its value and its stated total in each row of the log."""

    column: Column
    counter: Counter
    values: Floats
    totals: Floats


def choose_axis(columns: Columns, main: Rates, is_console_text: bool) -> Axis:
    """Choose the axis that fits `main`, which is the most prominent series of the log."""
    candidates = _candidates(columns, main)
    epoch = _choose_epoch(candidates, main)
    step_counters = [candidate for candidate in candidates if candidate.counter.unit != "epoch"]

    advancing = [step for step in step_counters if _advances(step, epoch, main)]
    if advancing:
        step = min(advancing, key=lambda step: _preference(step, epoch, main))
        columns.refuse_if_faulty(step.column)
        columns.refuse_if_ambiguous(step.column)
        if not (epoch and _restarts_each_epoch(step, epoch, main)):
            return _axis_of_steps(step, epoch, main)
        # Steps from a guessed length of an epoch are false, so the epoch is better if it will do.
        if _shows_epoch_length(step, main) or _changes_within_epochs(epoch, main):
            return _axis_across_epochs(columns.source, step, epoch, main)

    named_steps = [step for step in step_counters if not step.counter.is_vague]
    # A table's column "iter" must hold steps, but a printed "iter: 0.35" may be a duration.
    if not is_console_text:
        for step in named_steps:
            _refuse_invalid_steps(columns.source, step, main)

    unknown = _unknown(len(columns))
    if epoch and _identifies_rows(epoch, main):
        columns.refuse_if_faulty(epoch.column)
        _refuse_invalid_steps(columns.source, epoch, main)
        _refuse_if_disordered(columns.source, epoch, main)
        return Axis("epoch", _valid_steps(epoch.values), unknown, epoch.totals)

    for step in named_steps:
        _refuse_if_disordered(columns.source, step, main)
    row_numbers = np.arange(len(columns), dtype=float)
    totals = _stated_totals(columns, [UNNAMED_TOTAL], main)
    return Axis("row", row_numbers, _printed_epochs(epoch, unknown), totals)


def _candidates(columns: Columns, main: Rates) -> list[_Candidate]:
    """Return the counters that at least half of the main series' rows have."""
    run_lengths = [name for name in columns.lengths if not name.endswith(TOTAL_SUFFIX)]
    wrong_side = _wrong_side(columns, main)
    candidates = []
    for name, column in columns.counters.items():
        counter = counter_named(name)
        is_rare = len(_known(column.at(main.rows))) < len(main) / 2
        if counter is None or is_rare or name.endswith(wrong_side):
            continue
        length_names = [name + TOTAL_SUFFIX]
        if counter.unit == "update":
            length_names += run_lengths
        totals = _stated_totals(columns, length_names, main)
        candidates.append(_Candidate(column, counter, column.in_all_rows(len(columns)), totals))
    return candidates


def _wrong_side(columns: Columns, main: Rates) -> str:
    """Return `ABOVE_SUFFIX` or `BELOW_SUFFIX`, whichever marks the inherited counters to ignore.

    A rate on a line of its own inherits the counters on both sides, and only one side is its step.
    The rate usually follows its step. It precedes its step if the first rate has no counter above
    it, while the last has one below it.
    """

    def has_counter(row: Ints, suffix: str) -> bool:
        on_that_side = (
            column for name, column in columns.counters.items() if name.endswith(suffix)
        )
        return any(len(_known(column.at(row))) for column in on_that_side)

    first_has_above = has_counter(main.rows[:1], ABOVE_SUFFIX)
    last_has_below = has_counter(main.rows[-1:], BELOW_SUFFIX)
    return ABOVE_SUFFIX if last_has_below and not first_has_above else BELOW_SUFFIX


def _stated_totals(columns: Columns, names: list[str], main: Rates) -> Floats:
    """Return each row's total, from the first of the columns `names` that states one."""
    for name in filter(columns.lengths.__contains__, names):
        totals = _known(columns.lengths[name].at(main.rows))
        # In reinforcement learning, `total_steps` is often a running count.
        changes = np.count_nonzero(np.diff(totals))
        is_running_count = changes > max(1, len(totals) / 2)
        if len(totals) and not is_running_count:
            return columns.lengths[name].in_all_rows(len(columns))
    return _unknown(len(columns))


def _choose_epoch(candidates: list[_Candidate], main: Rates) -> _Candidate | None:
    """Return the counter of epochs. A vague name has to prove itself by changing."""

    def changes(epoch: _Candidate) -> bool:
        return bool(_moves(epoch.values, main).any())

    def is_proven(epoch: _Candidate) -> bool:
        # No script abbreviates its epochs, so an "ep" that becomes "1K" counts episodes.
        is_complete = len(_known(epoch.values[main.rows])) == len(main)
        return changes(epoch) and (is_complete or epoch.counter.is_inherited)

    def preference(epoch: _Candidate) -> tuple[bool, bool, int]:
        return not changes(epoch), epoch.counter.is_inherited, epoch.counter.rank

    epochs = [candidate for candidate in candidates if candidate.counter.unit == "epoch"]
    usable = [epoch for epoch in epochs if not epoch.counter.is_vague or is_proven(epoch)]
    return min(usable, key=preference, default=None)


def _advances(step: _Candidate, epoch: _Candidate | None, main: Rates) -> bool:
    """Return whether a counter moves as a step does."""
    if not _are_valid_steps(step.values[main.rows]):
        return False
    if len(main) == 1:  # Nothing can move, so the name has to be trusted.
        return not (step.counter.is_vague and epoch)
    moves = _moves(step.values, main)
    if not moves.any():
        return False
    if epoch:
        epoch_moves = _moves(epoch.values, main)
        new_epochs = np.count_nonzero(_moves(np.floor(epoch.values), main))
        is_slower_than_epochs = np.count_nonzero(moves) < new_epochs / 2
        counts_epochs = step.counter.is_vague and np.array_equal(moves, epoch_moves)
        if is_slower_than_epochs or counts_epochs:
            return False
        if _restarts_each_epoch(step, epoch, main):
            return True
    return not _is_disordered(step, main)


def _preference(step: _Candidate, epoch: _Candidate | None, main: Rates) -> tuple[int, ...]:
    """Return a key by which the best of several advancing counters sorts first."""
    # A counter of something else, such as skipped updates, stands still while the rate changes.
    rate_changes = np.count_nonzero(np.diff(main.values))
    is_coarse = np.count_nonzero(_moves(step.values, main)) < rate_changes / 2
    restarts = epoch is not None and _restarts_each_epoch(step, epoch, main)
    counter = step.counter
    return int(is_coarse), counter.is_inherited, counter.is_vague, restarts, counter.rank


def _restarts_each_epoch(step: _Candidate, epoch: _Candidate, main: Rates) -> bool:
    epochs = epoch.values[main.rows]
    if not _are_whole(epochs):
        return False
    # A number from another line may be no epoch at all, unless it counts up by one.
    begins_epoch = np.diff(epochs) == 1 if epoch.counter.is_inherited else np.diff(epochs) > 0
    falls = np.diff(step.values[main.rows]) < 0
    return bool(np.count_nonzero(falls & begins_epoch) > np.count_nonzero(begins_epoch) / 2)


def _is_disordered(candidate: _Candidate, main: Rates) -> bool:
    if is_reversed(_known(candidate.values[main.rows])):
        return False
    moves = _moves(candidate.values, main)
    falls = np.count_nonzero(moves < 0)
    rises = np.count_nonzero(moves > 0)
    return bool(falls >= max(_MIN_FALLS_OF_DISORDER, rises * _MAX_FALLS_PER_RISE))


def _identifies_rows(epoch: _Candidate, main: Rates) -> bool:
    """Return whether the epoch can be the axis without losing changes of the rate."""
    main = main[~np.isnan(epoch.values[main.rows])]
    epochs = epoch.values[main.rows]
    if not _are_whole(epochs):
        return False
    stays = np.diff(epochs) == 0
    if len(main) > 1 and stays.all():
        return False
    changes_within_epochs = np.count_nonzero(stays & (np.diff(main.values) != 0))
    changes_rarely_within = bool(changes_within_epochs <= np.count_nonzero(~stays))
    return changes_rarely_within or takes_turns(epochs, main.values)


def _unit_of(step: _Candidate, main: Rates) -> str:
    """Return what a counter counts, as its name or else its values show.

    A count of samples rises by a batch at a time, so a count that rises by 1 counts updates. A
    rise that reaches the total shows nothing, because the last batch may hold a single sample.
    """
    if step.counter.unit != UNKNOWN_UNIT:
        return step.counter.unit
    values = step.values[main.rows]
    reaches_total = values[1:] == step.totals[main.rows[1:]]
    rises_by_one = (np.diff(values) == 1) & ~reaches_total
    return "update" if rises_by_one.any() else UNKNOWN_UNIT


def _shows_epoch_length(step: _Candidate, main: Rates) -> bool:
    """Return whether a counter that restarts in each epoch states its total, or counts by 1."""
    has_total = len(_known(step.totals[main.rows])) > 0
    return has_total or bool((_moves(step.values, main) == 1).any())


def _changes_within_epochs(epoch: _Candidate, main: Rates) -> bool:
    """Return whether the rate changes between two rows that are not known to differ in epoch."""
    is_new_epoch = np.abs(np.diff(epoch.values[main.rows])) > 0  # False beside a NaN
    return bool((np.diff(main.values)[~is_new_epoch] != 0).any())


def _axis_of_steps(step: _Candidate, epoch: _Candidate | None, main: Rates) -> Axis:
    """Build the axis of a counter that runs through the whole training."""
    # In a log that stays within one epoch, "150/640" may give the length of that epoch.
    epochs = _known(epoch.values[main.rows]) if epoch else np.empty(0)
    is_within_one_epoch = len(epochs) > 0 and np.ptp(epochs) == 0 and _are_whole(epochs)
    return Axis(
        _unit_of(step, main),
        _valid_steps(step.values),
        _printed_epochs(epoch, _unknown(len(step.values))),
        step.totals,
        total_is_run_length=not is_within_one_epoch,
    )


def _axis_across_epochs(source: str, step: _Candidate, epoch: _Candidate, main: Rates) -> Axis:
    """Build one axis from a counter that starts again in each epoch."""
    lengths = _epoch_lengths(source, step, main)
    epochs = _with_first_epoch(epoch)
    # Tools count epochs from 0 or from 1.
    first_epoch = min(float(np.nanmin(epochs[main.rows])), 1.0)
    steps = (epochs - first_epoch) * lengths + step.values
    printed_epochs = _printed_epochs(epoch, _unknown(len(steps)))

    # These totals only tell runs apart. An inherited number of epochs is left out of them, because
    # the first rows may lack it, and would then look like another run.
    epoch_counts = 1 if epoch.counter.is_inherited else np.nan_to_num(epoch.totals, nan=1)
    totals = lengths * epoch_counts
    unit = _unit_of(step, main) if _shows_epoch_length(step, main) else UNKNOWN_UNIT
    return Axis(unit, _valid_steps(steps), printed_epochs, totals)


def _epoch_lengths(source: str, step: _Candidate, main: Rates) -> Floats:
    """Return, for each row, the number of steps in an epoch of its run.

    That is the total which the rows state or, without one, the highest step that they reach.
    """
    steps = step.values[main.rows]
    stated = step.totals[main.rows]
    starts_at_0 = np.nanmin(steps) == 0
    if np.isnan(stated).all():
        length = np.nanmax(steps) + 1 if starts_at_0 else np.nanmax(steps)
        if not _shows_epoch_length(step, main):
            log.warning(
                "%s does not say how long an epoch is, and its %s starts again in each one. "
                "An epoch is taken to have %d steps, so later steps may be too low.",
                source,
                step.column.name,
                length,
            )
        return np.full_like(step.values, length)

    last_stated = _known(stated)[-1]
    is_other_run = abs(step.totals - last_stated) > _EPOCH_LENGTH_TOLERANCE * last_stated
    in_last_run = ~is_other_run[main.rows]
    length = max(np.nanmax(stated[in_last_run]), np.nanmax(steps[in_last_run]))
    # timm prints the last index as the total, as in "[0/1250]" to "[1250/1250]".
    if starts_at_0 and (steps[in_last_run] == length).any():
        length += 1
    return np.where(is_other_run, step.totals, length)


def _with_first_epoch(epoch: _Candidate) -> Floats:
    """Return the epochs. Rows above the first line that names one are in the epoch before it."""
    epochs: Floats = epoch.values.copy()
    if epoch.column.name.endswith(ABOVE_SUFFIX):
        first = np.argmax(~np.isnan(epochs))
        epochs[:first] = epochs[first] - 1
    return epochs


def _printed_epochs(epoch: _Candidate | None, unknown: Floats) -> Floats:
    """Return the epochs that rows state themselves. An earlier line may be about another epoch."""
    return epoch.values if epoch and not epoch.counter.is_inherited else unknown


def _refuse_invalid_steps(source: str, candidate: _Candidate, main: Rates) -> None:
    """Raise an error if a counter has values that no step can have."""
    name = candidate.column.name
    values = _known(candidate.values[main.rows])
    invalid = values[np.isnan(_valid_steps(values))]
    if len(invalid):
        raise ValueError(
            f"{source} has {name} {invalid[0]:g}, but a step must be a whole number from 0. "
            "Remove any points between thousands, or rename the field if it is not the step."
        )


def _refuse_if_disordered(source: str, candidate: _Candidate, main: Rates) -> None:
    name = candidate.column.name
    if _is_disordered(candidate, main):
        raise ValueError(
            f"{source} has no curve, because its {name} goes back too often for resumes. Sort the "
            "rows by it or, if they come from several runs, add a column named run."
        )


def _moves(values: Floats, main: Rates) -> Floats:
    """Return the change of a counter from each row of the main series to the next."""
    return np.diff(_known(values[main.rows]))


def _unknown(row_count: int) -> Floats:
    """Return NaN for each row, in an array that takes no memory."""
    return np.broadcast_to(np.nan, row_count)


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _valid_steps(values: Floats) -> Floats:
    """Replace each value that cannot be a step with NaN."""
    is_valid = (values == np.floor(values)) & (values >= 0) & (values <= _MAX_STEP)
    return np.where(is_valid, values, np.nan)


def _are_valid_steps(values: Floats) -> bool:
    """Return whether each known value is whole, and in the range that a step can have."""
    return not np.isnan(_valid_steps(_known(values))).any()


def _are_whole(values: Floats) -> bool:
    known = _known(values)
    return bool((known == np.floor(known)).all())
