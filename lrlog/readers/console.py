"""Reads what a training script printed: lines in which a number follows its name."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from lrlog.common.tags import has_rate_word, names_a_rate
from lrlog.readers.names import (
    ABOVE_SUFFIX,
    BELOW_SUFFIX,
    PROGRESS_BAR,
    TOTAL_SUFFIX,
    UNNAMED_TOTAL,
    WITHIN_EPOCH,
    counter_named,
)
from lrlog.readers.rows import Row, Wording
from lrlog.readers.text_file import TextFile

# Every repetition is bounded, so that the time for a line grows no faster than its length.
_NAMED_NUMBER = re.compile(
    r"""
    # The look ahead is for speed: it passes over most characters with a single test.
    (?=[a-z_]) (?<![\w/.-])
    (?P<name>
        (?:lr|learning\ rate) \ [a-z]{1,20} (?=\ ?[:=])  # As in "lr backbone: 1e-5"
      | (?:(?:learning|global)\ )? [a-z_][\w/.-]{0,80} (?![\w/.-])
    )
    # What may stand between the name and the number, as in Iter(train) [10 or 'lr': (0.1,)
    (?:\(\w{1,20}\))? ['"]? (?: \s{0,40}[:=](?:\ ?\()? | \ to\b | (?=[\s\[]) ) [\s'"\[]{0,40}
    (?:tensor\(|np\.float\d{1,3}\()?
    (?P<number>
        \d{1,3}(?:,\d{3}){1,9} | nan | inf
      | -? (?:\d{1,30}(?:\.\d{0,30}|,\d{1,30})? | \.\d{1,30}) (?:e[-+]?\d{1,3})?
    )
    # As in "step:12K", which has lost its last digits
    (?P<magnitude> (?-i:[kKMGBT]) )?
    (?![\w%]|\.\d)
    # A total, as in 10/500
    (?: \s{0,9}(?:/|of\ )\s{0,20} (?P<total>\d[\d,]{0,20}\d|\d) )?
    # A count of batches or samples within an epoch, as in [3][150/640]
    (?: \]?\s{0,9}\[\s{0,9} (?P<batch>\d{1,12}) \s{0,9}/\s{0,9} (?P<batches>\d{1,12}) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
# tqdm's bar, as in "Steps:  10%|##   | 6/60 [00:01<00:09, 5.9it/s, lr=1e-4]"
_PROGRESS_BAR = re.compile(
    r"""
    %\| [^|]{0,500} \| \s{0,9} (?P<count>\d{1,12}) / (?P<total>\d{1,12})
    \ \[ (?P<times> [\d:<?]{0,40} )
    # The speed and the postfix, in which lists may have brackets too
    [^][]{0,2000} (?: \[ [^][]{0,200} \] [^][]{0,2000} ){0,20} \]?
    """,
    re.VERBOSE,
)
_UNNAMED_COUNT = re.compile(r"[\[(] {0,9}\d{1,12} ?/ {0,9}(?P<total>\d{1,12})[\])]")
_TERMINAL_CODE = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_DIGITS = re.compile(r"[0-9][0-9.]*")

# Letters that follow a digit are a unit and not a word, as in 5ms/step and 9.1it/s.
_WORD = re.compile(r"(?<![\w/])[^\W\d][\w/-]*")
# These change with the clock, and not with what the line reports.
_CALENDAR_WORD = re.compile(
    r"Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|AM|PM|days?"
)

_MAX_ROWS_WAITING = 1000  # This bounds the memory for a log without counters.
_CHARACTERS_WITHOUT_NUL = 200  # Binary formats have a zero byte this early.


@dataclass(frozen=True)
class _InheritedNames:
    """The names that a line's counters and their totals have in the lines that inherit them.

    Attributes:
        above: For the lines that follow it, such as "step (above)" for "step".
        below: For the lines that precede it.
        epoch_above: The part of `above` that is about the epoch.
    """

    above: dict[str, str]
    below: dict[str, str]
    epoch_above: dict[str, str]


class ConsoleText(TextFile):
    """Any text. It is the last form that is tried."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Accept all but binary files. A crash may leave zero bytes further on in a text."""
        return "\0" not in head[:_CHARACTERS_WITHOUT_NUL]

    def may_hold_lrlogs_series(self) -> bool:
        """Return False, because in console text "lrlog/" is more likely to begin a path."""
        return False

    def rows(self) -> Iterator[Row]:
        """Yield each line that has a named number, with the counters of the lines around it.

        Scripts often print the epoch or the step on another line than the rate. So every line
        inherits the last epoch that was printed. A line without any counter inherits the nearest
        counters above it and those below it, and `axis` decides which of the two belong to it.
        """
        counters_above: dict[str, str] = {}
        epoch_above: dict[str, str] = {}
        waiting: list[Row] = []  # The rows that will inherit from the next line with a counter.
        for number, line in enumerate(self.lines(), 1):
            text, cells = _split_off_progress_bar(_undecorated(line))
            cells |= _named_numbers(text)
            if not cells:
                continue

            new_names = _inherited_names(tuple(cells))
            if new_names.epoch_above:
                epoch_above = _renamed(cells, new_names.epoch_above)
            else:
                cells |= epoch_above

            has_counter = bool(new_names.above)
            if has_counter:
                counters_above = _renamed(cells, new_names.above)
                for row in waiting:
                    row.cells |= _renamed(cells, new_names.below)
            else:
                cells |= counters_above
                if unnamed_count := _UNNAMED_COUNT.search(text):
                    cells[UNNAMED_TOTAL] = unnamed_count["total"]

            waiting.append(Row(number, cells, _wording(_DIGITS.sub("0", text))))
            if has_counter or len(waiting) >= _MAX_ROWS_WAITING:
                yield from waiting
                waiting.clear()
        yield from waiting


def _undecorated(line: str) -> str:
    """Remove colours, and the frame around a name and its value, as in "| lr | 0.1 |"."""
    if "\x1b" in line:
        line = _TERMINAL_CODE.sub("", line)
    if line.startswith("|") and line.count("|") == 3:
        _, name, value, _ = line.split("|")
        return f"{name.strip()}: {value.strip()}"
    return line


def _split_off_progress_bar(text: str) -> tuple[str, dict[str, str]]:
    """Return the text to read, and the count and the total of its progress bar, if it has one."""
    bars = list(_PROGRESS_BAR.finditer(text)) if "%|" in text else []
    if not bars:
        return text, {}
    bar = bars[-1]
    after_bar = text[bar.end() :]
    if has_rate_word(after_bar):
        # The script printed behind a bar that was drawn some updates ago.
        return after_bar, {}
    before_bar = text[: bar.start()].rstrip("0123456789")  # The digits are the percentage.
    last_word = before_bar.rstrip().rpartition(" ")[2]
    title = last_word.removesuffix(":").removesuffix("s")  # "Epochs: 10%|" counts epochs.
    name = title if counter_named(title) else PROGRESS_BAR
    title_and_postfix = f"{before_bar}|{text[bar.end('times') :]}"
    return title_and_postfix, {name: bar["count"], name + TOTAL_SUFFIX: bar["total"]}


def _named_numbers(text: str) -> dict[str, str]:
    """Return the numbers of a line by their names, with the totals that counters state."""
    cells: dict[str, str] = {}
    occurrences: dict[str, int] = {}
    for name, number, magnitude, total, batch, batches in _NAMED_NUMBER.findall(text):
        if magnitude:
            # The number is too rough to use. The empty cell keeps the line from taking another
            # line's step in its place.
            number = ""
        if batch and not counter_named(name):  # As in "Train: [3][150/640]".
            name = "epoch"
        if name in cells:
            if names_a_rate(name):  # As in "G lr 1e-4, D lr 4e-4".
                occurrences[name] = occurrences.get(name, 1) + 1
                cells[f"{name}/{occurrences[name]}"] = number
            continue
        cells[name] = number
        if total and counter_named(name):
            cells[name + TOTAL_SUFFIX] = total
        if batch:
            cells[WITHIN_EPOCH] = batch
            cells[WITHIN_EPOCH + TOTAL_SUFFIX] = batches
    return cells


@functools.lru_cache(maxsize=1024)
def _inherited_names(names: tuple[str, ...]) -> _InheritedNames:
    """Find the counters and their totals among a line's names, and name them for other lines."""
    new_names = _InheritedNames({}, {}, {})
    for name in names:
        counter_name = name.removesuffix(TOTAL_SUFFIX)
        total_suffix = name.removeprefix(counter_name)
        if counter := counter_named(counter_name):
            new_names.above[name] = counter_name + ABOVE_SUFFIX + total_suffix
            new_names.below[name] = counter_name + BELOW_SUFFIX + total_suffix
            if counter.unit == "epoch":
                new_names.epoch_above[name] = new_names.above[name]
    return new_names


def _renamed(cells: dict[str, str], new_names: dict[str, str]) -> dict[str, str]:
    """Return the cells that have a new name, under that name."""
    renamed = {}
    for name, new_name in new_names.items():
        renamed[new_name] = cells[name]
    return renamed


@functools.lru_cache(maxsize=1024)
def _wording(text: str) -> Wording:
    """Return the wording of a line in which every number was replaced by 0.

    That replacement makes most lines of a log equal, so that few of them get past the cache.
    """
    fields = set()
    between_fields = []
    is_before_rate = True
    end = 0
    for match in _NAMED_NUMBER.finditer(text):
        fields.add(match["name"])
        if is_before_rate:
            between_fields.append(text[end : match.start()])
            is_before_rate = not names_a_rate(match["name"])
        end = match.end()
    return Wording(_words(text), frozenset(fields), lead=_words(" ".join(between_fields)))


def _words(text: str) -> tuple[str, ...]:
    return tuple(word for word in _WORD.findall(text) if not _CALENDAR_WORD.fullmatch(word))
