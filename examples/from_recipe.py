"""Train from one SparseML recipe in Keras and in PyTorch, and get the same curve in both."""

from pathlib import Path

import digits
import keras
import torch

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback

BATCH_SIZE = 32


def train_in_keras(recipe, images, labels):
    """Train, and return the callback, which is the logger. Keras knows how long an epoch is."""
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    callback = LearningRateLoggingCallback(schedule=recipe, journal="keras.jsonl")
    model.fit(
        images, labels, batch_size=BATCH_SIZE, epochs=recipe.epochs, callbacks=[callback], verbose=0
    )
    return callback


def train_in_pytorch(recipe, images, labels):
    """Train with the recipe, and return the logger. A plain loop must say how long an epoch is."""
    model = torch.nn.Linear(64, 10)
    optimizer = torch.optim.SGD(model.parameters())
    dataset = torch.utils.data.TensorDataset(torch.tensor(images), torch.tensor(labels))
    batches = torch.utils.data.DataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True)
    with lrlog.attach(
        optimizer, schedule=recipe, steps_per_epoch=len(batches), journal="pytorch.jsonl"
    ) as log:
        for _ in range(recipe.epochs):
            for batch_images, batch_labels in batches:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(batch_images), batch_labels)
                loss.backward()
                optimizer.step()
    return log


def main():
    """Train in both frameworks, and say how each run ended."""
    recipe = lrlog.Recipe.load(Path(__file__).with_name("recipe.yaml"))
    images, _, labels, _ = digits.load()
    for framework, train in (("Keras", train_in_keras), ("PyTorch", train_in_pytorch)):
        log = train(recipe, images, labels)
        last_rate = log.last["learning_rate"]
        print(f"{framework} made {log.step} updates, the last at a rate of {last_rate:.4g}.")
    print("To compare the two curves, run: lrlog diff keras.jsonl pytorch.jsonl")


if __name__ == "__main__":
    main()
