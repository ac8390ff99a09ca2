"""Log the learning rate that each update really used."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

__all__ = [
    "Adapter",
    "ConsoleSink",
    "Explanation",
    "Finding",
    "JournalSink",
    "LearningRateFunctionModifier",
    "LearningRateModifier",
    "MLflowSink",
    "MemorySink",
    "Options",
    "Point",
    "Recipe",
    "Recorder",
    "Refused",
    "Run",
    "ScheduleError",
    "ScheduleInfo",
    "SetLearningRateModifier",
    "Sink",
    "TensorBoardSink",
    "WandbSink",
    "attach",
    "autolog",
    "check",
    "create_lr_scheduler",
    "explain",
    "optimizers",
    "plot",
    "read",
    "register_lr_scheduler",
    "register_sink",
    "schedules",
]

if TYPE_CHECKING:
    from lrlog import optimizers, schedules
    from lrlog.analysis.explaining import Explanation
    from lrlog.analysis.findings import Finding, ScheduleError
    from lrlog.integrations.attaching import attach
    from lrlog.integrations.autolog import autolog
    from lrlog.integrations.mlflow.sink import MLflowSink
    from lrlog.integrations.tensorboard.sink import TensorBoardSink
    from lrlog.integrations.wandb.sink import WandbSink
    from lrlog.loading.api import check, explain, read
    from lrlog.options import Options
    from lrlog.planning.info import ScheduleInfo
    from lrlog.plotting.api import plot
    from lrlog.points import Point
    from lrlog.recipes.modifiers import (
        LearningRateFunctionModifier,
        LearningRateModifier,
        SetLearningRateModifier,
    )
    from lrlog.recipes.recipe import Recipe
    from lrlog.recording.adapter import Adapter
    from lrlog.recording.recorder import Recorder
    from lrlog.schedules.registry import create_lr_scheduler, register_lr_scheduler
    from lrlog.sinks.base import Refused, Run, Sink
    from lrlog.sinks.console import ConsoleSink
    from lrlog.sinks.journal import JournalSink
    from lrlog.sinks.memory import MemorySink
    from lrlog.sinks.trackers import register_sink
else:
    # Each name is loaded on first use, which keeps `import lrlog` and `lrlog run` quick.
    _MODULE_OF = {
        "Adapter": "lrlog.recording.adapter",
        "ConsoleSink": "lrlog.sinks.console",
        "Explanation": "lrlog.analysis.explaining",
        "Finding": "lrlog.analysis.findings",
        "JournalSink": "lrlog.sinks.journal",
        "LearningRateFunctionModifier": "lrlog.recipes.modifiers",
        "LearningRateModifier": "lrlog.recipes.modifiers",
        "MLflowSink": "lrlog.integrations.mlflow.sink",
        "MemorySink": "lrlog.sinks.memory",
        "Options": "lrlog.options",
        "Point": "lrlog.points",
        "Recipe": "lrlog.recipes.recipe",
        "Recorder": "lrlog.recording.recorder",
        "Refused": "lrlog.sinks.base",
        "Run": "lrlog.sinks.base",
        "ScheduleError": "lrlog.analysis.findings",
        "ScheduleInfo": "lrlog.planning.info",
        "SetLearningRateModifier": "lrlog.recipes.modifiers",
        "Sink": "lrlog.sinks.base",
        "TensorBoardSink": "lrlog.integrations.tensorboard.sink",
        "WandbSink": "lrlog.integrations.wandb.sink",
        "attach": "lrlog.integrations.attaching",
        "autolog": "lrlog.integrations.autolog",
        "check": "lrlog.loading.api",
        "create_lr_scheduler": "lrlog.schedules.registry",
        "explain": "lrlog.loading.api",
        "plot": "lrlog.plotting.api",
        "read": "lrlog.loading.api",
        "register_lr_scheduler": "lrlog.schedules.registry",
        "register_sink": "lrlog.sinks.trackers",
    }

    def __getattr__(name: str) -> Any:
        if name in ("optimizers", "schedules"):
            return importlib.import_module(f"lrlog.{name}")
        if name in _MODULE_OF:
            return getattr(importlib.import_module(_MODULE_OF[name]), name)
        raise AttributeError(f"module 'lrlog' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
