"""Keeps track of which epoch an update belongs to."""


class Epochs:
    """The current epoch: from the length of an epoch, from a trainer, or else by counting.

    Args:
        given_length: The option `steps_per_epoch`, which wins over all else.

    Attributes:
        length: The updates in an epoch: as given, or else as the first epoch had them.
        current: The epoch that was named or counted. It is None after a resume, until it is named.
    """

    def __init__(self, given_length: int | None) -> None:
        self.length = given_length
        self.current: int | None = 0
        self._given_length = given_length
        self._is_counted = True

    def of(self, step: int) -> int | None:
        """Return the epoch of the update that is being reported."""
        return step // self._given_length if self._given_length else self.current

    def ends_with(self, step: int) -> bool:
        """Return whether this update is known in advance to be the last of an epoch."""
        return self._given_length is not None and (step + 1) % self._given_length == 0

    def completed_in(self, updates: int) -> int:
        """Return how many epochs have ended, after this many updates."""
        return updates // self._given_length if self._given_length else self.current or 0

    def begin(self, epoch: int) -> None:
        """Take the epoch's number from a trainer or the user."""
        self.current = epoch
        self._is_counted = False

    def end(self, steps: range) -> None:
        """Go on to the next epoch. `steps` are the logger's updates so far."""
        if self.current == 0 and steps.start == 0:
            self.length = self.length or len(steps)
        if self.current is not None:
            self.current += 1

    def resume_at(self, step: int) -> None:
        """Note a resume. Epochs can be counted only from the run's start."""
        if self._is_counted:
            self.current = None if step else 0
