"""Each private name that the package uses may be gone in a later version of its library."""

import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback
from lrlog.integrations.tensorboard import _compat, writers
from support import pairs, python
from support.trackers import tensorboard_pairs


class Without:
    """Hides one attribute of an object from lrlog, and leaves the object itself working."""

    def __init__(self, wrapped, name):
        self._wrapped, self._name = wrapped, name

    def __getattr__(self, name):
        if name == self._name:
            raise AttributeError(name)
        return getattr(self._wrapped, name)


@pytest.mark.parametrize("name", ["_train_writer", "_writers", "_resource", "_closed"])
def test_a_keras_fit_keeps_its_rate_without_a_private_name_of_the_writer(name, monkeypatch):
    functions = _compat.open_keras_writer, _compat.keras_writer, _compat.tensorflow_file_writer
    for function in functions:
        monkeypatch.setattr(
            _compat, function.__name__, lambda owner, call=function: call(Without(owner, name))
        )
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    board = keras.callbacks.TensorBoard("logs", write_graph=False)
    data = np.zeros((2, 1))
    model.fit(data, data, 1, 2, 0, [board, LearningRateLoggingCallback(update_freq="batch")])
    expected = [(step, 0.5) for step in range(4)]
    assert sorted(tensorboard_pairs("logs/train", "lrlog/learning_rate")) == expected
    assert pairs(lrlog.read("logs")) == expected
    assert len(lrlog.read("logs", "epoch_loss")) == 2


def test_a_remote_folder_is_written_without_the_early_exit_hook(monkeypatch, tmp_path, warned):
    monkeypatch.delattr(threading, "_register_atexit")
    url = f"memory://{tmp_path.name}"
    with lrlog.Recorder(lrlog.TensorBoardSink(url)) as log:
        log.record(0, 0.5)
    assert (pairs(lrlog.read(url)), warned()) == ([(0, 0.5)], [])


def is_open_and_is_finished(name):
    return writers.is_any_open([name]), writers.is_finished(name)


def test_a_file_is_neither_open_nor_finished_without_the_private_name_of_its_thread(monkeypatch):
    earlier_threads = set(threading.enumerate())
    with SummaryWriter("tb") as writer:
        writer.flush()
        (thread,) = set(threading.enumerate()) - earlier_threads
        (file,) = Path("tb").iterdir()
        assert is_open_and_is_finished(file.name) == (True, False)
        with monkeypatch.context() as patch:
            patch.delattr(thread, "_record_writer")
            assert is_open_and_is_finished(file.name) == (False, False)
    assert is_open_and_is_finished(file.name) == (False, True)


def test_an_open_writer_is_noticed_without_tensorflow():
    done = python("""
    import sys
    sys.modules["tensorflow"] = None
    import lrlog
    from torch.utils.tensorboard import SummaryWriter
    with SummaryWriter("tb") as writer:
        writer.flush()
        with lrlog.Recorder(lrlog.TensorBoardSink("tb")) as log:
            log.record(0, 0.5)
    """)
    assert "your open SummaryWriter" in done.stderr
