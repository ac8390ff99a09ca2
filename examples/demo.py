"""Train on the digits in PyTorch and in Keras, log to three trackers, and read each one back.

To prove that the points are right, each model has a spare weight whose gradient is always 1. Under
plain SGD, how far that weight moves in an update is the rate that the update used.

The demo writes to the folder demo_output, and replaces what an earlier demo left there.
"""

import math
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OUTPUT = Path("demo_output")
MARKER = OUTPUT / ".lrlog-demo"  # It shows that the demo made the folder, and so may delete it.

# The demo needs no account and no server, and sends nothing off the machine. The libraries read
# some of these variables as they are imported.
os.environ.update(
    WANDB_MODE="offline",
    WANDB_DIR=str(OUTPUT),
    WANDB_SILENT="true",
    WANDB_ERROR_REPORTING="false",
    MLFLOW_TRACKING_URI=f"sqlite:///{OUTPUT}/mlflow.db",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_LOGGING_LEVEL="ERROR",
    TF_CPP_MIN_LOG_LEVEL="3",
    LRLOG_DIR=str(OUTPUT),
)

import digits
import keras
import mlflow
import torch

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback
from lrlog.schedules import Chain, LinearWarmup

EPOCHS = 10
BATCH_SIZE = 32
UPDATES_PER_EPOCH = digits.TRAINING_IMAGES // BATCH_SIZE

# The rate warms up to 0.5 over 60 updates, and later drops to 0.1 and to 0.02.
FIRST_DROP = 200
SECOND_DROP = 350
SCHEDULE = Chain([LinearWarmup(0.5, 60), 0.1, 0.02], boundaries=[FIRST_DROP, SECOND_DROP])

TOLERANCE = 1e-6  # It is relative, and allows for the rounding of float32.
TABLE_ROW = "{:<9}{:<13}{:>6}{:>7}{:>15}{:>13}"

train_images, test_images, train_labels, test_labels = digits.load()


@dataclass
class Training:
    """The outcome of one run.

    Attributes:
        used_rates: How far the spare weight moved in each update.
        accuracy: The share of the test images that the model then got right.
    """

    used_rates: list[float]
    accuracy: float


def train_in_pytorch(sinks, options):
    """Train in a plain loop, with lrlog attached to the optimizer."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    spare_weight = torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.SGD([*model.parameters(), spare_weight])
    dataset = torch.utils.data.TensorDataset(torch.tensor(train_images), torch.tensor(train_labels))
    batches = torch.utils.data.DataLoader(dataset, batch_size=BATCH_SIZE)
    used_rates = []

    with lrlog.attach(
        optimizer,
        sinks,
        steps_per_epoch=UPDATES_PER_EPOCH,
        total_steps=EPOCHS * UPDATES_PER_EPOCH,
        **options,
    ):
        for _ in range(EPOCHS):
            for images, labels in batches:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(images), labels) + spare_weight
                loss.backward()
                optimizer.step()
                used_rates.append(-spare_weight.item())
                torch.nn.init.zeros_(spare_weight)

    predictions = model(torch.tensor(test_images)).argmax(dim=1).numpy()
    return Training(used_rates, accuracy=(predictions == test_labels).mean())


class MeasureSpareWeight(keras.callbacks.Callback):
    """Notes how far the spare weight moved in each update, and puts it back to 0."""

    def __init__(self):
        super().__init__()
        self.used_rates = []

    def on_train_batch_end(self, batch, logs=None):
        """Read the weight through `self.model`, which on JAX brings the weights up to date."""
        spare_weight = next(weight for weight in self.model.weights if weight.name == "spare")
        self.used_rates.append(-float(spare_weight))
        spare_weight.assign(0.0)


def train_in_keras(sinks, options):
    """Train with `fit`, and lrlog's callback."""
    keras.utils.set_random_seed(0)
    hidden_layer = keras.layers.Dense(64, activation="relu")
    # The regularizer adds the weight to the loss, which makes its gradient 1. The product turns
    # the variable into a tensor.
    hidden_layer.add_weight((), "zeros", name="spare", regularizer=lambda weight: weight * 1)
    model = keras.Sequential([keras.Input((64,)), hidden_layer, keras.layers.Dense(10)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    measurement = MeasureSpareWeight()

    model.fit(
        train_images,
        train_labels,
        batch_size=BATCH_SIZE,
        epochs=EPOCHS,
        callbacks=[LearningRateLoggingCallback(sinks, **options), measurement],
        verbose=0,
    )

    predictions = model.predict(test_images, verbose=0).argmax(axis=1)
    return Training(measurement.used_rates, accuracy=(predictions == test_labels).mean())


def log_to_three_trackers(name, train):
    """Train once, and return the outcome with the points that each tracker then holds."""
    tensorboard_sink = lrlog.TensorBoardSink(OUTPUT / "tensorboard" / name, update_freq="batch")
    mlflow_sink = lrlog.MLflowSink(update_freq=50)  # It follows the run that is active.
    wandb_sink = lrlog.WandbSink(project="lrlog-demo", name=name, on_change="shape")
    options = {
        "schedule": SCHEDULE,  # lrlog sets the rate too.
        "corners": True,  # The update before each drop gets a point, so that the drop looks sharp.
        "plan": True,  # The trackers get the whole curve ahead of time.
        "journal": OUTPUT / f"{name}.jsonl",
    }
    with mlflow.start_run(run_name=name) as mlflow_run:
        training = train([tensorboard_sink, mlflow_sink, wandb_sink], options)

    # `lrlog.read` knows the rate as "learning_rate", whichever key the tracker shows.
    points_by_tracker = {
        "TensorBoard": lrlog.read(tensorboard_sink.log_dir, "learning_rate"),
        "MLflow": lrlog.read(f"mlflow:{mlflow_run.info.run_id}", "learning_rate"),
        "W&B": lrlog.read(wandb_sink.run, "learning_rate"),
    }
    return training, points_by_tracker


def count_right(points, used_rates):
    """Count the points that give the rate which their update used."""
    return sum(
        math.isclose(point.value, used_rates[point.step], rel_tol=TOLERANCE) for point in points
    )


def compare_trackers_with_weights():
    """Train in both frameworks, print a table, and return whether every point was right."""
    rows = [
        ("run", "tracker", "points", "right", f"logged at {FIRST_DROP}", f"used at {FIRST_DROP}")
    ]
    is_all_right = True
    for name, train in (("pytorch", train_in_pytorch), ("keras", train_in_keras)):
        training, points_by_tracker = log_to_three_trackers(name, train)
        updates = len(training.used_rates)
        print(
            f"The {name} run made {updates} updates. Its test accuracy is {training.accuracy:.1%}."
        )
        for tracker, points in points_by_tracker.items():
            right_count = count_right(points, training.used_rates)
            if right_count != len(points):
                is_all_right = False
            logged = next(point.value for point in points if point.step == FIRST_DROP)
            used = training.used_rates[FIRST_DROP]
            rows.append((name, tracker, len(points), right_count, f"{logged:.6g}", f"{used:.6g}"))

    print("\nA point is right if a weight moved by just that rate in that update.")
    print(f"The rate drops from 0.5 to 0.1 at update {FIRST_DROP}.\n")
    for row in rows:
        print(TABLE_ROW.format(*row))
    print("\nTensorBoard was asked for every update, and MLflow for every 50th and each change.")
    print("W&B was asked for only the points that give the curve its shape.")
    print("Each also has the plan, which is the whole curve as it was known at the start.")
    return is_all_right


def run_lrlog(*arguments):
    """Run one of lrlog's commands, and keep its output and warnings in order with the demo's."""
    sys.stdout.flush()
    command = [sys.executable, "-m", "lrlog", *arguments]
    subprocess.run(command, check=True, stderr=subprocess.STDOUT)


def print_dashboard_commands():
    """Say how to open each tracker, and under which key it has the rate."""
    programs = os.path.relpath(Path(sys.executable).parent)
    print("\nTo open the dashboards, run:")
    print(f"  {programs}/tensorboard --logdir {OUTPUT}/tensorboard")
    print(f"  {programs}/mlflow server --backend-store-uri {os.environ['MLFLOW_TRACKING_URI']}")
    print(f"  {programs}/wandb leet {OUTPUT}/wandb")
    print("TensorBoard shows the rate as learning_rate. MLflow and W&B show it as")
    print("lrlog/learning_rate, because a script may log its own learning_rate to the same run.")


def make_output_folder():
    """Make an empty folder for the output, and delete only what an earlier demo made."""
    if MARKER.exists():
        shutil.rmtree(OUTPUT)
    elif OUTPUT.exists():
        sys.exit(
            f"{OUTPUT.absolute()} exists, and may hold files that are not the demo's. "
            "Move or delete it, or run the demo in another folder."
        )
    OUTPUT.mkdir()
    MARKER.touch()


def main():
    """Run the demo, and return its exit status."""
    make_output_folder()
    print("Training a small network in PyTorch, and then in Keras.", flush=True)
    is_all_right = compare_trackers_with_weights()

    print("\nexamples/unchanged.py never mentions lrlog, and has a mistake. Under `lrlog run`:")
    run_lrlog("run", "--total-steps", "450", Path(__file__).with_name("unchanged.py"))

    print_dashboard_commands()

    print(f"\nThis is the curve of the pytorch run, from `lrlog plot {OUTPUT}/pytorch.jsonl`:")
    run_lrlog("plot", OUTPUT / "pytorch.jsonl")
    return 0 if is_all_right else 1


if __name__ == "__main__":
    sys.exit(main())
