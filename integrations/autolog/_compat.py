"""The inspection of frames that autolog needs."""

import inspect
from pathlib import Path

_LIBRARIES = ("lrlog", "torch", "accelerate", "deepspeed", "lightning", "lightning_fabric", "timm")


def calling_line() -> str | None:
    """Return the script's line that is stepping an optimizer, as in "train.py:52".

    An optimizer has no name, and this tells the user which one a curve belongs to.
    """
    frame = inspect.currentframe()
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _LIBRARIES:
            return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        frame = frame.f_back
    return None
