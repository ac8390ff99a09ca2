"""What a user can build with public names alone, and how the package hangs together."""

import ast
import graphlib
import inspect
import json
import pickle
import sys

import pytest

import lrlog
from lrlog.schedules import Cosine, Schedule, from_dict, registry
from support import FIXTURES, ROOT, pairs, run, script, steps


@pytest.fixture(autouse=True)
def _own_tables(monkeypatch):
    monkeypatch.setattr(registry, "_TYPES", dict(registry._TYPES))
    monkeypatch.setattr("lrlog.sinks.trackers._registered", [])


def test_a_sink_has_its_own_batch_size_can_refuse_for_good_and_is_read_back(warned):
    @lrlog.register_sink
    class Shelf(lrlog.Sink):
        batch_size, batches = 2, ()

        def write(self, points):
            if len(Shelf.batches) == 2:
                raise lrlog.Refused("the shelf is full")
            Shelf.batches += (points,)

        def read(self, tags=None):
            return (point for batch in self.batches for point in batch)

        @classmethod
        def at(cls, address):
            return [cls()] if address == "shelf:top" else []

        @classmethod
        def active(cls, trainer):
            return [cls()]

    with lrlog.Recorder() as log:
        for step in range(7):
            log.record(step, -step)
    assert max(map(len, Shelf.batches)) == 2 and not log.close()
    assert steps(lrlog.read(Shelf())) == steps(lrlog.read("shelf:top")) in ([0, 1, 2, 3], [0, 1, 2])
    assert sum("the shelf is full" in warning for warning in warned()) == 2  # then, and at close
    assert [finding.code for finding in lrlog.check("shelf:top")] == ["negative"]


def test_a_schedule_writes_only_its_call_and_saves_once_registered():
    class Harmonic(Schedule):
        def __init__(self, lr):
            self.lr = lr

        def __call__(self, step):
            return self.lr / (step + 1)

    class Plain:
        __init__, __call__ = Harmonic.__init__, Harmonic.__call__

    class Gentle(Cosine):
        pass

    with pytest.raises(TypeError, match="register_lr_scheduler"):
        Harmonic(0.5).to_dict()
    for cls, arguments in ((Harmonic, [0.5]), (Plain, [0.5]), (Gentle, [0.5, 2])):
        lrlog.register_lr_scheduler(cls)
        loaded = from_dict(json.loads(json.dumps(cls(*arguments).to_dict())))
        again = from_dict(loaded.with_warmup("50%").to_dict())
        with lrlog.Recorder(schedule=again, total_steps=4) as log:
            assert [log.record(step) for step in range(4)] == pytest.approx([0, 0.25, 0.5, 0.25])


def test_an_adapter_for_another_framework_needs_no_private_name(warned):
    class Toy:
        weight, rate, listeners = 0.0, 0.5, ()

        def step(self):
            self.weight -= self.rate
            for listener in self.listeners:
                listener()

    class ToyAdapter(lrlog.Adapter):
        def attach(self, recorder):
            super().attach(recorder)
            toy.listeners = [self.stepped]

        def stepped(self):
            self.recorder.begin_epoch(self.count // 2)
            self.recorder.report(self.count, self.recorder.options.tag, toy.rate)
            self.recorder.leave_out("momentum", "a toy has none")
            self.count += 1

        def detach(self):
            toy.listeners = ()

    toy, sink = Toy(), lrlog.MemorySink()
    with lrlog.Recorder.for_adapters([ToyAdapter()], sink, lrlog.Options(update_freq=2)) as log:
        for _ in range(4):
            toy.step()
    assert [(p.step, p.value, p.epoch) for p in sink.points] == [
        (0, 0.5, 0),
        (2, 0.5, 1),
        (3, 0.5, 1),
    ]
    assert (log.step, toy.listeners, warned()) == (4, (), ["momentum is left out: a toy has none."])


def test_the_package_lists_its_names_and_its_version():
    from importlib.metadata import version

    assert {"attach", "check", "TensorBoardSink", "MLflowSink", "WandbSink"} <= set(dir(lrlog))
    assert all(hasattr(lrlog, name) for name in dir(lrlog))
    assert lrlog.__version__ == version("lrlog")


def test_a_type_checker_sees_the_options():
    path = script("""
    import lrlog
    lrlog.Recorder(update_freq="bach")
    lrlog.Recorder(start_stp=1)
    lrlog.attach(None, on_change="shap").end_epoch()
    lrlog.Recorder(lrlog.MemorySink(on_change="shape"), update_freq=5, schedule=0.1).record(0)
    """)
    config = f"--config-file={ROOT / 'pyproject.toml'}"
    printed = run(sys.executable, "-m", "mypy", config, path, status=1, MYPYPATH=str(ROOT)).stdout
    assert [line.split(":")[1] for line in printed.splitlines() if ": error" in line] == [
        "3",
        "4",
        "5",
    ]


def test_the_signatures_agree_on_each_option_that_they_share():
    from lrlog.integrations.callback import LoggingCallback
    from lrlog.integrations.optax import StateRecorder

    defaults = {
        name: it.default for name, it in inspect.signature(lrlog.Options).parameters.items()
    }
    taken = set()
    for owner in (lrlog.attach, lrlog.Recorder, LoggingCallback, StateRecorder):
        own = {name: it.default for name, it in inspect.signature(owner).parameters.items()}
        assert all(own[name] == defaults[name] for name in own.keys() & defaults.keys())
        assert own.keys() - defaults.keys() <= {"optimizer", "sinks", "rate"}
        taken |= own.keys()
    assert defaults.keys() <= taken


def imports():
    """What each module imports from the package, wherever in the file that stands."""
    paths = [*ROOT.glob("integrations/**/*.py"), *ROOT.glob("lrlog/**/*.py")]
    names = {
        ".".join(("lrlog", *path.relative_to(ROOT).with_suffix("").parts))
        .replace("lrlog.lrlog", "lrlog")
        .removesuffix(".__init__"): path
        for path in paths
    }
    graph = {name: set() for name in names}
    for name, path in names.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                parts = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {part if part in names else node.module for part in parts}
            elif isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
    return {name: used & names.keys() for name, used in graph.items()}


# Each package may import only those that come before it.
LAYERS = [
    "common",
    "points",
    "rule",
    "charts",
    "schedules",
    "recipes",
    "analysis",
    "checks",
    "readers",
    "sinks",
    "loading",
    "plotting",
    "options",
    "planning",
    "monitoring",
    "delivery",
    "recording",
    "optimizers",
    "integrations",
    "cli",
    "__main__",
]


def package_of(module):
    """A package of the core, or a package or module directly within the integrations."""
    parts = module.split(".")
    return ".".join(parts[: 3 if parts[1:2] == ["integrations"] else 2])


def test_modules_and_packages_import_one_way():
    modules = imports()
    graphlib.TopologicalSorter(modules).prepare()  # raises on a circle
    packages = {package_of(name): set() for name in modules}
    for name, used in modules.items():
        packages[package_of(name)] |= set(map(package_of, used)) - {package_of(name)}
    del packages["lrlog"]  # It names the public parts of all the others, for type checkers.
    graphlib.TopologicalSorter(packages).prepare()
    for package, used in packages.items():
        layers = [LAYERS.index(name.split(".")[1]) for name in (package, *used)]
        assert layers[0] == max(layers), (package, used)


def test_logging_imports_no_diagnosis():
    modules = imports()
    for name, used in modules.items():
        if name.startswith(("lrlog.integrations.torch.", "lrlog.recording")):
            assert not [other for other in used if ".diagnosis" in other], name


def test_pickles_of_format_1_keep_opening(mlflow_store):
    core = pickle.loads((FIXTURES / "core-v1.pickle").read_bytes())
    schedule = core["schedule"]
    assert [schedule(step) for step in (2, 8, 16)] == pytest.approx([0.05, 0.05, 0.01])
    assert (from_dict(schedule.to_dict()), schedule.length) == (schedule, 16)
    assert core["recipe"].schedule(2, 0.5)(3) == pytest.approx(0.06)
    assert core["point"] == lrlog.Point(1, "a", 0.5, 2.0, 0)
    with lrlog.attach(core["optimizer"], schedule=schedule) as log:
        assert log.step == 1

    sinks = pickle.loads((FIXTURES / "sinks-v1.pickle").read_bytes())
    with lrlog.Recorder(sinks) as log:
        for step in range(7):
            log.record(step, 0.5)
    assert [steps(lrlog.read(sink)) for sink in sinks] == [
        [0, 5, 6],
        [0, 6],
        *[[*range(7)]] * 2,
        [0, 6],
    ]


def test_event_files_of_both_formats_keep_opening():
    assert pairs(lrlog.read(FIXTURES / "tensorboard-v1")) == [
        (s, 0.5 / (1 + s // 4)) for s in range(8)
    ]
    assert pairs(lrlog.read(FIXTURES / "tensorboard-v2")) == [(0, 0.5), (1, 0.25)]
    assert pairs(lrlog.read(FIXTURES / "tensorboard-v2", plan=True)) == [(0, 0.5), (2, 0)]
