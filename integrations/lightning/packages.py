"""A base class for a callback that Lightning accepts under both of its package names."""

import importlib
import importlib.util
from typing import Any

_MODULES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_INSTALLED = [module for package, module in _MODULES.items() if importlib.util.find_spec(package)]

# Each package's Trainer accepts only its own Callback, so this descends from all that there are.
# With neither installed, the import of the first gives the error that names the extra.
Callback: Any = type(
    "Callback",
    tuple(importlib.import_module(module).Callback for module in _INSTALLED or ["lightning"]),
    {},
)
