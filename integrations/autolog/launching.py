"""Starts a script under `lrlog run`, and turns autolog on in each of its Python processes.

The settings travel in the environment. `PYTHONPATH` gets the folder `site`, whose `sitecustomize`
Python runs as it starts.
"""

import atexit
import os
import signal
from typing import Any, NoReturn

from lrlog.integrations.autolog import Autolog, flags, marker

_FIRST_PROCESS = "LRLOG_RUN_PID"  # sitecustomize reads this too.

# On Windows, `os.execvp` starts a new process and ends this one at once, with status 0.
_CAN_REPLACE_PROCESS = os.name == "posix"


def launch(
    command: list[str], target: str | None, options: dict[str, Any], marker_path: str
) -> NoReturn:
    """Run a command in place of this process, so that signals and the exit status are its own.

    Args:
        command: The program and its arguments.
        target: The address that `--to` gave.
        options: The options for autolog, as plain values.
        marker_path: The file that a process removes when it trains.
    """
    site = os.path.join(os.path.dirname(__file__), "site")  # noqa: PTH118, PTH120
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    flags.pass_on(target, options)
    os.environ[_FIRST_PROCESS] = str(os.getpid())
    os.environ[marker.VARIABLE] = marker_path
    if not _CAN_REPLACE_PROCESS:
        _run_as_child(command, marker_path)
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and the command would inherit that.
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    os.execvp(command[0], command)


def _run_as_child(command: list[str], marker_path: str) -> NoReturn:
    import subprocess

    child = subprocess.Popen(command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to the child too.
    status = child.wait()
    marker.say_if_nothing_trained(marker_path, os.getpid())
    raise SystemExit(status)


def start_in_script() -> None:
    """Turn autolog on, if this process belongs to a script under `lrlog run`."""
    if not flags.is_under_lrlog_run():
        return
    if os.environ[_FIRST_PROCESS] == str(os.getpid()):
        atexit.register(marker.say_if_nothing_trained, os.environ[marker.VARIABLE], os.getpid())
    Autolog(*flags.read())
