"""Log the learning rate from a TensorFlow `GradientTape` loop, with a `Recorder`."""

import digits
import keras
import tensorflow as tf

import lrlog

EPOCHS = 3
BATCH_SIZE = 32

train_images, _, train_labels, _ = digits.load()
batches = tf.data.Dataset.from_tensor_slices((train_images, train_labels)).batch(BATCH_SIZE)

model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10)])
schedule = keras.optimizers.schedules.CosineDecay(0.5, decay_steps=EPOCHS * len(batches))
optimizer = keras.optimizers.SGD(schedule)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@tf.function
def update(images, labels):
    """Make one update, and return its number, the rate that it used and the loss."""
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(images))
    gradients = tape.gradient(loss, model.trainable_weights)
    # Read both before the update. Afterwards, they describe the next one.
    step = tf.identity(optimizer.iterations)
    rate = tf.identity(optimizer.learning_rate)
    optimizer.apply(gradients, model.trainable_weights)
    return step, rate, loss


with lrlog.Recorder(lrlog.TensorBoardSink("runs/tape")) as log:
    for epoch in range(EPOCHS):
        for images, labels in batches:
            step, rate, loss = update(images, labels)
            log.record(step, rate)
        log.end_epoch()
        last_rate = log.last["learning_rate"]
        print(f"Epoch {epoch} ended with a loss of {loss:.3f} and a rate of {last_rate:.3g}.")

print("To see the curve, run: lrlog plot runs/tape")
