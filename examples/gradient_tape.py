"""Log from a TensorFlow `GradientTape` loop. Then look: lrlog plot"""

import digits
import keras
import tensorflow as tf

import lrlog

x, _, y, _ = digits.load()
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10)])
optimizer = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.5, 135))
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@tf.function
def update(images, labels):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(images))
    # Read both before the update: after it, they describe the next one.
    step, rate = tf.identity(optimizer.iterations), tf.identity(optimizer.learning_rate)
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return step, rate, loss


with lrlog.Recorder(lrlog.TensorBoardSink("runs/tape")) as log:
    for epoch in range(3):
        for images, labels in tf.data.Dataset.from_tensor_slices((x, y)).batch(32):
            step, rate, loss = update(images, labels)
            log.record(step, rate)
        log.end_epoch()
        print(f"epoch {epoch}: loss {loss:.3f}, {log.last}")
