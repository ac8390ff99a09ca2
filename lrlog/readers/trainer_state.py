"""Reads `trainer_state.json`, which the Hugging Face Trainer saves in every checkpoint."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lrlog.analysis.runs import RunLog
from lrlog.common.arguments import is_number, numeric
from lrlog.common.messages import log
from lrlog.readers.base import Progress, Tags
from lrlog.readers.json_rows import load_document
from lrlog.readers.rows import Row
from lrlog.readers.text_file import TextFile

_CHECKPOINT_FOLDER = re.compile(r"checkpoint-(\d+)")


class TrainerState(TextFile):
    """The Trainer's state, whose `log_history` counts updates from 1."""

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        """Recognise the state by its key `log_history`."""
        return head.lstrip().startswith("{") and '"log_history"' in head.lower()

    def rows(self) -> Iterator[Row]:
        """Yield each entry of the history, with its step counted from 0."""
        state = _with_plain_keys(load_document(self))
        history = state.get("log_history")
        if not isinstance(history, list):
            raise ValueError(
                f"{self!r} cannot be read, because log_history must be a list of rows."
            )
        for number, entry in enumerate(map(_with_plain_keys, history), 1):
            step = numeric(entry.get("step"))
            if is_number(step):
                position = {"step": max(step - 1, 0), "max_steps": state.get("max_steps")}
                yield Row(number, entry | position)

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        """Read the history as exact values, because the Trainer does not round its rates."""
        run = super().read_run(tags, with_plan, progress)
        for tag, curve in run.curves.items():
            run.curves[tag] = replace(curve, rounding=np.zeros(len(curve), np.float32))
        if run.curves:
            log.warning(
                "In %r, step s is read as update s - 1. Older versions of the Trainer logged the "
                "next update's rate, so their curve is early by one.",
                self,
            )
        return run

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> list[TextFile]:
        """Return the latest state of each run, which holds the history of all the earlier ones."""
        states_by_run = defaultdict(list)
        for file in files:
            if checkpoint := _CHECKPOINT_FOLDER.fullmatch(file.parent.name):
                states_by_run[file.parents[1] / file.name].append((float(checkpoint[1]), file))
            else:  # The state beside the checkpoints is saved at the end of training.
                states_by_run[file].append((math.inf, file))
        latest_states = (max(states) for _, states in sorted(states_by_run.items()))
        return [cls(file) for _, file in latest_states]


def _with_plain_keys(value: object) -> dict[str, Any]:
    """Return a JSON object with its keys in lower case, or an empty one for any other value."""
    if not isinstance(value, dict):
        return {}
    return {key.strip().lower(): item for key, item in value.items()}
