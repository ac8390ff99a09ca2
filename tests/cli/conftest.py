import logging
import sys

import pytest

from lrlog.cli.main import main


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
