import json

import numpy as np
import pytest

import lrlog
from lrlog import schedules as s
from lrlog.schedules import registry
from support import REFERENCE, needs_reference


def create(kind, **config):
    return lrlog.create_lr_scheduler(lr_scheduler_type=kind, **config)


@needs_reference
def test_it_agrees_with_eight_mile(warned):
    reference = json.loads((REFERENCE / "registry.json").read_text())
    for case in reference["cases"]:
        rates = list(map(lrlog.create_lr_scheduler(**case["config"]), reference["steps"]))
        assert rates == pytest.approx(case["lr"], rel=1e-9, abs=1e-15), case["config"]
    assert warned() == []


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("default", s.Constant(1)),
        ("warmup_linear", s.LinearWarmup(1, 16000)),
        ("linear", s.Linear(1, 1000)),
        ("cosine", s.Cosine(1, 1000)),
        ("clr", s.Triangular(1, 1000, 0.01)),
        ("zaremba", s.Zaremba(1)),
        ("invtime", s.InverseTime(1, 16000, 0.05)),
        ("exponential", s.Exponential(1, 16000, 0.5)),
    ],
)
def test_the_defaults_are_eight_miles(kind, expected):
    assert create(kind) == expected


def test_without_a_type_there_is_no_schedule():
    assert lrlog.create_lr_scheduler(lr=0.1, optim="adam") is None


def test_lr_beats_eta_and_numbers_that_yaml_left_as_text_are_read():
    assert create("cosine", eta="1e-3", alpha=0.5) == s.Cosine(1e-3, 1000, 5e-4)
    assert create("default", eta=0.2, lr=0.3) == s.Constant(0.3)


@pytest.mark.parametrize("key", ["warmup_steps", "warmup_ratio"])
def test_the_trainers_warmup_may_be_a_numpy_ratio(key):
    schedule = create("linear", learning_rate=0.1, max_steps=40, **{key: np.float64(0.25)})
    assert schedule == s.Linear(0.1, 30).with_warmup(10)


def test_a_warmup_a_plateau_and_the_rest_are_a_chain():
    warm, rest = s.LinearWarmup(0.1, 10), s.Cosine(0.1, 80)
    listed = create(
        ["warmup_linear", "cosine"], lr=0.1, warmup_steps=10, decay_steps=80, plateau_steps=5
    )
    assert listed == create("composite", warm=warm, rest=rest, plateau_steps=5)
    assert listed == s.Chain([warm, rest], [15])
    assert create("composite", warm="warmup_linear", rest="cosine") == create(
        ["warmup_linear", "cosine"]
    )


def test_unrelated_keys_pass_and_misspelt_ones_get_a_warning(warned):
    create("cosine", optim="adam", weight_decay=0.1, epochs=3, batchsz=8, mom=0.9, decay_step=5)
    assert warned() == ["The key 'decay_step' is ignored. Did you mean 'decay_steps'?"]


@pytest.mark.parametrize("rate_key", ["lr", "learning_rate"])
def test_a_misspelt_key_for_the_type_gets_a_warning(rate_key, warned):
    assert lrlog.create_lr_scheduler(**{rate_key: 0.1}, optim="adam") is None
    assert warned() == []
    assert lrlog.create_lr_scheduler(**{rate_key: 0.1}, lr_schedular_type="cosine") is None
    assert warned() == ["The key 'lr_schedular_type' is ignored. Did you mean 'lr_scheduler_type'?"]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("cosin", "Did you mean 'cosine'"),
        ("piecewise", "needs the parameter 'boundaries'"),
        (["cosine", "linear"], "must be a warmup"),
        (["warmup_linear", "cosine", "linear"], "one type, or a warmup and one more"),
    ],
)
def test_a_bad_configuration_says_why(kind, message):
    with pytest.raises(ValueError, match=message):
        create(kind)


def test_a_value_left_empty_is_not_taken_for_the_default():
    with pytest.raises(ValueError, match="decay_steps must be a whole number"):
        create("cosine", decay_steps=None)


def test_a_saved_schedule_with_an_unknown_key_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'decay_steps'"):
        s.from_dict({"lr_scheduler_type": "cosine", "decay_step": 5})


def test_a_users_class_is_registered_bare_or_by_name(monkeypatch):
    monkeypatch.setattr(registry, "_TYPES", dict(registry._TYPES))

    @lrlog.register_lr_scheduler(name="harmonic")
    @lrlog.register_lr_scheduler
    class Harmonic:
        def __init__(self, lr, **others):
            self.lr, self.offset = lr, others.get("offset", 1)

        def __call__(self, step):
            return self.lr / (step + self.offset)

    assert create("Harmonic", eta=0.5, offset=2, optim="sgd")(2) == 0.125
    assert create(["warmup_linear", "harmonic"], warmup_steps=4)(5) == 0.5
    with pytest.raises(ValueError, match="'cosine' is taken"):
        lrlog.register_lr_scheduler(Harmonic, name="cosine")


@pytest.mark.parametrize("empty", [None, ""])
def test_a_type_left_empty_is_named_where_a_schedule_is_needed(empty):
    with pytest.raises(ValueError, match="names no type of schedule"):
        lrlog.Recorder(schedule={"lr_scheduler_type": empty, "lr": 0.1})
