"""The Hugging Face Trainer's state: JSON whose rows count from 1, in every checkpoint."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lrlog.analysis.runs import RunLog
from lrlog.common.arguments import is_number
from lrlog.common.messages import log
from lrlog.readers.base import Progress, Tags
from lrlog.readers.json_rows import JsonRows
from lrlog.readers.rows import NumberedRow
from lrlog.readers.text_file import TextFile


class TrainerState(JsonRows):
    order = 1

    @classmethod
    def is_form_of(cls, head: str) -> bool:
        return head.lstrip().startswith("{") and '"log_history"' in head.lower()

    def rows(self) -> Iterator[NumberedRow]:
        state = _in_lower_case(self.document())
        if not isinstance(history := state.get("log_history"), list):
            raise ValueError(f"{self!r}: log_history must be a list of rows")
        for number, row in enumerate(map(_in_lower_case, history), 1):
            if is_number(row.get("step")):
                step = max(row["step"] - 1, 0)
                yield number, row | {"step": step, "max_steps": state.get("max_steps")}

    def read_run(self, tags: Tags, with_plan: bool = False, progress: Progress = iter) -> RunLog:
        run = super().read_run(tags, with_plan, progress)
        for tag, curve in run.curves.items():
            run.curves[tag] = replace(curve, rounding=np.zeros(len(curve), np.float32))
        if run.curves:
            log.warning(
                "%r: row s is read as update s - 1. Older Trainers logged the next update's rate, "
                "so their curve is early by one",
                self,
            )
        return run

    @classmethod
    def runs_among(cls, files: Sequence[Path]) -> list[TextFile]:
        """Each checkpoint holds the whole history so far, so of one run's, the last is taken."""
        runs: dict[Path, tuple[float, Path]] = {}
        for file in files:
            numbered = re.fullmatch(r"checkpoint-(\d+)", file.parent.name)
            run = file.parents[1] / file.name if numbered else file
            found = float(numbered[1] if numbered else "inf"), file
            runs[run] = max(found, runs.get(run, found))
        return [cls(file) for _, (_, file) in sorted(runs.items())]


def _in_lower_case(entries: object) -> dict[str, Any]:
    items = entries.items() if isinstance(entries, dict) else ()
    return {key.strip().lower(): value for key, value in items}
