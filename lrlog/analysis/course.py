"""Describes a curve that no shape fits: where it rises, holds, falls and drops.

In this module, gap `i` is the stretch from point `i` to point `i + 1`. Each gap has a *move*, and
consecutive gaps with the same move make a stage of the sentence.
"""

import numpy as np

from lrlog.analysis.curves import UNKNOWN, Curve, Ints
from lrlog.analysis.stairs import are_clear_changes, are_holds, are_same, level_starts
from lrlog.analysis.wording import Landmark, Stage, When, counted, narrate, rate_words

# The moves. A fall, a hold and a rise are the sign of the change.
_DROP = -2
_FALL = -1
_HOLD = 0
_RISE = 1
_JUMP = 2
_VERBS = {_DROP: "drops", _FALL: "falls", _HOLD: None, _RISE: "rises", _JUMP: "jumps"}

# A sentence of more stages is too long to read.
_MAX_STAGES = 8

# A hold is mentioned if it lasts this share of the log, which is about what shows in a chart.
_MIN_SHARE_OF_HOLD = 0.05

# A change is a drop or a jump if it is at least a fifth of the higher rate, and four times the
# changes on either side. A smooth decay has no such change, however sparse its log.
_MIN_SUDDEN_SHARE = 0.2
_MIN_TIMES_NEIGHBOURS = 4

# A gap is a hole if it is over half of the log, and over ten times any other gap. Logging at
# every power of ten comes just short of that.
_MIN_SHARE_OF_HOLE = 0.5
_MIN_TIMES_OTHER_GAPS = 10


def find_hole(curve: Curve) -> int | None:
    """Return the index of the point after a hole, if the log is only two far-apart excerpts.

    Any schedule could lie in such a hole, so a shape that fits both sides would be a guess.
    """
    widths = np.diff(curve.steps)
    if len(widths) < 2:
        return None
    widest = int(widths.argmax())
    is_most_of_log = widths[widest] > _MIN_SHARE_OF_HOLE * widths.sum()
    stands_out = widths[widest] > _MIN_TIMES_OTHER_GAPS * np.delete(widths, widest).max()
    is_unknown = curve.gaps[widest + 1] == UNKNOWN
    return widest + 1 if is_most_of_log and stands_out and is_unknown else None


def describe_around_hole(curve: Curve, hole: int, unit: str) -> str:
    """Say what a curve does before and after a hole, which ends at the point `hole`."""
    return (
        f"{describe_course(curve[:hole], unit)}. The log then has no point between {unit}s "
        f"{curve.steps[hole - 1]:,} and {curve.steps[hole]:,}. "
        f"After that the rate {describe_course(curve[hole:], unit)}"
    )


def describe_course(curve: Curve, unit: str) -> str:
    """Say what a curve does, from its points alone. The text has its highest and lowest value."""
    is_finite = np.isfinite(curve.values)
    if is_finite.all():
        return _describe_finite(curve, unit)
    if not is_finite.any():
        return "is never a finite number"
    left_out = curve.steps[~is_finite]
    return (
        f"{_describe_finite(curve[is_finite], unit)}. That leaves out "
        f"{counted(len(left_out), 'point')} without a finite value, "
        f"first at {unit} {left_out[0]:,}"
    )


def _describe_finite(curve: Curve, unit: str) -> str:
    """Describe a curve in as much detail as fits into a sentence."""
    start = Landmark.of(curve, 0)
    if len(level_starts(curve)) == 1:
        (rate,) = rate_words([start])
        if start.hidden_below:
            return f"is printed as 0, so it is {rate}"
        return f"stays at {rate}" if len(curve) > 1 else f"is {rate}"

    is_unchanged = are_same(curve.values[1:], curve.values[:-1])
    directions = np.where(is_unchanged, _HOLD, np.sign(np.diff(curve.values))).astype(int)
    changes = np.flatnonzero(~is_unchanged)

    # Give holds, drops and jumps if there is room, and otherwise only the rises and falls.
    changes_and_holds = np.sort(np.concatenate([changes, _gaps_of_long_holds(curve)]))
    stages = _stages(curve, _with_sudden_changes(curve, directions), changes_and_holds)
    stages = stages or _stages(curve, directions, changes)
    if stages:
        return narrate(start, stages, unit)
    turns = directions[_last_gaps_of_stages(directions, changes)]
    return _describe_extremes(curve, turns, unit)


def _stages(curve: Curve, moves: Ints, gaps: Ints) -> list[Stage] | None:
    """Return the stages that `gaps` make, or None if they are too many for a sentence."""
    last_gaps = _last_gaps_of_stages(moves, gaps)
    if len(last_gaps) > _MAX_STAGES:
        return None
    stages = [_stage(curve, gap, moves[gap]) for gap in last_gaps]
    if moves[last_gaps[-1]] not in (_DROP, _JUMP):
        # A gradual last stage runs to the end of the log, so its step goes without saying.
        stages[-1] = Stage(stages[-1].verb, Landmark.of(curve, -1))
    return stages


def _with_sudden_changes(curve: Curve, directions: Ints) -> Ints:
    """Mark the falls that are drops, and the rises that are jumps."""
    sizes = np.abs(np.diff(curve.values))
    padded = np.pad(sizes, 1)
    larger_neighbour = np.maximum(padded[:-2], padded[2:])
    higher_rate = np.maximum(np.abs(curve.values[1:]), np.abs(curve.values[:-1]))
    is_sudden = (
        (sizes >= _MIN_SUDDEN_SHARE * higher_rate)
        & (sizes / _MIN_TIMES_NEIGHBOURS >= larger_neighbour)
        & are_clear_changes(curve, np.arange(1, len(curve)))
    )
    # The first gap may hold a whole warmup, and a lone gap has nothing to be compared with.
    if directions[0] == _RISE or len(curve) == 2:
        is_sudden[0] = False
    sudden_moves = np.where(directions == _RISE, _JUMP, _DROP)
    return np.where(is_sudden & (directions != _HOLD), sudden_moves, directions)


def _gaps_of_long_holds(curve: Curve) -> Ints:
    """Return the last gap of each hold that is worth mentioning.

    A hold must begin or end with a clear change. Otherwise it may come from rounding.
    """
    starts = level_starts(curve)
    ends = np.append(starts[1:], len(curve)) - 1
    is_long = curve.steps[ends] - curve.steps[starts] >= _MIN_SHARE_OF_HOLD * np.ptp(curve.steps)
    is_clear = are_clear_changes(curve, starts[1:])
    has_clear_edge = np.append(False, is_clear) | np.append(is_clear, False)
    last_gaps: Ints = ends[is_long & has_clear_edge & are_holds(curve, starts, ends)] - 1
    return last_gaps


def _last_gaps_of_stages(moves: Ints, gaps: Ints) -> Ints:
    """Group `gaps` into runs of one kind of move, and return the last gap of each run.

    Each drop and each jump is a stage by itself.
    """
    kinds = moves[gaps]
    ends_stage = np.append(kinds[1:] != kinds[:-1], True) | np.isin(kinds, (_DROP, _JUMP))
    last_gaps: Ints = gaps[ends_stage]
    return last_gaps


def _stage(curve: Curve, last_gap: int, move: int) -> Stage:
    """Make the stage that ends with the gap `last_gap`."""
    index = last_gap + 1
    if move == _HOLD:
        is_end_known = index + 1 < len(curve) and curve.steps[index + 1] == curve.steps[index] + 1
        end = Landmark.of(curve, index, When.AT if is_end_known else When.NEAR)
    else:
        end = Landmark.of_change(curve, index)
    return Stage(_VERBS[move], end)


def _describe_extremes(curve: Curve, turns: Ints, unit: str) -> str:
    """Sum up a curve that turns too often to list. `turns` has the direction of each stretch."""
    highest = Landmark.of(curve, int(curve.values.argmax()), When.AT)
    lowest = Landmark.of(curve, int(curve.values.argmin()), When.AT)
    first_rate, last_rate = rate_words([Landmark.of(curve, 0), Landmark.of(curve, -1)])
    highest_rate, lowest_rate = rate_words([highest, lowest])
    rises = counted(turns.tolist().count(_RISE), "time")
    falls = counted(turns.tolist().count(_FALL), "time")
    return (
        f"rises {rises} and falls {falls} on its way from {first_rate} to {last_rate}. "
        f"Its highest point is {highest_rate} {highest.place(unit)}, "
        f"and its lowest is {lowest_rate} {lowest.place(unit)}"
    )
