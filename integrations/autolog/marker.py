"""Lets the first process of `lrlog run` learn whether any process of the script has trained.

A process that trains makes a file, whose path is in the environment. This module avoids `pathlib`,
which would add 5 ms to the start of every process.
"""

import functools
import os
import sys

VARIABLE = "LRLOG_RUN_MARKER"


def note_training() -> None:
    """Make the file, if this is a process of `lrlog run`."""
    if path := os.environ.get(VARIABLE):
        _make(path)


@functools.cache
def _make(path: str) -> None:
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def say_if_nothing_trained(path: str, pid: int) -> None:
    """Remove the file, or print a notice if there is none. Only the process `pid` does so."""
    if pid != os.getpid():
        return
    try:
        os.unlink(path)  # noqa: PTH108
    except OSError:
        sys.stderr.write(
            "lrlog: Nothing was logged, because no process of the script made an update with a "
            "torch optimizer or in Keras's fit.\n"
        )
