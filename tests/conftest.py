import gc
import logging
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from lrlog.cli.main import main

# Set before any tracker is imported, and inherited by every process that a test starts.
os.environ.update(
    LRLOG_DEBUG="1",  # so that the error guard hides no bug
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    WANDB_SILENT="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DS_ACCELERATOR="cpu",
    GLOO_SOCKET_IFNAME="lo",
    AWS_EC2_METADATA_DISABLED="true",
    TF_CPP_MIN_LOG_LEVEL="2",
    OMP_NUM_THREADS="1",  # the tests run side by side
)
_tests = Path(__file__).parent
_paths = _tests / "support" / "site", _tests, os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, _paths)))
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """On an old W&B, a test runs until it needs what lrlog says that version lacks."""
    try:
        return (yield)
    except ValueError as error:
        if "needs wandb" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(autouse=True)
def _few_objects():
    """With three frameworks loaded, each full collection would take a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test has a folder of its own, and leaves no run active."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LRLOG_DIR", raising=False)
    for name in ("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.end_run()
    if (wandb := sys.modules.get("wandb")) and hasattr(wandb, "teardown"):
        wandb.finish()  # `teardown` alone would leave a failed test's run as the active one.
        wandb.teardown()


@pytest.fixture
def warned(caplog):
    """A function that returns lrlog's warnings so far, but the notice that it has no tracker."""
    caplog.set_level(logging.WARNING, logger="lrlog")

    def so_far():
        records = (record for record in caplog.records if record.name == "lrlog")
        messages = (record.getMessage().removeprefix("lrlog: ") for record in records)
        return [message for message in messages if not message.startswith("No tracker was found")]

    return so_far


@pytest.fixture(scope="session")
def _mlflow_database(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def mlflow_store(_mlflow_database, monkeypatch):
    """MLflow's client on a SQLite store, which is also the program's current one."""
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", _mlflow_database)
    mlflow.set_tracking_uri(_mlflow_database)
    return mlflow.MlflowClient()


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `lrlog ...` in this process, checks its exit status, and returns what it printed."""
    logger = logging.getLogger("lrlog")
    monkeypatch.setattr(logger, "propagate", True)
    monkeypatch.setenv("MLFLOW_LOGGING_LEVEL", "ERROR")

    def run(*arguments, status=0):
        monkeypatch.setattr(logger, "handlers", [])
        monkeypatch.setattr(sys, "argv", ["lrlog", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code == status, out + err
        if status == 2:
            assert (out, err.count("\n")) == ("", 1)
        return err if status == 2 else out

    return run
