import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrlog import LearningRateFunctionModifier as Function
from lrlog import LearningRateModifier as Modifier
from lrlog import Recipe
from lrlog import SetLearningRateModifier as Set
from support import REFERENCE, needs_reference


def rates(modifiers, count, steps_per_epoch=2, group=0):
    schedule = Recipe(modifiers).schedule(steps_per_epoch, 9.0, group)
    return pytest.approx([schedule(step) for step in range(count)])


@needs_reference
def test_every_published_recipe_matches_sparseml_also_when_written_back():
    reference = json.loads((REFERENCE / "recipes.json").read_text())
    for name, expected in reference["recipes"].items():
        recipe = Recipe.load(REFERENCE / "recipes" / name)
        Path("copy.yaml").write_text(recipe.to_yaml())
        assert (Recipe.load("copy.yaml"), recipe.epochs) == (recipe, expected["epochs"])
        for group, table in enumerate(expected["lr"]):
            schedule = recipe.schedule(
                reference["steps_per_epoch"], reference["optimizer_lr"], group
            )
            assert list(map(schedule, range(len(table)))) == pytest.approx(table, 1e-9, 1e-15), name


@needs_reference
def test_the_published_recipe_with_an_undefined_alias_is_refused():
    with pytest.raises(ValueError, match=r"line 62: The alias \*pruning_recovery_end_lr"):
        Recipe.load(REFERENCE / "recipes/published/mobilenet-pruned_quant.md")


@pytest.mark.parametrize(
    ("modifier", "expected"),
    [
        (Set(2.0, 1), [9, 9, 2, 2]),
        (Set(2.0), [2, 2]),
        (Function("linear", 4, 0, 1, 3), [9, 9, 4, 3, 2, 1, 0, 0]),
        (Function("cosine", 0, 4, -1, 1), [0, 2, 4, 4]),
        (Function("cyclic_linear", 4, 1, 0, 3.5, 2), [4, 3, 2, 1, 4, 2.5, 1, 1, 1]),
        (Function("linear", 4, 2, 1, 1), [9, 9, 2, 2]),
        (
            Modifier("StepLR", {"step_size": 1.5, "gamma": 0.5}, 4, 0.5, 4),
            [9, 4, 4, 4, 2, 2, 2, 1, 1, 1, 1],
        ),
        (Modifier("ExponentialLR", {}, 1, 0), [1, 1, 0.1, 0.1, 0.01]),
        (Modifier("MultiStepLR", {"milestones": [2.5, 2], "gamma": 0.5}, 4, 1), [9, 9, 4, 4, 2, 1]),
        (
            Modifier("CosineAnnealingWarmRestarts", {"lr_min": 2, "cycle_epochs": 1}, 4, 0, 2),
            [4, 3, 4, 3, 3],
        ),
    ],
    ids=repr,
)
def test_worked_values(modifier, expected):
    assert rates([modifier], len(expected)) == expected
    Path("copy.yaml").write_text(Recipe([modifier]).to_yaml())
    assert Recipe.load("copy.yaml") == Recipe([modifier])


def test_epochs_are_rounded_to_steps():
    schedule = Recipe([Set(1.0, 0.07), Set(2.0, 0.29)]).schedule(100, 0.5)
    assert [schedule(step) for step in (6, 7, 28, 29)] == [0.5, 1, 1, 2]


def test_param_groups_choose_who_is_driven(warned):
    modifiers = [Function("linear", 2, 0, 0, 1, param_groups=[0]), Set(5.0, 0.5, [1])]
    assert (rates(modifiers, 3), rates(modifiers, 3, group=1)) == ([2, 1, 0], [9, 5, 5])
    assert warned() == []


def test_only_ranges_that_really_overlap_get_a_warning(warned):
    Recipe([Function("linear", 0, 1, 0, 1), Function("linear", 1, 0, 1, 2), Set(1.0, 2)])
    assert warned() == []
    Recipe([Function("linear", 0, 1, 0, 3), Function("linear", 1, 0, 1, 2)])
    assert ["overlap from epoch 1" in warning for warning in warned()] == [True]


@st.composite
def modifiers(draw):
    start, length, rate = draw(st.integers(0, 5)), draw(st.integers(1, 4)), draw(st.integers(1, 9))
    end = draw(st.sampled_from([start + length, -1]))
    return draw(
        st.sampled_from(
            [
                Set(rate, start),
                Function("linear", rate, 0, start, start + length),
                Modifier("ExponentialLR", {"gamma": 0.5}, rate, start, end),
            ]
        )
    )


@given(st.lists(modifiers(), min_size=1, max_size=5))
def test_on_each_step_the_modifier_that_ends_last_wins(listed):
    def acts(modifier, epoch):
        start, end = modifier.start_epoch, modifier.end_epoch
        if isinstance(modifier, Set):
            return epoch == start
        return start <= epoch and (
            end < 0 or epoch < end or (epoch == end and isinstance(modifier, Function))
        )

    rate, expected = 9.0, []
    for step in range(22):
        acting = [modifier for modifier in listed if acts(modifier, step / 2)]
        acting.sort(key=lambda m: (m.end_epoch if m.end_epoch >= 0 else 99, m.start_epoch))
        if acting:
            rate = Recipe(acting[-1:]).schedule(2, 9.0)(step)
        expected.append(rate)
    assert rates(listed, 22) == expected


def test_a_gap_at_the_start_asks_for_the_initial_rate():
    with pytest.raises(ValueError, match="give initial_lr"):
        Recipe([Set(0.1, 1)]).schedule(10)


def test_a_long_recipe_costs_no_more_memory_than_a_short_one():
    def peak(epochs, steps_per_epoch):
        recipe = Recipe(
            [
                Function("cyclic_linear", 0.1, 0.01, 0, epochs / 3, cycle_epochs=0.25),
                Modifier("StepLR", {"step_size": 1}, 0.1, epochs / 3, epochs),
            ]
        )
        tracemalloc.start()
        recipe.schedule(steps_per_epoch)(epochs * steps_per_epoch)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(3, 16)  # what a first call allocates is no cost of the length
    assert peak(300, 100_000) < peak(3, 16) + 5000
