"""lrlog's keys in a W&B run never take the place of the script's, or of each other."""

import pytest
import wandb

import lrlog
from support import pairs
from support.trackers import wandb_rows

CURVE = [(step, 1 - step / 8) for step in range(4)]


def record(sinks=None, after_update=lambda step: None, **options):
    with lrlog.Recorder(sinks, **options) as log:
        for step, rate in CURVE:
            log.record(step, rate)
            log.flush()
            after_update(step)


def test_a_scripts_learning_rate_that_first_appears_after_an_evaluation_row_is_kept():
    with wandb.init(project="test") as run:
        run.log({"accuracy": 0.1})
        record(after_update=lambda step: run.log({"learning_rate": 7 + step}, step=step + 1))
    assert [row["learning_rate"] for row in wandb_rows(run)[1:]] == [7, 8, 9, 10]
    for tags in (None, "learning_rate", "lrlog/learning_rate"):
        points = lrlog.read(run, tags)
        assert (pairs(points), len(points)) == (CURVE, 4)


@pytest.mark.parametrize(
    ("tag", "key"), [(None, "lrlog/learning_rate"), ("learning_rate",) * 2, ("lrlog/steps",) * 2]
)
def test_the_key_has_the_prefix_unless_a_tag_is_given_and_sync_agrees(tag, key, command):
    options = {} if tag is None else {"tag": tag}
    with wandb.init(project="test") as run:
        record(after_update=lambda step: run.log({"loss": step}), journal="run.jsonl", **options)
    assert [row.get(key) for row in wandb_rows(run)[:4]] == [rate for _, rate in CURVE]

    with wandb.init(project="test") as synced:
        command("sync", "run.jsonl", "--to", "wandb:test")
    assert [(row["lrlog/step"], row[key]) for row in wandb_rows(synced)] == CURVE


@pytest.mark.parametrize("own_rows", [True, False])
def test_a_tag_that_names_another_of_lrlogs_keys_harms_no_series(own_rows):
    tags = [
        "lrlog/step",
        "lrlog/step/lrlog/learning_rate",
        "lrlog/copy",
        "lrlog/curve/a_table.path",
        "lrlog/overview/a",
        "lrlog/settings/a",
        "lrlog/tag/a",
        "lrlog/learning_rate",
    ]
    with wandb.init(project="test") as run:
        record(lrlog.WandbSink(own_rows=own_rows))
        for tag in tags:
            with lrlog.Recorder(lrlog.WandbSink(own_rows=own_rows), tag=tag) as log:
                log.record(2, 7.0)
            run.log({"loss": 1})
    points = lrlog.read(run)
    assert pairs(points) == CURVE
    assert [pairs(points, tag) for tag in tags] == [[(2, 7.0)]] * len(tags)


def test_the_scripts_series_from_before_a_resume_is_not_read_as_lrlogs():
    with wandb.init(project="test", id="same") as run:
        run.log({"learning_rate": 7})
    with (
        wandb.init(project="test", id="same", resume="allow") as run,
        lrlog.Recorder() as log,
    ):
        log.record(5, 0.5)
    assert pairs(lrlog.read(run, "learning_rate")) == [(5, 0.5)]
