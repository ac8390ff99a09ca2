"""A logger's sinks, from opening them to reporting what they missed."""

import shlex
import time
from collections.abc import Iterable
from pathlib import Path

from lrlog.delivery import Channel
from lrlog.following import follow
from lrlog.messages import log
from lrlog.options import Options
from lrlog.rule import Cadence, Rule
from lrlog.sinks.base import Sink, TrainerRuns
from lrlog.sinks.journal import JournalSink

TIMEOUT = 30.0  # seconds that flush and close wait by default
PATIENCE = 3.0  # seconds of that for which close retries a sink that is failing


class Outputs:
    def __init__(self, options: Options) -> None:
        self.journal: Path | None = None
        self._options = options
        self._channels: list[Channel] = []
        self._by_cadence: dict[Cadence, list[Channel]] = {}
        self._to_follow: TrainerRuns | None = None

    def open(self, sinks: list[Sink] | None, trainer: TrainerRuns) -> None:
        if sinks is None:
            sinks = follow(trainer)
            # The program may yet start a run before its first update.
            self._to_follow = None if sinks else trainer
        journals = [sink for sink in sinks if isinstance(sink, JournalSink)]
        if (path := self._options.journal) is not False:
            own = JournalSink(None if path is True else path)
            if all(own.path != journal.path for journal in journals):
                sinks = [*sinks, own]
            self.journal = own.path
        elif journals:
            self.journal = journals[0].path
        try:
            self._add(sinks, trainer)
        except BaseException:
            self.close(None)
            raise

    def _add(self, sinks: Iterable[Sink], trainer: TrainerRuns) -> None:
        for sink in sinks:
            cadence = sink._cadence(self._options.cadence)
            sink._fit_in(trainer)
            channel = Channel.acquire(sink)
            self._channels.append(channel)
            self._by_cadence.setdefault(cadence, []).append(channel)

    def rules(self, sampled: bool) -> list[Rule]:
        """The rules of a new series. Sinks with the logger's own cadence share one."""
        if trainer := self._to_follow:
            self._to_follow = None
            self._add(follow(trainer), trainer)
        return [
            Rule(cadence, self._options.window, [c.buffer for c in channels], sampled)
            for cadence, channels in self._by_cadence.items()
        ]

    def is_multiple(self, step: int) -> bool:
        return any(cadence.every and step % cadence.every == 0 for cadence in self._by_cadence)

    def relieve(self) -> None:
        for channel in self._channels:
            channel.relieve()

    def flush(self, timeout: float | None) -> bool:
        deadline = time.monotonic() + (TIMEOUT if timeout is None else timeout)
        for channel in self._channels:
            channel.hurry()
        return not [channel for channel in self._channels if not channel.wait(deadline)]

    def close(self, timeout: float | None) -> bool:
        now = time.monotonic()
        channels, self._channels, self._by_cadence, self._to_follow = self._channels, [], {}, None
        for channel in channels:
            channel.release(give_up_at=now + (PATIENCE if timeout is None else timeout))
        deadline = now + (TIMEOUT if timeout is None else timeout)
        late = [channel for channel in channels if not channel.wait(deadline)]
        journal_is_whole = not any(isinstance(channel.sink, JournalSink) for channel in late)
        for channel in late:
            _report(channel, self.journal if journal_is_whole else None)
        return not late


def _report(channel: Channel, journal: Path | None) -> None:
    count = channel.undelivered
    what = f"{count} point(s) were not delivered to" if count else "could not finish"
    why = channel.problem or "it was too slow"
    if journal is None:
        way_out = "No whole journal was kept to deliver them from"
    elif command := channel.sink._sync_command(shlex.quote(str(journal))):
        way_out = f"The journal is whole; to deliver it, run: {command}"
    else:
        way_out = f"The journal is whole: {journal}"
    log.warning("%s %r (%s). %s", what, channel.sink, why, way_out)
