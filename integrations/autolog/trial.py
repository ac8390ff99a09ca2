"""An optimizer's first updates. Many make no more, and those leave nothing behind."""

from dataclasses import replace
from typing import Any

from lrlog.common.messages import Warnings
from lrlog.integrations.autolog.recorder import WatchingRecorder
from lrlog.integrations.torch_adapters import adapters_to_attach
from lrlog.options import Options
from lrlog.planning.info import ScheduleInfo

MIN_UPDATES = 10


class Trial:
    """Stands in for the adapters' recorder, and keeps their calls until a real one is worth it."""

    epoch_length = None
    saves_state = False

    def __init__(self, optimizer: Any, options: Options) -> None:
        self.options, self.is_closed = options, False
        self.recorder: WatchingRecorder | None = None
        self.guard = WatchingRecorder.new_guard(Warnings())
        self._calls: list[tuple[str, tuple[Any, ...]]] = []
        self._adapters = adapters_to_attach(optimizer, options)
        self._first = self.count
        self._is_lone = sum(len(group["params"]) for group in optimizer.param_groups) == 1
        for adapter in self._adapters:
            adapter.attach(self)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if self.recorder:
            return getattr(self.recorder, name)
        return lambda *arguments: self._calls.append((name, arguments))

    @property
    def count(self) -> int:
        return max(adapter.count for adapter in self._adapters)

    @property
    def is_due(self) -> bool:
        """Whether its next update is the one that makes it worth logging."""
        return self.count - self._first >= MIN_UPDATES - 1

    def repeats(self, other: "Trial") -> bool:
        """As the optimizers do that a script makes, one for each parameter."""
        is_beside = self._is_lone and other._is_lone and abs(other.count - self.count) <= 1
        return is_beside and self._rates() == other._rates()

    def rename(self, tag: str) -> None:
        self.options.tag = tag
        new: dict[str, str] = {}
        for adapter in self._adapters:
            old = adapter.tags
            adapter.rebuild_tags(tag)
            new |= {old_tag: adapter.tags[series] for series, old_tag in old.items()}
        self._calls = [(name, tuple(_renamed(it, new) for it in own)) for name, own in self._calls]

    def hand_over_to(self, recorder: WatchingRecorder) -> None:
        self.recorder = recorder
        for adapter in self._adapters:
            recorder.adopt(adapter)
        for name, arguments in self._calls:
            getattr(recorder, name)(*arguments)

    def note_new_logger(self) -> None:
        self.close()

    def close(self) -> None:
        self.is_closed = True
        if self.recorder:
            self.recorder.close()
        for adapter in self._adapters:
            adapter.detach()

    def _rates(self) -> list[Any]:
        return [arguments[2] for name, arguments in self._calls if name == "report_all"]


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, ScheduleInfo):
        return replace(value, evidence=_renamed(value.evidence, names))
    if isinstance(value, dict):
        return {names.get(key, key): item for key, item in value.items()}
    return [names.get(it, it) for it in value] if isinstance(value, list) else value
