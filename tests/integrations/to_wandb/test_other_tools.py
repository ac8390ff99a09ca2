"""The step of a series that another tool has logged to W&B."""

import pytest
import wandb

import lrlog
from lrlog.integrations.wandb.history import RunHistory
from lrlog.integrations.wandb.storage import Segment
from lrlog.loading.finding import find_one
from support import pairs, steps

ROWS = [0, 1, 2, 3]


def test_nanogpts_rows_are_read_by_their_iter():
    with wandb.init(project="test") as run:
        for update in (0, 250, 500):
            run.log({"iter": update, "train/loss": 2.0, "lr": 1 / (update + 1), "mfu": 30.0})
    assert pairs(lrlog.read(run), "lr") == [(0, 1), (250, 1 / 251), (500, 1 / 501)]


def test_a_run_that_counts_epochs_keeps_that_unit():
    with wandb.init(project="test") as run:
        for epoch in (1, 2, 3):
            run.log({"epoch": epoch, "lr": 1 / epoch, "lr_schedule": "inverse"})
    found = find_one(run)
    assert (found.tags, found.unit) == (["lr"], "epoch")
    assert found.curves["lr"].steps.tolist() == [1, 2, 3]


def test_an_epoch_with_two_rows_is_not_taken_for_two_updates():
    columns = {"epoch": [1, 1, 2, 2], "lr": [0.5, None, 0.25, None]}
    assert read(columns) == ([1, 2], "epoch")


def read(columns, step_metrics=None):
    columns = {"_step": ROWS, "lr": [0.5] * 4} | columns
    rows = [{name: cells[row] for name, cells in columns.items()} for row in ROWS]
    history = RunHistory([Segment(lambda: rows, {}, step_metrics or {}, fetch=None)])
    return steps(history.points({"lr"}), "lr"), history.unit


@pytest.mark.parametrize(
    ("columns", "expected", "unit"),
    [
        ({"steps": [9] * 4, "iter": [0, 10, 20, 30]}, [0, 10, 20, 30], "update"),
        ({"batch": [32] * 4}, ROWS, "update"),
        ({"step": [0, 1, 0, 1], "epoch": [1, 1, 2, 2]}, ROWS, "update"),
        ({"epoch": [0, 0, 1, 1]}, ROWS, "update"),
        ({"epoch": [1, 2, 3, 4], "lr": [0.5, "NaN", 0.5, 0.5]}, [1, 2, 3, 4], "epoch"),
        ({"iter": [0, 20, 10, 30]}, [0, 20, 10, 30], "update"),
        ({"iter": [4, 8, 12, 16], "global_step": [1, 2, 3, 4]}, [1, 2, 3, 4], "update"),
        ({"iter": [None, None, None, 30]}, ROWS, "update"),
        ({"time/total_timesteps": [64, 128, 192, 256]}, [64, 128, 192, 256], "timestep"),
        ({"epoch": [1, 2, 3, 4]}, [1, 2, 3, 4], "epoch"),
        ({"epoch": [1, 2, 3, 4], "_step": [9, 19, 29, 39]}, [9, 19, 29, 39], "update"),
    ],
)
def test_the_step_is_the_number_that_advances_through_the_run(columns, expected, unit):
    assert read(columns) == (expected, unit)


def test_an_axis_that_the_script_defined_comes_first_unless_it_is_constant():
    assert read({"tick": [5, 6, 7, 8], "iter": ROWS}, {"*": "tick"})[0] == [5, 6, 7, 8]
    assert read({"tick": [5] * 4}, {"*": "tick"})[0] == ROWS


def test_a_row_without_the_step_is_left_out_with_a_warning(warned):
    assert read({"iter": [None, 10, 20, 30]})[0] == [10, 20, 30]
    assert "have lr but no step" in warned()[0]
