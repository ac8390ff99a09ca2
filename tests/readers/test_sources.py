"""The sources that `lrlog.read` takes: journals, folders, pipes, loggers and trackers."""

import json
import os
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback
from lrlog.loading.finding import find, find_one
from lrlog.readers.journal import JournalFile
from support import steps, values
from support.runs import file


def write_journal(path, rate, step_range):
    with lrlog.Recorder([], journal=path, update_freq=1) as log:
        for step in step_range:
            log.record(step, rate)
    return Path(path)


@pytest.mark.parametrize(
    "damage",
    [lambda line: line[:20], lambda line: line[20:], lambda line: b"\0" * len(line)],
    ids=["end", "start", "zeros"],
)
def test_a_damaged_first_line_of_a_journal_costs_that_line(damage, warned):
    path = write_journal("runs/a.jsonl", 0.1, range(4))
    first, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(damage(first) + b"\n" + rest)
    for source in (path, "runs"):
        assert [point[:3] for point in lrlog.read(source)] == [
            (step, "learning_rate", 0.1) for step in (1, 2, 3)
        ]
    assert "1 damaged line(s), which were skipped. The first is line 1." in warned()[-1]


def test_another_tools_json_is_not_taken_for_a_damaged_journal():
    rows = [{"step": step, "tag": "loss", "value": 1.0, "lr": 0.1} for step in range(3)]
    lines = "\n".join(map(json.dumps, [{"config": {}}, *rows]))
    columns = json.dumps({"step": list(range(50_000)), "lr": [0.1] * 50_000})
    for text in (lines, columns):
        assert not JournalFile.at(str(file("a.jsonl", text)))
        assert {point.tag for point in lrlog.read("a.jsonl")} == {"lr"}


def test_a_run_that_is_named_like_a_row_of_totals_is_read():
    rows = [f"{run},{step},0.{step}" for run in ("max", "sum") for step in (1, 2, 3)]
    points = lrlog.read(file("a.csv", "\n".join(["run,step,lr", *rows, "Total,12,1.2"])))
    assert sorted(point.tag for point in points) == ["lr/max"] * 3 + ["lr/sum"] * 3


@pytest.mark.parametrize(("batch_size", "expected"), [(1, ["unfinished"]), (64, [])])
def test_a_given_total_applies_to_an_unnamed_count_that_stays_within_it(batch_size, expected):
    lines = [
        f"Epoch 1 [{step * batch_size}/{2000 * batch_size}] loss 1.0 lr {1 - step / 4000:.4e}"
        for step in range(10, 1001, 10)
    ]
    findings = lrlog.check(file("a.log", "\n".join(lines)), total_steps=1000)
    assert [finding.code for finding in findings] == expected


def test_a_journal_is_joined_to_the_one_that_it_continues():
    write_journal("runs/1.jsonl", 0.1, range(10))
    write_journal("runs/2.jsonl", 0.5, range(20))
    write_journal("runs/3.jsonl", 0.1, range(10, 30))
    runs = find("runs")
    curves = [run.curves["learning_rate"] for run in runs]
    assert [curve.values.tolist() for curve in curves] == [[0.1] * 30, [0.5] * 20]


def test_a_journal_that_could_continue_either_of_two_is_listed_alone():
    write_journal("runs/1.jsonl", 0.1, range(10))
    write_journal("runs/2.jsonl", 0.1, range(10))
    write_journal("runs/3.jsonl", 0.1, range(10, 30))
    with pytest.raises(ValueError, match="holds 3 runs"):
        lrlog.read("runs")


def feed(pipe, text):
    writer = threading.Thread(target=Path(pipe).write_text, args=(text,), daemon=True)
    writer.start()
    return writer


def test_a_pipe_that_is_read_again_gives_its_new_content():
    os.mkfifo("pipe")
    for rate in (0.1, 0.2):
        writer = feed("pipe", f"step,lr\n0,{rate}\n1,{rate}\n")
        assert values(lrlog.read("pipe"), "lr") == [rate, rate]
        writer.join()


def test_one_command_reads_a_pipe_once(command):
    os.mkfifo("pipe")
    feed("pipe", "step,lr\n0,0.1\n1,0.2\n")
    assert "the same" in command("diff", "pipe", "pipe")


def test_a_logger_is_read_while_it_runs_and_after_it_is_closed():
    with lrlog.Recorder([], journal="run.jsonl", update_freq=1) as log:
        log.record(0, 0.1)
        assert values(lrlog.read(log)) == [0.1]
        log.record(1, -0.1)
    assert steps(lrlog.read(log)) == [0, 1]
    assert [finding.code for finding in lrlog.check(log)] == ["negative"]
    assert list(lrlog.explain(log)) == ["learning_rate"]


def test_a_callback_is_read_once_it_has_trained():
    callback = LearningRateLoggingCallback([], update_freq=1)
    with pytest.raises(ValueError, match="has no journal to read"):
        lrlog.read(callback)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    model.fit(np.ones((3, 1)), np.ones((3, 1)), batch_size=1, callbacks=[callback], verbose=0)
    assert [point[:3:2] for point in lrlog.read(callback)] == [(0, 0.5), (1, 0.5), (2, 0.5)]


def test_a_logger_without_a_journal_says_so():
    with lrlog.Recorder(lrlog.MemorySink(), journal=False) as log:
        log.record(0, 0.1)
        with pytest.raises(ValueError, match="Recorder has no journal to read"):
            lrlog.read(log)
    with (
        lrlog.Recorder([], journal="run.jsonl") as log,
        pytest.raises(ValueError, match="after the first update"),
    ):
        lrlog.check(log)


@pytest.mark.parametrize(
    ("tags", "unit"),
    [
        (["train/learning_rate", "time/fps"], "timestep"),
        (["charts/learning_rate", "charts/SPS"], "timestep"),
        (["lr/pg0", "metrics/mAP50_B_"], "epoch"),
        (["train/learning_rate", "train/loss"], "update"),
    ],
)
def test_the_other_series_of_an_event_file_show_the_unit(tags, unit, warned):
    with SummaryWriter("tb") as writer:
        for step in (2048, 4096):
            for tag in tags:
                writer.add_scalar(tag, 0.5, step)
    assert find_one("tb").unit == find_one("tb", tags[0]).unit == unit
    assert any("Trainer" in warning for warning in warned()) == (unit == "update")


def test_a_tag_may_be_given_as_mlflow_shows_it(mlflow_store, command):
    import mlflow

    with mlflow.start_run() as run, lrlog.Recorder(journal=False) as log:
        log.record(0, 0.1)
    address = f"mlflow:{run.info.run_id}"
    assert "lrlog/learning_rate" in mlflow_store.get_run(run.info.run_id).data.metrics
    assert [point[:3] for point in lrlog.read(address, "lrlog/learning_rate")] == [
        (0, "learning_rate", 0.1)
    ]
    assert "no findings" in command("check", address, "--tag", "lrlog/learning_rate").lower()
