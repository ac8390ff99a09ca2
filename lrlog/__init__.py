"""Log the learning rate that each update really used."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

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
    # Loaded on first use, which keeps `import lrlog` and `lrlog run` quick.
    _LAZY = {
        "integrations.attaching": ("attach",),
        "integrations.mlflow.sink": ("MLflowSink",),
        "integrations.tensorboard.sink": ("TensorBoardSink",),
        "integrations.wandb.sink": ("WandbSink",),
        "analysis.findings": ("Finding", "ScheduleError"),
        "integrations.autolog": ("autolog",),
        "options": ("Options",),
        "plotting.api": ("plot",),
        "points": ("Point",),
        "recipes.modifiers": (
            "LearningRateFunctionModifier",
            "LearningRateModifier",
            "SetLearningRateModifier",
        ),
        "recipes.recipe": ("Recipe",),
        "schedules.registry": ("create_lr_scheduler", "register_lr_scheduler"),
        "planning.info": ("ScheduleInfo",),
        "loading.api": ("check", "explain", "read"),
        "analysis.explaining": ("Explanation",),
        "recording.adapter": ("Adapter",),
        "recording.recorder": ("Recorder",),
        "sinks.base": ("Refused", "Run", "Sink"),
        "sinks.console": ("ConsoleSink",),
        "sinks.journal": ("JournalSink",),
        "sinks.memory": ("MemorySink",),
        "sinks.trackers": ("register_sink",),
    }

    def __getattr__(name: str) -> Any:
        if name in ("optimizers", "schedules"):
            return importlib.import_module(f"lrlog.{name}")
        for module in (module for module, names in _LAZY.items() if name in names):
            return getattr(importlib.import_module(f"lrlog.{module}"), name)
        raise AttributeError(f"module 'lrlog' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
