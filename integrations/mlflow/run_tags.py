"""Collects the run tags that lrlog has to send, within what the service allows a run."""

import json
import os
from dataclasses import dataclass, field

from lrlog.analysis.findings import messages_in
from lrlog.common.messages import Warnings
from lrlog.common.tags import digest
from lrlog.integrations.mlflow import layout
from lrlog.integrations.mlflow.layout import CurveKind, RunContents
from lrlog.integrations.mlflow.services import AZURE_ML, Limits, room_for_lrlog
from lrlog.points import StoredSettings

_INDEX_PART_LENGTH = AZURE_ML.tag_length  # The lowest limit of any service.
# What to leave out of settings that are too long for a run tag, least needed first.
_OPTIONAL_SETTINGS = ("findings", "evidence", "checkpoint", "schedule")


@dataclass
class _IndexPart:
    """One run tag of the index. Its name is random, so that no other sink overwrites it."""

    name: str
    tags_by_key: dict[str, str] = field(default_factory=dict)


class RunTags:
    """The run tags of one run.

    Attributes:
        unsent: The run tags to send with the next call, by name. The sender clears it.
    """

    def __init__(self, contents: RunContents, limits: Limits) -> None:
        self.unsent: dict[str, str] = {}
        self._limits = limits
        self._names = {name for name in contents.run_tags if name.startswith(layout.NAMESPACE)}
        used_by_others = len(contents.run_tags) - len(self._names)
        # Every run counts as shared here, since MLflow adds tags too. Settings and findings stop at
        # `_max_names`. The index may exceed it, because no series can be read without its entry.
        self._max_names = room_for_lrlog(limits.tags, used_by_others, is_shared=True)
        self._stored_index = {kind: contents.index(kind) for kind in CurveKind}
        self._open_parts: dict[CurveKind, _IndexPart] = {}
        self._warnings = Warnings()

    def add_to_index(self, kind: CurveKind, key: str, tag: str) -> None:
        """Record that the metric `key` holds the series `tag`. Many entries share a run tag."""
        if self._stored_index[kind].get(key) == tag:
            return
        part = self._open_parts.get(kind)
        if part is None or len(_encode(part.tags_by_key | {key: tag})) > _INDEX_PART_LENGTH:
            part = _IndexPart(layout.INDEX[kind] + os.urandom(4).hex())
            self._open_parts[kind] = part
        part.tags_by_key[key] = tag
        self._set(part.name, _encode(part.tags_by_key))

    def add_settings(self, settings: StoredSettings) -> None:
        """Record a logger's settings. The schedule and each finding get a run tag to show them."""
        name = f"{layout.SETTINGS}{digest(settings['tag'])}.{settings['first_step']}"
        self._set_if_it_fits(name, self._encode_settings(settings))
        if "schedule" in settings:
            self._set_if_it_fits(layout.SCHEDULE, json.dumps(settings["schedule"]))
        for code, message in messages_in(settings).items():
            self._set_if_it_fits(layout.FINDING + code, message[: self._limits.tag_length])

    def _encode_settings(self, settings: StoredSettings) -> str:
        """Return the settings as JSON, without the optional ones that would make it too long."""
        kept = dict(settings)
        for name in _OPTIONAL_SETTINGS:
            if len(_encode(kept)) > self._limits.tag_length and kept.get(name):
                del kept[name]
                self._warn_of_length()
        return _encode(kept)

    def _set_if_it_fits(self, name: str, value: str) -> None:
        if len(value) > self._limits.tag_length:
            self._warn_of_length()
        elif name not in self._names and len(self._names) >= self._max_names:
            self._warnings.once(
                "Further settings and findings are left out of the MLflow run, because %s allows "
                "a run %d tags and lrlog has used its share. The rates are still logged. Give "
                "`lrlog check` the journal instead of this run.",
                self._limits.service,
                self._limits.tags,
            )
        else:
            self._set(name, value)

    def _set(self, name: str, value: str) -> None:
        self._names.add(name)
        self.unsent[name] = value

    def _warn_of_length(self) -> None:
        self._warnings.once(
            "Some details of the schedule or the findings are left out of the MLflow run, because "
            "%s allows a tag %d characters. The rates are still logged. Give `lrlog check` the "
            "journal instead of this run.",
            self._limits.service,
            self._limits.tag_length,
        )


def _encode(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
