import copy

import pytest
import torch

import lrlog
from lrlog.integrations.torch import LARS, param_groups
from lrlog.schedules import Linear
from support import needs_reference, pairs
from support.lars_cases import check_reference, check_worked, each_worked_case


def train(weights, gradients, learning_rate, weight_decay_rate=0.0, **config):
    weights = {name: torch.tensor(weight) for name, weight in weights.items()}
    optimizer = LARS(weights.items(), learning_rate, weight_decay=weight_decay_rate, **config)
    history = []
    for gradient in gradients:
        for name, weight in weights.items():
            weight.grad = torch.tensor(gradient[name])
        optimizer.step()
        assert all(torch.equal(w.grad, torch.tensor(gradient[n])) for n, w in weights.items())
        history.append({name: weight.tolist() for name, weight in weights.items()})
        # Each update goes on from a checkpoint.
        state, optimizer = copy.deepcopy(optimizer.state_dict()), LARS(weights.items())
        optimizer.load_state_dict(state)
    return history


@needs_reference
def test_it_matches_the_model_garden():
    check_reference(train)


@each_worked_case
def test_worked_values(case):
    check_worked(train, case)


@each_worked_case
def test_worked_values_without_torchs_private_operations_on_lists(case, monkeypatch):
    for name in ("add", "add_", "mul_", "addcmul_", "norm"):
        monkeypatch.delattr(torch, f"_foreach_{name}")
    check_worked(train, case)


@pytest.mark.parametrize("classic", [True, False])
def test_a_layers_logged_rate_is_its_movement_on_multiples_and_epoch_ends_only(classic):
    model, sink, moves = torch.nn.Linear(1, 1).double(), lrlog.MemorySink(update_freq=4), []
    groups = param_groups(
        model.named_parameters(), {"w": {"pattern": "weight", "lr_mult": 2}}, lr=1
    )
    optimizer = LARS(groups, momentum=0, classic_momentum=classic, exclude_from_weight_decay="bias")
    options = {"extras": ["layer_rates"], "schedule": Linear(9, 20), "steps_per_epoch": 6}
    with lrlog.attach(optimizer, sink, start_step=1, **options):
        for _ in range(11):
            before = model.weight.item()
            optimizer.zero_grad()
            model(torch.tensor([3.0]).double()).backward()
            optimizer.step()
            moves.append((before - model.weight.item()) / 3)
    assert {p.tag for p in sink.points if "layer" in p.tag} == {"layer_rates/weight"}
    expected = [(step, pytest.approx(moves[step])) for step in (4, 5, 8, 10)]
    assert pairs(sink.points, "layer_rates/weight") == expected


def test_a_step_reads_no_number_from_the_device():
    weight = torch.ones(3, device="meta")  # holds no data, so any read would raise
    weight.grad = torch.ones_like(weight)
    optimizer = LARS([("weight", weight)], torch.tensor(0.1, device="meta"), weight_decay=0.1)
    optimizer.step()
    assert optimizer.state[weight]["momentum_buffer"].shape == (3,)


@pytest.mark.parametrize("has_private_norm", [True, False])
def test_half_precision_weights_keep_their_type(has_private_norm, monkeypatch):
    if not has_private_norm:
        monkeypatch.delattr(torch, "_foreach_norm")
    weight = torch.full((4,), 300.0, dtype=torch.bfloat16)
    weight.grad = torch.ones_like(weight)
    LARS([weight], lr=0.5, eeta=1.0).step()
    assert (weight.dtype, weight.tolist()) == (torch.bfloat16, [150.0] * 4)


def test_a_sparse_gradient_gets_a_clear_error():
    model = torch.nn.Embedding(3, 2, sparse=True)
    model(torch.tensor([0])).sum().backward()
    with pytest.raises(RuntimeError, match=r"weight is sparse.* with sparse=False"):
        LARS(model.named_parameters()).step()


def test_patterns_are_checked_at_construction(warned):
    model = torch.nn.Linear(1, 1)
    with pytest.raises(ValueError, match="valid regular expressions"):
        LARS(model.named_parameters(), exclude_from_weight_decay=["*bias"])
    with pytest.raises(TypeError, match="named_parameters"):
        LARS(model.parameters(), exclude_from_weight_decay=["bias"])
    LARS(model.named_parameters(), exclude_from_weight_decay=["bias", "norm"])
    assert ["'norm'" in warning for warning in warned()] == [True]
