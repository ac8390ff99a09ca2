"""`lrlog run`: checks the command line, and starts the script with autolog turned on."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lrlog.integrations.autolog.launching import launch


def run(
    command: Sequence[str],
    is_module: bool,
    target: str | None,
    strict: bool,
    ignored: Sequence[str],
    update_freq: str | None,
    on_change: str | None,
    **flags: Any,
) -> None:
    """Start the script. `flags` are the options of autolog that need no conversion."""
    flags["update_freq"] = _as_value(update_freq)
    flags["on_change"] = _as_value(on_change)
    if strict or ignored:
        flags["checks"] = dict.fromkeys(ignored, "ignore")
        flags["checks"]["default"] = "raise" if strict else "warn"
    options = {name: value for name, value in flags.items() if value is not None}
    # These imports would slow down the start of a script that was given no flag.
    if options:
        from lrlog.options import Options

        Options(**options)  # This raises for a bad flag, before the script starts.
    if target:
        from lrlog.sinks import trackers

        address = trackers.target(target).run_address()
        if target.startswith("tensorboard:"):
            target = address  # This one is absolute, as the script may change its folder.

    os.environ["LRLOG_DIR"] = str(Path(os.environ.get("LRLOG_DIR") or "lrlog_runs").absolute())
    program = _program(command, is_module)
    descriptor, marker_path = tempfile.mkstemp(prefix="lrlog-")
    os.close(descriptor)
    launch(program, target, options, marker_path)


def _program(command: Sequence[str], is_module: bool) -> list[str]:
    """Return the command line to execute."""
    if is_module:
        return [sys.executable, "-m", *command]
    if command[0].endswith(".py"):
        if not Path(command[0]).is_file():
            raise FileNotFoundError(f"There is no such script: {command[0]}")
        return [sys.executable, *command]
    if not shutil.which(command[0]):
        raise FileNotFoundError(
            f"There is no such script or command: {command[0]}. For a module, give -m before it."
        )
    return list(command)


def _as_value(text: str | None) -> int | float | bool | str | None:
    """Return the number or the flag that a text spells, or else the text."""
    if text is None:
        return None
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)
