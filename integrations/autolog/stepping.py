"""Gets autolog's hook for all optimizers safely through `torch.compile`."""

from collections.abc import Callable

from torch.optim import Optimizer

from lrlog.integrations.autolog import marker, output
from lrlog.integrations.torch.hooks import Hook


def _call_guarded(function: Callable[[Optimizer], None], optimizer: Optimizer) -> None:
    with output.guard():
        function(optimizer)


def _mention_full_graph() -> None:
    with output.guard():
        marker.note_training()
        output.use_standard_error()
        output.warnings.once(
            "An optimizer is not logged, because its step is compiled with fullgraph=True, which "
            "allows no hook. To log it, compile it without fullgraph=True."
        )


outside_graph = Hook(_call_guarded, _mention_full_graph)
