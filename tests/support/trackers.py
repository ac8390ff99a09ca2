"""Each tracker's own reader."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from packaging.version import Version

from support import run

HAS_WANDB_READER = Version(version("wandb")) >= Version("0.31")


def tensorboard_pairs(folder, tag="learning_rate"):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def mlflow_pairs(client, run_id, key="learning_rate"):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run_id, key))


def wandb_records(wandb_run, kind):
    """Return the records of one kind in an offline run, which may be given as its `.wandb` file."""
    file = str(wandb_run) if isinstance(wandb_run, Path) else wandb_run.settings.sync_file
    if not HAS_WANDB_READER:
        return list(_old_wandb_records(file, kind))
    command = (sys.executable, "-m", "wandb", "leet", "inspect", "--json", file)
    records = map(json.loads, run(*command).stdout.splitlines())
    return [record[kind] for record in records if record["type"] == kind]


def _old_wandb_records(file, kind):
    """Yield the records through the reader that `wandb sync` had before that command existed."""
    from google.protobuf.json_format import MessageToDict
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    store = DataStore()
    store.open_for_scan(file)
    for record in map(Record.FromString, iter(store.scan_data, None)):
        if kind == "history" and record.HasField(kind):
            yield {"item": {item.key: json.loads(item.value_json) for item in record.history.item}}
        elif record.HasField(kind):
            yield MessageToDict(getattr(record, kind), preserving_proto_field_name=True)


def wandb_rows(wandb_run):
    return [history["item"] for history in wandb_records(wandb_run, "history")]


def wandb_file():
    """Return the file of the only offline run that a program has left in the working folder."""
    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    return file
