"""Both of TensorBoard's readers, without the cost of starting its web server."""

import subprocess
import tempfile
from pathlib import Path

import grpc
import tensorboard_data_server
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.data import grpc_provider
from tensorboard.util.tensor_util import make_ndarray

from support import wait_until


def in_python_reader(folder):
    """Return the pairs of step and value of each scalar series, by key."""
    run = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        key: [(event.step, make_ndarray(event.tensor_proto).item()) for event in run.Tensors(key)]
        for key in run.PluginTagToContent("scalars")
    }


def in_default_server(folder):
    """Return the same from the data server that `tensorboard` starts by default, on loopback."""
    with tempfile.TemporaryDirectory() as scratch:
        port_file = Path(scratch, "port")
        command = [
            tensorboard_data_server.server_binary(),
            f"--logdir={folder}",
            f"--port-file={port_file}",
            *("--host=127.0.0.1", "--port=0", "--reload=once", "--verbose"),
            "--samples-per-plugin=scalars=1000000",
        ]
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as server:
            try:
                assert any(b"Finished load cycle" in line for line in server.stderr)
                wait_until(lambda: port_file.exists() and port_file.read_text().endswith("\n"))
                return _scalars_at(f"127.0.0.1:{int(port_file.read_text())}")
            finally:
                server.kill()


def in_both_readers(folder):
    """Return the series on which the two readers agree, and fail if they differ."""
    series = in_default_server(folder)
    assert series == in_python_reader(folder)
    return series


def _scalars_at(address):
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))
        runs = provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=10**6
        )
    return {key: [(datum.step, datum.value) for datum in data] for key, data in runs["."].items()}
