import contextlib
import inspect
import itertools
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lrlog.integrations.wandb.rows import AXIS, COLUMNS, CURVE, SERIES, axis_of, key_of
from lrlog.messages import Warnings, needs_extra, suggest
from lrlog.points import Point, surviving
from lrlog.rule import UpdateFreq
from lrlog.sinks.base import Refused, Sink, TrainerRuns

with needs_extra("wandb"):
    import wandb

MAX_CURVE = 100_000  # points kept for a shared run's chart; W&B advises no more for a metric


class WandbSink(Sink):
    """Logs to `run`; by default to the active run, or else to a new one made with `init`.

    W&B drops any row logged behind a run's row counter. So in a run that your code started, the
    newest point joins your next row, and the whole curve is attached as a chart at close. With
    `own_rows=True` each recorded update gets a row, which is right if you never pass `step=`.
    """

    _batch_size = 500
    _handles = ("run", "_trainers_run")
    run: Any = None
    _trainers_run: Any = None

    def __init__(
        self,
        run: Any = None,
        *,
        own_rows: bool | None = None,
        update_freq: UpdateFreq | None = None,
        on_change: bool | float | None = None,
        corners: bool | None = None,
        **init: Any,
    ) -> None:
        super().__init__(update_freq=update_freq, on_change=on_change, corners=corners)
        if run is not None and not hasattr(run, "define_metric"):
            raise TypeError(f"run must be what wandb.init returns, got {run!r}; or pass project=")
        known = inspect.signature(wandb.init).parameters
        for name in init.keys() - known:  # now, since an active run would leave them unread
            hint = suggest(name, [*known, "own_rows", "update_freq", "on_change", "corners"])
            raise TypeError(f"unknown argument {name!r}; {hint}")
        self.run = self._given_run = run
        self._wants_own_rows = own_rows
        self._init = init
        self._rows_written = 0  # in a shared run that nobody else wrote to

    def _fit_in(self, trainer: TrainerRuns) -> None:
        self._trainers_run = trainer.wandb_run

    def open(self) -> None:
        self.run = self._given_run or self._trainers_run or wandb.run
        self._started = self.run is None
        self._own_rows = self._wants_own_rows
        if self._own_rows is None:
            self._own_rows = self._started or self.run is self._trainers_run or self.run.disabled
        self._names: dict[str, tuple[str, str]] = {}  # each tag's key and axis
        self._curve: list[Point] = []
        self._updates = 0  # that have a point in the curve
        self._warn = Warnings()
        if self._started:
            # On the caller's thread, so that the program can log to the run at once.
            with contextlib.suppress(wandb.errors.CommError):  # `write` tries again
                self._start_run()

    def write(self, points: Sequence[Point]) -> None:
        with _refusals():
            if self.run is None:
                self._start_run()
            for tag in dict.fromkeys(point.tag for point in points):
                if tag not in self._names:
                    self._define(tag)
            if self._own_rows:
                self._write_rows(points)
            else:
                self._join_pending_row(points)

    def close(self) -> None:
        if self._curve:
            with _refusals(f"; a curve of {len(self._curve)} points is missing from it"):
                self.run.log({}, commit=False)  # raises in a finished run, where `step` would hang
                if self.run.step == self._rows_written:
                    self._write_rows(self._curve)
                    self._rows_written = self.run.step
                else:
                    self._mention_own_rows()
                    self._attach_curve()
            self._curve = []
        if self._started and self.run is not None:
            self.run.finish()

    def _start_run(self) -> None:
        self.run = wandb.init(**self._init)
        self._init = self._init | {"id": self.run.id, "resume": "allow"}  # for a second fit

    def _define(self, tag: str) -> None:
        key = key_of(tag)
        axis = AXIS if self._own_rows else axis_of(key)
        self.run.define_metric(axis, hidden=True)
        self.run.define_metric(key, step_metric=axis)
        self.run.summary[SERIES + key] = tag
        self._names[tag] = key, axis

    def _row(self, points: Iterable[Point]) -> dict[str, float]:
        row: dict[str, float] = {}
        for point in points:
            key, axis = self._names[point.tag]
            row[key], row[axis] = point.value, point.step
        return row

    def _write_rows(self, points: Sequence[Point]) -> None:
        for _, update in itertools.groupby(points, key=lambda point: point.step):
            self.run.log(self._row(update))

    def _join_pending_row(self, points: Sequence[Point]) -> None:
        self.run.log(self._row(points), commit=False)
        self._curve += points
        self._updates += len({point.step for point in points})
        if len(self._curve) > MAX_CURVE:
            self._warn.once("%r thins its chart past %d points; see own_rows=True", self, MAX_CURVE)
            self._curve = _thinned(self._curve)
        self._mention_own_rows()

    def _mention_own_rows(self) -> None:
        if self._rows_written < self.run.step < self._updates - 1:
            self._warn.once(
                "%r has more points than your run has rows, so the live chart shows only some, "
                "and the whole curve follows at close. If you never pass step= to wandb.log, "
                "use WandbSink(own_rows=True)",
                self,
            )

    def _attach_curve(self) -> None:
        points, size = surviving(self._curve), wandb.Table.MAX_ROWS  # a chart shows no more
        for start in range(0, len(points), size):
            part = points[start : start + size]
            table = wandb.Table(columns=COLUMNS, data=[list(point) for point in part])
            name = f"{key_of(part[0].tag)}_from_{part[0].step}"
            chart = wandb.plot.line(table, "step", "value", stroke="tag", title=name)
            self.run.log({CURVE + name: chart}, commit=False)

    def _sync_command(self, journal: str) -> str:
        project = self.run.project if self.run else self._init.get("project")
        return f"lrlog sync {journal} --to {shlex.quote('wandb:' + (project or 'uncategorized'))}"


def _thinned(points: list[Point]) -> list[Point]:
    """Half as many: each series keeps the first point in every stretch of some power of 2."""
    points, stretch = surviving(points), 1
    while len(points) > MAX_CURVE // 2 and stretch <= points[-1].step:
        stretch *= 2
        kept: dict[tuple[str, int], Point] = {}
        for point in points:
            kept.setdefault((point.tag, point.step // stretch), point)
        points = list(kept.values())
    return points


@contextlib.contextmanager
def _refusals(loss: str = "") -> Iterator[None]:
    try:
        yield
    except (wandb.errors.UsageError, wandb.errors.AuthenticationError) as error:
        raise Refused(f"{error}".partition(" The call to")[0].rstrip(".") + loss) from error
