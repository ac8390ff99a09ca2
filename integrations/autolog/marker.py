"""Lets the first process of `lrlog run` learn whether any process of the script has trained.

`lrlog run` makes a file, whose path is in the environment, and a process that trains removes it. So
a job that has trained leaves nothing behind, however it ends. This module avoids `pathlib`, which
would add 5 ms to the start of every process.
"""

import functools
import os
import sys

VARIABLE = "LRLOG_RUN_MARKER"


def note_training() -> None:
    """Remove the file, if this is a process of `lrlog run`."""
    if path := os.environ.get(VARIABLE):
        _remove_once(path)


def say_if_nothing_trained(path: str, pid: int) -> None:
    """Print a notice if the file is still there, and remove it. Only the process `pid` does so."""
    if pid == os.getpid() and _remove(path):
        sys.stderr.write(
            "lrlog: Nothing was logged by `lrlog run`, because no process of the script made an "
            "update with a torch optimizer or in Keras's fit.\n"
        )


def _remove(path: str) -> bool:
    """Remove a file, and return whether it was there."""
    try:
        os.unlink(path)  # noqa: PTH108
    except OSError:
        return False
    return True


_remove_once = functools.cache(_remove)
