"""Changes other libraries' modules as they are imported, in ways that can be undone."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Call:
    """The arguments of one call of a wrapped function, which a wrapper may change."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arguments = list(arguments)
        self.keywords = keywords


class Patches:
    """A set of changes to other modules. It sees imports by being a finder in `sys.meta_path`."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = {}  # By module.
        self._being_found: set[str] = set()
        self._undoing = contextlib.ExitStack()
        self._is_applied = False

    def on_import(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        """Have `patch` called with a module: at `apply`, or else once it has been imported."""
        self._waiting.setdefault(module, []).append(patch)

    def on_undo(self, function: Callable[[], object]) -> None:
        """Have `undo` call this function."""
        self._undoing.callback(function)

    def apply(self) -> None:
        """Patch the modules that are imported already, and wait for the others."""
        self._is_applied = True
        sys.meta_path.insert(0, self)
        for name in self._waiting.keys() & sys.modules.keys():
            self._patch(sys.modules[name])

    def undo(self) -> None:
        """Remove the patches, and keep any that another library has made since."""
        self._is_applied = False
        self._waiting.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._undoing.close()

    def wrap(self, owner: Any, name: str, around: Callable[[Any, Call], Any]) -> None:
        """Replace a function of a module or a class. `around` gets the original and each call."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if not self._is_applied:  # Something has kept the wrapper since it was undone.
                return original(*arguments, **keywords)
            return around(original, Call(arguments, keywords))

        if isinstance(owner, ModuleType):
            # A function is pickled by its name, as joblib does, which must lead to this very one.
            wrapper.__module__ = owner.__name__
        is_inherited = name not in vars(owner)
        setattr(owner, name, wrapper)

        def unwrap() -> None:
            # Another library, such as MLflow's autolog, may have wrapped this wrapper in turn. Its
            # patch must stay, and this one then only passes the calls on.
            if vars(owner).get(name) is not wrapper:
                return
            if is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_undo(unwrap)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Let the other finders find a module that is awaited, and patch it once it has run."""
        if name not in self._waiting or name in self._being_found:
            return None
        self._being_found.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._being_found.discard(name)
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module"):
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                self._patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def _patch(self, module: ModuleType) -> None:
        for patch in self._waiting.pop(getattr(module, "__name__", ""), ()):
            try:
                patch(module)
            except Exception:
                # The guard is loaded only now, so that a healthy script need not import it.
                from lrlog.integrations.autolog.output import guard

                # The error is raised again inside the guard, which turns it into a warning.
                with guard():
                    raise
