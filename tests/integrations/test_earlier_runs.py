"""A later run in the place of an earlier one: folds, a second start, or a resume of the weights."""

from pathlib import Path

import mlflow
import pytest
import torch
import wandb
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.schedules import Linear
from support import pairs
from support.torch_training import parameter


def train(sinks, rate, groups=1, updates=8, **options):
    optimizer = torch.optim.SGD([{"params": [parameter()]} for _ in range(groups)], rate)
    with lrlog.attach(optimizer, sinks, **{"update_freq": "batch"} | options):
        for _ in range(updates):
            optimizer.step()


@pytest.fixture(params=["journal", "folder", "writer", "MLflow", "W&B"])
def place(request, mlflow_store):
    """Gives what `train` needs to write there, and a function that gives the source to read."""
    if request.param == "MLflow":
        address = f"mlflow:{mlflow.start_run().info.run_id}"
        return lambda: {"sinks": None}, lambda: address
    if request.param == "W&B":
        run = wandb.init(project="test")
        run.log({"loss": 1})
        return lambda: {"sinks": None}, lambda: run.finish() or run
    if request.param == "journal":
        return lambda: {"sinks": [], "journal": "run.jsonl"}, lambda: "run.jsonl"
    kind = SummaryWriter if request.param == "writer" else lrlog.TensorBoardSink
    return lambda: {"sinks": kind("tb")}, lambda: "tb"


def test_a_second_run_says_once_what_it_hides_and_is_read_alone(place, warned):
    arguments, source = place
    train(rate=1, groups=2, schedule=Linear(1, 8), plan=True, total_steps=8, **arguments())
    assert warned() == []
    train(rate=0.125, updates=3, **arguments())
    (warning,) = warned()
    assert "hides that one" in warning and "tag=" in warning and "step=" in warning
    source = source()
    assert [point[:3] for point in lrlog.read(source)] == [
        (step, "learning_rate", 0.125) for step in range(3)
    ]
    assert (lrlog.read(source, plan=True), lrlog.check(source)) == ([], [])


@pytest.mark.parametrize(
    ("second", "tag", "first"),
    [({"tag": "fold2"}, "fold2", 0), ({"step": 8}, "learning_rate", 8)],
    ids=["tag=", "step="],
)
def test_each_cure_keeps_both(second, tag, first, place, warned):
    arguments, source = place
    train(rate=0.5, **arguments())
    train(rate=0.25, **second, **arguments())
    points = lrlog.read(source())
    assert pairs(points)[:8] == [(step, 0.5) for step in range(8)]
    assert pairs(points, tag)[-8:] == [(first + step, 0.25) for step in range(8)]
    assert warned() == []


def test_loggers_with_separate_windows_share_a_run_also_when_it_is_made_again(warned):
    for rate in (0.5, 0.25):
        optimizer = torch.optim.SGD([parameter()], rate)
        with (
            lrlog.attach(optimizer, lrlog.TensorBoardSink("tb"), end_step=1),
            lrlog.attach(optimizer, [], start_step=1, journal="run.jsonl"),
            lrlog.attach(optimizer, [], end_step=1, journal="run.jsonl") as first,
        ):
            optimizer.step(), first.flush(), optimizer.step()
        assert pairs(lrlog.read("run.jsonl")) == [(0, rate), (1, rate)]
        assert bool(warned()) == (rate == 0.25)


def test_sync_delivers_the_latest_run_alone(command):
    train([], 0.5, groups=2, journal="run.jsonl")
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    train([], 0.25, updates=2, journal="run.jsonl")
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    assert [point[:3] for point in lrlog.read("tb")] == [(s, "learning_rate", 0.25) for s in (0, 1)]


def test_event_files_of_one_second_are_read_in_the_order_of_their_numbers():
    for number, first in ((9, 0), (10, 8)):
        with SummaryWriter(f"tb{number}") as writer:
            train(writer, 0.5, step=first)
        next(Path(f"tb{number}").iterdir()).rename(f"events.out.tfevents.1.host.7.{number}")
    assert [point.step for point in lrlog.read("tensorboard:.")] == list(range(16))
