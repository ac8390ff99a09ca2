"""The kinds of place that a tracking URI can name, and what each allows a run."""

import enum
import math
import re
from dataclasses import dataclass

_SCHEME = re.compile(r"([a-zA-Z][\w.+-]+):")  # A single letter is a drive on Windows.
_AZURE_ML_HOST = re.compile(r"https://[^/]+\.api\.azureml\.ms[:/]")


class Backend(enum.Enum):
    """How MLflow reaches the runs."""

    FILES = enum.auto()
    DATABASE = enum.auto()
    SERVER = enum.auto()
    DATABRICKS = enum.auto()
    PLUGIN = enum.auto()


@dataclass(frozen=True)
class Limits:
    """What a service allows one run.

    Attributes:
        service: The service's name, for messages.
        tag_length: The characters in a run tag's value. MLflow 2 allows 5,000.
        tags: The number of run tags.
        metric_keys: The number of distinct metric keys.
        metric_steps: The number of values, over all the keys.
    """

    service: str = "MLflow"
    tag_length: int = 5000
    tags: float = math.inf
    metric_keys: float = math.inf
    metric_steps: float = math.inf


# The figures are from each service's page on its limits.
AZURE_ML = Limits("Azure ML", tag_length=1000, tags=50, metric_keys=50)
DATABRICKS = Limits("Databricks", metric_steps=1_000_000)

_BACKENDS = {
    "": Backend.FILES,
    "file": Backend.FILES,
    "mssql": Backend.DATABASE,
    "mysql": Backend.DATABASE,
    "postgresql": Backend.DATABASE,
    "sqlite": Backend.DATABASE,
    "http": Backend.SERVER,
    "https": Backend.SERVER,
    "databricks": Backend.DATABRICKS,
}


def backend_of(uri: str) -> Backend:
    """Return how MLflow reaches the runs at a tracking URI."""
    return _BACKENDS.get(_scheme_of(uri), Backend.PLUGIN)


def limits_of(uri: str) -> Limits:
    """Return the limits of the service at a tracking URI."""
    if _scheme_of(uri) == "azureml" or _AZURE_ML_HOST.match(uri):
        return AZURE_ML
    if backend_of(uri) is Backend.DATABRICKS:
        return DATABRICKS
    return Limits()


def room_for_lrlog(limit: float, used_by_others: int, is_shared: bool) -> float:
    """Return how much of a limit lrlog may use in a run.

    In a run that the script logs to as well, lrlog takes at most half. If it took all, the
    script's next call to MLflow would fail.
    """
    share = limit / 2 if is_shared else limit
    return min(share, limit - used_by_others)


def _scheme_of(uri: str) -> str:
    """Return the URI's scheme without a database's driver, or nothing for a path."""
    if uri == "databricks":
        return uri
    match = _SCHEME.match(uri)
    return match[1].lower().partition("+")[0] if match else ""
