"""Autolog in sweeps, resumes, pools and notebooks, and the summary with which it ends."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import pytest
import torch
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim import lr_scheduler
from torch.utils.tensorboard import SummaryWriter

import lrlog
from support import close_to, pairs, run, script, steps, values
from support.torch_training import one_weight, parameter, update
from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_file, wandb_rows

RUN = sys.executable, "-m", "lrlog", "run"
KEY = "lrlog/learning_rate"


def journals():
    return sorted(Path("lrlog_runs").glob("*.jsonl"))


def constant(rate, updates=12):
    return [(step, close_to(rate)) for step in range(updates)]


def train(weight, optimizer, scheduler, updates):
    moves = []
    for _ in range(updates):
        moves += update(weight, optimizer)
        scheduler.step()
    return moves


@pytest.fixture
def said(capsys):
    """A function that returns the lines which lrlog has printed since its last call."""
    return lambda: [it for it in capsys.readouterr().err.splitlines() if it.startswith("lrlog: ")]


@pytest.mark.parametrize("opens", ["before", "midway", "after"])
def test_each_trial_has_its_rate_in_its_own_mlflow_run_under_one_key(opens, mlflow_store, said):
    runs = {}
    with lrlog.autolog():
        for number in range(1, 21):
            weight, optimizer = one_weight(number / 100)
            updates_before = {"before": 0, "midway": 11, "after": 12}[opens]
            update(weight, optimizer, updates_before)
            with mlflow.start_run() as trial:
                update(weight, optimizer, 12 - updates_before)
            runs[trial.info.run_id] = number / 100
    for run_id, rate in runs.items():
        assert list(mlflow_store.get_run(run_id).data.metrics) == [KEY]
        assert mlflow_pairs(mlflow_store, run_id, KEY) == constant(rate)
    lines = said()
    assert len(journals()) == 20 and len(lines) < 13 and "20 runs were logged" in lines[0]


def test_nested_runs_get_their_trials_and_the_parent_the_final_training(mlflow_store):
    with lrlog.autolog(), mlflow.start_run() as parent:
        runs = {parent.info.run_id: 0.5}
        for rate in (0.1, 0.2):
            with mlflow.start_run(nested=True) as trial:
                update(*one_weight(rate), 12)
            runs[trial.info.run_id] = rate
        update(*one_weight(0.5), 12)
    for run_id, rate in runs.items():
        assert mlflow_pairs(mlflow_store, run_id, KEY) == constant(rate)


@pytest.mark.parametrize("opens_first", [True, False])
def test_each_trial_has_its_own_wandb_run(opens_first):
    runs = {}
    with lrlog.autolog():
        for rate in (0.1, 0.2):
            update(*one_weight(rate), 0 if opens_first else 12)
            with wandb.init() as runs[rate]:
                update(*one_weight(rate), 12 if opens_first else 0)
    for rate, trial in runs.items():
        assert pairs(lrlog.read(trial)) == constant(rate)


def test_trials_whose_writers_are_never_closed_each_get_their_own(said):
    writers = []
    with lrlog.autolog():
        for number in (1, 2, 3):
            writers += [SummaryWriter(f"tb/{number}"), SummaryWriter(f"tb/{number}/val")]
            update(*one_weight(number / 10), 12)
    for number in (1, 2, 3):
        assert tensorboard_pairs(f"tb/{number}", KEY) == constant(number / 10)
    assert ["SGD at torch_training.py:" in line for line in said()] == [True, False] * 3


def test_the_optimizers_of_one_trial_share_its_writer_and_its_journal():
    with lrlog.autolog():
        for trial in ("a", "b"):
            with SummaryWriter(f"tb/{trial}"):
                for rate in (0.1, 0.2):
                    update(*one_weight(rate), 12)
    for trial in ("a", "b"):
        assert tensorboard_pairs(f"tb/{trial}", KEY) == constant(0.1)
        assert tensorboard_pairs(f"tb/{trial}", f"{KEY}-2") == constant(0.2)
    assert [len(lrlog.read(journal)) for journal in journals()] == [24, 24]


def test_only_16_optimizers_of_a_trial_are_logged(said):
    with lrlog.autolog():
        for number in range(1, 19):
            update(*one_weight(number / 100), 12)
    assert len({point.tag for point in lrlog.read(*journals())}) == 16
    lines = said()
    assert sum("first 16 optimizers" in line for line in lines) == 1
    assert lines[-1] == "lrlog: Not logged: 2 optimizers that came after the first 16."


def test_a_writer_that_is_opened_again_each_epoch_gets_every_point():
    weight, optimizer = one_weight()
    with lrlog.autolog(update_freq="batch"):
        for epoch in range(5):
            with SummaryWriter("tb", filename_suffix=f".{epoch}") as writer:
                update(weight, optimizer, 40)
                writer.add_scalar("loss", 1.0, epoch)
    assert pairs(lrlog.read("tb")) == constant(0.1, 200) and len(journals()) == 1


def test_trials_in_a_pool_have_whole_journals_and_leave_the_parents_writer_alone():
    source = """
    import multiprocessing, torch
    from torch.utils.tensorboard import SummaryWriter

    def trial(rate):
        optimizer = torch.optim.SGD([torch.zeros(1)], rate)
        for _ in range(150):
            optimizer.step()

    writer = SummaryWriter("tb")
    trial(0.9)
    for step in range(300):
        writer.add_scalar("loss", 1.0, step)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.map(trial, [0.1, 0.2, 0.3, 0.4, 0.5], chunksize=1)
    for step in range(300, 600):
        writer.add_scalar("loss", 1.0, step)
    writer.close()
    """
    run(*RUN, script(source))
    curves = sorted(pairs(lrlog.read(journal)) for journal in journals())
    assert curves == [constant(rate, 150) for rate in (0.1, 0.2, 0.3, 0.4, 0.5, 0.9)]
    assert tensorboard_pairs("tb", "loss") == [(step, 1.0) for step in range(600)]
    assert tensorboard_pairs("tb", KEY) == constant(0.9, 150)


def cosine(optimizer):
    return lr_scheduler.CosineAnnealingLR(optimizer, 100)


def warmup_and_cosine(optimizer):
    warmup = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)
    return lr_scheduler.SequentialLR(optimizer, [warmup, cosine(optimizer)], [10])


def function(optimizer):
    return lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 100)


def two_halves(make_scheduler, second_half=train, loads_scheduler=True, **options):
    """Train 50 updates of SGD, and resume them under another autolog in the same folder."""
    moves, saved = [], None
    for half in (train, second_half):
        with (
            lrlog.autolog(**options if saved else {}),
            SummaryWriter("tb", filename_suffix=f".{len(moves)}"),
        ):
            weight, optimizer = one_weight()
            scheduler = make_scheduler(optimizer)
            if saved:
                optimizer.load_state_dict(saved[0])
            if saved and loads_scheduler:
                scheduler.load_state_dict(saved[1])
            moves += half(weight, optimizer, scheduler, 50)
            saved = optimizer.state_dict(), scheduler.state_dict()
    return moves


@pytest.mark.parametrize("make_scheduler", [cosine, warmup_and_cosine, function])
def test_a_loaded_scheduler_gives_the_position_of_an_sgd_resume(make_scheduler, said):
    moves = two_halves(make_scheduler)
    assert pairs(lrlog.read("tb")) == list(enumerate(map(close_to, moves)))
    assert not any("--step" in line or "[" in line for line in said())


def by_epoch(weight, optimizer, scheduler, updates):
    moves = update(weight, optimizer, updates)
    scheduler.step()
    return moves


def after_skips(weight, optimizer, scheduler, updates):
    for _ in range(3):
        scheduler.step()
    return train(weight, optimizer, scheduler, updates)


@pytest.mark.parametrize(("second_half", "is_loaded"), [(by_epoch, True), (after_skips, False)])
def test_where_nothing_gives_the_position_both_halves_stay_visible(second_half, is_loaded, said):
    moves = two_halves(cosine, second_half, is_loaded)
    points = lrlog.read("tb")
    (resumed,) = {point.tag for point in points} - {"learning_rate"}
    assert values(points) + values(points, resumed) == close_to(moves)
    assert steps(points, resumed) == list(range(50))
    assert sum("--step" in line and resumed in line for line in said()) == 1


def test_the_user_can_give_the_position():
    moves = two_halves(cosine, by_epoch, step=50)
    assert pairs(lrlog.read("tb")) == list(enumerate(map(close_to, moves)))


def test_loading_the_best_sgd_checkpoint_in_mid_run_hides_nothing():
    weight, optimizer = one_weight()
    with lrlog.autolog():
        update(weight, optimizer, 15)
        optimizer.load_state_dict(optimizer.state_dict())
        update(weight, optimizer, 5)
    assert pairs(lrlog.read(*journals())) == constant(0.1, 20)


def test_short_lived_optimizers_cause_no_search_and_one_line(monkeypatch, said):
    searches = []
    monkeypatch.setattr("gc.get_referrers", lambda *objects: searches.append(1) or [])
    with lrlog.autolog():
        for _ in range(200):
            weight, optimizer = one_weight()
            train(weight, optimizer, cosine(optimizer), 5)
    assert (searches, journals()) == ([], [])
    assert ["200 optimizers that made fewer than 10" in line for line in said()] == [True]


@pytest.mark.keras
def test_repeated_fits_of_one_model_are_one_run_and_keep_no_model_alive(said):
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.125), "mse")
    with lrlog.autolog():
        for _ in range(12):
            model.fit(np.ones((1, 1)), np.ones(1), verbose=0)
        alive = weakref.ref(model)
        del model
        keras.backend.clear_session()
        gc.collect()
        assert alive() is None
    assert pairs(lrlog.read(*journals())) == constant(0.125)
    first, second = said()
    assert "updates 0 to 11" in first and str(journals()[0]) in second


def test_the_summary_says_how_much_of_the_schedule_a_script_covered(said):
    weight, optimizer = one_weight()
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 240)
    with lrlog.autolog():
        train(weight, optimizer, scheduler, 60)
    first, _, advice = said()
    assert "It ended after 60 of the schedule's 240 updates." in first and "[" not in first
    assert "total_steps=" in advice


def test_the_summary_says_once_what_several_optimizers_share(said):
    with lrlog.autolog():
        for updates in (20, 30, 100):
            weight, optimizer = one_weight()
            train(weight, optimizer, cosine(optimizer), updates)
    *descriptions, place, advice = said()
    assert len(descriptions) == 3
    assert descriptions[-1].endswith("It completed the schedule's 100 updates.")
    assert place == f"lrlog: The curves are in {journals()[0].absolute()}"
    assert "total_steps=" in advice


@pytest.mark.parametrize(("checks", "line_count"), [(True, 11), (False, 1)])
def test_a_long_sweep_has_a_short_summary_that_names_its_own_folder(checks, line_count, said):
    with lrlog.autolog(journal="my runs/trial.jsonl", checks=checks):
        for number in range(10):
            with SummaryWriter(f"tb/{number}"):
                update(*one_weight(), 12)
    lines = said()
    assert len(lines) == line_count and "10 runs were logged" in lines[0]
    assert lines[-1].endswith(f"lrlog explain '{Path('my runs').absolute()}'")
    assert all("SGD at torch_training.py:" in row for row in lines[2:-1])


def test_the_summary_gives_the_range_of_the_groups(said):
    groups = [{"params": [parameter()], "lr": 0.001 * 0.75**depth} for depth in range(7, -1, -1)]
    optimizer = torch.optim.SGD(groups)
    with lrlog.autolog():
        for _ in range(12):
            optimizer.step()
    assert "It has 8 groups, with peaks from 0.000133 to 0.001." in said()[0]


def test_the_summary_names_no_journal_that_was_never_written(said, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr("lrlog.delivery.outputs._RETRY_AT_CLOSE", 0.1)
    with lrlog.autolog(journal="file/run.jsonl"):
        update(*one_weight(), 12)
    assert said()[-1] == "lrlog: The curve could not be stored."


PAUSE = """
import torch
optimizer = torch.optim.SGD([torch.zeros(1)], 0.1)
for step in range(200):
    optimizer.param_groups[0]["lr"] = 0.0 if 50 <= step < 150 else 0.1
    optimizer.step()
"""


def test_the_flags_allow_a_deliberate_curve_in_a_module():
    Path("package").mkdir()
    Path("package/__main__.py").write_text(PAUSE)
    assert "[zero]" in run(*RUN, "--strict", "-m", "package", status=1).stderr
    flags = "--ignore=zero", "--ignore=jump", "--tag=lr", "--step=7", "--steps-per-epoch=100"
    run(*RUN, "--strict", *flags, "--to=tensorboard:tb", "-m", "package", LRLOG_DIR="second")
    assert tensorboard_pairs("tb", "lr")[0] == (7, close_to(0.1))
    assert {point.epoch for point in lrlog.read("second")} == {0, 1, 2}


def test_where_a_process_cannot_be_replaced_the_script_is_a_child_and_its_status_counts():
    launcher = (
        "from lrlog.integrations.autolog import launching; from lrlog.cli.main import main; "
        "launching._CAN_REPLACE_PROCESS = False; launching.os.execvp = None; main()"
    )
    done = run(sys.executable, "-c", launcher, "run", "--strict", script(PAUSE), status=1)
    assert "ScheduleError" in done.stderr and "Nothing was logged" not in done.stderr
    done = run(sys.executable, "-c", launcher, "run", script("raise SystemExit(7)"), status=7)
    assert done.stderr.count("Nothing was logged") == 1


@pytest.mark.parametrize("updates_between", [0, 5])
def test_attaching_again_replaces_the_first_logger_in_silence(updates_between, warned):
    weight, optimizer = one_weight()
    for updates in (updates_between, 7):
        scheduled = {"schedule": lrlog.schedules.Linear(1, 16)}
        log = lrlog.attach(optimizer, lrlog.TensorBoardSink("tb"), **scheduled)
        update(weight, optimizer, updates)
    log.close()
    expected = [(step, 1 - step / 16) for step in range(updates_between + 7)]
    assert (tensorboard_pairs("tb"), warned()) == (expected, [])


@pytest.mark.parametrize("other", [{"tag": "other"}, {"sinks": []}, {"start_step": 9}])
def test_a_second_logger_for_something_else_leaves_the_first_open(other):
    weight, optimizer = one_weight()
    arguments = {"sinks": lrlog.TensorBoardSink("tb"), "end_step": None if "tag" in other else 9}
    with lrlog.attach(optimizer, **arguments) as first:
        with lrlog.attach(optimizer, **arguments | {"end_step": None} | other):
            update(weight, optimizer, 12)
        assert first.step == 12


def test_a_cell_that_makes_its_writer_can_be_run_twice(warned):
    weight, optimizer = one_weight()
    for _ in range(2):
        writer = SummaryWriter("tb")
        log = lrlog.attach(optimizer, writer)
    update(weight, optimizer, 12)
    log.close()
    assert (pairs(lrlog.read("tb")), warned()) == (constant(0.1), [])


@pytest.mark.parametrize("is_discarded", [True, False])
def test_a_cell_that_makes_its_optimizer_closes_the_logger_of_a_discarded_one(is_discarded):
    optimizers = [one_weight()[1]]
    with lrlog.attach(optimizers[0], lrlog.TensorBoardSink("tb")) as first:
        if is_discarded:
            optimizers.clear()
            gc.collect()  # The first optimizer of a process is in a cycle with torch's imports.
        optimizers.append(one_weight()[1])
        with lrlog.attach(optimizers[-1], lrlog.TensorBoardSink("tb")):
            assert first.is_closed == is_discarded


def test_a_job_that_a_shell_starts_leaves_no_temporary_file():
    Path("temporary").mkdir()
    line = f"{sys.executable} {script(PAUSE)}; true"
    run(*RUN, "--", "sh", "-c", line, TMPDIR=str(Path("temporary").absolute()))
    assert len(journals()) == 1 and not list(Path("temporary").glob("lrlog*"))


def test_the_flags_still_hold_in_a_script_that_calls_autolog_itself():
    source = "import lrlog; lrlog.autolog(tag='mine')" + PAUSE
    done = run(*RUN, "--strict", "--to=tensorboard:tb", script(source), status=1)
    assert "ScheduleError: [zero]" in done.stderr
    assert tensorboard_pairs("tb", "mine")[0] == (0, close_to(0.1))


@pytest.mark.parametrize(
    ("folders", "chosen"),
    [
        (["test"], "test"),
        (["lr_test_1", "val"], "lr_test_1"),
        (["run", "run_val", "test"], "run"),
        (["test", "train"], "train"),
        (["val"], None),
    ],
)
def test_an_experiment_that_is_named_test_is_not_taken_for_validation(folders, chosen):
    with lrlog.autolog():
        writers = [SummaryWriter(folder) for folder in folders]
        update(*one_weight(), 12)
    for folder, writer in zip(folders, writers, strict=True):
        writer.close()
        tags = EventAccumulator(folder).Reload().Tags()["scalars"]
        assert (KEY in tags) == (folder == chosen)


def test_a_second_writer_that_wandb_syncs_gets_no_points_either():
    source = """
    import torch, wandb
    from torch.utils.tensorboard import SummaryWriter
    run = wandb.init(project="test", sync_tensorboard=True)
    for rate in (0.1, 0.2):
        optimizer = torch.optim.SGD([torch.zeros(1)], rate)
        with SummaryWriter(f"tb/{rate}") as writer:
            for step in range(30):
                optimizer.step()
                if step % 3 == 0:
                    writer.add_scalar("loss", step, step)
    run.finish()
    """
    run(*RUN, script(source))
    rows = wandb_rows(wandb_file())
    with_loss = [row["_step"] for row in rows if any(key.endswith("loss") for key in row)]
    assert with_loss == list(range(20)) and len(rows) <= 21
    assert values(lrlog.read("wandb"), "learning_rate-2") == close_to([0.2] * 30)


@pytest.mark.parametrize("updates_before", [0, 11])
def test_trials_in_threads_each_get_their_own_writer_and_run(updates_before, mlflow_store):
    rates = (0.1, 0.2, 0.3)
    all_have_opened = threading.Barrier(len(rates), timeout=60)
    one_at_a_time = threading.Lock()

    def trial(rate):
        weight, optimizer = one_weight(rate)
        with one_at_a_time:
            update(weight, optimizer, updates_before)
            writer, active = SummaryWriter(f"tb/{rate}"), mlflow.start_run()
        with writer, active:
            all_have_opened.wait()
            update(weight, optimizer, 12 - updates_before)
        return active.info.run_id

    with lrlog.autolog(), ThreadPoolExecutor(len(rates)) as pool:
        run_ids = list(pool.map(trial, rates))
    for rate, run_id in zip(rates, run_ids, strict=True):
        assert tensorboard_pairs(f"tb/{rate}", KEY) == constant(rate)
        assert mlflow_pairs(mlflow_store, run_id, KEY) == constant(rate)


def test_threads_that_open_nothing_share_the_main_threads_writer():
    with lrlog.autolog(), SummaryWriter("tb"):
        for rate in (0.1, 0.2):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(update, *one_weight(rate), 12).result()
    assert tensorboard_pairs("tb", KEY) == constant(0.1)
    assert tensorboard_pairs("tb", f"{KEY}-2") == constant(0.2)


@pytest.mark.keras
def test_two_models_that_are_fitted_in_turn_have_a_key_and_a_journal_each(mlflow_store, said):
    import keras
    import numpy as np

    def model(rate):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(rate), "mse")
        return model

    def fit(*models):
        for model in models:
            model.fit(np.ones((1, 1)), np.ones(1), verbose=0)

    with lrlog.autolog(journal="run.jsonl"):
        with mlflow.start_run() as shared:
            fit(*[model(0.125), model(0.25)] * 3)
        with mlflow.start_run() as next_trial:
            fit(model(0.5))
    assert mlflow_pairs(mlflow_store, shared.info.run_id, KEY) == constant(0.125, 3)
    assert mlflow_pairs(mlflow_store, shared.info.run_id, f"{KEY}-2") == constant(0.25, 3)
    assert mlflow_pairs(mlflow_store, next_trial.info.run_id, KEY) == constant(0.5, 1)
    assert [len(lrlog.read(f"run{number}.jsonl")) for number in ("", "-2", "-3")] == [3, 3, 1]
    assert not any("already holds" in line for line in said())
