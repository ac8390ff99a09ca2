"""The private names of other libraries that this package needs."""

import contextlib
import sys
from collections.abc import Callable


def jax_rank() -> int | None:
    """Return this process's rank in a JAX cluster, or None if it has joined none that shows.

    The public `jax.process_index` would claim the devices, before the program has configured them.
    """
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if getattr(state, "client", None) is None:
        return None
    return getattr(state, "process_id", None)


def keep_exit_status_of_interrupt() -> None:
    """Have a program that Ctrl-C stopped end by SIGINT, as it would without lrlog.

    CPython keeps a private flag for that, which each `exec` of a string sets anew. To import a
    module with a dataclass, as closing a logger may, is enough to clear it.
    """
    with contextlib.suppress(KeyboardInterrupt):
        exec("raise KeyboardInterrupt")


def call_when_worker_ends(function: Callable[[], None]) -> None:
    """Have a worker of `multiprocessing` call `function` as it ends.

    A forked worker skips `atexit`, and only this undocumented hook runs. Without it, such a worker
    loses what it has not flushed.
    """
    finalizer = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
    if finalizer is not None:
        finalizer(None, function, exitpriority=0)
