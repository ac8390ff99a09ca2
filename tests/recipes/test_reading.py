from pathlib import Path

import pytest

from lrlog import LearningRateFunctionModifier as Function
from lrlog import LearningRateModifier as Modifier
from lrlog import Recipe
from lrlog import SetLearningRateModifier as Set

CLEAN = """\
epochs: &epochs 10
peak: 5e-4
modifiers:
  - !EpochRangeModifier
    end_epoch: *epochs
  - !LearningRateFunctionModifier
    lr_func: linear
    init_lr: 0
    final_lr: eval(peak)
    start_epoch: 0
    end_epoch: 2
  - !LearningRateModifier
    lr_class: MultiStepLR
    lr_kwargs:
      milestones: [5, eval(epochs * 0.8)]
    init_lr: eval(peak)
    start_epoch: 2
    end_epoch: *epochs
"""
EXPECTED = Recipe(
    [
        Function("linear", 0, 5e-4, 0, 2),
        Modifier("MultiStepLR", {"milestones": [5, 8]}, 5e-4, 2, 10),
    ]
)
SET = "modifiers:\n  - !SetLearningRateModifier\n    learning_rate: {}\n"


def load(text, name="recipe.yaml", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Recipe.load(name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # коэффициент 学習率\n"),
        f"---\n{CLEAN}---\n",
        f"%YAML 1.1\n---\n{CLEAN}...\n",
        CLEAN.replace("!Learning", "!pytorch.Learning"),
        CLEAN.replace("    init_lr: 0\n", "    <<: {init_lr: 0, lr_func: cosine}\n"),
        CLEAN + "    update_frequency: -1.0\n    log_types: __ALL__\n    constant_logging: no\n",
        *(
            CLEAN.replace("5e-4", n)
            for n in ("5E-4", "5.0e-4", "0.0005", "'5e-4'", '".0005"', "!!float 5e-4")
        ),
        "{modifiers: [!LearningRateFunctionModifier {lr_func: linear, init_lr: 0, final_lr: 5e-4, "
        "start_epoch: 0, end_epoch: 2}, !LearningRateModifier {lr_class: MultiStepLR, lr_kwargs: "
        "{milestones: [5, 8]}, init_lr: 5e-4, start_epoch: 2, end_epoch: 10}]}",
    ],
)
def test_a_recipe_as_people_save_or_type_it_loads_the_same(text, warned):
    assert load(text) == EXPECTED
    assert warned() == []


@pytest.mark.parametrize("comment", ["", "<!--\nA licence\n---\n-->\n\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markdown_gives_its_front_matter_with_the_files_own_line_numbers(comment, newline):
    text = f"{comment}---\n{CLEAN}---\n# Notes: *not* YAML\n---\n".replace("\n", newline)
    assert load(text, "recipe.md") == EXPECTED
    with pytest.raises(ValueError, match=f"line {8 + 1 + comment.count(chr(10))}: .*init_lr"):
        load(text.replace("init_lr: 0", "init_lr: x"), "recipe.md")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    lr_func: linear\n", "", "line 6: .* missing the field 'lr_func'"),
        ("init_lr: 0", "init_lr: 5e-4x", "line 8: .*init_lr must be a finite number .*'5e-4x'"),
        ("init_lr: 0", "init_lr: 0,1", "line 8: .*init_lr must be a finite number"),
        ("init_lr: 0", "init_rl: 0", "line 8: .*Did you mean 'init_lr'"),
        ("init_lr: 0", "Init_RL: 0", "line 8: .*Did you mean 'init_lr'"),
        ("init_lr: 0", "Init_LR: -1", "line 8: .*init_lr must be a finite number"),
        ("milestones: [5,", "Milestones: [2,", "line 15: .*milestones must be epochs"),
        ("linear", "liner", "line 7: .*lr_func must be linear, cosine or cyclic_linear"),
        ("!LearningRateModifier", "!LearingRateModifier", "line 12: .*mean !LearningRateModifier"),
        ("!LearningRateModifier", "!LearningRateModifer", "line 12: .*mean !LearningRateModifier"),
        ("!LearningRateModifier", "!SetLRModifier", "line 12: The tag .* is unknown"),
        ("!LearningRateModifier", "LearningRateModifier:", "line 12: .*is not a modifier"),
        ("[5,", "[2,", "line 15: .*milestones must be epochs strictly inside .* 2 to 10, got 2"),
        ("milestones", "milestone", "line 15: .*Did you mean 'milestones'"),
        ("end_epoch: 2", "end_epoch: -1", "line 11: .*end_epoch must be the epoch at which"),
        ("start_epoch: 2", "start_epoch: 11", r"line 18: .*at least start_epoch \(11\).* line 1"),
        (
            "final_lr: eval(peak)",
            "final_lr: eval(peek)",
            "line 9: final_lr uses the unknown variable 'peek'",
        ),
        (
            "peak: 5e-4",
            "peak: eval(top)\ntop: eval(peak)",
            "line 3: .*circular .*peak -> top -> peak",
        ),
        ("peak: 5e-4", "peak: eval(1 / 0)", "line 2: In peak, .*division by zero"),
        ("&epochs ", "", r"line 5: The alias \*epochs is undefined"),
        ("modifiers:", "training:", "line 6: .*under a key that contains 'modifiers'"),
        ("    lr_func", "\tlr_func", "line 7: .*not valid YAML.*spaces, not tabs"),
        ("peak: 5e-4", "peak:\xa05e-4", "line 3: .*not valid YAML.*no-break space"),
        ("epochs: &", "```yaml\nepochs: &", "line 1: .*not valid YAML.*Remove the lines with ```"),
        ("peak: 5e-4", "peak: 5e-4\n---", "line 4: A second YAML document"),
        (CLEAN, "modifiers:\n  - !GMPruningModifier {}\n", "line 1: .*no learning-rate modifier"),
        (CLEAN, "", "line 1: .*no learning-rate modifier"),
    ],
)
def test_a_mistake_names_the_file_the_line_and_what_was_expected(old, new, message):
    with pytest.raises(ValueError, match=rf"^recipe\.yaml, {message}"):
        load(CLEAN.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding):
    with pytest.raises(ValueError, match="UTF-8"):
        load(("# café\n" + CLEAN).encode(encoding))


@pytest.mark.parametrize("byte_order_mark", [b"", b"\xef\xbb\xbf"])
def test_a_byte_that_is_not_utf_8_is_found_on_its_line(byte_order_mark):
    with pytest.raises(ValueError, match="line 2: This is not UTF-8"):
        load(byte_order_mark + b"a: 1\n#\xe9\n")


def test_other_modifiers_are_listed_in_one_notice_and_not_evaluated(warned):
    others = "GMPruning SetWeightDecay LayerPruning Quantization TrainableParams RankDistillation"
    text = CLEAN + "".join(f"  - !{name}Modifier {{a: eval(?)}}\n" for name in others.split())
    assert load(text) == EXPECTED
    assert [warning.count("Modifier") for warning in warned()] == [6]


def test_a_key_given_twice_is_mentioned(warned):
    assert load("peak: 1\n" + CLEAN) == EXPECTED
    assert ["line 3: 'peak' is given twice" in warning for warning in warned()] == [True]


def test_a_stages_variables_shadow_the_tops():
    stage = "{}:\n  {}\n  modifiers:\n"
    stage += "  - !SetLearningRateModifier {{learning_rate: eval(lr), start_epoch: {}}}\n"
    stages = [("a", "lr: 2", 0), ("b", "other: 3", 1), ("c", "lr: eval(lr * 4)", 2)]
    text = "lr: 1\n" + "".join(stage.format(*fields) for fields in stages)
    assert load(text) == Recipe([Set(2, 0), Set(1, 1), Set(4, 2)])
    assert load(text, variables={"lr": 5}) == Recipe([Set(5, 0), Set(5, 1), Set(5, 2)])


def test_an_override_reaches_evals_and_aliases():
    recipe = load(CLEAN, variables={"epochs": 20, "peak": "eval(1 / epochs)"})
    assert recipe.modifiers[1] == Modifier("MultiStepLR", {"milestones": [5, 16]}, 0.05, 2, 20)
    assert list(range(recipe.epochs))[-1] == 19
    with pytest.raises(ValueError, match="Did you mean 'epochs'"):
        load(CLEAN, variables={"epoch": 20})


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("7 // 2 + 7 % 2 - -1", 5),
        ("2 ** -1 * (1 + 2)", 1.5),
        ("max(1, min(5, abs(-3)))", 3),
        ("round(2.567, 1) + int(1.9) + float(1) + round(0.6)", 5.6),
        ("round(5, -10 ** 9)", 0),
    ],
)
def test_arithmetic(expression, value):
    assert load(SET.format(f"eval({expression})")) == Recipe([Set(value)])


@pytest.mark.parametrize(
    "value",
    [
        "eval(__import__('pathlib').Path('ran').touch())",
        "eval(open('ran', 'w'))",
        "eval((1).real)",
        "eval([1][0])",
        "eval(float('1' * 9))",
        "eval(1 if 1 else 2)",
        "eval(1 << 2)",
        "eval(exit(1))",
        "!!python/object/apply:os.mkdir [ran]",
    ],
)
def test_loading_never_runs_code(value):
    with pytest.raises(ValueError, match=r"line 3: .*learning_rate.*(not arithmetic|plain value)"):
        load(SET.format(value))
    assert not Path("ran").exists()


def doubling(form):
    return "a0: &a0 [1]\n" + "".join(f"a{i + 1}: {form.format(i, i + 1)}\n" for i in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
        ("[" * 99, "limit of 32 levels"),
        ("[" * 500_000, "limit of 32 levels|nesting depth"),
        (doubling("&a{1} [*a{0}, *a{0}]"), "limit of 50,000"),
        (doubling("[eval(a{0}), eval(a{0})]") + SET.format("eval(a30)"), "limit of 50,000"),
        (
            "".join(f"a{i}: eval(a{i + 1})\n" for i in range(99)) + SET.format("eval(a0)"),
            "limit of 50",
        ),
        (SET.format("eval(9 ** 9 ** 9 ** 9)"), "too large"),
        (SET.format("eval(" + "1+" * 300 + "1)"), "limit of 300 characters"),
        ("modifiers:\n" + "- !GMPruningModifier {}\n" * 1001, "limit of 1,000"),
    ],
    ids=range(9),
)
def test_a_file_past_a_limit_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        load(text)
