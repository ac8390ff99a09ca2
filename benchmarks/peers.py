"""Compares what lrlog and other tools log, in the situations that the tests use.

A cell such as "8/10 (5)" says that 8 of 10 logged points are right, and that a reader who holds
each value until the next point gets the rate of 5 updates wrong. The truth is how far the weights
moved. A peer's step is read as generously as its own convention allows.

Each peer's function trains with both the peer and lrlog. It returns the weights of each param
group, and the peer's (update, rate) pairs for each group that the peer logged.
"""

import math
import os
import sys
from pathlib import Path

from harness import call_in_new_process, print_table

import lrlog

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.situations import TABLE, applied

SITUATION_NAMES = [
    "warmup + cosine",
    "drops, every 10",
    "plateau",
    "accumulation of 4",
    "resume",
    "two groups",
    "steps_per_execution",
    "4 skipped updates",
]
TOLERANCE = 1e-5  # It is relative, and allows for weights and trackers that hold float32.


def count_right(points, rates):
    """Count the points that give the rate which their update used."""
    return sum(
        math.isclose(value, rates[step], rel_tol=TOLERANCE)
        for step, value in points
        if step is not None and step < len(rates)
    )


def count_untold(points, rates):
    """Count the updates that a reader gets wrong, who holds each value until the next point."""
    values_by_step = dict(points)
    held_value = math.nan
    untold = 0
    for step, rate in enumerate(rates):
        held_value = values_by_step.get(step, held_value)
        if not math.isclose(held_value, rate, rel_tol=TOLERANCE):
            untold += 1
    return untold


def score(situation, groups, series):
    """Return the cell for one log, which has a series of points for each group that it covers."""
    right = 0
    logged = 0
    untold = 0
    for index, weights in enumerate(groups):
        rates = [rate for rate, _ in applied(situation, weights)]
        points = series[index] if index < len(series) else []
        right += count_right(points, rates)
        logged += len(points)
        untold += count_untold(points, rates)
    return f"{right}/{logged} ({untold})"


def update_of(situation, attempt):
    """Return the update that an attempt made, or None if it was skipped.

    Peers count skipped updates too. They are not faulted for that, only for logging them.
    """
    if attempt in situation.skipped:
        return None
    return attempt - sum(skipped < attempt for skipped in situation.skipped)


def logging_interval(situation):
    """Return the updates between two points that the situation asks for."""
    return situation.options.get("update_freq", 1)


def read_scalars(folder, tag):
    """Return a tag's (step, value) pairs as they were written, from each subfolder in turn."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    points = []
    for file in sorted(Path(folder).rglob("*tfevents*")):
        keep_all = {"scalars": 0, "tensors": 0}
        events = EventAccumulator(str(file), keep_all, purge_orphaned_data=False).Reload()
        if tag in events.Tags()["scalars"]:
            points += [(event.step, event.value) for event in events.Scalars(tag)]
        if tag in events.Tags()["tensors"]:
            for event in events.Tensors(tag):
                points.append((event.step, make_ndarray(event.tensor_proto).item()))
    return points


def lightning_monitor(situation, make_lrlog_arguments):
    """Train with Lightning's `LearningRateMonitor`."""
    from lightning.pytorch import callbacks, loggers

    from support.lightning_training import train

    def trainer_arguments():
        return {
            "logger": loggers.TensorBoardLogger("peer"),
            "callbacks": [callbacks.LearningRateMonitor("step")],
            "log_every_n_steps": logging_interval(situation),
        }

    groups = train(situation, make_lrlog_arguments, trainer_arguments)
    tags = ["lr-SGD"] if situation.groups == 1 else ["lr-SGD/pg1", "lr-SGD/pg2"]
    series = []
    for tag in tags:
        points = read_scalars("peer", tag)
        series.append([(update_of(situation, step), rate) for step, rate in points])
    return groups, series


def trainer_log(situation, make_lrlog_arguments):
    """Train with the Hugging Face Trainer's own log."""
    from transformers import TrainerCallback

    from support.trainer_training import train

    points = []

    class CollectRates(TrainerCallback):
        """Keeps the rate from each row of the log."""

        def on_log(self, args, state, control, logs, **objects):
            if "learning_rate" in logs:
                attempt = state.global_step - 1  # The Trainer counts from 1.
                points.append((update_of(situation, attempt), logs["learning_rate"]))

    interval = logging_interval(situation)
    groups = train(situation, make_lrlog_arguments, [CollectRates()], logging_steps=interval)
    return groups, [points]


def keras_tensorboard(situation, make_lrlog_arguments):
    """Train with Keras's `TensorBoard` callback. Its point for an epoch is the last update's."""
    import keras

    from support.keras_training import train

    groups = train(situation, make_lrlog_arguments, lambda: [keras.callbacks.TensorBoard("peer")])
    epoch_length = situation.batches_per_epoch // situation.accumulation
    points = []
    for epoch, rate in read_scalars("peer", "epoch_learning_rate"):
        last_attempt = (epoch + 1) * epoch_length - 1
        points.append((update_of(situation, last_attempt), rate))
    return groups, [points]


def wandb_logger(situation, make_lrlog_arguments):
    """Train with W&B's `WandbMetricsLogger` for Keras."""
    import wandb
    from wandb.integration.keras import WandbMetricsLogger

    from support.keras_training import train
    from support.trackers import wandb_rows

    run = wandb.init(project="peers")
    resumed_at = (situation.resume_after or 0) * situation.batches_per_epoch
    first_batches = iter([0, resumed_at])  # One for each fit.

    def make_callbacks():
        interval = logging_interval(situation)
        return [WandbMetricsLogger(log_freq=interval, initial_global_step=next(first_batches))]

    groups = train(situation, make_lrlog_arguments, make_callbacks)
    run.finish()
    points = []
    for row in wandb_rows(run):
        if "batch/learning_rate" in row:
            attempt = row["batch/batch_step"] // situation.accumulation
            points.append((update_of(situation, attempt), row["batch/learning_rate"]))
    return groups, [points]


PEERS = {
    "Lightning's monitor": lightning_monitor,
    "The Trainer's log": trainer_log,
    "Keras's TensorBoard": keras_tensorboard,
    "W&B's Keras logger": wandb_logger,
}


def can_run(peer, situation):
    """Return whether the peer's framework has this situation at all."""
    if peer in (keras_tensorboard, wandb_logger):
        return situation.groups == 1
    return situation.steps_per_execution == 1


def score_peer(label):
    """Return the peer's cell and lrlog's, from the very same run, for each situation it has."""
    peer = PEERS[label]
    root = Path.cwd()
    cells = {}
    for situation in TABLE:
        if situation.name not in SITUATION_NAMES or not can_run(peer, situation):
            continue
        sink = lrlog.MemorySink()
        lrlog_arguments = {"sinks": sink, **situation.options}
        (root / situation.name).mkdir()
        os.chdir(root / situation.name)
        groups, peer_series = peer(situation, make_lrlog_arguments=lrlog_arguments.copy)
        lrlog_series = {}
        for point in sink.points:
            lrlog_series.setdefault(point.tag, []).append((point.step, point.value))
        cells[situation.name] = {
            "peer": score(situation, groups, peer_series),
            "lrlog": score(situation, groups, list(lrlog_series.values())),
        }
    return cells


def main():
    """Print the table."""
    columns = [
        call_in_new_process(score_peer, label, KERAS_BACKEND="tensorflow") for label in PEERS
    ]
    rows = []
    for name in SITUATION_NAMES:
        lrlog_cells = {column[name]["lrlog"] for column in columns if name in column}
        peer_cells = [column[name]["peer"] if name in column else "n/a" for column in columns]
        rows.append([name, " or ".join(sorted(lrlog_cells)), *peer_cells])
    print_table(["Situation", "lrlog", *PEERS], rows)


if __name__ == "__main__":
    main()
