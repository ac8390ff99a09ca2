import copy
import gc
import itertools
import json
import math
import weakref
from pathlib import Path

import prodigyopt
import pytest
import schedulefree
import torch
import transformers
from accelerate import Accelerator
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.optim import SGD, lr_scheduler

import lrlog
from lrlog.integrations.torch import LRScheduler, devices, param_groups
from lrlog.schedules import Cosine, CosineRestarts, Linear, LinearWarmup
from support import FIXTURES, close_to, pairs, python, steps, torch_training, values
from support.situations import TABLE, check, each
from support.torch_training import every_update, one_weight, parameter, update


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda o: lr_scheduler.StepLR(o, 3),
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, 12, cycle_momentum=False),
        lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 4),
        lambda o: lr_scheduler.LambdaLR(o, lambda step: step / 10),
    ],
)
@pytest.mark.parametrize("rate", [lambda: 0.1, lambda: torch.tensor(0.1)], ids=["float", "tensor"])
def test_torchs_schedulers_are_logged_as_applied(scheduler, rate):
    weight, optimizer = one_weight(rate())
    scheduler, moves = scheduler(optimizer), []
    sink, log = every_update(optimizer)
    with log:
        for _ in range(10):
            moves += update(weight, optimizer)
            scheduler.step()
    assert values(sink.points) == close_to(moves)
    assert (log.step, log.last) == (10, {"learning_rate": sink.points[-1].value})


def test_a_rate_set_inside_a_closure_is_the_one_logged():
    weight, optimizer = one_weight()
    weight.grad = torch.ones_like(weight)
    sink, log = every_update(optimizer)
    with log:
        optimizer.step(lambda: optimizer.param_groups[0].update(lr=0.5))
    assert values(sink.points) == [-weight.item()] == [0.5]


def test_a_subclass_that_calls_super_is_counted_once():
    class Child(SGD):
        def step(self, closure=None):
            return super().step(closure)

    one_weight()  # SGD's own step gets its hooks when one is first made
    weight, optimizer = one_weight(kind=Child)
    sink, log = every_update(optimizer, schedule=Linear(0.1, 4))
    with log:
        moves = update(weight, optimizer, 3)
    assert values(sink.points) == close_to(moves) == [0.1, 0.075, 0.05]


def test_a_step_that_raises_is_no_update():
    weight, optimizer = one_weight()
    sink, log = every_update(optimizer, schedule=Linear(0.1, 4))
    with log:
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        moves = update(weight, optimizer, 2)
    assert values(sink.points) == close_to(moves) == [0.1, 0.075]


def test_groups_keep_their_tags_when_one_is_added_and_are_driven_in_proportion():
    weights = [parameter() for _ in range(4)]
    optimizer = SGD(
        [{"params": [weights[0]]}, {"params": [weights[1]], "lr": 0.4, "name": "head"}], lr=0.2
    )
    sink, log = every_update(optimizer, schedule=Linear(1.0, 2))
    with log:
        optimizer.step()
        optimizer.add_param_group({"params": [weights[2]], "lr": 0.05})
        optimizer.add_param_group({"params": [weights[3]], "lr_mult": 3})
        optimizer.step()
    assert [-weight.item() for weight in weights] == [1.5, 3.0, 0.125, 1.5]
    assert [point[:3] for point in sink.points] == [
        (0, "learning_rate", 1.0),
        (0, "learning_rate/head", 2.0),
        (1, "learning_rate", 0.5),
        (1, "learning_rate/head", 1.0),
        (1, "learning_rate/group2", 0.125),
        (1, "learning_rate/group3", 1.5),
    ]


def test_the_first_groups_multiplier_is_its_own():
    weights = [parameter(), parameter()]
    optimizer = SGD([{"params": weights[:1], "lr_mult": 0.25, "k": 6}, {"params": weights[1:]}])
    with lrlog.attach(optimizer, schedule=1.0) as log:
        optimizer.step()
    assert ([-weight.item() for weight in weights], log.step) == ([0.25, 1.0], 1)


def test_one_tag_for_two_groups_is_an_error_at_the_start_and_a_warning_later(warned):
    groups = [{"params": [parameter()], "name": "a", "lr": lr} for lr in (0.1, 0.2)]
    with pytest.raises(ValueError, match="share the tag 'learning_rate/a'"):
        lrlog.attach(SGD(copy.deepcopy(groups)))
    optimizer = SGD(groups[:1])
    sink, log = every_update(optimizer)
    with log:
        optimizer.add_param_group(groups[1])
        optimizer.step()
    assert values(sink.points, "learning_rate/a") == [0.1]
    assert ["is taken" in warning for warning in warned()] == [True]


def test_several_optimizers_each_have_a_stem_and_a_count():
    (a, first), (b, second) = one_weight(0.5), one_weight(0.25)
    sink, log = every_update({"g": first, "d": second})
    with log:
        update(a, first, 1), update(b, second, 3)
    assert pairs(sink.points, "learning_rate/g") == [(0, 0.5)]
    assert steps(sink.points, "learning_rate/d") == [0, 1, 2]


@pytest.mark.parametrize("load_first", [True, False])
@pytest.mark.parametrize("stop", [0, 1, 45, 99])
def test_a_run_resumed_at_any_step_equals_the_unbroken_run(stop, load_first):
    schedule = Cosine(1e-3, 100)
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, schedule=schedule):
        unbroken = update(weight, optimizer, stop)
        saved = copy.deepcopy(optimizer.state_dict())
        unbroken += update(weight, optimizer, 100 - stop)
    assert unbroken[45] == pytest.approx(5.782e-4, rel=1e-4)

    weight, optimizer = one_weight()
    if load_first:
        optimizer.load_state_dict(saved)
    sink, log = every_update(optimizer, schedule=schedule)
    with log:
        if not load_first:
            optimizer.load_state_dict(saved)
        assert update(weight, optimizer, 100 - stop) == close_to(unbroken[stop:])
    assert steps(sink.points) == list(range(stop, 100))


def test_checkpoint_format_1_resumes_with_a_new_schedule_or_a_recipe(warned):
    saved = json.loads((FIXTURES / "optimizer-v1.json").read_text())
    recipe = lrlog.SetLearningRateModifier(0.3)
    for plan, expected in ((Linear(1.0, 90), [0.5, 0.25, 1.0]), (recipe, [0.3, 0.3, 0.6])):
        weights = [parameter() for _ in range(3)]
        optimizer = SGD([{"params": [weight]} for weight in weights])
        optimizer.load_state_dict(saved)
        with lrlog.attach(optimizer, schedule=plan, steps_per_epoch=10) as log:
            optimizer.step()
        assert [-weight.item() for weight in weights] == close_to(expected)
        assert log.step == 46
    assert warned() == []


@pytest.mark.parametrize("stale_count", [False, True])
def test_updates_made_without_lrlog_are_counted_from_the_optimizers_own_state(stale_count):
    weight, optimizer = one_weight(kind=torch.optim.Adam)
    if stale_count:
        lrlog.attach(optimizer).close()
    update(weight, optimizer, 7)
    with lrlog.attach(optimizer) as log:
        assert log.step == 7


def test_distributed_checkpointings_phantom_step_is_no_update():
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = SGD(model.parameters(), 0.1, weight_decay=0.5)
    before = model.weight.item()
    sink, log = every_update(optimizer, schedule=LinearWarmup(0.5, 1))
    with log:
        for _ in range(3):
            optimizer.zero_grad()
            get_optimizer_state_dict(model, optimizer)
            optimizer.step()  # without gradients, so that only a phantom step could move the weight
    assert pairs(sink.points) == [(0, 0.0), (1, 0.5), (2, 0.5)]
    assert model.weight.item() == before


@pytest.mark.parametrize("rate", [lambda: 0.1, lambda: torch.tensor(0.1)], ids=["float", "tensor"])
def test_a_second_owner_is_overruled_with_one_warning(rate, warned):
    weight, optimizer = one_weight(rate())
    other, moves = lr_scheduler.StepLR(optimizer, 1), []
    sink, log = every_update(optimizer, schedule=Linear(0.1, 4))
    with log:
        for _ in range(3):
            moves += update(weight, optimizer)
            other.step()
    assert values(sink.points) == close_to(moves) == [0.1, 0.075, 0.05]
    assert ["two owners" in warning for warning in warned()] == [True]


def test_400_micro_batches_of_4_make_100_updates():
    weight, optimizer = one_weight()
    sink, log = every_update(optimizer, schedule=Linear(1e-3, 100))
    with log:
        for batch in range(400):
            (weight / 4).backward()
            if batch % 4 == 3:
                optimizer.step()
                optimizer.zero_grad()
    assert (len(sink.points), sink.points[50].value) == (100, pytest.approx(5e-4))


def test_a_restart_lands_on_its_own_update():
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, schedule=CosineRestarts(1e-3, 100)):
        assert update(weight, optimizer, 101)[99:] == pytest.approx([2.467e-7, 1e-3], rel=1e-3)


def test_a_recipe_asks_for_constant_logging_in_its_modifiers_range():
    recipe = lrlog.Recipe(
        [lrlog.LearningRateModifier("StepLR", {"step_size": 9}, 0.5, 1, 2, constant_logging=True)]
    )
    weight, optimizer = one_weight(0.1)
    sink = lrlog.MemorySink()
    with lrlog.attach(optimizer, sink, schedule=recipe, steps_per_epoch=4):
        assert update(weight, optimizer, 12) == close_to([0.1] * 4 + [0.5] * 8)
    assert steps(sink.points) == [0, 3, 4, 5, 6, 7, 11]
    with pytest.raises(ValueError, match="pass steps_per_epoch="):
        lrlog.attach(optimizer, schedule=recipe)


@each([situation for situation in TABLE if situation.fused])
def test_numbers_that_arrive_an_update_late_give_the_same_log(situation, monkeypatch):
    """The GPU's path, with CPU tensors taken for a GPU's."""
    monkeypatch.setattr(devices, "is_remote", torch.is_tensor)
    check(situation, torch_training.train)


def test_a_change_in_place_shows_in_a_tensors_private_version():
    from lrlog.integrations.torch.driver import _fingerprint

    rate = torch.zeros((), device="meta")
    assert _fingerprint(rate) == _fingerprint(rate) != _fingerprint(rate.fill_(1))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_attaching_adds_no_device_wait_to_a_fused_loop_with_a_tensor_rate():
    weight = torch.nn.Parameter(torch.zeros((), device="cuda"))
    optimizer = SGD([weight], torch.tensor(0.1, device="cuda"), fused=True)
    scaler = torch.amp.GradScaler("cuda")
    sink, log = every_update(optimizer, schedule=Linear(0.1, 4))
    with log:
        try:
            for batch, size in enumerate((1, 1, math.inf, 1)):
                torch.cuda.set_sync_debug_mode("error" if batch else "default")
                optimizer.zero_grad()
                scaler.scale(weight * size).backward()
                scaler.step(optimizer)
                scaler.update()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert values(sink.points) == close_to([0.1, 0.075, 0.05])
    assert -weight.item() == close_to(0.225)


def test_accelerates_wrapper_counts_updates_not_batches():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
    model = torch.nn.Linear(1, 1, bias=False)
    model, optimizer = accelerator.prepare(model, SGD(model.parameters(), 0.1))
    before = model.weight.item()
    sink, log = every_update(optimizer, schedule=Linear(0.5, 2))
    with log:
        for _ in range(8):
            with accelerator.accumulate(model):
                accelerator.backward(model.weight.sum())
                optimizer.step()
                optimizer.zero_grad()
    assert pairs(sink.points) == [(0, 0.5), (1, 0.25)]
    assert before - model.weight.item() == close_to(0.75)


@pytest.mark.parametrize("kind", [SGD, torch.optim.Adam])
def test_a_compiled_step_is_logged_and_not_compiled_again_and_again(kind):
    torch.compiler.reset()
    weight, optimizer = one_weight(torch.tensor(0.1), kind)
    weight.grad = torch.ones_like(weight)
    sink, log = every_update(optimizer, schedule=Linear(0.1, 20))
    step, moves = torch.compile(lambda: optimizer.step(), backend="eager"), []
    with log:
        for index in range(12):
            before = weight.item()
            with torch.compiler.set_stance("fail_on_recompile" if index > 2 else "default"):
                step()
            moves.append(before - weight.item())
    assert values(sink.points) == pytest.approx(moves, rel=1e-4)
    assert moves == pytest.approx([0.1 - 0.005 * step for step in range(12)], rel=1e-4)


def test_adafactors_relative_step_is_logged():
    weight, optimizer = one_weight(None, transformers.Adafactor, scale_parameter=False)
    weight.data = torch.zeros(1)
    sink, log = every_update(optimizer)
    with log:
        moves = update(weight, optimizer, 100)
        optimizer.state[weight]["step"] = 39_999
        moves += update(weight, optimizer)
    assert values(sink.points) == pytest.approx(moves, rel=1e-4)
    assert values(sink.points)[99:] == [0.01, 0.005]


@pytest.mark.parametrize(
    ("kind", "lr"), [(transformers.Adafactor, None), (torch.optim.Adafactor, 0.1)]
)
def test_a_rate_that_differs_by_parameter_is_left_out_with_one_warning(kind, lr, warned):
    weight, optimizer = one_weight(lr, kind)
    weight.data = torch.ones(1)
    sink, log = every_update(optimizer)
    with log:
        update(weight, optimizer, 3)
    assert (sink.points, log.step) == ([], 3)
    assert ["rate_reader=" in warning for warning in warned()] == [True]


def test_prodigys_rate_is_its_learned_d_times_the_groups():
    # Without averaging, its direction is the gradient's sign, so the weight moves by the rate.
    settings = {"d0": 4e-5, "betas": (0.0, 0.0), "beta3": 0.9, "eps": 1e-30}
    weight, optimizer = one_weight(0.5, prodigyopt.Prodigy, **settings)
    weight.data = torch.zeros(1, dtype=torch.float64)
    sink, log = every_update(optimizer)
    with log:
        moves = []
        for _ in range(12):
            d = optimizer.param_groups[0]["d"]
            (move,) = update(weight, optimizer)
            moves.append(move * d / optimizer.param_groups[0]["d"])  # its gradient has the new d
    assert values(sink.points) == close_to(moves)
    assert sink.points[0].value == 2e-5 and sink.points[-1].value > 1e-4


@pytest.mark.parametrize(
    "kind", [schedulefree.SGDScheduleFree, schedulefree.AdamWScheduleFree], ids=["SGD", "AdamW"]
)
def test_schedule_free_warmup_is_logged(kind):
    weight, optimizer = one_weight(0.5, kind, warmup_steps=100)
    optimizer.train()
    sink, log = every_update(optimizer)
    with log:
        path = [0.0]  # of the iterate that takes the plain steps; the weight is an average of it
        for _ in range(50):
            update(weight, optimizer)
            path.append(optimizer.state[weight]["z"].item())
    assert values(sink.points) == close_to([a - b for a, b in itertools.pairwise(path)])
    assert values(sink.points)[::49] == close_to([0.005, 0.25])


def test_a_users_reader_is_used_and_its_failure_stops_nothing(warned):
    weight, optimizer = one_weight(0.5)
    divisors = iter([2, 0, 0, 4])
    sink, log = every_update(optimizer, rate_reader=lambda _, group: group["lr"] / next(divisors))
    with log:
        update(weight, optimizer, 4)
    assert pairs(sink.points) == [(0, 0.25), (3, 0.125)]
    assert ["ZeroDivisionError" in warning for warning in warned()] == [True]


def test_extras_are_logged_per_group_under_the_same_rule():
    groups = [{"params": [parameter()]}, {"params": [parameter()], "name": "b", "weight_decay": 0}]
    optimizer, sink = torch.optim.AdamW(groups, weight_decay=0.25), lrlog.MemorySink()
    with lrlog.attach(optimizer, sink, extras=("momentum", "weight_decay")):
        for step in range(5):
            optimizer.param_groups[0]["betas"] = (0.9 if step < 2 else 0.8, 0.999)
            optimizer.step()
    assert pairs(sink.points, "momentum") == [(0, 0.9), (2, 0.8), (4, 0.8)]
    assert pairs(sink.points, "weight_decay/b") == [(0, 0.0), (4, 0.0)]


def test_named_groups_are_driven_and_logged_under_their_names(warned):
    model = torch.nn.ModuleDict({"body": torch.nn.Linear(1, 1), "head": torch.nn.Linear(1, 1)})
    rules = {
        "biases": {"pattern": "bias$", "decay_mult": 0},
        "head": {"pattern": ["^head", "typo"], "lr_mult": 10},
    }
    optimizer = SGD(param_groups(model.named_parameters(), rules, lr=0.01, weight_decay=0.5))
    for weight in model.parameters():
        weight.data.fill_(1)
        weight.grad = torch.ones_like(weight)
    with lrlog.attach(optimizer, schedule=0.02) as log:
        optimizer.step()
    assert [1 - weight.item() for weight in model.parameters()] == pytest.approx(
        [0.03, 0.02, 0.3, 0.02], rel=1e-5
    )
    assert log.last == {
        f"learning_rate/{n}": r for n, r in {"default": 0.02, "biases": 0.02, "head": 0.2}.items()
    }
    assert ["'typo'" in warning for warning in warned()] == [True]


def test_logging_changes_no_weight_and_checkpoints_load_without_lrlog():
    def train(logged):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = LRScheduler(optimizer, Cosine(0.1, 9))
        with lrlog.attach(optimizer if logged else one_weight()[1]):
            for _ in range(9):
                model(torch.randn(4, 2)).sum().backward()
                optimizer.step()
                scheduler.step()
        torch.save([optimizer.state_dict(), scheduler.state_dict()], "checkpoint.pt")
        return [weight.tolist() for weight in model.parameters()]

    assert train(logged=False) == train(logged=True)
    python("""
    import sys, torch
    sys.modules["lrlog"] = None
    optimizer = torch.optim.AdamW(torch.nn.Linear(2, 2).parameters())
    optimizer.load_state_dict(torch.load("checkpoint.pt")[0])
    optimizer.step()
    """)


def test_closing_removes_the_hooks_and_an_open_logger_keeps_no_optimizer_alive():
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, schedule=Linear(0.5, 2)):
        update(weight, optimizer)
    assert update(weight, optimizer, 2) == [0.5, 0.5]
    with lrlog.attach(optimizer):
        update(weight, optimizer)
        alive = weakref.ref(optimizer), weakref.ref(weight)
        del optimizer, weight
        gc.collect()
        assert [it() for it in alive] == [None, None]


def test_anything_else_is_pointed_to_the_right_logger():
    with pytest.raises(TypeError, match="Recorder"):
        lrlog.attach(torch.nn.Linear(1, 1))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_neither_hang_nor_duplicate_points(method):
    python(f"""
    import torch, lrlog
    if __name__ == "__main__":
        optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 0.1)
        lrlog.attach(optimizer, update_freq="batch", journal="run.jsonl")
        loader = torch.utils.data.DataLoader(
            range(20), num_workers=2, multiprocessing_context={method!r}
        )
        for _ in [*[None] * 5, *loader]:
            optimizer.step()
        for _ in loader:
            optimizer.step()
    """)
    assert len(Path("run.jsonl").read_text().splitlines()) == 45


def test_nothing_is_read_or_set_while_a_graph_is_captured(monkeypatch, warned):
    weight, optimizer = one_weight(torch.tensor(0.1))
    with lrlog.attach(optimizer, schedule=lambda step: 0.5**step) as log:
        update(weight, optimizer, 2)
        monkeypatch.setattr(devices, "is_capturing", lambda: True)
        monkeypatch.setattr(devices, "HostCopy", None)
        assert update(weight, optimizer, 2) == [0.5, 0.5]
    assert log.step == 2 and ["CUDA graph" in it for it in warned()] == [True]


def test_a_rate_on_any_other_device_is_not_read_within_its_update():
    """A tensor on the meta device raises if it is read."""
    weights = [torch.nn.Parameter(torch.zeros(1, device="meta")) for _ in range(100)]
    optimizer = torch.optim.ASGD(weights, 0.1)
    for weight in weights:
        optimizer.state[weight] = {name: torch.zeros((), device="meta") for name in ("step", "eta")}
    rate = lrlog.integrations.torch.rates._asgd(optimizer, optimizer.param_groups[0])
    assert devices.is_remote(rate) and devices.HostCopy([rate]).is_ready()


def test_a_rank_that_saves_checkpoints_stops_at_the_same_update_as_the_others(monkeypatch):
    def place_of_error(saves):
        weight, optimizer = one_weight(torch.tensor(0.1))
        optimizer.param_groups[0]["lr"].fill_(-1)
        with lrlog.attach(optimizer, [], checks="raise") as log:
            for step in range(30):
                try:
                    update(weight, optimizer)
                except lrlog.ScheduleError:
                    return step, log.step
                if saves:
                    optimizer.state_dict()
        pytest.fail("The run was not stopped.")

    on_the_host = place_of_error(saves=False)
    monkeypatch.setattr(devices, "is_remote", torch.is_tensor)
    assert place_of_error(saves=True) == place_of_error(saves=False) == on_the_host
