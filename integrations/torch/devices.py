"""Reads scalars from an accelerator without making the training thread wait for it."""

from collections.abc import Sequence
from typing import Any

import torch


def is_remote(value: object) -> bool:
    """Return whether to read the value would mean to wait for a device."""
    return isinstance(value, torch.Tensor) and not value.is_cpu


def is_capturing() -> bool:
    """Return whether a CUDA graph is being recorded, which no call to the device may disturb."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class HostCopy:
    """Copies of some values as they are now. Those that are no tensors are kept as they are.

    Each copy to the host is queued behind the device's work so far, and `result` waits for that
    work only. On a device without streams, as XLA's and Apple's are, the copy stays on the device
    until it is read.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        remote_devices = {value.device for value in values if is_remote(value)}
        streams = {device: _stream_of(device) for device in remote_devices}
        self._values = [
            _copy(value, streams.get(value.device)) if isinstance(value, torch.Tensor) else value
            for value in values
        ]
        self._events = [stream.record_event() for stream in streams.values() if stream]

    def is_ready(self) -> bool:
        """Return whether `result` would return at once."""
        return all(event.query() for event in self._events)

    def result(self) -> list[Any]:
        """Wait for the copies, and return them."""
        for event in self._events:
            event.synchronize()
        return self._values


def _stream_of(device: torch.device) -> "torch.Stream | None":
    device_module = getattr(torch, device.type, None)
    if device.type == "cpu" or not hasattr(device_module, "current_stream"):
        return None
    return device_module.current_stream(device)  # type: ignore[union-attr]


def _copy(tensor: torch.Tensor, stream: "torch.Stream | None") -> torch.Tensor:
    if stream:
        return tensor.detach().to("cpu", non_blocking=True)
    return tensor.detach().clone()
