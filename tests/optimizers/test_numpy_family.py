import pickle

import numpy as np
import pytest
import torch

import lrlog
from lrlog.optimizers import (
    SGD,
    AdaGrad,
    Adam,
    L2Constraint,
    L2Regularizer,
    Nesterov,
    ParamSpec,
    RMSProp,
)
from lrlog.schedules import Linear
from support import pairs, steps


def move(optimizer, step=0, grad=1.0, value=0.0, name="w", epoch=0):
    weight = np.array([value])
    optimizer.apply(epoch, np.array([grad]), weight, name, step)
    return value - weight.item()


@pytest.mark.parametrize(
    ("ours", "kind", "settings"),
    [
        (SGD(0.1, weight_decay=0.1), torch.optim.SGD, {"weight_decay": 0.1}),
        (SGD(0.1, momentum=0.8), torch.optim.SGD, {"momentum": 0.8}),
        (Nesterov(0.1), torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (RMSProp(0.1, epsilon=0), torch.optim.RMSprop, {"alpha": 0.9, "eps": 0}),
        (AdaGrad(0.1, epsilon=0), torch.optim.Adagrad, {"eps": 0}),
        (Adam(0.1, epsilon=0), torch.optim.Adam, {"eps": 0}),
    ],
)
def test_they_match_torch_where_the_mathematics_is_the_same(ours, kind, settings):
    random = np.random.default_rng(0)
    weights = random.normal(size=(2, 3))
    tensors = [torch.tensor(weight) for weight in weights]
    theirs = kind(tensors, lr=0.1, **settings)
    for step in range(10):
        for name, weight, tensor in zip("ab", weights, tensors, strict=True):
            tensor.grad = torch.tensor(grad := random.normal(size=3))
            ours.apply(0, grad, weight, name, step)
            assert grad.tolist() == tensor.grad.tolist()  # the caller's gradient is left alone
        theirs.step()
    assert weights == pytest.approx(torch.stack(tensors).numpy(), rel=1e-12)


@pytest.mark.parametrize(("kind", "expected"), [(SGD, [1, 0.6]), (Nesterov, [1.5, 0.4])])
def test_under_momentum_an_old_rate_lives_on_in_the_buffer(kind, expected):
    optimizer = kind(1.0, momentum=0.5)
    first, optimizer.lr = move(optimizer, 0), 0.1
    assert [first, move(optimizer, 1)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (AdaGrad(1, epsilon=3), 1 / 2),
        (RMSProp(1, rho=0.5, epsilon=8.5), 1 / 3),
        (Adam(1, 0.5, 0.75, epsilon=1.5), 1 / 4),  # 0.5 / 0.5 × 0.5 / (0.5 + 1.5)
    ],
)
def test_where_epsilon_stands(optimizer, expected):
    assert move(optimizer) == pytest.approx(expected)


def test_the_constraint_comes_first_and_only_ever_shortens():
    optimizer = SGD(1, constraint=L2Constraint(2), regularizer=L2Regularizer(0.5))
    assert [move(optimizer, grad=grad, value=4.0) for grad in (10, 1)] == [4, 3]


def test_a_parameters_own_rules_beat_the_optimizers():
    optimizer = SGD(1, weight_decay=0.5, constraint=L2Constraint(1))
    optimizer.register("mult", ParamSpec(lr_mult=2, decay_mult=0.5))
    optimizer.register("own", ParamSpec(regularizer=L2Regularizer(0), constraint=L2Constraint(3)))
    assert [move(optimizer, grad=9, value=4.0, name=n) for n in ("w", "mult", "own")] == [3, 4, 3]


def test_an_empty_gradient_changes_nothing():
    optimizer, weight = Adam(0.1), np.ones(2)
    with lrlog.attach(optimizer) as log:
        assert optimizer.apply(0, np.array([]), weight, "w", 0).tolist() == [1, 1]
    assert log.step == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SGD(0.1, weight_decay=0.1, regularizer=L2Regularizer(1)), "not both"),
        (lambda: move(SGD()), "Give it lr="),
        (lambda: Adam(0.1, beta_1=1), "below 1"),
        (lambda: SGD(0.1).apply(0, [1.0], np.zeros(2), "w", 0), r"shape \(2,\)"),
        (lambda: SGD(0.1).apply(0, [1.0], [0.0], "w", 0), "in place"),
    ],
)
def test_bad_input_says_why(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_attach_drives_and_logs_each_rate_that_moved_a_parameter_across_a_pickle():
    optimizer, sink, moves = SGD(9), lrlog.MemorySink(), {"w": [], "b": []}
    optimizer.register("b", ParamSpec(lr_mult=2))
    for epoch in range(2):
        with lrlog.attach(optimizer, sink, schedule=Linear(1, 8)):
            for step in range(3):
                for name in moves:
                    moves[name].append(move(optimizer, step, name=name, epoch=epoch))
            optimizer = pickle.loads(pickle.dumps(optimizer))
    assert moves["w"] == [1 - step / 8 for step in range(6)]
    assert pairs(sink.points) == list(enumerate(moves["w"]))
    assert pairs(sink.points, "learning_rate/b") == list(enumerate(moves["b"]))


def test_a_given_rate_is_logged_and_a_new_epoch_ends_the_last():
    optimizer, sink = SGD(momentum=0.5), lrlog.MemorySink()
    with lrlog.attach(optimizer, sink, extras=["momentum"]):
        for step in range(6):
            optimizer.apply_with_lr(step // 3, 0.25, [1.0], np.zeros(1), "w", step)
    assert pairs(sink.points) == [(0, 0.25), (2, 0.25), (5, 0.25)]
    assert steps(sink.points, "momentum") == [0, 2, 5]
