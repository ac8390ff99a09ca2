"""A training script that never mentions lrlog, and has a common mistake.

It steps its scheduler after each micro-batch, and not after each update. To see lrlog find that:

    lrlog run --total-steps 450 examples/unchanged.py
"""

import digits
import torch

EPOCHS = 10
MICRO_BATCH_SIZE = 8
ACCUMULATION = 4  # Micro-batches in each update.

train_images, test_images, train_labels, test_labels = map(torch.tensor, digits.load())
dataset = torch.utils.data.TensorDataset(train_images, train_labels)
micro_batches = torch.utils.data.DataLoader(dataset, batch_size=MICRO_BATCH_SIZE)
total_updates = EPOCHS * len(micro_batches) // ACCUMULATION

torch.manual_seed(0)
model = torch.nn.Linear(64, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
scheduler = torch.optim.lr_scheduler.LinearLR(
    optimizer, start_factor=1, end_factor=0, total_iters=total_updates
)

for _ in range(EPOCHS):
    for number, (images, labels) in enumerate(micro_batches, start=1):
        loss = torch.nn.functional.cross_entropy(model(images), labels) / ACCUMULATION
        loss.backward()
        if number % ACCUMULATION == 0:
            optimizer.step()
            optimizer.zero_grad()
        # This is the mistake. The call belongs inside the `if`.
        scheduler.step()

predictions = model(test_images).argmax(dim=1)
accuracy = (predictions == test_labels).float().mean()
print(f"The test accuracy is {accuracy:.1%}.")
