"""A plain torch loop with a scheduler. Its destinations are "sink" and "trackers"."""

import contextlib
import functools

import torch

import lrlog
from workloads import PEAK_RATE
from workloads.torch_model import batch_of, network


@functools.cache
def start_tracker_runs():
    """Start the runs that a script with these trackers has, whether or not it uses lrlog."""
    import mlflow
    import wandb

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.start_run()
    wandb.init(project="benchmark")


def attach(optimizer, destination):
    """Return a logger for the optimizer."""
    sinks = [lrlog.TensorBoardSink("tensorboard")]
    if destination == "trackers":
        sinks += [lrlog.MLflowSink(), lrlog.WandbSink(own_rows=True)]
    return lrlog.attach(optimizer, sinks)


def fit(request, stopwatch):
    """Run one fit."""
    if request.destination == "trackers":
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
