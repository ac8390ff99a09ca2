"""Regular expressions that pick parameters by name."""

import re
from collections.abc import Iterable

from lrlog.common.arguments import FieldError
from lrlog.common.messages import log

_EXAMPLE_NAMES = 3


class Patterns:
    """Regular expressions that are searched for anywhere in a name.

    A bad one raises here, and not at the first update.

    Args:
        field: The name of the user's argument, for messages.
        patterns: One expression, several or none.

    Attributes:
        texts: The expressions.
    """

    def __init__(self, field: str, patterns: str | Iterable[str] | None) -> None:
        self._field = field
        self.texts = [patterns] if isinstance(patterns, str) else list(patterns or ())
        for text in self.texts:
            if not isinstance(text, str):
                raise FieldError(field, "regular expressions, as text", text)
            try:
                re.compile(text)
            except re.error as error:
                raise FieldError(field, f"valid regular expressions ({error})", text) from None

    def match(self, name: str) -> bool:
        """Return whether any of the expressions is found in the name."""
        return any(re.search(text, name) for text in self.texts)

    def warn_of_unused(self, names: list[str]) -> None:
        """Warn of each expression that matches none of these names."""
        for text in self.texts:
            if not any(re.search(text, name) for name in names):
                log.warning(
                    "The pattern %r in %s matches no parameter. Their names are like %s.",
                    text,
                    self._field,
                    ", ".join(names[:_EXAMPLE_NAMES]),
                )
