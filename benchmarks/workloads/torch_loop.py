"""A plain torch loop with a scheduler.

Its destinations are "sink", "trackers", and "clients". The last sends the same points straight to
MLflow and W&B, without lrlog. It shows how much of the cost of "trackers" is that of their clients.
"""

import contextlib
import functools
import itertools
import time

import torch

import lrlog
from workloads import PEAK_RATE
from workloads.torch_model import batch_of, network

POINTS_PER_CALL = 200  # As in lrlog's own calls to MLflow. Larger ones are no cheaper.


@functools.cache
def start_tracker_runs():
    """Start the runs that a script with these trackers has, whether or not it uses lrlog."""
    import mlflow
    import wandb

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.start_run()
    wandb.init(project="benchmark")


@contextlib.contextmanager
def calling_clients(optimizer):
    """Send each update's rate to MLflow and W&B, in batches, as lrlog does."""
    import mlflow
    import wandb

    client = mlflow.MlflowClient()
    run_id = mlflow.active_run().info.run_id
    steps = itertools.count()
    unsent = []

    def send():
        client.log_batch(run_id, unsent, synchronous=True)
        for metric in unsent:
            wandb.log({metric.key: metric.value, "update": metric.step})
        unsent.clear()

    def note_rate(*hook_arguments):
        rate = optimizer.param_groups[0]["lr"]
        milliseconds = time.time_ns() // 10**6
        unsent.append(mlflow.entities.Metric("learning_rate", rate, milliseconds, next(steps)))
        if len(unsent) == POINTS_PER_CALL:
            send()

    with optimizer.register_step_post_hook(note_rate):
        yield
    send()


def attach(optimizer, destination):
    """Return a logger for the optimizer."""
    if destination == "clients":
        return calling_clients(optimizer)
    sinks = [lrlog.TensorBoardSink("tensorboard")]
    if destination == "trackers":
        sinks += [lrlog.MLflowSink(), lrlog.WandbSink(own_rows=True)]
    return lrlog.attach(optimizer, sinks)


def fit(request, stopwatch):
    """Run one fit."""
    if request.destination in ("trackers", "clients"):
        start_tracker_runs()
    model = network()
    batch = batch_of(request.batch_size)
    optimizer = torch.optim.SGD(model.parameters(), lr=PEAK_RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, request.schedule_length)

    with stopwatch.timing(request), contextlib.ExitStack() as stack:
        if request.is_logged:
            stack.enter_context(attach(optimizer, request.destination))
        for _ in range(request.updates):
            stopwatch.begin_update()
            optimizer.zero_grad()
            model(batch)["loss"].backward()
            optimizer.step()
            scheduler.step()
