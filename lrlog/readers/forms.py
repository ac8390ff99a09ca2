"""The table of the forms of file that lrlog reads."""

from pathlib import Path

from lrlog.readers.console import ConsoleText
from lrlog.readers.journal import JournalFile
from lrlog.readers.json_rows import JsonRows
from lrlog.readers.log_file import LogFile, head_of
from lrlog.readers.notebook import Notebook
from lrlog.readers.table import Table
from lrlog.readers.trainer_state import TrainerState

# The most specific form comes first. A file has the first form that fits it, and in a folder that
# holds several forms, the first one that has a rate is read.
FORMS: tuple[type[LogFile], ...] = (
    JournalFile,
    Notebook,
    TrainerState,
    JsonRows,
    Table,
    ConsoleText,
)


def form_of(file: Path) -> type[LogFile] | None:
    """Return the class that reads `file`, or None if the file is not text."""
    head = head_of(file)
    return next((form for form in FORMS if form.is_form_of(head)), None)
