"""Logs of other tools, in each form, and as people really save them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.loading.finding import find_one
from lrlog.readers import text_file
from support.runs import file

RATES = [(10, 0.001), (20, 0.0005), (30, 0.00025)]

LINES = {
    "detectron2's JSON": '{{"iteration": {s}, "loss": 1.5, "lr": {r}}}',
    "LLaMA-Factory": '{{"current_steps": {s}, "total_steps": 40, "lr": {r}, "epoch": 0.{s}}}',
    "W&B's history": '{{"_step": {s}, "train": {{"lr": {r}}}, "note": "caf\\u00e9"}}',
    "a list of one rate": '{{"step": {s}, "lr": [{r}]}}',
    "a flag": '{{"step": {s}, "lr": {r}, "auto_lr": true}}',
    "nanoGPT": "step {s} | loss: 3.1 | lr: {r:.6f}",
    "nanoGPT's evaluation": "[eval] iter {s}: train 3.2 lr {r:.2e}",
    "MMEngine": "10:00:01 - mmengine - INFO - Iter(train) [ {s}/40]  lr: {r:.4e}  eta: 0:01:02",
    "detectron2": "[11/19 20:02:01] d2 INFO:  eta: 20:45:28  iter: {s}  total_loss: 0.1  lr: {r}",
    "fairseq": "epoch 001:  7 / 1101 loss=9.1, num_updates={s}, lr={r}, gnorm=1.2",
    "fairseq's JSON": 'INFO | train_inner | {{"epoch": 1, "num_updates": "{s}", "lr": "{r}"}}',
    "Megatron": " iteration   {s}/   40 | time per iteration (ms): 12.5 | learning rate: {r:.3E} |",
    "mmcv": "Epoch [1][{s}/40]\tlr: {r:.3e}, eta: 1:02:03, loss: 0.5",
    "timm": "Train: 0 [  {s}/40 ( 23%)]  Loss: 6.9 (6.95)  LR: {r:.3e}",
    "tqdm": "Epoch 0:  25%|██▌  | {s}/40 [00:01<00:03, 9.1it/s, loss=0.5, lr={r}]",
    "a line of its own": "step {s}: loss 0.5\nCurrent learning rate: {r}",
    "DeepSpeed": "[INFO] [Rank 0] step={s}, skipped=0, lr=[{r}, {r}], mom=[(0.9, 0.95)]",
    "Swin": "Train: [0/300][{s}/40]\teta 0:10:01 lr {r:.6f}\t wd 0.0500\tloss 6.9 (6.9)",
    "a tutorial": "Epoch [1/5], Step [{s}/40], Loss: 0.31, LR: {r}",
    "colours": "\x1b[32mglobal step {s}\x1b[0m, lr=[{r}]",
}
TABLES = {
    "plain": "step,lr\n10,0.001\n20,0.0005\n30,0.00025\n",
    "padded": "      iter,   lr/pg0\n   10,    0.001\n   20,   0.0005\n   30,  0.00025\n",
    "sparse": "lr-SGD,step,loss\n,5,1\n0.001,10,\n,10,1\n0.0005,20,\nNA,25,1\n0.00025,30,\n",
    "title": "My run, again\n\nstep,lr\n10,0.001\n20,0.0005\n30,0.00025\n",
    "Excel": "sep=;\nStep;LR\n10;0,001\n20;0,0005\n30;2,5E-04\n",
    "quoted commas": 'step,lr\n10,"0,001"\n20,"0,0005"\n30,"0,00025"\n',
    "aligned": "step   loss   lr\n10   1.5   0.001\n20   1.4   0.0005\n30   1.3   0.00025\n",
    "Markdown": "| step | lr |\n|---|---|\n| 10 | 0.001 |\n| 20 | 0.0005 |\n| 30 | 0.00025 |\n",
    "newest first": "step,lr\n30,0.00025\n20,0.0005\n10,0.001",
    "appended header": "step,lr\n10,0.001\nstep,lr\n20,0.0005\n30,0.00025",
    "the step twice": "step,lr,step\n10,0.001,10\n20,0.0005,20\n30,0.00025,30\n",
    "words": "step,lr_scheduler,lr\n10,step,0.001\n20,step,0.0005\n30,step,0.00025\n",
    "Stable-Baselines3": "time/iterations,time/total_timesteps,train/learning_rate\n"
    "1,5,\n2,10,0.001\n3,20,0.0005\n4,30,0.00025\n",
    "W&B's export": '"Step","a - lr","a - lr__MIN"\n"10","0.001","0"\n"20","0.0005","0"\n'
    '"30","0.00025","0"',
    "TensorBoard's export": "Wall time,Step,Value\n1.5,10,0.001\n2.5,20,0.0005\n3.5,30,0.00025\n",
    "TensorBoard's JSON": json.dumps([[1.5, *pair] for pair in RATES]),
    "a JSON list": json.dumps([{"step": s, "lr": r} for s, r in RATES], indent=2),
    "a list within JSON": json.dumps({"a": 1, "rows": [{"step": s, "lr": r} for s, r in RATES]}),
    "JSON columns": json.dumps({"step": [10, 20, 30], "lr": [r for _, r in RATES]}),
}
FORMS = TABLES | {
    name: "".join(line.format(s=s, r=r) + "\n" for s, r in RATES) for name, line in LINES.items()
}


def codes(findings):
    return [finding.code for finding in findings]


def pairs_in(text):
    return [(point.step, point.value) for point in lrlog.read(file("log", text))]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_curve_however_it_is_encoded(form):
    for encoding, ending in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
        Path("any.name").write_bytes(FORMS[form].replace("\n", ending).encode(encoding))
        assert [point[:3:2] for point in lrlog.read("any.name")] == RATES


def test_a_title_in_cp1252_is_no_obstacle():
    Path("log").write_bytes(("Résumé\n" + TABLES["plain"]).encode("cp1252"))
    assert [point[:3:2] for point in lrlog.read("log")] == RATES


@pytest.mark.parametrize(
    "echo",
    [
        "Namespace(lr=0.5, epochs=90, step=5, seed=1)",
        "  BASE_LR: 0.5",
        "learning_rate=0.5,",
        "Loading model_lr_0.5.pth at iter 5",
    ],
)
def test_a_line_that_echoes_the_configuration_is_no_point(echo):
    assert pairs_in(f"{echo}\n{FORMS['nanoGPT']}") == RATES


def test_steps_that_restart_in_each_epoch_make_one_axis_of_the_training_rows():
    rows = [
        {"mode": mode, "epoch": epoch, "iter": step, "lr": rate}
        for epoch in (1, 2)
        for mode, step, rate in (("train", 50, 0.1), ("train", 100, 0.2), ("val", 500, 0.7))
    ]
    points = pairs_in("\n".join(map(json.dumps, rows)))
    assert points == [(50, 0.1), (100, 0.2), (150, 0.1), (200, 0.2)]
    only_val = [{"mode": "val", "epoch": epoch, "iter": 500, "lr": 0.7} for epoch in (1, 2)]
    assert pairs_in("\n".join(map(json.dumps, only_val))) == [(1, 0.7), (2, 0.7)]
    text = "Epoch [1][600/640] lr: 0.1\nEpoch [2][150/640] lr: 0.1\n"
    assert pairs_in(text) == [(600, 0.1), (790, 0.1)]


@pytest.mark.parametrize(
    ("text", "unit", "total", "steps"),
    [
        (FORMS["Megatron"].replace("learning", "epoch 0.5 learning"), "update", 40, [10, 20, 30]),
        (FORMS["Megatron"], "update", 40, [10, 20, 30]),
        (FORMS["LLaMA-Factory"], "update", 40, [10, 20, 30]),
        (FORMS["mmcv"], "step", None, [10, 20, 30]),
        (FORMS["Stable-Baselines3"], "timestep", None, [10, 20, 30]),
        ("epoch,lr\n1,0.1\n2,0.1\n", "epoch", None, [1, 2]),
        (
            "Epoch 1/2\n9/9 - loss: 1 - lr: 0.1\nEpoch 2/2\n9/9 - loss: 1 - lr: 0.1\n",
            "epoch",
            None,
            [1, 2],
        ),
        ("{'loss': 1, 'learning_rate': 4e-05, 'epoch': 0.1}\n" * 2, "row", None, [0, 1]),
        ("step 1,000 lr 0.1\nstep 2,000 lr 0.1\n", "update", None, [1000, 2000]),
    ],
)
def test_a_run_carries_its_unit_and_its_stated_length(text, unit, total, steps):
    run = find_one(file("log", text))
    assert (run.unit, run.latest_settings.total_steps) == (unit, total)
    assert run.curves[run.tags[0]].steps.tolist() == steps


@pytest.mark.parametrize(
    ("last", "is_read"),
    [
        ("15,2.0e-05,1", False),
        ("1500,2.0133", False),
        ("1500,2.0133,1", False),
        ("1500,2e-4,1", True),
    ],
)
def test_a_last_line_without_a_newline_is_skipped_if_it_looks_cut(last, is_read, warned):
    found = pairs_in(f"step,lr,loss\n500,4e-05,1\n1000,3e-05,1\n{last}")
    assert found == [(500, 4e-05), (1000, 3e-05), (1500, 2e-4)][: 2 + is_read]
    assert is_read or "line 4, which looks cut off" in warned()[0]


def test_of_two_runs_in_one_file_the_last_is_read_with_a_notice(warned):
    assert pairs_in("step,lr\n10,0.7\n20,0.7\n30,0.7\n40,0.7\n" + TABLES["plain"]) == RATES
    assert "holds 2 runs; the last is read" in warned()[0]


def test_a_row_that_lacks_a_cell_between_spaces_is_skipped_with_a_warning(warned):
    text = "step lr loss\n10 0.001 1.5\n15     1.45\n20 0.0005 1.4\n30 0.00025 1.3\n"
    assert pairs_in(text) == RATES
    assert "1 damaged line(s), which were skipped. The first is line 3." in warned()[0]


def test_a_rate_under_any_name_is_checked():
    assert codes(lrlog.check(file("a.csv", "step,train/lr\n0,0.1\n1,-0.1\n"))) == ["negative"]


@pytest.mark.parametrize(("form", "expected"), [("{:.5f}", []), ("{!r}", []), ("{:.3e}", ["zero"])])
def test_a_zero_counts_only_if_rounding_cannot_have_made_it(form, expected):
    rates = [1e-4] * 20 + [1e-5] * 20 + [0.0] * 20
    rows = "".join(f"{step},{form.format(rate)}\n" for step, rate in enumerate(rates))
    assert codes(lrlog.check(file("a.csv", "step,lr\n" + rows))) == expected


def test_a_rounded_log_is_the_same_as_the_exact_one(command):
    rows = [(step, 0.1 / (step + 3)) for step in range(20)]
    for name, form in (("a.csv", "{},{}\n"), ("b.csv", "{},{:.4f}\n")):
        file(name, "step,lr\n" + "".join(form.format(*row) for row in rows))
    assert "the same" in command("diff", "a.csv", "b.csv")


def test_a_log_without_a_rate_is_no_pass_and_its_names_are_listed(command, warned):
    path = file("a.csv", "step,loss,lr_decay\n0,1,0.5\n1,2,0.5\n")
    for call in (lrlog.check, lrlog.explain):
        with pytest.raises(ValueError, match="its names are: step, loss, lr_decay"):
            call(path)
    assert lrlog.read(path) == [] and "its names are" in warned()[0]
    assert "are: lr/pg0" in command("plot", file("b", TABLES["padded"]), "--tag", "lr", status=2)
    assert "no points" in command("check", file("c.json", '{"lr": 0.1, "betas": [0, 1]}'), status=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("step,lr\n0,0,1\n", "line 2: more cells"),
        ("step,lr\n1.5,0.1\n", "a step must be a whole number"),
        ("step,lr\n0,0.1\n1,fast\n", "line 3: lr must be a number, got 'fast'"),
        ("step,lr,lr\n0,0.1,0.2\n", "two columns named lr"),
        ("step,lr,step\n10,0.1,1\n20,0.2,2\n", "two columns named step, which differ in line 2"),
        ('{"log_history": [', "not valid JSON"),
        ('{"log_history": 1}', "must be a list"),
        ('[{"a":' * 100_000, "not valid JSON"),
        ("x" * 1_000_001, "line 1: longer than the limit"),
        ("PK\0\0", "it is not text"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(ValueError, match=cause):
        lrlog.read(file("log", content))


def test_a_trainers_state_may_have_its_numbers_in_quotes():
    history = [{"step": str(step + 1), "learning_rate": str(rate)} for step, rate in RATES]
    assert pairs_in(json.dumps({"log_history": history})) == RATES


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge").open("wb") as huge:
        huge.write(b"step,lr\n" + b"1,0.1\n" * 100_000)
        huge.truncate(text_file.MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than the limit"):
        lrlog.read("huge")


def test_standard_input_is_a_source_and_a_chart_needs_no_unicode(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [Path(sys.executable).with_name("lrlog"), "plot", "-"]
    shown = subprocess.run(
        command, input=FORMS["nanoGPT"].encode(), capture_output=True, check=True
    )
    assert shown.stdout.isascii() and b"0.00025" in shown.stdout and b"\\u" not in shown.stdout


def events(folder, steps):
    with SummaryWriter(folder) as writer:
        for step in steps:
            writer.add_scalar("charts/learning_rate", 0.5, step)
    return next(Path(folder).iterdir())


def test_an_event_file_is_read_by_its_own_path_under_any_name():
    shutil.copy(path := events("tb", range(3)), "renamed.bin")
    assert len(lrlog.read(path)) == len(lrlog.read("renamed.bin")) == 3


def test_a_resume_in_a_folder_of_its_own_goes_on_the_run_but_a_sweep_does_not():
    events("output/runs/Nov30", range(10, 100, 10))
    events("output/runs/Dec01", range(60, 150, 10))
    assert [point.step for point in lrlog.read("output")] == list(range(10, 150, 10))
    events("sweep/a", range(10, 100, 10))
    events("sweep/b", range(50, 200, 50))
    with pytest.raises(ValueError, match="holds 2 runs"):
        lrlog.read("sweep")


def test_in_a_folder_the_files_without_a_rate_are_passed_over():
    Path("out").mkdir()
    file("out/config.json", '{"lr": 0.1}')
    file("out/notes.txt", "tried lr 0.1")
    file("out/train.log", FORMS["nanoGPT"])
    assert [point[:3:2] for point in lrlog.read("out")] == RATES


def test_a_plans_own_folder_and_the_folder_given_to_wandb_are_runs(command):
    import wandb

    sink, schedule = lrlog.TensorBoardSink("tb"), lrlog.schedules.Cosine(0.1, 5)
    with lrlog.Recorder(sink, schedule=schedule, total_steps=5, plan=True) as log:
        for step in range(5):
            log.record(step)
    assert "the same" in command("diff", "tb/plan", "tb")
    Path("own").mkdir()
    with wandb.init(dir="own") as theirs:
        theirs.log({"lr": 0.5})
    assert [point.value for point in lrlog.read("own")] == [0.5]
