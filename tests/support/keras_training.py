"""The situations in Keras 3, on the current backend."""

import keras
import numpy as np
from keras import ops

from lrlog.integrations.keras import LearningRateLoggingCallback, LearningRateSchedule
from support.situations import DROPS, EPOCHS, SCHEDULE


@keras.saving.register_keras_serializable(package="tests")
class Ledger(keras.Model):
    def __init__(self, batches, skipped=(), **keywords):
        super().__init__(**keywords)
        self.batches, self.skipped = batches, list(skipped)
        self.entries = self.add_weight(shape=(batches,), initializer="zeros", name="entries")
        self.seen = self.add_weight(
            shape=(), initializer="zeros", trainable=False, aggregation="only_first_replica"
        )
        self.built = True

    def call(self, x):
        sizes = np.ones(self.batches, "float32")
        sizes[list(self.skipped)] = np.inf
        is_current = ops.equal(ops.arange(self.batches, dtype="float32"), self.seen)
        loss = ops.sum(ops.where(is_current, sizes, 0.0) * self.entries)
        self.seen.assign(self.seen + 1)
        return x * 0 + loss

    def get_config(self):
        return {"batches": self.batches, "skipped": list(self.skipped), "name": self.name}

    def moves(self):
        return (-ops.convert_to_numpy(self.entries)).tolist()


@keras.saving.register_keras_serializable(package="tests")
def output_as_loss(target, output):
    return output


def model_for(optimizer, batches, skipped=(), **compile_arguments):
    model = Ledger(batches, skipped)
    model.compile(optimizer, output_as_loss, **compile_arguments)
    return model


def fit(model, batches_per_epoch, callbacks, epochs=1, **arguments):
    data = np.zeros((batches_per_epoch, 1), "float32")
    model.fit(data, data, batch_size=1, epochs=epochs, callbacks=callbacks, verbose=0, **arguments)


def own_rate(situation, library):
    """The optimizer's rate and the callbacks, from the tools of `library`: Keras 3 or 2."""
    schedules = library.optimizers.schedules
    if situation.rate == "smooth":
        scale = situation.accumulation
        return schedules.CosineDecay(
            0.01, 48 * scale, warmup_target=0.1, warmup_steps=8 * scale
        ), []
    if situation.rate == "drops":
        rates = [0.1, 0.05, 0.025, 0.0125]
        return schedules.PiecewiseConstantDecay([step - 1 for step in DROPS], rates), []
    if situation.rate == "plateau":
        return 0.1, [library.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=9)]
    return 0.1, []


def train(situation, logger_arguments, peers=lambda: []):
    rate, callbacks = own_rate(situation, keras)
    if situation.rate == "native":
        rate = LearningRateSchedule(SCHEDULE, situation.accumulation)
    accumulation = situation.accumulation if situation.accumulation > 1 else None
    optimizer = keras.optimizers.SGD(rate, gradient_accumulation_steps=accumulation)
    if situation.skipped:
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model = model_for(
        optimizer,
        situation.batches,
        situation.skipped,
        steps_per_execution=situation.steps_per_execution,
    )

    def run(first, last):
        ours = LearningRateLoggingCallback(**logger_arguments())
        everyone = [*callbacks, ours, *peers()]
        fit(model, situation.batches_per_epoch, everyone, last, initial_epoch=first)

    if situation.resume_after:
        run(0, situation.resume_after)
        model.save("model.keras")
        model = keras.saving.load_model("model.keras")
    run(situation.resume_after or 0, EPOCHS)
    return [[-move for move in model.moves()]]
