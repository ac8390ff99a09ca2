"""lrlog's keys never hide the `learning_rate` that a script logs itself."""

import shutil

import pytest
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.schedules import Linear
from support import FIXTURES, pairs
from support.tensorboard_readers import in_both_readers
from support.torch_training import one_weight, update

KEY = "lrlog/learning_rate"
CURVE = [(step, 1 - step / 8) for step in range(8)]
SCRIPTS = [(0, 7), (1, 7)]


def train(sinks, updates=8, **options):
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, sinks, schedule=Linear(1, 8), **options):
        update(weight, optimizer, updates)


def log_scripts_rate(writer):
    for step, value in SCRIPTS:
        writer.add_scalar("learning_rate", value, step)


@pytest.mark.parametrize("package", ["torch.utils.tensorboard", "tensorboardX"])
def test_the_scripts_rate_and_lrlogs_are_both_whole_and_the_plan_shares_lrlogs_chart(package):
    with pytest.importorskip(package).SummaryWriter("tb") as writer:
        log_scripts_rate(writer)
        train(writer, plan=True, total_steps=8)
        writer.add_scalar("learning_rate", 7, 2)
    assert in_both_readers("tb") == {KEY: CURVE, "learning_rate": [*SCRIPTS, (2, 7)]}
    assert in_both_readers("tb/plan") == {KEY: CURVE}
    expected = [(step, "learning_rate", rate) for step, rate in CURVE]
    for tags in (None, "learning_rate", KEY):
        for plan in (False, True):
            assert [point[:3] for point in lrlog.read("tb", tags, plan=plan)] == expected


def test_the_scripts_rate_is_read_where_lrlog_has_no_series_of_that_name():
    with SummaryWriter("tb") as writer:
        log_scripts_rate(writer)
        train(writer, tag="lr")
    assert pairs(lrlog.read("tb", "learning_rate")) == SCRIPTS
    assert {point.tag for point in lrlog.read("tb")} == {"lr"}


@pytest.mark.parametrize("tag", ["learning_rate", "train/lr", "lrlog/mine"])
def test_a_given_tag_is_used_exactly(tag):
    with SummaryWriter("tb") as writer:
        train(writer, tag=tag, plan=True, total_steps=8)
    assert in_both_readers("tb") == in_both_readers("tb/plan") == {tag: CURVE}
    assert pairs(lrlog.read("tb"), tag) == pairs(lrlog.read("tb", plan=True), tag) == CURVE


def test_a_sinks_own_file_has_the_plain_key():
    train(lrlog.TensorBoardSink("tb"), plan=True, total_steps=8)
    assert in_both_readers("tb") == in_both_readers("tb/plan") == {"learning_rate": CURVE}


@pytest.mark.parametrize("updates_there", [0, 3])
@pytest.mark.parametrize(("tag", "key"), [(None, KEY), ("lr", "lr")])
def test_sync_into_a_scripts_folder_goes_on_under_lrlogs_key(tag, key, updates_there, command):
    with SummaryWriter("tb") as writer:
        log_scripts_rate(writer)
        if updates_there:
            train(writer, updates_there, tag=tag)
    train([], tag=tag, journal="run.jsonl", plan=True, total_steps=8)
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    assert in_both_readers("tb") == {key: CURVE, "learning_rate": SCRIPTS}
    assert in_both_readers("tb/plan") == {key: CURVE}
    assert "delivered 0 of 8" in command("sync", "run.jsonl", "--to", "tensorboard:tb")


def test_sync_does_not_hide_the_scripts_series_even_for_a_tag_that_was_given(command):
    with SummaryWriter("tb") as writer:
        log_scripts_rate(writer)
    train([], tag="learning_rate", journal="run.jsonl")
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    assert in_both_readers("tb") == {KEY: CURVE, "learning_rate": SCRIPTS}


@pytest.mark.parametrize(
    ("name", "key", "scripts_key"),
    [
        ("trainer", "learning_rate", "loss"),
        ("given-writer", "learning_rate", "loss"),
        ("trainer-prefixed", KEY, "learning_rate"),
    ],
)
def test_sync_goes_on_under_the_key_that_version_3_used(name, key, scripts_key, command):
    shutil.copytree(FIXTURES / "tensorboard-v3" / name, "tb")
    later = max(point.wall_time for point in lrlog.read("tb")) + 1  # whatever this clock says
    journal = lrlog.JournalSink("run.jsonl")
    journal.write([lrlog.Point(step, "learning_rate", rate, later, None) for step, rate in CURVE])
    journal.close()
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    series = in_both_readers("tb")
    assert (series[key], series[scripts_key]) == (CURVE, [(1, 7), (3, 7)])
    assert pairs(lrlog.read("tb")) == CURVE


def test_sync_into_an_empty_folder_uses_the_plain_key(command):
    train([], journal="run.jsonl")
    command("sync", "run.jsonl", "--to", "tensorboard:tb")
    assert in_both_readers("tb") == {"learning_rate": CURVE}
