"""`lrlog.autolog`, which logs a script's optimizers and fits without the script naming them.

Every process under `lrlog run` imports this, so it loads the rest only when that is needed.
"""

import functools
import os
import threading
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from lrlog.integrations.autolog.patching import Call, Patches

if TYPE_CHECKING:
    from lrlog.integrations.autolog.watcher import Watcher


class _Wrapped(NamedTuple):
    """A function of another library, and the method of `Watcher` that sees its calls."""

    module: str
    owner: str | None  # The class, or None for a function of the module.
    name: str
    handler: str


_SCHEDULERS = "torch.optim.lr_scheduler"
_WRAPPED = (
    _Wrapped("keras", "Model", "fit", "keras_fit"),
    _Wrapped("tf_keras", "Model", "fit", "keras_fit"),
    _Wrapped("lightning.pytorch.trainer.trainer", "Trainer", "fit", "lightning_fit"),
    _Wrapped("pytorch_lightning.trainer.trainer", "Trainer", "fit", "lightning_fit"),
    _Wrapped("transformers.trainer", "Trainer", "train", "trainer_train"),
    _Wrapped("deepspeed.runtime.engine", "DeepSpeedEngine", "step", "engine_step"),
    _Wrapped("deepspeed.runtime.pipe.engine", "PipelineEngine", "train_batch", "engine_step"),
    _Wrapped(_SCHEDULERS, "LRScheduler", "load_state_dict", "scheduler_load"),
    _Wrapped(_SCHEDULERS, "LambdaLR", "load_state_dict", "scheduler_load"),
    _Wrapped(_SCHEDULERS, "MultiplicativeLR", "load_state_dict", "scheduler_load"),
    _Wrapped(_SCHEDULERS, "SequentialLR", "load_state_dict", "scheduler_load"),
    _Wrapped("torch.utils.tensorboard.writer", "SummaryWriter", "__init__", "new_writer"),
    _Wrapped("tensorboardX.writer", "SummaryWriter", "__init__", "new_writer"),
    _Wrapped("mlflow.tracking.fluent", None, "start_run", "new_run"),
    _Wrapped("mlflow", None, "start_run", "new_run"),
    _Wrapped("wandb", None, "init", "new_run"),
    _Wrapped("wandb.sdk.wandb_run", "Run", "finish", "run_finish"),
    _Wrapped("wandb.sdk.wandb_run", "Run", "__exit__", "run_finish"),
    # A pool's worker sends the result of each task through this method.
    _Wrapped("multiprocessing.queues", "SimpleQueue", "put", "task_end"),
)
# These handlers have nothing to do in a process that has not trained or logged yet.
_NEED_NO_NEW_WATCHER = ("task_end", "run_finish")

_active: list["Autolog"] = []  # It holds one at the most.


def autolog(sinks: Any = None, **options: Any) -> "Autolog":
    """Log and check every torch optimizer, and each fit of Keras, Lightning and the Trainer.

    Call it before or after importing those. It sets no rate, and adds no key to a checkpoint. If
    the script gives an optimizer a logger of its own, that optimizer is not logged a second time.
    A second call replaces the first. Under `lrlog run`, the command's flags override the arguments.

    Args:
        sinks: As for `lrlog.attach`. By default, the script's own writer and runs.
        **options: Those of `lrlog.attach` that only watch.

    Returns:
        A handle. Its `close`, or the end of its `with`, undoes it all.
    """
    from lrlog.integrations.autolog.arguments import check_arguments
    from lrlog.integrations.autolog.flags import read as read_flags

    checked_sinks = check_arguments(sinks, options)
    address, flag_options = read_flags()
    return Autolog(address or checked_sinks, options | flag_options)


class Autolog:
    """The patches that `lrlog.autolog` has made to other libraries.

    Args:
        sinks: The checked sinks, or an address as for `lrlog sync`, or None.
        options: The checked options.
    """

    def __init__(self, sinks: Any, options: dict[str, Any]) -> None:
        while _active:
            _active[0].close()
        _active.append(self)
        self._sinks = sinks
        self._options = options
        self._watcher: Watcher | None = None
        self._lock = threading.Lock()  # Two threads may need the watcher at once.
        self._patches = Patches()
        for wrapped in _WRAPPED:
            self._patches.on_import(wrapped.module, functools.partial(self._wrap, wrapped))
        self._patches.on_import("torch", self._watch_optimizers)
        self._patches.apply()

    def close(self) -> None:
        """Close the loggers, sum up the runs, and leave the other libraries as they were."""
        if self not in _active:
            return
        _active.remove(self)
        self._patches.undo()
        if self._watcher is not None:
            self._watcher.close()

    def forget_parent(self) -> None:
        """Leave the parent's writers, runs and journals alone, as a forked child must."""
        self._lock = threading.Lock()
        if self._watcher is not None:
            self._watcher.forget_parent()

    def __enter__(self) -> "Autolog":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load_watcher(self) -> "Watcher":
        if self._watcher is None:
            from lrlog.integrations.autolog.watcher import Watcher

            with self._lock:
                if self._watcher is None:
                    self._watcher = Watcher(self._sinks, self._options)
        return self._watcher

    def _wrap(self, wrapped: _Wrapped, module: ModuleType) -> None:
        owner = getattr(module, wrapped.owner, None) if wrapped.owner else module
        if hasattr(owner, wrapped.name):
            self._patches.wrap(owner, wrapped.name, functools.partial(self._call, wrapped.handler))

    def _call(self, handler: str, original: Callable[..., Any], call: Call) -> Any:
        """Call the watcher's handler, and then the wrapped function.

        The handler may change the call's arguments. If it returns a function, that is called after
        the wrapped one, even if that raises. Only lrlog's own code is guarded.
        """
        if self._watcher is None and handler in _NEED_NO_NEW_WATCHER:
            return original(*call.arguments, **call.keywords)
        from lrlog.integrations.autolog.output import guard

        afterwards = None
        with guard():
            afterwards = getattr(self._load_watcher(), handler)(call)
        try:
            return original(*call.arguments, **call.keywords)
        finally:
            if afterwards is not None:
                with guard():
                    afterwards()

    def _watch_optimizers(self, torch: Any) -> None:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
            # It is imported only now, because it loads torch's compiler, which takes seconds.
            from lrlog.integrations.autolog.stepping import outside_graph

            # Dynamo traces this function only because it names `torch`. See `Hook.__call__`.
            if isinstance(optimizer, torch.optim.Optimizer):
                outside_graph(self._see_step, optimizer)

        is_recent_enough = hasattr(getattr(torch, "compiler", None), "is_dynamo_compiling")
        if is_recent_enough:
            self._patches.on_undo(register_optimizer_step_pre_hook(before_step).remove)

    def _see_step(self, optimizer: Any) -> None:
        self._load_watcher().before_step(optimizer)


def _forget_parent() -> None:
    for active in _active:
        active.forget_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
