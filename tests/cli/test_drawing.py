import json
import sys
from pathlib import Path

import numpy as np
import pytest

import lrlog
from lrlog.analysis.curves import Curve
from lrlog.charts.chart import Chart
from lrlog.charts.terminal import as_text
from lrlog.cli import drawing
from lrlog.cli.sources import with_progress
from lrlog.plotting.lines import MAX_POINTS, NamedCurve, lines_of
from lrlog.plotting.runs import PlotOptions, chart_of_runs
from lrlog.schedules import Cosine, OneCycle, Triangular
from support import FIXTURES, python, run
from support.runs import RECIPE, file, journal


def words(text):
    return " ".join(text.split())


def test_preview_names_a_recipes_phases_peak_and_final_rate(command):
    shown = words(command("preview", file("recipe.yaml", RECIPE), "--steps-per-epoch", 10))
    assert shown.endswith(
        "steps 0 to 9 Linear 0 -> 0.09 steps 10 to 24 Constant 0.1 -> 0.1 "
        "steps 25 to 39 Constant 0.01 -> 0.01 peak: 0.1 at step 10 final: 0.01 at step 39"
    )
    assert "assumed" in command("preview", "recipe.yaml") and "assumed" not in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("saved.json", json.dumps(Cosine(1e-3, 50, 2.5e-8).to_dict(), indent="\t")),
        (
            "config.yml",
            "lr_scheduler_type: cosine\neta: 1e-3\ndecay_steps: 50\nalpha: 2.5E-5\noptim: adam",
        ),
        (
            "mead.yaml",
            "train: {lr_scheduler_type: [cosine], lr: 1e-3, decay_steps: 50, end_lr: 2.5e-8}",
        ),
    ],
)
def test_preview_takes_saved_schedules_and_configurations(name, text, command):
    assert words(command("preview", file(name, text))).endswith(
        "peak: 0.001 at step 0 final: 2.5e-08 at step 50"
    )


def test_preview_takes_a_billion_steps(command):
    path = file("long.json", json.dumps(OneCycle(0.1, 10**9 + 10).to_dict()))
    assert "peak:  0.1 at step 30000000" in command("preview", path)


def test_plot_draws_the_latest_journal_by_default(command):
    for name in ("old", "new"):
        with lrlog.Recorder(tag=name) as log:
            log.record(0, 2.5e-8)
    shown = command("plot")
    assert "new" in shown and "2.5e-08" in shown and "old" not in shown


def test_plot_draws_chosen_tags_of_several_runs_to_a_file(command):
    runs = [
        journal(name, lambda s: {"a$": 1 / (s + 1), "b": 0.0}, steps_per_epoch=10) for name in "xy"
    ]
    command("plot", *runs, "--tag", "learning_rate/a$", "--log", "--epochs", "--out", "out.svg")
    svg = Path("out.svg").read_text()
    assert "y.jsonl: learning_rate/a$" in svg and "epoch" in svg and "learning_rate/b" not in svg
    command("plot", *runs, "--out", "out.PNG")
    assert Path("out.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_drop_is_drawn_as_a_drop():
    (line,) = lines_of([NamedCurve("run", Curve.of([0, 50, 99], [0.1, 0.01, 0.01]))])
    assert list(zip(line.x, line.y, strict=True))[:3] == [(0, 0.1), (50, 0.1), (50, 0.01)]


def test_a_long_line_is_thinned_but_keeps_a_spike():
    rates = np.full(10**6, 0.1)
    rates[123_457] = 0.7
    (line,) = lines_of([NamedCurve("run", Curve.of(range(10**6), rates))])
    assert line.x[line.y.argmax()] == 123_457
    assert len(line.x) < 2 * MAX_POINTS


def test_epochs_on_the_axis_allow_for_a_last_one_cut_short():
    points = lrlog.read(
        journal("run", lambda step: 0.1, range(25), steps_per_epoch=10, update_freq="epoch")
    )
    chart = chart_of_runs([points], PlotOptions(epochs=True))
    assert np.unique(chart.lines[0].x) == pytest.approx([0, 0.9, 1.9, 2.4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frob", "No such command"),
        ("plot --lgo", "--log"),
        ("plot", "no journal in"),
        ("plot nowhere", "no such file or folder"),
        ("plot recipe.yaml", "recipe.yaml has no curve"),
        ("plot empty", "holds no run"),
        ("plot run.jsonl --tag lr", "its names are: learning_rate"),
        ("plot run.jsonl --log", "no positive value"),
        ("plot run.jsonl --out a.gif", ".png or .svg"),
        ("plot run.jsonl --out nowhere/a.png", "No such file"),
        ("preview nowhere.yaml", "does not exist"),
        ("preview recipe.yaml --steps 0", "--steps"),
        ("preview late.yaml", "give --initial-lr"),
        ("preview typo.yaml", "typo.yaml, line 2: There is no lr_scheduler_type 'cosin'"),
        ("diff run.jsonl", "Missing argument"),
        ("diff run.jsonl recipe.yaml", "give --steps-per-epoch"),
        ("sync run.jsonl --to tb", "--to must be"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(arguments, message, command):
    journal("run", lambda step: 0.0)
    file("recipe.yaml", RECIPE)
    file("late.yaml", RECIPE.replace("start_epoch: 0,", "start_epoch: 0.5,"))
    Path("empty").mkdir()
    file("typo.yaml", "lr: 0.1\nlr_scheduler_type: cosin")
    assert message in command(*arguments.split(), status=2)


def test_help_loads_nothing_heavy():
    assert "preview" in run(sys.executable, "-m", "lrlog", "--help").stdout
    loaded = python("import sys, lrlog.cli.main\nprint(*sys.modules)").stdout.split()
    assert not {"numpy", "matplotlib", "yaml"} & set(loaded)


def test_the_terminal_chart_has_the_curves_shape(command):
    rows = [
        row
        for row in command("plot", journal("run", lambda s: 1 - s / 99)).splitlines()
        if "│" in row or "┤" in row
    ]
    columns = [next(i for i, c in enumerate(row) if "⠁" <= c <= "⣿") for row in rows]
    assert len(columns) > 10 and columns == sorted(set(columns))


@pytest.mark.parametrize(("count", "is_braille"), [(6, True), (7, False), (10, False)])
def test_no_two_lines_in_a_colored_key_look_the_same(count, is_braille):
    curves = [NamedCurve("run", Curve.of([0, 9], [rate, rate])) for rate in range(count)]
    key = as_text(Chart(lines_of(curves)), color=True).splitlines()[-count:]
    assert len(set(key)) == count
    assert ("⠤" in key[0]) == is_braille


def test_a_log_scale_reaches_the_picture(command):
    run = journal("run", lambda step: 10.0 ** -(step // 20))
    for flags, has_tick in (([], False), (["--log"], True)):
        command("plot", run, *flags, "--out", "out.svg")
        assert ("<!-- 0.001 -->" in Path("out.svg").read_text()) == has_tick


@pytest.mark.parametrize(
    ("on_change", "error", "marks"), [(False, None, True), ("shape", 0.01, False), (True, 0, False)]
)
def test_plot_draws_only_what_the_log_knows(on_change, error, marks, command, monkeypatch):
    schedule, charts = Cosine(0.1, 80, 0.01).with_warmup(20), []
    monkeypatch.setattr(drawing, "_show", lambda chart, out: charts.append(chart))
    command("plot", journal("run", schedule, on_change=on_change, update_freq=30))
    line = charts[0].lines[0]
    x, y = line.x, line.y
    assert line.dot_x.tolist() == [0, 30, 60, 90, 99] * marks
    if marks:
        assert not (np.isfinite(y[1:]) & np.isfinite(y[:-1])).any()
    else:
        assert np.interp(range(100), x, y) == pytest.approx(schedule(np.arange(100)), rel=error)


@pytest.mark.parametrize(("kinds", "key"), [(2, "g1 and 149 equal"), (300, "and 290 more")])
def test_300_groups_fit_one_screen(kinds, key, command):
    run = journal(
        "run", lambda s: {f"g{g}": (1 + g % kinds) / (s + 1) for g in range(300)}, range(20)
    )
    shown = command("plot", run)
    assert key in shown and len(shown.splitlines()) <= 28
    command("plot", run, "--out", "out.png")


@pytest.mark.parametrize("kind", ["journals", "TensorBoard"])
def test_plot_takes_a_folder_of_runs(kind, command):
    for name, rate in (("a", 0.5), ("b", 0.25)):
        sinks = [lrlog.TensorBoardSink(f"runs/{name}")] * (kind == "TensorBoard")
        journal(f"runs/{name}", lambda step, rate=rate: rate, sinks=sinks)
    shown = command("plot", "runs")
    assert "runs/a" in shown and "runs/b" in shown


def test_preview_finds_the_true_peak_of_a_long_cycle(command):
    path = file("cycle.json", json.dumps(Triangular(0.01, 123_457, 0.5).to_dict()))
    assert "peak:  0.5 at step 123457" in command("preview", path, "--steps", 10**9)


def test_preview_takes_the_trainers_words_and_lengths_of_the_run(command):
    words_ = "learning_rate: 2e-4\nlr_scheduler_type: cosine\nwarmup_ratio: 0.1\n"
    assert "give --steps" in command("preview", file("open.yaml", words_), status=2)
    for arguments in ([file("a.yaml", words_ + "max_steps: 300")], ["open.yaml", "--steps", 301]):
        assert "peak:  0.0002 at step 3" in command("preview", *arguments)


def test_preview_says_what_it_takes_and_where_its_limits_are(command):
    assert "a recipe, a saved schedule" in command("preview", FIXTURES / "model-v1.keras", status=2)
    one = "- !SetLearningRateModifier {{learning_rate: {}, param_groups: {}}}\n"
    many = "".join(one.format(1 / (group + 1), [group]) for group in range(300))
    assert "and 290 more curves" in command("preview", file("many.yaml", many), "--steps", 10**6)
    too_many = file("more.yaml", one.format(0.1, list(range(1001))))
    assert "limit of 1,000" in command("preview", too_many, status=2)


def test_a_long_command_shows_progress_on_a_terminal_only(command, capsys, monkeypatch):
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        assert sum(with_progress(range(70), "reading")) == sum(range(70))
        assert ("reading" in capsys.readouterr().err) == is_terminal


def test_a_json_configuration_may_have_any_escape(command):
    settings = {"learning_rate": 0.1, "lr_scheduler_type": "cosine", "run_name": "é 🚀"}
    assert "Cosine" in command("preview", file("a.json", json.dumps(settings)), "--steps", "10")
