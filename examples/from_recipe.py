"""Train from one SparseML recipe in Keras and in PyTorch.

Then compare: lrlog diff keras.jsonl examples/recipe.yaml
"""

from pathlib import Path

import digits
import keras
import torch

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback

recipe = lrlog.Recipe.load(Path(__file__).with_name("recipe.yaml"))
x, _, y, _ = digits.load()

# Keras knows how long an epoch is.
model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(10, activation="softmax")])
model.compile("sgd", "sparse_categorical_crossentropy")
callback = LearningRateLoggingCallback(schedule=recipe, journal="keras.jsonl")
model.fit(x, y, batch_size=32, epochs=recipe.epochs, callbacks=[callback], verbose=0)
print(f"Keras:   {callback.step} updates, the last at {callback.last['learning_rate']:.4g}")

# A plain loop has to say.
model = torch.nn.Linear(64, 10)
optimizer = torch.optim.SGD(model.parameters())
batches = torch.utils.data.DataLoader(list(zip(x, y, strict=True)), batch_size=32, shuffle=True)
with lrlog.attach(
    optimizer, schedule=recipe, steps_per_epoch=len(batches), journal="pytorch.jsonl"
) as log:
    for _ in range(recipe.epochs):
        for images, labels in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
print(f"PyTorch: {log.step} updates, the last at {log.last['learning_rate']:.4g}")
