"""The parts of MLflow that lrlog needs, and that are not in MLflow's public interface.

Any release may rename them, so each is looked up when it is used and has a fallback.
"""

import copy
import importlib
import inspect
from collections.abc import Mapping
from typing import Any, Protocol, cast

_FLUENT = "mlflow.tracking.fluent"
_HTTP_REQUEST = ("mlflow.utils.rest_utils", "http_request")
_SERVER_CREDENTIALS = ("mlflow.utils.credentials", "get_default_host_creds")
_DATABRICKS_CREDENTIALS = ("mlflow.utils.databricks_utils", "get_databricks_host_creds")
_REQUEST_OPTIONS = {"extra_headers", "max_retries", "raise_on_status", "timeout"}


class Credentials(Protocol):
    """MLflow's `MlflowHostCreds`: a server's address, and how to sign in there."""

    host: str


class Response(Protocol):
    """The answer to a request, as the package `requests` gives it."""

    status_code: int
    text: str


def _find(module: str, name: str) -> Any:
    """Return `name` from one of MLflow's modules, or None if either is gone."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def can_see_chosen_experiment() -> bool:
    """Return whether `chosen_experiment_id` can tell what `mlflow.set_experiment` chose."""
    try:
        return hasattr(importlib.import_module(_FLUENT), "_active_experiment_id")
    except ImportError:
        return False


def chosen_experiment_id() -> str | None:
    """Return the experiment that `mlflow.set_experiment` chose, if that is known.

    MLflow has no function for this, and version 2.12 does not put the id in the environment.
    """
    return cast(str | None, _find(_FLUENT, "_active_experiment_id"))


def default_experiment_id() -> str | None:
    """Return the experiment of the surroundings, such as a Databricks notebook's, if known."""
    get_experiment_id = _find("mlflow.tracking.default_experiment.registry", "get_experiment_id")
    return get_experiment_id() if get_experiment_id else None


def context_tags() -> dict[str, str]:
    """Return the tags for the user, the script and the commit, or none if they cannot be had.

    Only `mlflow.start_run` adds them by itself, and that would change the script's active run.
    """
    resolve_tags = _find("mlflow.tracking.context.registry", "resolve_tags")
    return resolve_tags() if resolve_tags else {}


def import_database_store() -> None:
    """Import MLflow's code for SQL databases now. If it has moved, MLflow imports it later.

    The import takes about a second, during which a training thread would hardly get the GIL.
    """
    _find("mlflow.store.tracking.sqlalchemy_store", "SqlAlchemyStore")


def can_send_requests() -> bool:
    """Return whether the functions below work. If not, lrlog uses MLflow's client instead.

    The client takes its retries and its timeout from the environment alone, which is the user's
    to set. By default it retries a dead server for four minutes, and says nothing meanwhile.
    """
    places = (_HTTP_REQUEST, _SERVER_CREDENTIALS, _DATABRICKS_CREDENTIALS)
    if not all(_find(*place) for place in places):
        return False
    return inspect.signature(_find(*_HTTP_REQUEST)).parameters.keys() >= _REQUEST_OPTIONS


def send_request(
    credentials: Credentials,
    method: str,
    path: str,
    content: Mapping[str, object],
    headers: Mapping[str, str],
    timeout: float,
) -> Response:
    """Make one attempt at a request, with MLflow's headers, certificates and auth plugins."""
    argument = "params" if method == "GET" else "json"
    response = _find(*_HTTP_REQUEST)(
        credentials,
        path,
        method,
        extra_headers=headers,
        max_retries=0,
        raise_on_status=False,
        timeout=timeout,
        **{argument: content},
    )
    return cast(Response, response)


def server_credentials(uri: str) -> Credentials:
    """Return the credentials that MLflow's client would use for a tracking server."""
    return cast(Credentials, _find(*_SERVER_CREDENTIALS)(uri))


def databricks_credentials(uri: str) -> Credentials:
    """Return the credentials that MLflow's client would use for a Databricks workspace."""
    return cast(Credentials, _find(*_DATABRICKS_CREDENTIALS)(uri))


def databricks_sdk_arguments(credentials: Credentials) -> dict[str, str | None] | None:
    """Return the arguments with which MLflow would set up Databricks's SDK.

    Returns:
        None if the credentials do not ask for the SDK, as in MLflow 2.12. `send_request` then
        signs in with them as they are.
    """
    if not getattr(credentials, "use_databricks_sdk", False):
        return None
    if getattr(credentials, "use_secret_scope_token", False):
        return {"host": credentials.host, "token": getattr(credentials, "token", None)}
    profile = getattr(credentials, "databricks_auth_profile", None)
    return {"profile": profile} if profile else {}


def without_login(credentials: Credentials) -> Credentials:
    """Return a copy with which `send_request` neither calls the SDK nor signs in by itself."""
    anonymous = copy.copy(credentials)
    for name in ("use_databricks_sdk", "token", "username", "password", "client_secret"):
        setattr(anonymous, name, None)
    return anonymous
