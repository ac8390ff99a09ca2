"""Give optax one of lrlog's schedules, train inside `jax.jit`, and log the rate of each update."""

import digits
import jax
import optax

import lrlog
from lrlog.integrations.optax import StateRecorder
from lrlog.schedules import OneCycle

EPOCHS = 3
UPDATES_PER_EPOCH = 45

train_images, _, train_labels, _ = digits.load()
image_batches = train_images.reshape(UPDATES_PER_EPOCH, -1, 64)
label_batches = train_labels.reshape(UPDATES_PER_EPOCH, -1)

# `inject_hyperparams` keeps the rate in the optimizer's state, where lrlog reads it. Without that
# wrapper, give the schedule to `StateRecorder` as `rate=`.
schedule = OneCycle(1.0, total_steps=EPOCHS * UPDATES_PER_EPOCH)
optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=schedule)
weights = jax.numpy.zeros((64, 10))
state = optimizer.init(weights)


def loss_of(weights, images, labels):
    """Return the mean loss of a linear classifier."""
    return optax.softmax_cross_entropy_with_integer_labels(images @ weights, labels).mean()


@jax.jit
def update(weights, state, images, labels):
    """Make one update, and return the new weights, the optimizer's new state and the loss."""
    loss, gradient = jax.value_and_grad(loss_of)(weights, images, labels)
    change, state = optimizer.update(gradient, state)
    return optax.apply_updates(weights, change), state, loss


with StateRecorder(lrlog.TensorBoardSink("runs/optax"), steps_per_epoch=UPDATES_PER_EPOCH) as log:
    for _ in range(EPOCHS):
        for images, labels in zip(image_batches, label_batches, strict=True):
            weights, state, loss = update(weights, state, images, labels)
            log.observe(state)

last_rate = log.last["learning_rate"]
print(f"After {log.step} updates, the loss is {loss:.3f}. The last rate was {last_rate:.3g}.")
print("To see the curve, run: lrlog plot runs/optax")
