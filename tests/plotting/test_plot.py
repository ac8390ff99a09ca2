"""`lrlog.plot`, read back from the Matplotlib axes that it returns."""

import io
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import lrlog
from support.runs import file, journal


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def key(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def halving(step):
    return 0.5 ** (step // 50)


def test_it_draws_the_run_on_one_new_figure():
    axes = lrlog.plot(journal("run", halving))
    assert [pyplot.figure(number) for number in pyplot.get_fignums()] == [axes.figure]
    assert (axes.get_xlabel(), key(axes)) == ("step", ["learning_rate"])
    assert np.interp([0, 49.5, 50.5, 99], *axes.lines[0].get_data()).tolist() == [1, 1, 0.5, 0.5]


def test_it_saves_the_same_picture_as_the_command(command):
    runs = [
        str(journal(name, lambda step, peak=peak: {"a": peak / (step + 1), "b": 1.0}))
        for name, peak in (("x", 1), ("y", 2))
    ]
    flags = ["--tag", "learning_rate/a", "--log", "--epochs", "--steps-per-epoch", 10]
    command("plot", *runs, *flags, "--out", "command.png")
    options = {"tags": "learning_rate/a", "log": True, "epochs": True, "steps_per_epoch": 10}
    axes = lrlog.plot(*runs, **options, out="function.png")
    assert Path("function.png").read_bytes() == Path("command.png").read_bytes()
    assert (axes.get_xlabel(), axes.get_yscale()) == ("epoch", "log")
    assert key(axes) == [f"{run}: learning_rate/a" for run in runs]


def test_it_draws_on_given_axes_beside_what_is_there():
    _, axes = pyplot.subplots()
    axes.plot([0, 1], label="loss")
    assert lrlog.plot(journal("run", halving), ax=axes) is axes
    assert (len(pyplot.get_fignums()), key(axes)) == (1, ["loss", "learning_rate"])


def test_sources_that_are_not_paths_are_named_by_their_position():
    sink = lrlog.MemorySink()
    journal("first", halving, sinks=[sink])
    points = lrlog.read(journal("second", lambda step: 0.1))
    assert key(lrlog.plot(sink, points)) == ["run 1: learning_rate", "run 2: learning_rate"]


def test_a_tag_may_have_the_prefix_that_trackers_show():
    for name, rate in (("a", 0.5), ("b", 0.25)):
        journal(f"runs/{name}", lambda step, rate=rate: rate)
    assert len(key(lrlog.plot("runs", tags="lrlog/learning_rate"))) == 2


def test_a_label_stays_text_and_stays_in_the_key():
    table = file("a.csv", "step,_$x^$\n0,1\n1,2\n")
    assert key(lrlog.plot(table, tags="_$x^$", out="a.png")) == ["_$x^$"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tags": ["learning_rate", "lr"]}, ValueError, "'lr'"),
        ({"epochs": True}, ValueError, "steps_per_epoch="),
        ({"epochs": 10}, ValueError, "epochs must be True or False"),
        ({"epochs": True, "steps_per_epoch": 0}, ValueError, "steps_per_epoch must be"),
        ({"log": True}, ValueError, "no positive value"),
        ({"tag": "lr"}, TypeError, "Did you mean 'tags'"),
    ],
)
def test_a_mistake_names_its_cause_and_leaves_no_figure(options, error, message):
    with pytest.raises(error, match=message):
        lrlog.plot(file("run.csv", "step,learning_rate\n0,0\n1,0\n"), **options)
    assert pyplot.get_fignums() == []


def test_a_list_of_paths_is_not_taken_for_points():
    with pytest.raises(TypeError, match=r"lrlog\.plot\(\*paths\)"):
        lrlog.plot([journal("run", halving)])


def test_it_draws_a_logger_that_is_still_open():
    with lrlog.Recorder([]) as log:
        for step in range(60):
            log.record(step, halving(step))
        steps, rates = lrlog.plot(log).lines[0].get_data()
    assert np.interp([49.5, 50], steps, rates).tolist() == [1, 0.5]


def test_a_missing_tag_lists_the_names_that_standard_input_had(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"step,lr,loss\n0,1,5\n1,2,4\n")))
    with pytest.raises(ValueError, match=r"'rate'.*loss"):
        lrlog.plot("-", tags=["lr", "rate"])
