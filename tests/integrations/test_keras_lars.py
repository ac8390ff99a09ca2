import keras
import numpy as np
import pytest
from keras import ops

import lrlog
from lrlog.integrations.keras import LARS, LearningRateLoggingCallback, LearningRateSchedule
from lrlog.schedules import Linear
from support import needs_reference, pairs, python, steps
from support.keras_training import output_as_loss
from support.lars_cases import check_reference, check_worked, each_worked_case

pytestmark = pytest.mark.keras


def train(weights, gradients, **config):
    variables = {}
    for path, weight in weights.items():
        layer, name = path.split("/")
        with keras.name_scope(layer):
            variables[path] = keras.Variable(np.float32(weight), name=name)
    optimizer, history = LARS(**config), []
    for gradient in gradients:
        tensors = [ops.convert_to_tensor(np.float32(gradient[path])) for path in variables]
        optimizer.apply(tensors, list(variables.values()))
        history.append({path: variable.numpy().tolist() for path, variable in variables.items()})
    return history


@needs_reference
def test_it_matches_the_model_garden():
    check_reference(train)


@each_worked_case
def test_worked_values(case):
    check_worked(train, case)


def dense_model(optimizer, **compile_arguments):
    layer = keras.layers.Dense(1, kernel_initializer="ones", name="dense")
    model = keras.Sequential([keras.Input((1,)), layer], name="net")
    model.compile(optimizer, output_as_loss, **compile_arguments)
    return model


def fit(model, batches, callbacks=(), epochs=1):
    data = np.full((batches, 1), 3, "float32")
    model.fit(data, data, batch_size=1, epochs=epochs, callbacks=list(callbacks), verbose=0)


@pytest.mark.parametrize("accumulation", [None, 2])
def test_a_layers_logged_rate_is_its_movement_on_multiples_and_epoch_ends_only(accumulation):
    settings = {"momentum": 0, "eeta": 0.1, "gradient_accumulation_steps": accumulation}
    model = dense_model(
        LARS(1.0, exclude_from_weight_decay=["bias"], **settings),
        jit_compile=keras.backend.backend() != "torch",
    )
    path, sink = [1.0], lrlog.MemorySink(update_freq=4)

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            path.append(self.model.get_weights()[0].item())

    ours = LearningRateLoggingCallback(sink, extras=["layer_rates"], schedule=Linear(1, 20))
    fit(model, 6 * (accumulation or 1), [ours, Watch()], epochs=2)
    moves = -np.diff(path[:: accumulation or 1]) / 3
    assert {p.tag for p in sink.points} == {"learning_rate", "layer_rates/net/dense/kernel"}
    expected = [(step, pytest.approx(moves[step], rel=1e-4)) for step in (0, 4, 5, 8, 11)]
    assert pairs(sink.points, "layer_rates/net/dense/kernel") == expected


def test_layer_rates_inside_an_execution_are_not_guessed(warned):
    sink = lrlog.MemorySink(update_freq=3)
    ours = LearningRateLoggingCallback(sink, extras=["layer_rates"])
    fit(dense_model(LARS(), steps_per_execution=2), 6, [ours])
    assert steps(sink.points, "layer_rates/net/dense/kernel") == [3, 5]
    assert len(warned()) == 1


def test_a_saved_model_goes_on_as_if_unbroken_in_another_process():
    model = dense_model(
        LARS(
            LearningRateSchedule(Linear(1, 9)),
            weight_decay_rate=0.1,
            exclude_from_weight_decay=["bias"],
            exclude_from_layer_adaptation=["kernel"],
        )
    )
    model.compile(model.optimizer, "mae")
    fit(model, 3)
    model.save("model.keras")
    fit(model, 3)
    done = python("""
    import keras, numpy, lrlog.integrations.keras
    model, data = keras.saving.load_model("model.keras"), numpy.full((3, 1), 3, "float32")
    model.fit(data, data, batch_size=1, verbose=0)
    print(*(weight.item() for weight in model.get_weights()))
    """)
    assert list(map(float, done.stdout.split())) == [w.item() for w in model.get_weights()]


def test_an_embeddings_sparse_gradient_gives_the_dense_result():
    embedding = keras.layers.Embedding(4, 1, embeddings_initializer="ones")
    model = keras.Sequential([keras.Input((), dtype="int32"), embedding])
    model.compile(LARS(0.5, eeta=0.5), output_as_loss)
    model.fit(np.array([1, 1]), np.zeros((2, 1)), batch_size=2, verbose=0)
    assert embedding.get_weights()[0].ravel().tolist() == pytest.approx([1, 0.5, 1, 1])


def test_patterns_are_checked(warned):
    with pytest.raises(ValueError, match="valid regular expressions"):
        LARS(exclude_from_layer_adaptation=["(bias"])
    fit(dense_model(LARS(exclude_from_weight_decay=["bias", "norm"])), 1)
    assert ["'norm'" in warning for warning in warned()] == [True]
