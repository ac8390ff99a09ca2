"""Which process of a distributed run writes."""

import json
import os
import sys


def is_rank_zero() -> bool:
    """Asks only frameworks that the program has loaded, and makes no collective call."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return bool(torch.get_rank() == 0)
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return bool(jax.process_index() == 0)
    if "tensorflow" in sys.modules and (config := os.environ.get("TF_CONFIG")):
        return _is_chief(config)
    return os.environ.get("RANK", "0") in ("0", "-1", "")  # torchrun, before the group exists


def _is_chief(tf_config: str) -> bool:
    config = json.loads(tf_config)
    task = config.get("task")
    if not task:
        return True
    leader = next(
        (job for job in ("chief", "master") if job in config.get("cluster", {})), "worker"
    )
    return bool(task.get("type") == leader and int(task.get("index", 0)) == 0)
