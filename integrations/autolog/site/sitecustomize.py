"""Python runs this as it starts, in each process of a script under `lrlog run`.

That may be any Python, also one that does not have lrlog.
"""

import atexit
import importlib
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120  (pathlib takes 5 ms to import.)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        importlib.import_module("lrlog.integrations.autolog.launching").start_in_script()
    except ImportError:
        atexit.register(_say_that_lrlog_is_missing, os.getpid())
    _run_hidden_sitecustomize()


def _say_that_lrlog_is_missing(pid: int) -> None:
    """Print a notice, unless this is only a helper that the script ran for something else."""
    is_the_command = os.environ.get("LRLOG_RUN_PID") == str(pid)
    may_have_trained = "torch" in sys.modules or "keras" in sys.modules
    if pid == os.getpid() and (is_the_command or may_have_trained):
        sys.stderr.write(
            f"lrlog: Nothing was logged, because {sys.executable} does not have lrlog. Install "
            "lrlog for that Python too.\n"
        )


def _run_hidden_sitecustomize() -> None:
    """Run the user's or the system's own `sitecustomize`, which this one has hidden."""
    this_module = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    _start()
