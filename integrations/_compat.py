"""The inspection of frames that the callbacks for Keras and the Trainer both need."""

import inspect
from typing import Any

_MAX_DEPTH = 8  # Frames. A trainer calls a callback through two or three.


def all_callbacks(callback: object) -> list[Any]:
    """Return the list that the trainer is calling `callback` from, or else an empty one.

    Keras and the Hugging Face Trainer hand a callback nothing that leads to that list, so it is
    taken from a caller's frame. It serves to find trackers, and no logged value depends on it.
    """
    frame = inspect.currentframe()
    for _ in range(_MAX_DEPTH):
        frame = frame.f_back if frame else None
        if frame is None:
            break
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        callbacks = getattr(frame.f_locals.get("self"), "callbacks", None) if is_method else None
        if isinstance(callbacks, list) and any(other is callback for other in callbacks):
            return list(callbacks)
    return []
