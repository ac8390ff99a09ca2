"""Carries the flags of `lrlog run` to each process of its script, in the environment."""

import json
import os
from typing import Any

_VARIABLE = "LRLOG_RUN"


def pass_on(target: str | None, options: dict[str, Any]) -> None:
    """Store the address that `--to` gave, and the options for autolog, as plain values."""
    os.environ[_VARIABLE] = json.dumps({"target": target, "options": options})


def is_under_lrlog_run() -> bool:
    """Return whether this process belongs to a script under `lrlog run`."""
    return _VARIABLE in os.environ


def read() -> tuple[str | None, dict[str, Any]]:
    """Return the address and the options. Outside `lrlog run`, there are none."""
    stored = json.loads(os.environ.get(_VARIABLE, "{}"))
    return stored.get("target"), stored.get("options", {})
