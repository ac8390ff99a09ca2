"""The rows of named numbers that every form of text file is turned into."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

_LOSS = re.compile(r"(?i)loss(?![_-]?(scale|weight))")


class Wording(NamedTuple):
    """What a line of console text says, with its numbers taken out.

    The line "[GAN] step 50 G loss 1.2 lr 2e-4 (best)" has the words GAN, step, G, loss, lr and
    best. Its fields are step, loss and lr, and its lead is GAN and G. A row of a table has no
    fields. Its only words are those in a column such as `mode`, if there is one.

    Attributes:
        words: All the words, in order.
        fields: The names of the numbers.
        lead: The words before the rate that are not the name of a number. A script may add
            fields or remarks to some of its lines, but their lead stays the same.
    """

    words: tuple[str, ...] = ()
    fields: frozenset[str] = frozenset()
    lead: tuple[str, ...] = ()

    @property
    def is_console_text(self) -> bool:
        """Whether this is the wording of a printed line, and not of a table's or JSON's row."""
        return bool(self.fields)

    @property
    def has_loss(self) -> bool:
        """Whether one of the numbers is a loss, and not a setting such as `loss_scale`."""
        return any(_LOSS.search(name) for name in self.fields)


@dataclass(slots=True)
class Row:
    """A row of a table, a JSON object, or a line of console text.

    Attributes:
        line: The number of its line in the file, for messages.
        cells: Its values by name, as text or as JSON gave them.
        wording: The wording of a line of console text.
    """

    line: int
    cells: dict[str, Any]
    wording: Wording | None = None
