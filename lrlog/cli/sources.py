"""What the commands read: schedule files and runs."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lrlog.driving import Plan
from lrlog.integrations.reading import read
from lrlog.points import Point
from lrlog.recipes.document import MAX_BYTES, Mistake, plain, read_document
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import TYPE_KEY, Schedule
from lrlog.schedules.curves import as_schedule
from lrlog.schedules.registry import create_lr_scheduler
from lrlog.sinks.journal import journal_folder

Run = dict[str, list[Point]]  # by tag


def is_plan(source: str) -> bool:
    path = Path(source)
    if path.suffix.lower() not in (".yaml", ".yml", ".md", ".markdown", ".json"):
        return False
    return b'"wall_time"' not in _head(path).partition(b"\n")[0]  # a journal named .json


def load_plan(path: Path) -> Plan:
    """A recipe, a saved schedule, or a configuration: at the top of the file or under `train`."""
    if TYPE_KEY.encode() not in _head(path):
        if path.suffix.lower() == ".json":
            raise ValueError(f"{path}: expected a schedule, with the key {TYPE_KEY!r}")
        return Recipe.load(path)
    try:
        root = read_document(path)
        top = root.value if isinstance(root.value, dict) else {}
        for node in (root, top.get("train", root)):
            if isinstance(node.value, dict) and TYPE_KEY in node.value:
                try:
                    config = plain(node)
                    config[TYPE_KEY] = config[TYPE_KEY] or ""  # here, no type is a mistake
                    return as_schedule(create_lr_scheduler(**config))
                except ValueError as error:
                    culprit = node.value.get(getattr(error, "field", ""), node.value[TYPE_KEY])
                    raise Mistake(culprit.line, str(error)) from None
    except Mistake as mistake:
        raise mistake.within(path) from None
    return Recipe.load(path)


def groups_of(plan: Plan) -> list[int]:
    """The first group, and each that a recipe names."""
    modifiers = plan.modifiers if isinstance(plan, Recipe) else ()
    return sorted({0}.union(*(modifier.param_groups or () for modifier in modifiers)))


def schedule_of(plan: Plan, epoch: float, initial_lr: float | None, group: int) -> Schedule:
    try:
        return plan.schedule(epoch, initial_lr, group) if isinstance(plan, Recipe) else plan
    except ValueError as error:
        raise ValueError(str(error).replace("initial_lr", "--initial-lr")) from None


def load_run(source: str, tags: Collection[str] = ()) -> Run:
    run: defaultdict[str, list[Point]] = defaultdict(list)
    for point in read(source, tags):
        run[point.tag].append(point)
    return dict(run)


def no_points(source: str, tags: Collection[str]) -> ValueError:
    if not tags:
        return ValueError(f"{source} holds no points of lrlog's; name another tool's with --tag")
    known = ", ".join(list(load_run(source))[:10]) or "none"
    return ValueError(
        f"{source} has no series {' or '.join(map(repr, tags))}; lrlog's are: {known}"
    )


def latest_journal() -> str:
    folder = journal_folder()
    if not (journals := list(folder.glob("*.jsonl"))):
        raise ValueError(f"there is no journal in {folder}; name the run to draw")
    return str(max(journals, key=lambda path: path.stat().st_mtime))


def epoch_ends(points: list[Point]) -> dict[int, int]:
    """For each epoch that the series knows of, the number of updates at its end."""
    return {point.epoch: point.step + 1 for point in points if point.epoch is not None}


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES)
