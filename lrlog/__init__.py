"""Log the learning rate that each update really used."""

import importlib
from typing import TYPE_CHECKING, Any

from lrlog import schedules
from lrlog.points import Point
from lrlog.recipes.modifiers import (
    LearningRateFunctionModifier,
    LearningRateModifier,
    SetLearningRateModifier,
)
from lrlog.recipes.recipe import Recipe
from lrlog.recorder import Recorder
from lrlog.schedules.registry import create_lr_scheduler, register_lr_scheduler
from lrlog.sinks.base import Sink
from lrlog.sinks.console import ConsoleSink
from lrlog.sinks.journal import JournalSink
from lrlog.sinks.memory import MemorySink

# The trackers' sinks are public too, but `import *` must work without their packages.
__all__ = [
    "ConsoleSink",
    "JournalSink",
    "LearningRateFunctionModifier",
    "LearningRateModifier",
    "MemorySink",
    "Point",
    "Recipe",
    "Recorder",
    "SetLearningRateModifier",
    "Sink",
    "attach",
    "create_lr_scheduler",
    "optimizers",
    "read",
    "register_lr_scheduler",
    "schedules",
]

if TYPE_CHECKING:
    from lrlog import optimizers
    from lrlog.integrations.attaching import attach
    from lrlog.integrations.mlflow.sink import MLflowSink as MLflowSink
    from lrlog.integrations.reading import read
    from lrlog.integrations.tensorboard.sink import TensorBoardSink as TensorBoardSink
    from lrlog.integrations.wandb.sink import WandbSink as WandbSink
else:
    # Loaded on first use, so that importing lrlog loads no framework and no tracker.
    _LAZY = {
        "MLflowSink": "lrlog.integrations.mlflow.sink",
        "TensorBoardSink": "lrlog.integrations.tensorboard.sink",
        "WandbSink": "lrlog.integrations.wandb.sink",
        "attach": "lrlog.integrations.attaching",
        "read": "lrlog.integrations.reading",
    }

    def __getattr__(name: str) -> Any:
        if name == "optimizers":
            return importlib.import_module("lrlog.optimizers")
        if name in _LAZY:
            return getattr(importlib.import_module(_LAZY[name]), name)
        raise AttributeError(f"module 'lrlog' has no attribute {name!r}")
