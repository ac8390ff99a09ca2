"""The interface between one optimizer and a `Recorder`."""

from typing import Any


class Adapter:
    """Watches one optimizer, and reports its updates to the recorder that it is added to.

    Attributes:
        count: The number of updates so far. Keep it current.
        stem: What the tags of this optimizer's rates begin with.
        silence: The reason to give at `close` if nothing was logged, and what to do about it.
        recorder: The `Recorder`, once `attach` has been called.
    """

    count: int = 0
    stem: str = ""
    silence: str = "the optimizer made no update while the logger was open"
    recorder: Any  # Its class cannot be named here, because it holds adapters itself.

    def attach(self, recorder: Any) -> None:
        """Begin to watch the optimizer, and to report to `recorder`."""
        self.recorder = recorder

    def settle(self) -> None:
        """Report any update whose numbers are still on their way from a device."""

    def sample(self) -> None:
        """Report the sampled series of the latest update, which ends an epoch."""

    def finish(self) -> None:
        """Describe to the recorder whatever is left to describe, as the run has ended well."""

    def detach(self) -> None:
        """Stop watching the optimizer."""
