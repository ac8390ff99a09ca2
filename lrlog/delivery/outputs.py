"""A logger's sinks, from finding them to reporting what they missed."""

import contextlib
import functools
import shlex
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lrlog.analysis.runs import are_rivals
from lrlog.analysis.settings import Settings
from lrlog.common.messages import log
from lrlog.delivery import workers
from lrlog.delivery.arrays import Buffer, PointArray
from lrlog.delivery.channel import Channel
from lrlog.delivery.updates import Route, Updates
from lrlog.options import EVERY_STEP, Options
from lrlog.points import Point, StoredSettings
from lrlog.recording import ranks
from lrlog.rule import Cadence
from lrlog.sinks import trackers
from lrlog.sinks.base import Run, Sink
from lrlog.sinks.journal import JournalSink

TIMEOUT = 30.0  # seconds that flush and close wait by default
PATIENCE = 3.0  # seconds of that for which close retries a sink that is failing
_LOCAL_TIMEOUT = 2.0  # seconds that a checkpoint waits for the local sinks
_MAX_PAST = 50_000  # points
_FLOOD = 200  # changes, at the least, that make the notice about them worth reading

_HIDES = (
    "%r already holds a run of %r. This one begins at step 0 too, so it hides that one from "
    "lrlog.read, and hides it or blends with it in a chart. To keep both, start a run for each, in "
    "its own folder and journal, or give each its own tag=. If this is a resume, load the "
    "optimizer's state too, or give attach the updates made so far as step="
)

_writing: "weakref.WeakSet[Outputs]" = weakref.WeakSet()


class Outputs:
    def __init__(
        self, sinks: list[Any] | None, options: Options, run: Run, updates: Updates
    ) -> None:
        self._given, self._options, self._run, self._updates = sinks, options, run, updates
        self._channels: list[Channel] = []
        self.sleepers: set[Callable[[], None]] = set()  # see workers.Rest
        self.sharing: list[Channel] = []  # those whose sinks share the user's rows
        self._flood_prone: list[Route] = []  # chosen by update_freq alone
        self._early_plans: list[Sequence[Point]] = []
        self._journal: JournalSink | None = None
        self._routes: dict[Cadence, Route] = {}  # sinks with equal settings share one
        # Under autolog, for a run that the script starts later: the points and settings so far.
        self._past = Buffer()
        self._settings: StoredSettings | None = None
        self.places: list[str] = []  # that it has written to
        self._is_open = self._is_released = self._is_reported = self._has_rival = False
        self._began = time.time()
        self._hides: dict[int, bool] = {}  # by the id of a sink
        self.writes = run.trainer.writes and ranks.is_surely_first()
        if self.writes:
            try:
                self._open()
            except BaseException:
                self.release(None)
                self.wait(deadline_in(None))
                raise

    @property
    def journal(self) -> Path | None:
        return self._journal.path if self._journal and self.writes else None

    @property
    def has_inline_sink(self) -> bool:
        return any(not type(channel.sink).thread_safe for channel in self._channels)

    def begin(self) -> None:
        """At the first update, when the program has started its runs and its process group."""
        self.writes = self._run.trainer.writes and ranks.writes()
        if not self.writes:
            return
        for find in (self._open, *map(self._through, self._given or ()), self._follow):
            try:
                find()
            except Exception as error:
                log.warning("a tracker is left out, and training goes on: %s", error)
        for channel in self._channels:
            self._begin(channel)
        if self._options.only_watches and self._given is None:
            self._route_of(JournalSink).takers.append(self._remember)
        while self._early_plans and self._routes:
            self.send_plan(self._early_plans.pop(0))
        self._warn_of_rivals()
        has_tracker = self._places() - {self._journal and str(self._journal.path)}
        if self._given is None and not has_tracker and not self._options.only_watches:
            where = (
                f"only to {self.journal}; see it with: lrlog plot" if self.journal else "nowhere"
            )
            self._run.trainer.warnings.once(
                "no tracker was found to follow, so the rate goes %s. To choose one, give a sink "
                'such as lrlog.TensorBoardSink("runs/a") or your SummaryWriter',
                where,
            )

    def _begin(self, channel: Channel) -> None:
        channel.begin(self._run, self._updates.apply, self.sleepers)
        (route := self._route_of(channel.sink)).takers.append(channel.take)
        if self._chosen(channel.sink) == {"update_freq"}:
            self._flood_prone.append(route)
        self.sharing = self.sharing + [channel] * bool(channel.handover)

    def follow_new_runs(self) -> None:
        """One of each kind that it has none of. They get all that they have missed."""
        if not (self._options.only_watches and self._given is None and self._routes):
            return
        for sink in trackers.active(self._run.trainer):
            if not any(isinstance(channel.sink, type(sink)) for channel in self._channels):
                self._add([sink])
                with workers.applying:
                    self._begin(channel := self._channels[-1])
                    if self._settings:
                        self._send_settings(channel, self._settings)
                    channel.buffer.extend(self._past.peek(_MAX_PAST))

    def _remember(self, points: PointArray) -> None:
        self._past.extend(points)
        self._past.pop(max(len(self._past) - _MAX_PAST, 0))

    def _open(self) -> None:
        if self._is_open:
            return
        self._is_open = True
        sinks = [sink for sink in self._given or () if isinstance(sink, Sink)]
        journals = [sink for sink in sinks if isinstance(sink, JournalSink)]
        if (own := as_journal(self._options.journal)) is not None:
            journals = [journal for journal in journals if journal.path == own.path] or [own]
        self._journal = journals[0] if journals else None
        self._add(sink for sink in (*sinks, self._journal) if sink is not None)

    def _through(self, held: Any) -> Callable[[], None]:
        return lambda: self._add_found(trackers.through(held))

    def _follow(self) -> None:
        if self._given is None:
            self._add_found(trackers.active(self._run.trainer))
        for cls in trackers.writable():
            self._add_found(cls.beside([channel.sink for channel in self._channels]))

    def _add_found(self, sinks: Iterable[Sink]) -> None:
        """A sink that an earlier fit found for the same place knows what it wrote there."""
        for sink in sinks:
            self._add([self._run.trainer.followed.setdefault(_place(sink), sink)])

    def _add(self, sinks: Iterable[Sink]) -> None:
        for sink in sinks:
            if all(sink is not channel.sink for channel in self._channels):
                self._channels.append(Channel.acquire(sink))

    def _route_of(self, sink: Sink | type[Sink]) -> Route:
        own = {name: it for name in vars(Cadence()) if (it := getattr(sink, name)) is not None}
        if sink.is_charted is True and not self._chosen(sink):
            own["update_freq"] = "auto"
        if (cadence := replace(self._options.cadence, **own)) not in self._routes:
            self._routes[cadence] = Route(cadence, self._options.window)
            self._updates.routes.append(self._routes[cadence])
        return self._routes[cadence]

    def _chosen(self, sink: Sink | type[Sink]) -> set[str]:
        """Which of the two options the user gave, to the logger or the sink."""
        names, owners = ("update_freq", "on_change"), (self._options, sink)
        return {name for name in names if any(getattr(it, name) is not None for it in owners)}

    def _places(self) -> set[object]:
        return {_place(c.sink) for c in self._channels}

    def _warn_of_rivals(self) -> None:
        with workers.lock:
            others = [other for other in _writing if other._options.tag == self._options.tag]
            _writing.add(self)
        own = self._options.window
        for other in others:
            theirs = other._options.window
            overlap = max(own.start, theirs.start) < min(own.stop, theirs.stop)
            if overlap and (shared := self._places() & other._places()):
                sink = next(c.sink for c in self._channels if _place(c.sink) in shared)
                log.warning(
                    "two open loggers write %r to %r, so their curves will blend; close the "
                    "first, or give one another tag=",
                    *(self._options.tag, sink),
                )
                self._has_rival = True
                return

    def samples(self, step: int) -> bool:
        """Whether any sink's `update_freq` asks for a sampled series at `step`."""
        return any(cadence.when_sampled.next_multiple(step) == step for cadence in self._routes)

    def mention_flood(self, updates: int, epochs: int) -> None:
        """Whoever chose an `update_freq` alone may not know that each change gets a point too."""
        for route in self._flood_prone:
            every = route.cadence.every(self._run.first_step + updates)
            asked = ((updates - 1) // every if every else epochs) + 1
            changes = max((rule.changes for rule in list(route.rules.values())), default=0)
            if changes >= max(5 * asked, _FLOOD):
                self._run.trainer.warnings.once(
                    "update_freq=%r accounts for %d of the points so far, and changes of the rate "
                    'for %d. For fewer, pass on_change="shape", which keeps those that the chart '
                    "needs, or on_change=False, which keeps none of them; on_change=True keeps "
                    "them all, without this notice",
                    *(route.cadence.update_freq, asked, changes),
                )

    def send_settings(self, settings: StoredSettings) -> None:
        self._settings = settings
        for channel in self._channels if self._routes else ():
            self._send_settings(channel, settings)
        self.wake()

    def _send_settings(self, channel: Channel, settings: StoredSettings) -> None:
        cadence, window = self._route_of(channel.sink).cadence, self._options.window
        end = None if window.stop == EVERY_STEP.stop else window.stop
        own = {**vars(cadence), "start_step": window.start, "end_step": end, **settings}
        channel.pending_calls.append(functools.partial(self._write_settings, channel.sink, own))

    def _write_settings(self, sink: Sink, settings: StoredSettings) -> None:
        """On the sink's own thread. Those of a run that hides another say when it began."""
        if id(sink) not in self._hides:
            self._hides[id(sink)] = not self._has_rival and _would_hide(sink, settings)
            if self._hides[id(sink)]:
                self._run.trainer.warnings.once(_HIDES, sink, settings["tag"])
        sink.write_settings(
            {**settings, "began": self._began} if self._hides[id(sink)] else settings
        )

    def send_plan(self, points: Sequence[Point]) -> None:
        if not self._routes:
            self._early_plans.append(points)
            return
        for channel in self._channels:
            channel.pending_calls.append(functools.partial(channel.sink.write_plan, points))
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(KeyError):  # another thread may do so too
            while True:
                self.sleepers.pop()()

    def hand_over(self, trainer_logs: bool) -> None:
        for channel in self.sharing:
            channel.hand_over(trainer_logs)

    def apply_backpressure(self) -> None:
        for channel in self._channels:
            channel.apply_backpressure()

    def flush(self, timeout: float | None, only: Sink | None = None) -> bool:
        channels = [c for c in self._channels if only is None or c.sink is only]
        for channel in channels:
            channel.request_flush()
        return not self._late(channels, deadline_in(timeout))

    def write_local(self, timeout: float = _LOCAL_TIMEOUT) -> None:
        """A sink that is failing is not waited for."""
        channels = [c for c in self._channels if c.sink.is_local is True and c.problem is None]
        for channel in channels:
            channel.request_flush()
        self._late(channels, deadline_in(timeout))

    def release(self, timeout: float | None) -> None:
        if not self._is_released:
            addresses = (it.sink.run_address() for it in self._channels if self._routes)
            self.places = list(filter(None, addresses))
            self._is_released, self._routes, self.sharing = True, {}, []
            with workers.lock:
                _writing.discard(self)
            give_up_at = time.monotonic() + (PATIENCE if timeout is None else timeout)
            for channel in self._channels:
                channel.release(give_up_at, self._updates.apply)

    def wait(self, deadline: float) -> bool:
        """For the sinks, after `release`. Once that wait has run its course, it only looks."""
        self._channels = late = self._late(self._channels, 0.0 if self._is_reported else deadline)
        if not self._is_reported:
            self._is_reported = True
            journal_is_whole = not any(channel.sink is self._journal for channel in late)
            for channel in late:
                _report(channel, self.journal if journal_is_whole else None)
        return not late

    def _late(self, channels: list[Channel], deadline: float) -> list[Channel]:
        return [c for c in channels if not c.wait(deadline)]


def follow_new_runs() -> None:
    """The script has started a run, or made a writer."""
    for outputs in list(_writing):
        outputs.follow_new_runs()


def has_manual_logger() -> bool:
    """Whether the program is telling a `Recorder` its rates."""
    return any(not outputs._run.has_model for outputs in list(_writing))


def deadline_in(timeout: float | None) -> float:
    return time.monotonic() + (TIMEOUT if timeout is None else timeout)


def as_journal(option: Any) -> JournalSink | None:
    if isinstance(option, JournalSink):
        return option
    return None if option is False else JournalSink(None if option is True else option)


def _would_hide(sink: Sink, own: StoredSettings) -> bool:
    with contextlib.suppress(Exception):  # a sink that cannot be read may still be written
        earlier = () if own["first_step"] else sink.earlier_settings()
        return any(
            are_rivals(Settings.from_dict(own), Settings.from_dict(other)) for other in earlier
        )
    return False


def _place(sink: Sink) -> object:
    """Equal for sinks that write to the same run."""
    return sink.run_address() or id(sink)


def _report(channel: Channel, journal: Path | None) -> None:
    count = channel.undelivered
    what = f"{count} point(s) were not delivered to" if count else "could not finish"
    why = channel.problem or "it was too slow"
    command = journal and channel.sink.sync_command(shlex.quote(str(journal)))
    if journal is None:
        way_out = "No whole journal was kept to deliver them from"
    elif command:
        way_out = "The journal is whole; to deliver it, run: "
    else:
        way_out = f"The journal is whole: {journal}"
    log.warning("%s %r (%s). %s", what, channel.sink, why, way_out, command=command or "")
