"""Loads a file or a text that holds either a recipe or a schedule's configuration."""

import os
import zipfile
from pathlib import Path

from lrlog.common.arguments import FieldError
from lrlog.recipes.document import LineError, Node, as_path_or_text, read_document, to_plain_values
from lrlog.recipes.reading import read_recipe
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import TYPE_KEY, Schedule
from lrlog.schedules.registry import from_config
from lrlog.schedules.trainer_config import has_trainer_keys

_ADVICE = "Name a recipe, a saved schedule or a configuration, in YAML, JSON or Markdown."


def load(given: str | os.PathLike[str]) -> Schedule | Recipe:
    """Load a configuration if the document has one, and otherwise a recipe.

    Args:
        given: The path of a file, or the YAML itself.
    """
    source = as_path_or_text(given)
    if isinstance(source, Path):
        _check_file(source)
    try:
        root = read_document(source)
        if configuration := _find_configuration(root):
            return _build_schedule(configuration)
    except LineError as error:
        raise error.naming(source) from None

    if isinstance(source, Path) and source.suffix.lower() == ".json":
        # JSON has no tags, so it cannot hold a recipe's modifiers.
        raise ValueError(f"{source} holds no schedule, because it lacks the key {TYPE_KEY!r}.")
    return Recipe(*read_recipe(source, overrides={}, root=root))


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise ValueError(f"There is no such file: {path}. {_ADVICE}")
    if zipfile.is_zipfile(path):
        raise ValueError(f"{path} is an archive, such as a saved model. {_ADVICE}")


def _find_configuration(root: Node) -> Node | None:
    """Find a configuration at the top of the document, or under `train` as mead-baseline has it."""
    top_entries = _entries_in_lower_case(root)
    # A recipe may have a variable named learning_rate, so that key alone proves nothing.
    has_tags = any(node.tag for node in (root, *top_entries.values()))
    may_be_recipe = root.is_stage or has_tags

    candidates = [root]
    if "train" in top_entries:
        candidates.append(top_entries["train"])
    for node in candidates:
        entries = _entries_in_lower_case(node)
        if TYPE_KEY in entries or (has_trainer_keys(entries) and not may_be_recipe):
            return node
    return None


def _build_schedule(configuration: Node) -> Schedule:
    try:
        return from_config(to_plain_values(configuration))
    except ValueError as error:
        raise LineError(_line_to_blame(error, configuration), str(error)) from None


def _line_to_blame(error: ValueError, configuration: Node) -> int:
    """Find the line of the key that an error is about. Without a key, blame the type."""
    key = TYPE_KEY
    if isinstance(error, FieldError):
        # Words for the message may follow the key, as in "warmup_steps, before plateau_steps,".
        key = error.field.partition(",")[0]
    entries = _entries_in_lower_case(configuration)
    if key == TYPE_KEY and key not in entries:
        key = "lr_scheduler"  # This is Axolotl's name for the type.
    return entries.get(key, configuration).line


def _entries_in_lower_case(node: Node) -> dict[str, Node]:
    return {key.strip().lower(): item for key, item in node.entries.items()}
