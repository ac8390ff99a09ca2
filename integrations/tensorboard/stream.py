"""What one logger adds to a folder."""

import math
import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from lrlog.common.messages import Warnings
from lrlog.integrations.tensorboard import events, writers
from lrlog.integrations.tensorboard.folders import Folder, LocalFolder
from lrlog.points import Point, StoredSettings


class Stream:
    """To the file of a trainer's `writer` while that is open, and else to a file of its own.

    `taken` gives the tags that the user logs with that writer.
    """

    def __init__(
        self,
        folder: Folder,
        suffix: str,
        writer: Any = None,
        taken: Callable[[], Collection[str]] = tuple,
    ) -> None:
        self._writer, self._taken = writer, taken
        self._may_overwrite = False
        self.folder = folder
        self._suffix = suffix
        self._latest: dict[str, float] = {}  # each tag's latest step
        self._settings = b""
        self._has_grown = False
        self._others: dict[str, int] | None = None  # the files that were there before
        self._warn = Warnings()

    def add_settings(self, settings: StoredSettings) -> None:
        self._add(encoded := events.encode_settings(settings))
        self._settings = encoded
        self._may_overwrite |= bool(settings["first_step"]) or "began" in settings

    def add_points(self, points: Sequence[Point]) -> None:
        # Where older files of ours stand, a tag that is new to this one may be at any step.
        may_overwrite = self._may_overwrite and self._writer is not None
        has_older = may_overwrite or any(name.endswith(self._suffix) for name in self._older())
        if self._writer and (taken := self._taken()):
            points = [
                p._replace(tag=events.PREFIX + p.tag) if p.tag in taken else p for p in points
            ]
        latest, unseen = dict(self._latest), math.inf if has_older else -1
        self._add(events.encode_points(points, latest, unseen, is_marked=bool(self._writer)))
        self._latest, self._has_grown = latest, True

    def finish_round(self, now: bool) -> None:
        self.folder.send(now)
        has_grown, self._has_grown = self._has_grown, False
        if has_grown and not self._writer and self._has_live_rival(self.folder):
            self._warn.once(
                "something else writes to %s too, and TensorBoard's Python reader then freezes one "
                "of the two. Give lrlog your SummaryWriter as the sink, or a folder of its own",
                self.folder.location,
            )

    def _older(self) -> dict[str, int]:
        self._others = self.folder.files() if self._others is None else self._others
        return self._others

    def _add(self, records: bytes) -> None:
        self._older()
        is_local = isinstance(self.folder, LocalFolder)  # else a flush would upload all of it
        if self._writer and writers.append(self._writer, records, flush=is_local):
            return
        if self.folder.is_gone():
            self._warn.once("%s was deleted, and is made again", self.folder.location)
            records = self._settings + records
        self.folder.add(records, self._suffix)

    def _has_live_rival(self, folder: Folder) -> bool:
        if not isinstance(folder, LocalFolder):
            return False
        others = {
            n: size for n, size in folder.files().items() if folder.location / n != folder.file
        }
        # A writer of this process may not have stored anything yet, but it has a thread.
        has_writer = any(
            type(thread).__module__.endswith("event_file_writer")
            for thread in threading.enumerate()
        )
        return any(
            size != self._older().get(name) or (has_writer and f".{os.getpid()}." in name)
            for name, size in others.items()
        )
