"""What a line means is decided from the whole log."""

import json

import pytest

import lrlog
from lrlog.loading.finding import find_one
from support.runs import file

CURVE = [(100 * i, round(0.001 - 0.0001 * (i - 1), 6)) for i in range(1, 10)]
DOUBLE = [(step, 2 * rate) for step, rate in CURVE]


def lines(template, curve=CURVE):
    return "".join(template.format(s=step, r=rate, d=2 * rate) + "\n" for step, rate in curve)


USUAL = lines("step {s} loss 1.0 lr {r}")


def read(text, tags=None):
    series = {}
    for point in lrlog.read(file("log", text), tags):
        series.setdefault(point.tag, []).append((point.step, point.value))
    return series


def unit_of(text):
    return find_one(file("log", text)).unit


@pytest.mark.parametrize(
    "text",
    [
        lines(
            " iteration {s}/ 900 | learning rate: {r:.1E} | number of skipped iterations: 0 |"
            " number of nan iterations: 0 |"
        ),
        "iter,steps,lr\n" + lines("{s},900,{r}"),
        "iter,step,lr\n" + lines("{s},4,{r}"),
        lines("seed 1 step {s} lr {r}"),
        lines("s:{s} trl:2.5 lr:{r}"),
        lines("[epoch: 0, iter: {s:,}, lr:({r:.3e},)] l_pix: 0.1"),
        '{"config": {}}\n' + lines('{{"step": {s}, "lr": {r}}}'),
        '{"config": {"lr": 0.5}}\n' + lines('{{"step": {s}, "lr": {r}}}'),
        lines("step {s} lr {r}").replace(".", ","),
        lines("step {s} lr {r:.2e}").replace(".", ","),
        lines("Steps:  10%|#  | {s}/900 [00:01<00:09, 5.9it/s, lr={r}, step_loss=0.1]"),
        lines("|    total_timesteps | {s} |\n| train/ |  |\n|    learning_rate | {r} |"),
    ],
    ids=range(12),
)
def test_the_step_is_the_number_that_advances(text, warned):
    assert list(read(text).values()) == [CURVE]
    assert not warned()


def test_a_count_of_skipped_updates_is_not_the_step_although_it_rises():
    text = "".join(f"iterations {s} lr {r} skipped steps {s // 500}\n" for s, r in CURVE)
    assert read(text) == {"lr": CURVE}


def test_a_constant_batch_size_leaves_the_epoch_as_the_axis():
    text = "epoch,batch,lr\n" + lines("{s},32,{r}")
    assert (read(text), unit_of(text)) == ({"lr": CURVE}, "epoch")


def test_thousands_in_a_step_and_a_comma_after_it():
    text = "iter: 1,000, lr:(2.0e-04,)\niter: 2,000, lr:(1.0e-04,)\n"
    assert read(text) == {"lr": [(1000, 2e-4), (2000, 1e-4)]}


@pytest.mark.parametrize(
    "text",
    [
        "step;lr\n1.000;0,2\n2.000;0,1\n",
        "step,lr\n500,0.3\n1.000,0.2\n",
        "step 1.000 lr 0.2\nstep 2.000 lr 0.1\n",
        '{"step": "1.000", "lr": 0.2}\n{"step": "2.000", "lr": 0.1}\n',
    ],
    ids=range(4),
)
def test_steps_whose_point_may_separate_thousands_are_refused(text):
    with pytest.raises(ValueError, match=r"line \d: step 1\.000 may mean 1 or 1000"):
        read(text)


@pytest.mark.parametrize("steps", [("0.000", "1.000"), ("500.000", "1000.000"), ("1.0", "2.0")])
def test_steps_whose_point_can_only_be_a_decimal_point_are_read(steps):
    curve = [(step, 0.1) for step in steps]
    assert read("step,lr\n" + lines("{s},{r}", curve)) == {"lr": [(float(s), r) for s, r in curve]}


def test_a_step_in_a_bars_postfix_wins_over_the_bar_that_restarts_in_each_epoch():
    drawn = []
    for step in range(60):
        epoch, batch = divmod(step, 20)
        for shown in (max(step - 1, 0), step):  # A bar is redrawn before its postfix is set.
            postfix = f"lr={0.1 / (shown + 1)}, step={shown}"
            drawn.append(f"Epoch {epoch}:  5%|# | {batch + 1}/20 [00:01<00:03, 9it/s, {postfix}]")
    assert read("\r".join(drawn) + "\n") == {"lr": [(s, 0.1 / (s + 1)) for s in range(60)]}


@pytest.mark.parametrize(
    "template",
    [
        "Train Epoch: {epoch} [{count}/{total} (1%)] Loss: 0.5 lr: {rate}",
        "Epoch {epoch}[{count}/{total}]: loss:0.5, lr:{rate}",
        "Epoch {epoch}:  5%|# | {count}/{total} [00:01<00:03, 9it/s, lr={rate}]",
    ],
)
@pytest.mark.parametrize(
    ("counts", "unit"),
    [([64, 128, 192], "step"), ([64, 128, 129], "step"), ([1, 2, 3], "update")],
    ids=["samples", "a last batch of one sample", "updates"],
)
def test_a_count_without_a_name_counts_updates_only_if_it_rises_by_one(template, counts, unit):
    total = counts[-1]
    text = "".join(
        template.format(epoch=epoch, count=count, total=total, rate=0.1 / epoch) + "\n"
        for epoch in (1, 2)
        for count in counts
    )
    curve = [(count, 0.1) for count in counts] + [(total + count, 0.05) for count in counts]
    assert (read(text), unit_of(text)) == ({"lr": curve}, unit)
    assert ("update" in str(lrlog.explain(file("log", text))["lr"])) == (unit == "update")


def test_a_bar_over_epochs_counts_epochs():
    assert unit_of(lines("Epoch:  10%|#  | {s}/900 [00:01<00:09, 5.9it/s, lr={r}]")) == "epoch"


@pytest.mark.parametrize(
    "remark",
    [
        "Best checkpoint: step 700 loss 1.0 lr 2e-4",
        "step 700 loss 1.0 lr 2e-4 <- best",
        "Finished at step 1000 with lr 0.5",
        "done (lr=0.0003)",
        "step=5 lr=0.5 epochs=90",
        "[eval] step 250 loss 1.0 lr 0.5",
    ],
)
@pytest.mark.parametrize("position", [0, 8, 9])
def test_a_remark_is_no_point(remark, position):
    text = USUAL.splitlines()
    if position == 0 and remark.endswith("best"):
        position = 9
    text.insert(position, remark)
    assert read("\n".join(text) + "\n") == {"lr": CURVE}


def test_a_line_with_more_to_say_is_still_a_point():
    text = USUAL.replace("300 loss 1.0", "300 loss 1.0 val loss 1.1").replace("0.0002", "0.0002 *")
    assert read(text.replace("0.0005", "0.0005 (saved)")) == {"lr": CURVE}


@pytest.mark.parametrize("metrics", ["Train Loss: 1.0 Val Loss: 1.1", "loss 1.0 best acc 0.9"])
def test_a_line_of_progress_may_report_the_validation_too(metrics):
    text = lines(f"Epoch {{s}} {metrics} LR: {{r}}")
    for epoch in (300, 700):
        text = text.replace(
            f"Epoch {epoch}", f"Epoch {epoch}: reducing LR to 0.0005\nEpoch {epoch}"
        )
    assert read(text) == {"LR": CURVE}


def test_a_spreadsheets_row_of_totals_is_no_run():
    assert read("run,step,lr\n" + lines("a,{s},{r}") + "Total,4500,0.0054\n") == {"lr": CURVE}


def test_a_curve_goes_on_where_the_wording_changes_for_good():
    text = lines("warmup: step {s} lr {r}", CURVE[:3]) + lines("decay: step {s} lr {r}", CURVE[3:])
    assert read(text) == {"lr": CURVE}


def test_lines_that_may_be_another_curve_are_not_left_out_in_silence(warned):
    assert read(USUAL + "tuning: epoch 1 lr 0.5\ntuning: epoch 2 lr 0.4\n") == {"lr": CURVE}
    assert "the 2 like line 10 were not" in warned()[0]


def test_lines_whose_step_cannot_be_read_are_not_left_out_in_silence(warned):
    assert read(USUAL + "step 1.0k loss 1.0 lr 0.5\nstep 1.1k loss 1.0 lr 0.4\n") == {"lr": CURVE}
    assert "2 row(s) with a rate but without the step" in warned()[0]


def test_lines_whose_steps_are_mostly_abbreviated_are_counted_and_borrow_no_step():
    rates = [round(0.001 - 1e-5 * row, 6) for row in range(20)]
    text = ""
    for step, rate in zip(range(200, 4001, 200), rates, strict=True):
        shown = step if step < 1000 else f"{round(step / 1000)}K"
        episodes = step * 3 // 10 if step < 3400 else "1K"
        text += f"step:{shown} ep:{episodes} loss:1.0 lr:{rate}\n"
        if step % 1000 == 0:
            text += f"Checkpoint after step {step}\n"
    assert read(text) == {"lr": list(enumerate(rates))}
    assert unit_of(text) == "row"


def test_text_in_front_of_the_first_line_does_not_cost_its_point(warned):
    assert read("Loading the data..." + USUAL.replace("step", " step", 1)) == {"lr": CURVE}
    assert not warned()


def test_a_banner_that_reads_like_a_first_line_is_no_point_if_its_rate_is_out_of_line(warned):
    assert read("Starting at step 0 loss 0.0 lr 0.5\n" + USUAL) == {"lr": CURVE}
    assert "the 1 like line 1 were not" in warned()[0]


@pytest.mark.parametrize(("fall_in_epoch", "unit"), [(0, "epoch"), (0.001, "step")])
def test_a_guessed_length_of_an_epoch_gives_no_updates(fall_in_epoch, unit):
    text = "".join(
        f"epoch {epoch} step {step} loss 1.0 lr {0.1 / epoch - fall_in_epoch * step / 100:.5f}\n"
        for epoch in (1, 2, 3, 4)
        for step in (0, 100)
    )
    assert unit_of(text) == unit
    if unit == "epoch":
        assert read(text) == {"lr": [(1, 0.1), (2, 0.05), (3, 0.03333), (4, 0.025)]}


@pytest.mark.parametrize(
    "text",
    [
        "Trial 1 - LR=0.0001 --> Final Loss: 0.61\nTrial 2 - LR=0.001 --> Final Loss: 0.5\n",
        "LR=0.0001 --> final loss: 0.61\nLR=0.001 --> final loss: 0.5\n",
        "run,step,lr\na,700,0.1\nb,300,0.01\nc,500,0.001\n",
        "Namespace(lr=0.5, epochs=90, step=5, loss_scale=1)\n" * 2,
        lines("Namespace(lr={r}, steps={s}, epochs=9, seed=1, num_workers=4)"),
        "".join("lr: 0.1\n" + lines("step {s} loss 1.0", CURVE[:end]) for end in (3, 5, 9)),
    ],
    ids=range(6),
)
def test_the_results_of_a_sweep_and_a_configuration_are_no_curve(text):
    with pytest.raises(ValueError, match="has no curve"):
        lrlog.explain(file("log", text))


@pytest.mark.parametrize(
    "template",
    ["Epoch {s} loss 1.0\nLR Update: {r}", "Current learning rate: {r}\nEpoch {s} loss 1.0"],
)
def test_a_rate_on_a_line_of_its_own_belongs_to_the_epoch_that_is_printed_with_it(template):
    assert list(read(lines(template)).values()) == [CURVE]


def launched(banner, starts):
    """Return the log of a job that prints `banner` at each of the steps `starts`."""
    text = ""
    for step in range(0, 1200, 10):
        if step in starts:
            text += banner.format(s=step, e=step // 100, r=(1200 - step) / 1e6) + "\n"
        text += f"epoch {step // 100} step {step + 10} loss 1.0\n"
    return text


@pytest.mark.parametrize(
    "banner",
    [
        "lr: 0.001",
        "batch: 32\nloss_scale: 128\nLearning rate: {r}",
        "[rank0] lr: {r}\n[rank0] lr: {r}",
        "Starting at step {s} with lr {r}",
        "Resuming from epoch {e}, lr {r}",
    ],
)
@pytest.mark.parametrize("starts", [(0, 500), (0, 300, 1000), (0, 400, 800)])
def test_a_rate_that_is_printed_once_at_each_launch_is_no_curve(banner, starts):
    with pytest.raises(ValueError, match="printed once at each launch"):
        lrlog.explain(file("log", launched(banner, starts)))


@pytest.mark.parametrize(
    ("line", "starts"),
    [
        ("lr: 0.001", range(0, 1200, 100)),
        ("lr: {r}", (0, 100)),
        ("step {s} lr {r}", range(0, 1200, 200)),
        ("lr: {r}", (300, 600, 1100)),
        ("Adjusting lr to {r}", (0, 300, 1000)),
    ],
    ids=["each epoch", "two epochs", "even intervals", "only in training", "each change"],
)
def test_a_rate_that_is_printed_seldom_but_with_the_training_is_a_curve(line, starts):
    printed = [float(line.format(s=0, r=(1200 - step) / 1e6).split()[-1]) for step in starts]
    assert [rate for _, rate in read(launched(line, starts))["lr"]] == printed


def test_a_setting_that_differs_between_launches_is_no_counter():
    launches = [f"number of epochs: {epochs}\n{USUAL}" for epochs in (1, 2)]
    assert read("".join(launches)) == {"lr": CURVE}


def test_lines_with_a_loss_but_no_step_are_numbered():
    text = "loss 0.6 lr 0.1\nloss 0.5 lr 0.01\n"
    assert (read(text), unit_of(text)) == ({"lr": [(0, 0.1), (1, 0.01)]}, "row")


def test_going_back_is_a_resume_if_the_log_continues_from_there(warned):
    assert read(USUAL + lines("step {s} loss 1.0 lr {r}", DOUBLE[4:6])) == {
        "lr": CURVE[:4] + DOUBLE[4:6]
    }
    assert not warned()


def test_a_new_total_begins_a_new_run(warned):
    first = "step 50/300 lr 1.0\nstep 150/300 lr 1.0\nstep 300/300 lr 1.0\n"
    path = file("log", first + "step 100/9000 lr 0.0001\nstep 200/9000 lr 0.0001\n")
    assert [point[:3:2] for point in lrlog.read(path)] == [(100, 1e-4), (200, 1e-4)]
    assert "holds 2 runs" in warned()[0]
    assert find_one(path).total == 9000 and lrlog.check(path) == []


def test_a_new_total_begins_a_new_run_even_if_the_count_has_no_name():
    text = lines("({s}/900): loss 1.0 lr {r}") + lines("({s}/500): loss 1.0 lr {r}", DOUBLE[:2])
    assert read(text) == {"lr": [(0, 0.002), (1, 0.0018)]}


def test_a_running_count_that_is_named_like_a_total_begins_no_runs():
    assert read("iter,total_steps,lr\n" + lines("{s},{s}0,{r}")) == {"lr": CURVE}


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (lines("step {s} G lr {r}\nstep {s} D lr {d}"), "lr/G", "lr/D"),
        (lines("step {s} lr {r} (actor)\nstep {s} lr {d} (critic)"), "lr/actor", "lr/critic"),
        (lines("step {s} lr {r}\nstep {s} lr {d}"), "lr/1", "lr/2"),
        (lines("step {s} group 0 lr {r}\nstep {s} group 1 lr {d}"), "lr/group0", "lr/group1"),
        (lines("step {s} G lr {r} D lr {d}"), "lr", "lr/2"),
        ("run,step,lr\n" + lines("a,{s},{r}") + lines("b,{s},{d}"), "lr/a", "lr/b"),
        ("run,step,lr\n" + lines("a,{s},{r}\nb,{s},{d}"), "lr/a", "lr/b"),
    ],
    ids=range(7),
)
def test_lines_that_alternate_and_the_runs_of_a_table_are_separate_series(text, first, second):
    assert read(text) == {first: CURVE, second: DOUBLE}
    assert read(text, second) == {second: DOUBLE}


def test_optimizers_that_take_turns_with_the_steps_differ_in_their_fields():
    text = lines("step {s} lr {r} g_loss 1.0", CURVE[::2])
    mixed = zip(
        text.splitlines(), [f"step {s} lr 0.5 d_loss 1.0" for s, _ in CURVE[1::2]], strict=False
    )
    assert read("".join(f"{first}\n{second}\n" for first, second in mixed)) == {
        "lr/g_loss": CURVE[:8:2],
        "lr/d_loss": [(step, 0.5) for step, _ in CURVE[1::2]],
    }


def test_lines_that_each_name_another_file_are_one_curve():
    curve = [(step, 1 / (step + 1)) for step in range(20)]
    text = "".join(f"step {s} on {'x' * (s + 1)}.wav, lr {r}\n" for s, r in curve)
    assert read(text) == {"lr": curve}


def test_ranks_that_repeat_each_line_are_one_series():
    assert read(lines("[rank0] step {s} lr {r}\n[rank1] step {s} lr {r}")) == {"lr": CURVE}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("step,lr\n" + lines("{s},{r}", [CURVE[i] for i in (4, 1, 7, 2, 8, 0, 5, 3)]), "goes back"),
        (lines("step {s} lr {r}\nstep {s} lr {d}") + "step 950 lr 1\nstep 990 lr 1\n", "apart"),
        ("epoch;step;lr\n0;500;0,1\n1;1.000;0,1\n2;1.500;0,1\n", "points between thousands"),
    ],
    ids=range(3),
)
def test_rows_that_cannot_be_put_in_order_are_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_a_notebook_is_read_from_its_outputs_and_not_from_its_code():
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": USUAL[:40]},
        {"output_type": "stream", "name": "stdout", "text": USUAL[40:].splitlines(keepends=True)},
        {"output_type": "display_data", "data": {"text/plain": ["<Figure>"], "image/png": "AAAA"}},
    ]
    code = lines("step {s} loss 1.0 lr {r}", DOUBLE)
    cells = [
        {"cell_type": "code", "outputs": outputs, "source": []},
        {"cell_type": "code", "outputs": [], "source": [code]},
        {"cell_type": "markdown", "source": [code]},
    ]
    for notebook in ({"cells": cells, "nbformat": 4}, {"nbformat": 4, "cells": cells}):
        assert read(json.dumps(notebook, indent=1)) == {"lr": CURVE}


def test_a_column_with_lrlogs_prefix_is_lrlogs_series_and_not_the_scripts():
    text = "step,learning_rate,lrlog/learning_rate,lr\n" + lines("{s},{d},{r},{d}")
    for tags in (None, "learning_rate", "lrlog/learning_rate"):
        assert read(text, tags) == {"learning_rate": CURVE}
    assert read(text, "lr") == {"lr": DOUBLE}
