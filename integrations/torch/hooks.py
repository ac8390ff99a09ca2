"""An optimizer hook that does not get in the way of compiling or copying its optimizer."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from lrlog.integrations.torch import _compat

_hooks: weakref.WeakValueDictionary[str, "Hook"] = weakref.WeakValueDictionary()


class Hook:
    """Calls a function with the arguments of a torch hook, outside any compiled graph.

    Args:
        function: What to call. Its result is dropped, because torch would act on one.
        when_impossible: What to call instead, once, if the step is compiled with `fullgraph=True`.
            Such a step can run no Python code.

    Attributes:
        is_compiled: Whether a compiled step has called it.
    """

    def __init__(
        self, function: Callable[..., object], when_impossible: Callable[[], None] | None = None
    ) -> None:
        self.function = function
        self.when_impossible = when_impossible
        self.is_compiled = False
        self._key = str(id(self))  # Dynamo can pass text to `_is_left_out`, but not the hook.
        _hooks[self._key] = self

    def __call__(self, *arguments: Any) -> None:
        """Call the function.

        This method must name `torch`. Dynamo passes over a function that does not, and then
        compiles those that it calls.
        """
        if not torch.compiler.is_dynamo_compiling():
            self.function(*arguments)
        elif not _is_left_out(self._key):
            _call_uncompiled(self, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """Become a hook that does nothing, in a copy or a pickle of the optimizer.

        torch leaves hooks out of those, but a subclass's `__getstate__` may not. `sys.audit`
        takes any arguments, returns None, and loads where lrlog is not installed.
        """
        return functools.partial, (sys.audit, "lrlog.hook")


@torch.compiler.assume_constant_result
def _is_left_out(key: str) -> bool:
    """Return whether the graph must do without the hook. This runs once, while Dynamo traces."""
    if not _compat.forbids_graph_breaks():
        return False
    when_impossible = _hooks[key].when_impossible
    if when_impossible is not None:
        when_impossible()
    return True


@torch.compiler.disable
def _call_uncompiled(hook: Hook, *arguments: Any) -> None:
    hook.is_compiled = True
    hook.function(*arguments)
