"""Sends one logger's points, settings and plan to its sinks, and waits for them at the end."""

import functools
import shlex
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from lrlog.analysis.settings import Settings
from lrlog.common.messages import log
from lrlog.delivery import cadences
from lrlog.delivery.channel import Channel
from lrlog.delivery.conflicts import Claim
from lrlog.delivery.routes import Receiver, Route
from lrlog.options import EVERY_STEP, Options
from lrlog.points import Point
from lrlog.rule import Cadence
from lrlog.sinks.base import Run, Sink
from lrlog.sinks.journal import JournalSink

# These are in seconds.
TIMEOUT = 30.0  # How long `flush` and `close` wait by default.
_RETRY_AT_CLOSE = 3.0  # For how much of that time `close` retries a sink that is failing.
_CHECKPOINT_TIMEOUT = 2.0  # How long a checkpoint waits for the local sinks.


def deadline_in(timeout: float | None) -> float:
    """Return the time, by `time.monotonic`, at which a wait of `timeout` seconds ends."""
    return time.monotonic() + (TIMEOUT if timeout is None else timeout)


class Outputs:
    """The channels to one logger's sinks, and the routes that feed them.

    A sink is opened first, and gets points from `begin` on, which is at the first update.
    """

    def __init__(self, options: Options, run: Run) -> None:
        self._options = options
        self._run = run
        self._claim = Claim(options, run.trainer.warnings)
        self._channels: list[Channel] = []
        self._begun: list[Channel] = []
        self._without_thread: list[Channel] = []
        self._sharing_rows: list[Channel] = []
        self._routes: dict[Cadence, Route] = {}  # Sinks with the same cadence share a route.
        self._settings: Settings | None = None
        self._plans: list[Sequence[Point]] = []
        self._is_released = False
        self._has_reported_losses = False

    @property
    def sinks(self) -> list[Sink]:
        """The sinks that are open."""
        return [channel.sink for channel in self._channels]

    @property
    def shares_rows(self) -> bool:
        """Whether any sink puts its points into the user's rows."""
        return bool(self._sharing_rows)

    def open(self, sink: Sink) -> None:
        """Open a sink, unless this logger has done so."""
        if all(sink is not channel.sink for channel in self._channels):
            self._channels.append(Channel.acquire(sink))

    def begin(self, earlier_points: Sequence[Point] = ()) -> None:
        """Begin to send to the sinks that were opened since the last call.

        They get the settings and the plans so far, and then `earlier_points`.
        """
        is_first = not self._begun
        for channel in self._channels[len(self._begun) :]:
            channel.begin(self._run)
            self._begun = [*self._begun, channel]
            if not type(channel.sink).thread_safe:
                self._without_thread.append(channel)
            if channel.handover:
                self._sharing_rows.append(channel)
            if self._settings is not None:
                self._send_settings_to(channel, self._settings)
            for plan in self._plans:
                channel.call_soon(functools.partial(channel.sink.write_plan, plan))
            channel.put(earlier_points)
            self.subscribe(channel.put, like=channel.sink)
        if is_first:
            self._claim.begin(self.sinks)

    def subscribe(self, receiver: Receiver, like: Sink | type[Sink]) -> None:
        """Send `receiver` the points that a sink such as `like` would record."""
        cadence = cadences.cadence_of(like, self._options)
        if cadence not in self._routes:
            # A new dict, because another thread may be going through the old one.
            self._routes = self._routes | {cadence: Route(cadence, self._options.window)}
        self._routes[cadence].receivers.append(receiver)

    def send_update(self, update: Sequence[Point], is_required: bool, is_sampled: bool) -> None:
        """Put one update to the rule, and queue the points that each sink records."""
        for route in self._routes.values():
            route.offer(update, is_required, is_sampled)
        for channel in self._without_thread:
            channel.write_if_due()
        for channel in self._sharing_rows:
            if channel.handover and channel.problem is None and not is_sampled:
                channel.handover.send_if_affordable()

    def end_epoch(self) -> None:
        """Record the latest update, which was the last of an epoch."""
        for route in self._routes.values():
            route.end_epoch()

    def restart(self, step: int, tags: Collection[str]) -> None:
        """Have these series go on from `step`, after a resume."""
        for route in self._routes.values():
            route.restart(step, tags)

    def samples(self, step: int) -> bool:
        """Return whether any sink's `update_freq` asks for a sampled series at `step`."""
        return any(cadence.when_sampled.next_multiple(step) == step for cadence in self._routes)

    def mention_too_many_points(self, steps: range, epochs: int) -> None:
        """Tell the user if changes have caused far more points than their `update_freq`."""
        for channel in self._begun:
            if cadences.has_only_update_freq(channel.sink, self._options):
                route = self._routes[cadences.cadence_of(channel.sink, self._options)]
                cadences.mention_too_many_points(route, steps, epochs, self._run.trainer.warnings)

    def send_settings(self, settings: Settings) -> None:
        """Queue new settings for each sink. Any thread may call this."""
        self._settings = settings
        for channel in self._begun:
            self._send_settings_to(channel, settings)

    def send_plan(self, points: Sequence[Point]) -> None:
        """Queue a planned curve for each sink. Any thread may call this."""
        self._plans.append(points)
        for channel in self._begun:
            channel.call_soon(functools.partial(channel.sink.write_plan, points))

    def hand_over(self) -> None:
        """Put the newest points into the row that a trainer is about to log."""
        for channel in self._sharing_rows:
            if channel.handover and channel.problem is None:
                channel.handover.send(trainer_logs=True)

    def flush(self, timeout: float | None, only: Sink | None = None) -> bool:
        """Wait for all the sinks, or `only` one, and return whether they have every point."""
        channels = [channel for channel in self._channels if only is None or channel.sink is only]
        return _flush(channels, deadline_in(timeout))

    def flush_local(self) -> None:
        """Wait briefly for the local sinks, so that a resume from this update leaves no gap."""
        for route in self._routes.values():
            route.end_lines()
        healthy = (channel for channel in self._channels if channel.problem is None)
        local = [channel for channel in healthy if channel.sink.is_local is True]
        _flush(local, deadline_in(_CHECKPOINT_TIMEOUT))

    def release(self, timeout: float | None) -> None:
        """Take no more points, and have the sinks deliver the rest and close."""
        if self._is_released:
            return
        self._is_released = True
        self._routes = {}
        self._begun = []
        self._sharing_rows = []
        self._claim.end()
        give_up_at = time.monotonic() + (_RETRY_AT_CLOSE if timeout is None else timeout)
        for channel in self._channels:
            channel.release(give_up_at)

    def wait(self, deadline: float, journal: JournalSink | None) -> bool:
        """Wait for the released sinks, and return whether they have every point.

        The first wait that runs its course reports what is missing. Later calls only look.
        """
        if self._has_reported_losses:
            deadline = 0.0
        # From here on, only the channels whose sinks are missing points are kept.
        self._channels = [channel for channel in self._channels if not channel.wait(deadline)]
        if not self._has_reported_losses:
            self._has_reported_losses = True
            is_journal_whole = all(sink is not journal for sink in self.sinks)
            for channel in self._channels:
                _report_loss(channel, journal.path if journal and is_journal_whole else None)
        return not self._channels

    def _send_settings_to(self, channel: Channel, settings: Settings) -> None:
        sink = channel.sink
        cadence = cadences.cadence_of(sink, self._options)
        window = self._options.window
        settings = replace(
            settings,
            update_freq=cadence.update_freq,
            on_change=cadence.on_change,
            corners=cadence.corners,
            start_step=window.start,
            end_step=None if window.stop == EVERY_STEP.stop else window.stop,
        )

        def write() -> None:
            sink.write_settings(self._claim.settings_for(sink, settings).to_dict())

        channel.call_soon(write)


def _flush(channels: Sequence[Channel], deadline: float) -> bool:
    for channel in channels:
        channel.request_flush()
    delivered = [channel.wait(deadline) for channel in channels]  # Wait on after one has failed.
    return all(delivered)


def _report_loss(channel: Channel, journal: Path | None) -> None:
    """Say what a sink is missing, and how to deliver it from the journal, if that is whole."""
    if channel.undelivered:
        loss = f"{channel.undelivered} point(s) were not delivered to {channel.sink!r}"
    else:
        loss = f"{channel.sink!r} could not finish"
    reason = channel.problem or "it was too slow"
    command = journal and channel.sink.sync_command(shlex.quote(str(journal)))
    if journal is None:
        advice = "No whole journal was kept to deliver them from."
    elif command:
        advice = "The journal is whole. To deliver it, run: "
    else:
        advice = f"The journal is whole: {journal}"
    log.warning("%s (%s). %s", loss, reason, advice, command=command or "")
