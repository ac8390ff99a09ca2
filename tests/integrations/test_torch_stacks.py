"""Wrappers, the user's own settings while driving, and checkpoints."""

import contextlib
import copy
import importlib
import importlib.util
import json
import sys
import types

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.optim import SGD, Adam

import lrlog
from lrlog.integrations.torch import LARS, param_groups
from lrlog.schedules import Chain, Cosine, Linear, LinearWarmup
from support import FIXTURES, close_to, codes, pairs, steps, values
from support.torch_training import Container, Wrapper, every_update, one_weight, parameter, update

SCHEDULE = Linear(0.1, 10)


@pytest.fixture
def group_of_one(tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def groups_at(*rates, **keys):
    """An optimizer with a group at each rate, and a function that makes an update of them."""
    extra = [{key: own[index] for key, own in keys.items()} for index in range(len(rates))]
    groups = [
        {"params": [parameter()], "lr": lr, **it} for lr, it in zip(rates, extra, strict=True)
    ]
    return SGD(groups)


def moved(optimizer):
    weights = [group["params"][0] for group in optimizer.param_groups]
    before = [weight.item() for weight in weights]
    optimizer.step()
    return close_to([was - weight.item() for was, weight in zip(before, weights, strict=True)])


class SAM(torch.optim.Optimizer):
    """Its own `step` is never called, and its checkpoint is not its inner optimizer's."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
        self.base_optimizer = SGD(self.param_groups, lr=lr)
        self.param_groups = self.base_optimizer.param_groups

    def second_step(self):
        self.base_optimizer.step()

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.base_optimizer.param_groups = self.param_groups


def lookahead(inner):
    """timm's own. The package as a whole needs torchvision."""
    if not (spec := importlib.util.find_spec("timm")):
        pytest.skip("timm is not installed")
    package = sys.modules.setdefault("timm_optim", types.ModuleType("timm_optim"))
    package.__path__ = [f"{spec.submodule_search_locations[0]}/optim"]
    return importlib.import_module("timm_optim.lookahead").Lookahead(inner, k=100)


def post_local(inner):
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
    from torch.distributed.optim import PostLocalSGDOptimizer

    return PostLocalSGDOptimizer(inner, PeriodicModelAverager(100, warmup_steps=100))


@pytest.mark.parametrize("wrap", [lookahead, post_local, lambda it: Wrapper(Wrapper(it))])
def test_a_wrapper_is_driven_and_logged_across_a_resume(wrap, group_of_one, warned):
    moves, state, sink = [], None, lrlog.MemorySink()
    for _ in range(2):
        weight, inner = one_weight()
        with lrlog.attach(optimizer := wrap(inner), sink, schedule=SCHEDULE):
            if state:
                optimizer.load_state_dict(state)
            moves += update(weight, optimizer, 3)
            state = copy.deepcopy(optimizer.state_dict())
    assert values(sink.points) == close_to(moves) == [SCHEDULE(step) for step in range(6)]
    assert warned() == []


def test_sam_gets_a_point_for_each_real_update_across_a_resume():
    weight, state, sink = parameter(), None, lrlog.MemorySink()
    for _ in range(2):
        optimizer = SAM([weight], 0.5)
        with lrlog.attach(optimizer, sink, schedule=SCHEDULE):
            if state:
                optimizer.load_state_dict(state)
            optimizer.second_step(), optimizer.second_step()
            state = copy.deepcopy(optimizer.state_dict())
    assert values(sink.points) == close_to([0.1, 0.09, 0.08, 0.07])
    assert -weight.item() == close_to(0.34)


def test_a_wrapper_of_several_optimizers_gives_each_its_series():
    class Both:
        def __init__(self, *optimizers):
            self.parts = list(optimizers)

        def step(self):
            for part in self.parts:
                part.step()

    both = Both(one_weight(0.5)[1], one_weight(0.25, torch.optim.Adam)[1])
    with lrlog.attach(both) as log:
        both.step()
    assert log.last == {"learning_rate/SGD": 0.5, "learning_rate/Adam": 0.25}


@pytest.mark.parametrize(
    "failure",
    [{"optimizer": object()}, {"sinks": "a"}, {"schedule": Cosine(0.1)}, {"extras": "layer_rates"}],
    ids=lambda it: next(iter(it)),
)
def test_a_failed_attach_leaves_nothing_behind(failure, tmp_path):
    weight, optimizer = one_weight(0.5)
    before = copy.deepcopy(optimizer.state_dict())
    optimizers = [optimizer, failure.get("optimizer") or one_weight()[1]]
    options = {"schedule": 0.1} | {key: it for key, it in failure.items() if key != "optimizer"}
    with pytest.raises((TypeError, ValueError)):
        lrlog.attach(optimizers, **options)
    assert update(weight, optimizer) == [0.5]
    assert (optimizer.state_dict(), list(tmp_path.iterdir())) == (before, [])


def test_groups_that_share_a_tensor_rate_each_get_their_own():
    groups = [{"params": [parameter()], "lr_mult": mult} for mult in (1, 0.1)]
    optimizer = SGD(groups, lr=torch.tensor(0.1))
    with lrlog.attach(optimizer, schedule=0.5) as log:
        assert moved(optimizer) == [0.5, 0.05]
        assert moved(optimizer) == list(log.last.values()) == close_to([0.5, 0.05])


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.125, 0.5)], ids=["as timm", "multiplied in"])
def test_layer_decay_scales_the_schedule(rates):
    optimizer = groups_at(*rates, lr_scale=(0.25, 1))
    with lrlog.attach(optimizer, schedule=0.1):
        assert moved(optimizer) == [0.025, 0.1]


@pytest.mark.parametrize("schedule", [0.01, lrlog.SetLearningRateModifier(0.01)], ids=type)
@pytest.mark.parametrize("frozen", [0, 1])
@pytest.mark.parametrize("driven_before", [True, False])
def test_a_group_that_the_user_set_to_0_stays_frozen(driven_before, frozen, schedule):
    optimizer = groups_at(0.1, 0.1)
    if driven_before:
        with lrlog.attach(optimizer, schedule=0.1):
            optimizer.step()
    optimizer.param_groups[frozen]["lr"] = 0.0
    with lrlog.attach(optimizer, schedule=schedule, steps_per_epoch=5):
        assert moved(optimizer) == [0.01 * (index != frozen) for index in (0, 1)]
    optimizer.param_groups[frozen]["lr"] = 0.01
    with lrlog.attach(optimizer, schedule=0.02):
        assert moved(optimizer) == [0.02, 0.02]


def test_a_schedule_that_ended_at_0_freezes_nothing():
    optimizer = groups_at(0.1, 0.05)
    with lrlog.attach(optimizer, schedule=Linear(0.1, 1)):
        optimizer.step(), optimizer.step()
    with lrlog.attach(optimizer, schedule=0.2):
        assert moved(optimizer) == [0.2, 0.1]


@pytest.mark.parametrize("start", [0.1, 0.7])
@pytest.mark.parametrize(
    ("source", "changes", "expected"),
    [(0, {"lr": 0.001}, 0.001), (1, {}, 0.05), (1, {"lr": 0.2}, 0.2), (0, {"lr_mult": 3}, 0.3)],
)
def test_a_copied_group_gets_the_rate_that_it_was_given(source, changes, expected, start):
    optimizer = groups_at(start, start / 2)
    with lrlog.attach(optimizer, schedule=0.1):
        optimizer.step()
        copied = {**optimizer.param_groups[source], "params": [parameter()], **changes}
        optimizer.add_param_group(copied)
        assert moved(optimizer) == [0.1, 0.05, expected]


def test_a_group_may_be_replaced_or_given_a_multiplier_while_it_is_driven():
    optimizer = groups_at(0.1, 0.05)
    with lrlog.attach(optimizer, schedule=0.2):
        optimizer.step()
        old = optimizer.param_groups[1]
        optimizer.param_groups[1] = {**optimizer.defaults, "params": old["params"], "lr": 0.1}
        assert moved(optimizer) == [0.2, 0.1]
        optimizer.param_groups[0]["lr_mult"] = 0.25
        assert moved(optimizer) == [0.05, 0.1]


@pytest.mark.parametrize("kind", [SGD, LARS])
def test_a_plain_group_can_join_named_ones(kind):
    rules = {"biases": {"pattern": "bias"}}
    optimizer = kind(param_groups(torch.nn.Linear(1, 1).named_parameters(), rules, lr=0.1))
    optimizer.add_param_group({"params": [parameter()]})
    with lrlog.attach(optimizer) as log:
        optimizer.step()
    assert list(log.last) == [f"learning_rate/{name}" for name in ("default", "biases", "group2")]


@pytest.mark.parametrize("load_first", [True, False])
@pytest.mark.parametrize("momentum", [0, 1e-9], ids=["no state", "no count, as Muon"])
def test_a_resume_that_cannot_be_counted_names_step_which_mends_it(load_first, momentum, warned):
    weight, optimizer = one_weight(momentum=momentum)
    update(weight, optimizer, 5)
    state = optimizer.state_dict()
    for given, expected in (({}, 0.1), ({"step": 5}, 0.05)):
        weight, optimizer = one_weight(momentum=momentum)
        if load_first:
            optimizer.load_state_dict(copy.deepcopy(state))
        with lrlog.attach(optimizer, schedule=SCHEDULE, **given):
            if not load_first:
                optimizer.load_state_dict(copy.deepcopy(state))
            assert update(weight, optimizer) == close_to([expected])
        assert ["step=" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    ("kind", "saved_with"),
    [(SGD, {}), (SGD, {"schedule": 0.07}), (SGD, None), (Adam, {}), (Adam, None)],
    ids=["logged", "driven", "without lrlog", "logged, Adam", "Adam without lrlog"],
)
@pytest.mark.parametrize("options", [{}, {"schedule": SCHEDULE}], ids=["logging", "driving"])
@pytest.mark.parametrize("flatten", [False, True], ids=["nested", "flattened"])
def test_a_distributed_checkpoint_loads_whatever_lrlog_did_when_it_was_saved(
    kind, saved_with, options, flatten, warned
):
    def fresh():
        model = torch.nn.Linear(1, 1)
        return model, kind(model.parameters(), 0.07)

    how = {"options": StateDictOptions(flatten_optimizer_state_dict=flatten)}
    model, optimizer = fresh()
    log = saved_with is not None and lrlog.attach(optimizer, **saved_with)
    for _ in range(4):
        model(torch.ones(1)).backward()
        optimizer.step()
    dcp.save({"it": get_optimizer_state_dict(model, optimizer, **how)}, checkpoint_id="saved")
    assert not log or log.close()

    model, optimizer = fresh()
    sink, log = every_update(optimizer, **options)
    with log:
        state = {"it": get_optimizer_state_dict(model, optimizer, **how)}
        dcp.load(state, checkpoint_id="saved")
        set_optimizer_state_dict(model, optimizer, state["it"], **how)
        optimizer.step()
    is_lost = kind is SGD and saved_with is None
    assert steps(sink.points) == [0 if is_lost else 4]
    assert not options or values(sink.points) == close_to([0.1 if is_lost else 0.06])
    assert ["step=" in warning for warning in warned()] == [True] * is_lost


def test_a_distributed_state_from_before_the_first_update_holds_plain_values():
    model = torch.nn.Linear(1, 1)
    with lrlog.attach(optimizer := SGD(model.parameters(), 0.5)):
        torch.save(get_optimizer_state_dict(model, optimizer), "state.pt")
        optimizer.step()
    assert torch.load("state.pt", weights_only=True)["param_groups"][0]["lr"] == 0.5


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(Adam, {}), (Adam, {"weight_decay": 0.1}), (torch.optim.AdamW, {}), (SGD, {"momentum": 0.9})],
)
def test_a_state_that_was_only_created_before_attaching_is_no_update(kind, settings, warned):
    model = torch.nn.Linear(2, 2)
    get_optimizer_state_dict(model, optimizer := kind(model.parameters(), 0.5, **settings))
    with lrlog.attach(optimizer) as log:
        optimizer.step()
    assert (log.step, warned()) == (1, [])


def test_one_real_update_before_attaching_is_counted():
    weight, optimizer = one_weight(kind=torch.optim.AdamW)
    update(weight, optimizer)
    optimizer.zero_grad()
    with lrlog.attach(optimizer) as log:
        assert log.step == 1


@pytest.mark.parametrize("options", [{}, {"schedule": SCHEDULE}], ids=["logging", "driving"])
def test_a_state_made_without_lrlog_and_loaded_without_hooks_is_counted(options):
    class HooklessAdam(Adam):
        def load_state_dict(self, state):
            (weight,) = self.param_groups[0]["params"]
            groups = [state["param_groups"][0] | {"params": [weight]}]
            self.__setstate__({"state": {weight: state["state"][0]}, "param_groups": groups})

    update(*(trained := one_weight(kind=Adam)), 4)
    weight, optimizer = one_weight(kind=HooklessAdam)
    sink, log = every_update(optimizer, **options)
    with log:
        optimizer.load_state_dict(trained[1].state_dict())
        moves = update(weight, optimizer, 2)
    assert pairs(sink.points) == [(4, close_to(moves[0])), (5, close_to(moves[1]))]
    assert not options or moves == close_to([0.06, 0.05])


@pytest.mark.parametrize("made_by_lrlog", [True, False])
@pytest.mark.parametrize("load_first", [True, False])
def test_a_cooldown_that_counts_from_update_0_is_a_jump_and_a_chain_mends_it(
    load_first, made_by_lrlog, warned
):
    weight, optimizer = one_weight(0.5, Adam)
    with lrlog.attach(optimizer, schedule=0.5) if made_by_lrlog else contextlib.nullcontext():
        update(weight, optimizer, 60)
        state = optimizer.state_dict()
    for schedule, first in ((Linear(0.5), 0.5 / 7), (Chain([0.5, Linear(0.5)], [60]), 0.5)):
        weight, optimizer = one_weight(0.5, Adam)
        if load_first:
            optimizer.load_state_dict(copy.deepcopy(state))
        with lrlog.attach(optimizer, schedule=schedule, total_steps=70):
            if not load_first:
                optimizer.load_state_dict(copy.deepcopy(state))
            assert update(weight, optimizer, 10) == close_to(
                [first * (1 - s / 10) for s in range(10)]
            )
        assert codes(warned()) == ["jump"] and "Chain([0.5, schedule], [60])" in warned()[0]


def test_a_container_gives_each_optimizer_within_it_a_series():
    (a, first), (b, second) = one_weight(0.5), one_weight(0.25, Adam)
    scheduler, container = (
        torch.optim.lr_scheduler.ExponentialLR(first, 0.5),
        Container(first, second),
    )
    b.grad = torch.ones_like(b)
    sink, log = every_update(container)
    with log:
        moves = [(update(a, container), scheduler.step())[0][0] for _ in range(3)]
    assert values(sink.points, "learning_rate/SGD") == moves == [0.5, 0.25, 0.125]
    assert values(sink.points, "learning_rate/Adam") == close_to([-b.item() / 3] * 3)


@pytest.mark.parametrize("options", [{}, {"schedule": 0.125}], ids=["logging", "driving"])
def test_groups_that_a_wrapper_shares_are_followed_when_a_load_parts_them(options):
    class Both(torch.optim.Optimizer):
        def __init__(self, *parts):
            super().__init__([group for part in parts for group in part.param_groups], {})
            self.parts = parts

        def step(self):
            for part in self.parts:
                part.step()

    (weight, first), (_, second) = one_weight(0.5), one_weight(0.25)
    sink, log = every_update(both := Both(first, second), **options)
    with log:
        moves = update(weight, both, 2)
        both.load_state_dict(both.state_dict())
        both.param_groups[0]["lr"] /= 2  # as a scheduler of the wrapper does
        moves += update(weight, both, 2)
    assert pairs(sink.points) == list(enumerate(moves))
    assert moves == [options.get("schedule", 0.5)] * 4 and len(log.last) == 2


@pytest.mark.parametrize(
    "options", [{}, {"schedule": 0.5, "plan": True, "total_steps": 2}], ids=str
)
def test_a_group_without_parameters_has_no_series_until_it_gets_some(options):
    groups = [{"params": own} for own in ([parameter()], [], [parameter()], [])]
    sink, log = every_update(optimizer := SGD(groups, 0.5), **options)
    with log:
        optimizer.step()
        assert list(log.last) == ["learning_rate", "learning_rate/group2"]
        optimizer.param_groups[3]["params"].append(parameter())
        optimizer.step()
    assert pairs(sink.points, "learning_rate/group3") == [(1, 0.5)]
    assert not steps(lrlog.read(sink, plan=True), "learning_rate/group1")


def test_zero_redundancy_resumes_without_a_false_warning(group_of_one, warned):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    weight, state, moves = parameter(), None, []
    for _ in range(2):
        optimizer = ZeroRedundancyOptimizer([weight], SGD, lr=0.5)
        with lrlog.attach(optimizer, schedule=SCHEDULE):
            if state:
                optimizer.load_state_dict(state)
            moves += update(weight, optimizer, 2)
            optimizer.consolidate_state_dict()
            state = copy.deepcopy(optimizer.state_dict())
    assert (moves, warned()) == (close_to([0.1, 0.09, 0.08, 0.07]), [])


@pytest.mark.parametrize("options", [{}, {"schedule": SCHEDULE}], ids=["logging", "driving"])
def test_lrlogs_keys_cause_no_recompile(options):
    torch.compiler.reset()
    weight, optimizer = one_weight(torch.tensor(0.1))
    weight.grad = torch.ones_like(weight)
    step = torch.compile(optimizer.step, backend="eager")
    with lrlog.attach(optimizer, **options) as log:
        step()
        with torch._dynamo.config.patch(error_on_recompile=True):
            for _ in range(4):
                step()
        assert log.step == optimizer.state_dict()["param_groups"][0]["lrlog_step"] == 5


def test_checkpoint_format_2_resumes_and_one_key_has_been_added():
    saved = json.loads((FIXTURES / "optimizer-v2.json").read_text())
    optimizer = groups_at(0.1, 0.05)
    with lrlog.attach(optimizer, schedule=Linear(0.5, 4)):
        optimizer.step(), optimizer.step()
        for ours, stored in zip(
            optimizer.state_dict()["param_groups"], saved["param_groups"], strict=True
        ):
            assert {key: it for key, it in ours.items() if key.startswith("lr")}.items() <= (
                stored | {"lrlog_default_lr": optimizer.defaults["lr"]}
            ).items()
    optimizer = groups_at(9, 9)
    optimizer.load_state_dict(saved)
    with lrlog.attach(optimizer, schedule=Linear(1, 4), relative=True):
        assert moved(optimizer) == [0.05, 0.025]


def test_a_schedule_that_would_flatten_two_optimizers_names_relative(warned):
    optimizers = {"muon": groups_at(0.02), "adamw": groups_at(0.003)}
    with lrlog.attach(optimizers, schedule=Cosine(1, 10), relative=True):
        assert [moved(it) for it in optimizers.values()] == [[0.02], [0.003]]
    by_key = {"muon": 0.5, "adamw": {"lr_scheduler_type": "default", "lr": 0.25}}
    with lrlog.attach(optimizers, schedule=by_key):
        assert [moved(it) for it in optimizers.values()] == [[0.5], [0.25]]
    assert warned() == []
    with lrlog.attach(optimizers, schedule=Cosine(0.02, 10)):
        optimizers["muon"].step()
    assert ["relative=True" in warning for warning in warned()] == [True]
    with pytest.raises(ValueError, match=r"names no optimizer\. Did you mean 'muon'"):
        lrlog.attach(optimizers, schedule={"mon": 0.1})


@pytest.mark.parametrize(("rates", "warnings"), [((0.025, 0.05, 0.1), 1), ((0.1, 1.0), 0)])
def test_a_schedule_that_would_lift_a_group_above_its_peak_names_relative(rates, warnings, warned):
    with lrlog.attach(optimizer := groups_at(*rates), schedule=Cosine(0.1, 10)):
        optimizer.step()
    assert ["relative=True" in warning for warning in warned()] == [True] * warnings


@pytest.mark.parametrize("until", [4, "50%", "1 epoch"])
def test_a_plateau_takes_over_after_the_warmup(until, warned):
    weight, optimizer = one_weight(0.1)
    plateau, moves = (
        torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=4),
        [],
    )
    options = {"drive_until": until, "steps_per_epoch": 4, "total_steps": 8}
    sink, log = every_update(optimizer, schedule=LinearWarmup(0.1, 4), **options)
    with log:
        for _ in range(8):
            moves += update(weight, optimizer)
            plateau.step(1.0)
    assert moves == close_to([0, 0.025, 0.05, 0.075, 0.1, 0.1, 0.05, 0.05])
    assert (pairs(sink.points), warned()) == (list(enumerate(map(close_to, moves))), [])


@pytest.mark.parametrize(
    ("options", "updates", "why"), [({}, 0, "no update"), ({"start_step": 9}, 3, "start_step=")]
)
def test_a_logger_that_logged_nothing_says_so_at_close(options, updates, why, warned):
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, **options):
        update(weight, optimizer, updates)
    assert ["Nothing was logged" in it and why in it for it in warned()] == [True]
