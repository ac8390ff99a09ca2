"""Decides which process of a distributed run writes.

Only frameworks that the program has loaded are asked, and no collective call is made.
"""

import json
import os
import sys

from lrlog.common.messages import log
from lrlog.recording import _compat

# Each launcher's variable for this task's number, and its variable for the number of tasks.
_LAUNCHERS = {
    "RANK": "WORLD_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
}


def is_surely_first() -> bool:
    """Return whether this is rank 0, even if the process group has yet to be formed."""
    rank = _rank_in_group()
    if rank is not None:
        return rank == 0
    return _variable_of_later_task() is None


def writes() -> bool:
    """Return whether this process writes. Ask at the first update, when any group exists.

    Tasks that have formed no group, and show no sign of meaning to, are the runs of a sweep.
    """
    rank = _rank_in_group()
    if rank is not None:
        return rank == 0
    variable = _variable_of_later_task()
    if variable is None:
        return True
    if variable == "RANK" and _number_in("WORLD_SIZE") is not None:  # torchrun sets both.
        return False
    if variable == "RANK" or "MASTER_ADDR" in os.environ:
        log.warning(
            "This process logs nothing, because %s=%s marks it as a later rank, though it has "
            "joined no process group. If it trains on its own, set RANK=0.",
            variable,
            os.environ[variable],
        )
        return False
    return True


def _rank_in_group() -> int | None:
    """Return the rank in whichever framework's process group this process has joined."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return int(torch.get_rank())
    rank = _compat.jax_rank()
    if rank is not None:
        return rank
    if "tensorflow" in sys.modules and os.environ.get("TF_CONFIG"):
        return 0 if _is_chief(os.environ["TF_CONFIG"]) else 1
    mpi = sys.modules.get("mpi4py.MPI")
    is_mpi_running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    if mpi and is_mpi_running and mpi.COMM_WORLD.size > 1:
        return int(mpi.COMM_WORLD.rank)
    for name in ("horovod.torch", "horovod.tensorflow"):
        horovod = sys.modules.get(name)
        if horovod and horovod.is_initialized():
            return int(horovod.rank())
    return None


def _variable_of_later_task() -> str | None:
    """Return the launcher's variable that makes this a task other than the first of several."""
    for rank_variable, size_variable in _LAUNCHERS.items():
        rank = _number_in(rank_variable)
        if rank is not None:
            is_alone = _number_in(size_variable) in (0, 1)
            return None if rank == 0 or is_alone else rank_variable
    return None


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _is_chief(tf_config: str) -> bool:
    config = json.loads(tf_config)
    task = config.get("task")
    if not task:
        return True
    jobs = config.get("cluster", {})
    leading_job = next((job for job in ("chief", "master") if job in jobs), "worker")
    return bool(task.get("type") == leading_job and int(task.get("index", 0)) == 0)
