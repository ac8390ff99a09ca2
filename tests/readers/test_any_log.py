"""A known curve, printed in a random way among random other lines, is read as that curve."""

import math
import random

import pytest

import lrlog
from support.runs import file

# In these, s is the step, e the epoch from 1, b the step within the epoch, and r the printed rate.
PROGRESS = [
    "step {s} | loss {loss:.4f} | lr {r}{constant}",
    "[2024-03-0{day} 10:{clock}] INFO iter: {s:,}{constant}, lr:({r},) loss: {loss:.3f}",
    " iteration {s:8d}/{total:8d} | consumed samples: {samples} | learning rate: {r} |"
    " lm loss: {loss:.3E} | number of nan iterations:   0 |{constant}",
    "s:{s} trl:{loss:.4f} lr:{r}{constant}",
    "Epoch [{e}][{b}/{per_epoch}]\tlr: {r}, eta: {day} days, 1:{clock}, loss: {loss:.4f}{constant}",
    "Epoch {e}, global step {s}: loss={loss:.2f}, learning_rate={r}{constant}",
    "Steps: {percent:3d}%|##   | {s}/{total} [{clock}<00:09, {speed}, loss={loss:.2f}, lr={r}]",
    "Epoch {e}: 5%|#  | {b}/{per_epoch} [{clock}<00:09, {speed}, lr={r}, step={s}]",
    "[rank 0] step={s}, skipped=0, lr=[{r}, {r}], mom=[(0.9, 0.95)]{constant}",
    "{{'loss': {loss:.3f}, 'learning_rate': {r}, 'step': {s}}}",
    "update {s} of {total}: loss {loss:.3f}{constant}\ncurrent learning rate: {r}",
]
CONSTANTS = ["", " seed 1", " batch 32", " steps 5000", " epochs 3", " skipped iterations: 0"]
BANNERS = [
    "Namespace(lr=0.5, epochs=90, step=5, seed=1)",
    "lr: 0.5",
    "  learning rate ........ 0.5",
    "Resuming from step 0 with lr 0.5",
    "min_lr=0.5 max_lr=0.7 warmup_steps=100",
    "step=1 lr=0.5 warmup_steps=10",
]
ASIDES = [
    "[eval] step {s}: val loss {loss:.3f}",
    "[eval] step {s}: val loss {loss:.3f} lr {r}",
    "Validation: iter 3/10 loss {loss:.3f} lr {r}",
    "Evaluating:  50%|#####     | 5/10 [00:01<00:01, 4.2it/s]",
    "New best model at step {s} (lr {r})",
    "Saving checkpoint to out/lr_0.5/step_{s}.pt",
    "UserWarning: call optimizer.step() before lr_scheduler.step()",
]
SUMMARIES = [
    "Best checkpoint: step {s} loss {loss:.3f} lr 0.5",
    "done (lr=0.5)",
    "Final: step {total} lr 0.5",
    "Trial 1 - LR=0.5 --> Final Loss: 0.61",
    "wandb: learning_rate 0.5",
]
SHAPES = [
    lambda done: 1.0,
    lambda done: 1.0 - 0.9 * done,
    lambda done: min(done / 0.2, 0.55 + 0.45 * math.cos(math.pi * done)),
    lambda done: 0.1 ** int(2.5 * done),
    lambda done: 0.55 + 0.45 * math.cos(6 * math.pi * done),
]


def random_curve(rng):
    """Return the fields of each logged step."""
    interval = rng.choice([1, 10, 250])
    per_epoch = interval * rng.randint(3, 12)
    total = per_epoch * rng.randint(2, 5)
    shape, peak = rng.choice(SHAPES), rng.choice([0.1, 3e-4])
    spelling = rng.choice(["{:.3e}", "{:.2E}", "{:.8f}", "{!r}"])
    constant = rng.choice(CONSTANTS)
    return [
        {
            "s": step,
            "e": (step - 1) // per_epoch + 1,
            "b": (step - 1) % per_epoch + 1,
            "r": spelling.format(peak * shape(step / total)),
            "total": total,
            "per_epoch": per_epoch,
            "percent": 100 * step // total,
            "samples": 32 * step,
            "loss": rng.uniform(0.1, 12),
            "day": rng.randint(1, 9),
            "clock": f"{rng.randrange(60):02d}:{rng.randrange(60):02d}",
            "speed": rng.choice(["9.1it/s", "1.2s/it"]),
            "constant": constant,
        }
        for step in range(interval, total + 1, interval)
    ]


def as_console_text(rng, rows):
    progress, asides = rng.choice(PROGRESS), rng.sample(ASIDES, 2)
    ranks = rng.choice([1, 1, 2])
    lines = rng.sample(BANNERS, rng.randint(0, 3)) * ranks
    for row in rows:
        lines += [progress.format(**row)] * ranks
        lines += [aside.format(**row) for aside in asides if rng.random() < 0.2]
    lines += [summary.format(**rng.choice(rows)) for summary in rng.sample(SUMMARIES, 2)]
    return lines


def as_table(rng, rows):
    columns = [("lr", "{r}"), (rng.choice(["step", "iter", "global_step"]), "{s}")]
    others = [("epoch", "{e}"), ("batch", "32"), ("steps", "{total}"), ("seed", "1")]
    columns += rng.sample([*others, ("batch_idx", "{b}"), ("loss", "{loss}")], 3)
    rng.shuffle(columns)
    if rng.random() < 0.5:
        template = "{{" + ", ".join(f'"{name}": {cell}' for name, cell in columns) + "}}"
        first_line = rng.choice(['{"config": {}}', '{"config": {"lr": 0.5}}', '{"lr": 0.5}'])
    else:
        delimiter = rng.choice(",;\t")
        template = delimiter.join(cell for _, cell in columns)
        first_line = delimiter.join(name for name, _ in columns)
    summary = rng.choice(rows[:-1]) | {"r": "0.5"}
    return [first_line, *(template.format(**row) for row in [*rows, summary])]


@pytest.mark.parametrize("printed_as", [as_console_text, as_table])
def test_the_curve_that_was_printed_is_the_curve_that_is_read(printed_as):
    # The promise allows an error in place of the curve, but none of these logs needs one.
    for seed in range(300):
        rng = random.Random(seed)
        rows = random_curve(rng)
        text = "\n".join(printed_as(rng, rows)) + "\n"
        found = [(point.step, point.value) for point in lrlog.read(file("log", text))]
        assert found == [(row["s"], float(row["r"])) for row in rows], f"seed {seed}:\n{text}"
