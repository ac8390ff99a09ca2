"""The sinks of a logger that was given none: the trackers that the program already uses."""

import sys

import lrlog  # for its lazy names, which load a tracker's sink only when it is asked for
from lrlog.messages import log
from lrlog.sinks.base import Sink, TrainerRuns


def follow(trainer: TrainerRuns) -> list[Sink]:
    sinks: list[Sink] = []
    for folder in trainer.tensorboard_dirs:
        try:
            # A folder of our own, because Python readers freeze on two live writers in one.
            sinks.append(lrlog.TensorBoardSink(f"{folder}/lrlog"))
        except (ImportError, ValueError) as error:
            log.warning("not following the trainer's TensorBoard folder: %s", error)

    for run_id, tracking_uri in trainer.mlflow_runs:
        sinks.append(lrlog.MLflowSink(run_id, tracking_uri=tracking_uri))
    # A program that has not imported a tracker has no run in it.
    active_run = getattr(sys.modules.get("mlflow"), "active_run", None)
    if active_run and not trainer.mlflow_runs and (run := active_run()):
        sinks.append(lrlog.MLflowSink(run.info.run_id))

    if run := trainer.wandb_run or getattr(sys.modules.get("wandb"), "run", None):
        sinks.append(lrlog.WandbSink(run))
    return sinks
