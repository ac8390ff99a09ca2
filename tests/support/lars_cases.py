"""What both LARS implementations must do. `train(weights, gradients, **config)` takes Keras's
names for the settings, and returns the weights after each update."""

import json

import numpy as np
import pytest

from support import REFERENCE

WORKED = [
    # An excluded bias gets neither decay nor a trust ratio.
    ({"weight_decay_rate": 0.01, "exclude_from_weight_decay": ["bias"]}, [1.0], [0.5], [0.95]),
    ({}, [0.0, 0.0], [1.0, 1.0], [-0.1, -0.1]),
    ({}, [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]),
    ({}, [3.0, 4.0], [0.0, 0.0], [3.0, 4.0]),
    ({"eeta": 0.2}, [3.0, 4.0], [0.0, 2.0], [3.0, 3.9]),
    # Decayed to a gradient of 2, but not adapted.
    ({"weight_decay_rate": 1.0, "exclude_from_layer_adaptation": ["bias"]}, [1.0], [1.0], [0.8]),
    ({"eeta": 1.0, "momentum": 0.5, "nesterov": True}, [2.0], [1.0], [1.7]),
    (
        {"eeta": 1.0, "momentum": 0.5, "nesterov": True, "classic_momentum": False},
        [2.0],
        [1.0],
        [1.8],
    ),
]
each_worked_case = pytest.mark.parametrize("case", WORKED)


def check_worked(train, case):
    config, weight, gradient, expected = case
    config = {"learning_rate": 0.1, "momentum": 0.0} | config
    (after,) = train({"dense/bias": weight}, [{"dense/bias": gradient}], **config)
    assert after["dense/bias"] == pytest.approx(expected, abs=1e-6)


def check_reference(train):
    reference = json.loads((REFERENCE / "lars.json").read_text())
    for case in reference["cases"]:
        history = train(reference["initial_weights"], reference["gradients"], **case["config"])
        for ours, theirs in zip(history, case["weights_after_each_update"], strict=True):
            for name, weight in theirs.items():
                np.testing.assert_allclose(ours[name], weight, rtol=0, atol=1e-5)
