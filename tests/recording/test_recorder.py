import dataclasses
import gc
import json
import threading
import tracemalloc

import numpy as np
import pytest

import lrlog
from lrlog.recording.ranks import _is_chief
from support import pairs, python, steps


@pytest.mark.parametrize("update_freq", [0, -1, True, "step", 2.5, "ten"])
@pytest.mark.parametrize("owner", [lrlog.Recorder, lrlog.MemorySink])
def test_a_bad_update_freq_says_what_is_allowed(owner, update_freq):
    with pytest.raises(
        ValueError, match='update_freq must be "auto", "batch", "epoch" or an integer'
    ):
        owner(update_freq=update_freq)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"start_step": 5, "end_step": 5}, "make end_step larger"),
        ({"start_step": -1}, "start_step must be a whole number of 0 or more"),
        ({"on_change": -0.1}, "a fraction such as 0.01"),
        ({"corners": "yes"}, "True or False"),
        ({"steps_per_epoch": 0}, "1 or more"),
        ({"tag": ""}, "a name"),
        ({"plan": "false"}, "plan must be True, False"),
        ({"journal": "False"}, "journal must be True, False"),
        ({"journal": "."}, "is a folder"),
        ({"update_frq": 5}, "Did you mean 'update_freq'"),
        ({"extras": ["momentm"]}, "Did you mean 'momentum'"),
        ({"extras": ["momentum"]}, "use lrlog.attach"),
        ({"schedule": "recipe.yaml"}, "no such file: recipe.yaml"),
        ({"sinks": "runs/a"}, "TensorBoardSink"),
        ({"sinks": [lrlog.MemorySink]}, "one lrlog.Sink or a list"),
    ],
)
def test_a_mistake_in_the_set_up_says_how_to_mend_it(options, advice):
    with pytest.raises((ValueError, TypeError), match=advice):
        lrlog.Recorder(**options)


@pytest.mark.parametrize("rate", ["0.1", None, True, [0.1, 0.2], {"a": "x"}, np.ones(2), abs])
def test_a_rate_that_is_no_number_is_refused(rate):
    with lrlog.Recorder() as log, pytest.raises(TypeError, match="must be one number"):
        log.record(0, rate)


@pytest.mark.parametrize("step", [-1, 0.5, "0", True])
def test_a_step_that_is_no_count_is_refused(step):
    with lrlog.Recorder() as log, pytest.raises(ValueError, match="step must be an integer"):
        log.record(step, 0.1)


def test_numpy_scalars_become_plain_numbers():
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink, tag="lr") as log:
        log.record(np.int64(3), {"head": np.float32(0.5)})
    assert json.dumps(sink.points[0][:3]) == '[3, "lr/head", 0.5]'
    assert (log.step, log.last) == (4, {"lr/head": 0.5})


def test_two_series_with_one_tag_are_an_error():
    with lrlog.Recorder() as log, pytest.raises(ValueError, match="share the tag"):
        log.record(0, {1: 0.1, "1": 0.2})


def test_with_a_schedule_record_returns_the_rate_to_apply():
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink, schedule=lambda step: 1 / (step + 1)) as log:
        assert [log.record(step) for step in range(2)] == [1.0, 0.5]
    assert pairs(sink.points) == [(0, 1.0), (1, 0.5)]


def test_closing_twice_is_harmless_and_later_points_are_mentioned(warned):
    sink = lrlog.MemorySink()
    log = lrlog.Recorder(sink)
    log.record(0, 0.1)
    assert log.close() and log.close() and log.flush()
    log.record(1, 0.2)
    assert pairs(sink.points) == [(0, 0.1)]
    assert ["closed" in warning for warning in warned()] == [True]


def test_an_update_that_records_nothing_allocates_nothing_that_lasts():
    with lrlog.Recorder(lrlog.MemorySink(), update_freq="epoch") as log:
        log.record(0, 0.1)
        log.flush()
        tracemalloc.start()
        for step in range(1, 50_000):
            log.record(step, 0.1)
        log.flush()
        gc.collect()  # which empties Python's own pool of tuples
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 20_000


def test_importing_lrlog_loads_no_framework_and_no_tracker():
    loaded = python("import sys\nfrom lrlog import *\nprint(*sys.modules)").stdout.split()
    heavy = "torch keras tensorflow jax lightning transformers tensorboard mlflow wandb matplotlib"
    assert not set(loaded) & set(heavy.split())


@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("tensorboard", "lrlog.TensorBoardSink('runs')"),
        ("mlflow", "lrlog.MLflowSink()"),
        ("wandb", "lrlog.WandbSink()"),
        ("keras", "import lrlog.integrations.keras"),
        ("torch", "import lrlog.integrations.torch"),
    ],
)
def test_a_missing_package_names_the_extra(package, use):
    done = python(f"import sys, lrlog\nsys.modules[{package!r}] = None\n{use}", status=1)
    assert f'pip install ".[{package}]"' in done.stderr


SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}


@pytest.mark.parametrize(
    ("environment", "writes", "warns"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, False, False),
        ({"RANK": "0", "WORLD_SIZE": "2", **SLURM}, True, False),
        ({"RANK": "3", "WORLD_SIZE": "1"}, True, False),
        ({"RANK": "-1"}, True, False),
        ({"RANK": "1"}, False, True),
        (SLURM, True, False),  # the tasks of a sweep
        (SLURM | {"MASTER_ADDR": "127.0.0.1"}, False, True),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, True, False),
    ],
    ids=str,
)
def test_without_a_process_group_the_launcher_says_who_writes(
    environment, writes, warns, monkeypatch, tmp_path, warned
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with lrlog.Recorder(sink := lrlog.MemorySink()) as log:
        log.record(0, 0.1)
    assert (bool(sink.points), any(tmp_path.iterdir())) == (writes, writes)
    assert (log.last, ["RANK=0" in it for it in warned()]) == (
        {"learning_rate": 0.1},
        [True] * warns,
    )


@pytest.mark.parametrize(
    ("jobs", "task", "index", "writes"),
    [
        (["worker"], "worker", 0, True),
        (["worker"], "worker", 1, False),
        (["chief", "worker"], "worker", 0, False),
        (["chief", "worker"], "chief", 0, True),
    ],
)
def test_in_a_tensorflow_cluster_the_chief_writes(jobs, task, index, writes):
    config = {"cluster": {job: [] for job in jobs}, "task": {"type": task, "index": index}}
    assert _is_chief(json.dumps(config)) is writes


@pytest.mark.parametrize("update_freq", [100.0, "100", "1e2", np.int64(100)])
@pytest.mark.parametrize("owner", ["logger", "sink"])
def test_a_number_as_a_sweep_gives_it_is_that_number(owner, update_freq):
    given = {"update_freq": update_freq, "on_change": "0.5"}
    sink = lrlog.MemorySink(**given if owner == "sink" else {})
    with lrlog.Recorder(sink, **given if owner == "logger" else {}) as log:
        for step in range(202):
            log.record(step, 1 - step / 1000)
    assert steps(sink.points) == [0, 100, 200, 201]


@pytest.mark.parametrize(("on_change", "meaning"), [(1, "more than 100%"), (0, "every change")])
def test_an_on_change_that_looks_like_a_flag_gets_its_meaning_said(on_change, meaning, warned):
    with lrlog.Recorder(lrlog.MemorySink(on_change=on_change)) as log:
        log.record(0, 0.1)
    assert [meaning in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    ("options", "own", "notices"),
    [
        ({"update_freq": 50}, {}, 1),
        ({}, {"update_freq": 50}, 1),
        ({"update_freq": 50, "on_change": True}, {}, 0),
        ({"update_freq": 50}, {"on_change": True}, 0),
        ({"update_freq": "epoch"}, {}, 1),
        ({"update_freq": "epoch", "steps_per_epoch": 2}, {}, 0),
        ({"update_freq": 2}, {}, 0),
        ({}, {}, 0),
    ],
    ids=str,
)
def test_changes_that_flood_an_update_freq_get_one_notice_of_shape(options, own, notices, warned):
    with lrlog.Recorder(lrlog.MemorySink(**own), journal=False, **options) as log:
        for step in range(1000):
            log.record(step, 1 / (step + 1))
    has_both_ways = ['on_change="shape"' in it and "on_change=False" in it for it in warned()]
    assert has_both_ways == [True] * notices


def test_a_recipe_that_begins_late_names_a_cure_that_works():
    recipe = lrlog.Recipe([lrlog.SetLearningRateModifier(0.5, start_epoch=1)])
    with pytest.raises(ValueError, match=r"recipe.schedule\(steps_per_epoch, initial_lr="):
        lrlog.Recorder(schedule=recipe, steps_per_epoch=2)
    with lrlog.Recorder(schedule=recipe.schedule(2, initial_lr=0.1)) as log:
        assert [log.record(step) for step in range(3)] == [0.1, 0.1, 0.5]


def test_a_tag_with_an_escape_code_is_shown_as_text(capsys, warned):
    with lrlog.Recorder(lrlog.ConsoleSink(), tag="\x1b[2J") as log:
        log.record(0, float("nan"))
    assert capsys.readouterr().out.startswith("step 0: \\x1b[2J") and warned()[0].startswith(
        "\\x1b"
    )


def test_whatever_is_reported_is_stored_as_a_number():
    with lrlog.Recorder() as log:
        log.begin_epoch(np.int32(2))
        log.report(np.int64(0), "lr", np.float64(0.5))
        with pytest.raises(TypeError, match="must be one number"):
            log.report(1, "lr", "0.5")
    assert [(*point[:3], point.epoch) for point in lrlog.read(log.journal)] == [(0, "lr", 0.5, 2)]


def test_a_schedule_need_not_be_hashable():
    @dataclasses.dataclass
    class Harmonic(lrlog.schedules.Schedule):
        lr: float

        def __call__(self, step):
            return np.float32(self.lr / (step + 1))

    for schedule in (Harmonic(1), Harmonic(1).with_warmup(0)):
        with lrlog.Recorder(schedule=schedule, plan=True, total_steps=2) as log:
            assert [log.record(step) for step in range(2)] == [1, 0.5]
        assert pairs(lrlog.read(log.journal, plan=True)) == [(0, 1), (1, 0.5)]


@pytest.mark.parametrize(("is_told", "epochs"), [(False, [None, None]), (True, [2, 3])])
def test_epochs_that_a_resumed_logger_cannot_count_are_left_out(is_told, epochs, warned):
    for span in (range(2), range(2, 4)):
        with lrlog.Recorder(journal="run.jsonl") as log:
            if is_told:
                log.begin_epoch(span.start)
            for step in span:
                log.record(step, 0.1)
                log.end_epoch()
    assert [point.epoch for point in lrlog.read("run.jsonl")] == [0, 1, *epochs]
    assert ["begin_epoch" in warning for warning in warned()] == [True] * (not is_told)


def test_a_step_that_no_tracker_could_store_is_refused():
    with lrlog.Recorder(sink := lrlog.MemorySink(), checks=False) as log:
        log.record(0, 0.1)
        with pytest.raises(ValueError, match="within 64 bits"):
            log.record(2**63, 0.1)
    with pytest.raises(ValueError, match="within 64 bits"):
        lrlog.Options(step=2**63)
    assert steps(sink.points) == [0]


def test_a_schedule_that_hangs_while_it_is_planned_does_not_hang_flush(monkeypatch):
    def schedule(step):
        if threading.current_thread() is not threading.main_thread() and not is_hanging.is_set():
            is_hanging.set()
            released.wait(20)
            is_over.set()
        return 0.1

    is_hanging, released, is_over = threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr("lrlog.monitoring.planner._SECONDS_IF_ASKED", 0)
    monkeypatch.setattr("lrlog.monitoring.monitor._LOCK_TIMEOUT", 0.05)
    sink = lrlog.MemorySink()
    with lrlog.Recorder(sink, schedule=schedule, plan=True, total_steps=100) as log:
        log.record(0)
        assert is_hanging.wait(60)
        assert log.flush() and not is_over.is_set()
        assert pairs(sink.points) == [(0, 0.1)]
        released.set()
