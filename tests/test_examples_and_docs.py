import ast
import re
import sys
from pathlib import Path

import pytest

import lrlog
from support import ROOT, python, run, steps

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(name, *arguments):
    return run(
        sys.executable, ROOT / "examples" / name, *arguments, KERAS_BACKEND="tensorflow"
    ).stdout


def test_the_demo_finds_every_point_right_in_all_three_trackers():
    printed = example("demo.py")
    rows = re.findall(r"^(?:pytorch|keras) +(TensorBoard|MLflow|W&B) +(\d+) +(\d+)", printed, re.M)
    assert len(rows) == 6 and all(points == right != "0" for _, points, right in rows)
    assert (
        "stepped 4 times per update" in printed
        and Path("demo_output/tensorboard/pytorch/plan").is_dir()
    )
    assert "tensorboard --logdir" in printed and printed.rstrip().endswith("learning_rate")


def test_one_recipe_gives_one_curve_in_keras_and_pytorch():
    example("from_recipe.py")
    for other in ("pytorch.jsonl", ROOT / "examples" / "recipe.yaml"):
        assert "the same" in run(sys.executable, "-m", "lrlog", "diff", "keras.jsonl", other).stdout


@pytest.mark.parametrize(("name", "first"), [("gradient_tape.py", 0.5), ("optax_loop.py", 0.04)])
def test_a_custom_loop_logs_each_update(name, first):
    example(name)
    points = lrlog.read("runs")
    assert (steps(points), points[0].value) == (list(range(135)), pytest.approx(first))


def test_the_example_of_a_mistake_shows_the_warning_and_then_the_cure():
    wrong, right = example("mistake.py").split("With the right")
    assert "[rebound]" in wrong and "[" not in right


def test_the_readmes_table_has_the_points_that_each_setting_gives():
    rows = re.findall(r"^\| `(\{.*\})` \| (\d+) \| (\d+) \|", PAGES[0].read_text(), re.M)
    drops = lrlog.schedules.Piecewise([3333, 6666], [0.1, 0.01, 0.001])
    found = []
    for options, *_ in rows:
        found.append(counts := [options])
        for schedule in (lrlog.schedules.Cosine(0.1, 10_000), drops):
            with lrlog.Recorder([], **ast.literal_eval(options)) as log:
                for step in range(10_000):
                    log.record(step, schedule(step))
            counts.append(str(len(lrlog.read(log.journal))))
    assert len(rows) == 6 and list(map(tuple, found)) == rows


def test_every_public_name_is_in_the_api_reference():
    listed = set(re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.M))
    assert set(lrlog.__all__) <= listed


def test_lars_trains_at_a_rate_where_plain_sgd_does_not():
    printed = example("large_batch.py")
    lars, sgd, _ = map(float, re.findall(r"accuracy ([\d.]+)%", printed))
    assert lars > 90 > sgd and printed.count("layer_rates/") == 6


def test_an_interrupted_fine_tuning_gives_one_clean_curve():
    import transformers

    letters = {chr(code): code - 33 for code in range(33, 127)}
    transformers.GPT2Tokenizer(vocab=letters, merges=[]).save_pretrained("tiny")
    config = transformers.GPT2Config(vocab_size=100, n_embd=4, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("tiny")
    assert "interrupted with 24 points" in example("finetune_and_resume.py", "tiny")
    assert steps(lrlog.read("runs/finetune")) == list(range(36))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_code_runs_and_prints_what_it_says(page):
    """The blocks of a page run as one program. A comment after `print(...)` is its output."""
    Path("recipe.yaml").write_text((ROOT / "examples" / "recipe.yaml").read_text())
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    needs = "1" if "keras.callbacks.TensorBoard" in code else ""
    printed = python(code, TENSORBOARD_NEEDS_TENSORFLOW=needs).stdout.splitlines()
    for promised in re.findall(r"^ *print\(.*\)  # (.*)$", code, re.M):
        assert promised in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
