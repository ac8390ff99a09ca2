import pytest

import lrlog
from lrlog.common import credentials


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(credentials, "_remembered", set())


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:hunter/two2@127.0.0.1:1/db",
        "postgresql://me:hunter two2@127.0.0.1:1/db",
        "postgresql://me:hunter?#@two2@127.0.0.1:1/db",
        "mysql://127.0.0.1:1/db?user=me&passwd=hunter%20two2&charset=utf8",
        "mssql+pyodbc:///?odbc_connect=SERVER%3D127.0.0.1%3BPWD%3Dhunter+two2",
        "mssql://127.0.0.1:1;UID=me;PWD=hunter@two2",
        "http://huntertwo2@127.0.0.1:1",
        "http://me:hunter/two2@127.0.0.1:1",
    ],
)
def test_no_part_of_a_credential_is_printed(uri, warned, monkeypatch):
    def fail(self, *arguments):
        raise ConnectionError(f"cannot reach {uri}, nor {uri.split('/')[2]}")

    # The fault is injected, so that no client goes looking for a host that it has misread.
    monkeypatch.setattr(lrlog.MLflowSink, "_joined_run", fail)
    log = lrlog.Recorder(lrlog.MLflowSink("1", tracking_uri=uri))
    log.record(0, 0.5)
    assert not log.close(0.3)
    shown = "\n".join(warned())
    assert "lrlog sync" in shown and "hunter" not in shown and "two2" not in shown


@pytest.mark.parametrize(
    "text", ["sqlite:///a@b/mlflow.db", "http://127.0.0.1:5000/api?view=all", "s3://bucket/run"]
)
def test_a_uri_without_credentials_stays_whole(text):
    credentials.remember(text)
    assert credentials.redact(f"see {text}") == f"see {text}"
