"""Signs in to a Databricks workspace, for requests that lrlog sends by itself."""

import concurrent.futures
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from lrlog.common.packages import require
from lrlog.integrations.mlflow import _compat


class _SdkConfig(Protocol):
    """The class `Config` of Databricks's SDK."""

    host: str

    def authenticate(self) -> dict[str, str]:
        """Return the headers for a request, and renew the token if it is about to expire."""


@dataclass(frozen=True)
class _Session:
    """The result of signing in. `sdk_config` is None where MLflow does not use the SDK."""

    credentials: _compat.Credentials
    sdk_config: _SdkConfig | None


class DatabricksLogin:
    """Provides the credentials that MLflow's client would use for a workspace.

    Newer versions of MLflow send requests through Databricks's SDK, which retries for minutes in
    silence and hides the HTTP status. So lrlog asks the SDK only for the host and the headers.
    """

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._attempt: concurrent.futures.Future[_Session] | None = None
        self._sdk_session: _Session | None = None

    def credentials_and_headers(
        self, timeout: float
    ) -> tuple[_compat.Credentials, Mapping[str, str]]:
        """Return what the next request needs, or raise if that takes over `timeout` seconds."""
        session = self._sdk_session or self._wait_for_session(timeout)
        if session.sdk_config is None:
            return session.credentials, {}
        # Only a session of the SDK can be kept, because only the SDK renews its token.
        self._sdk_session = session
        return session.credentials, session.sdk_config.authenticate()

    def _wait_for_session(self, timeout: float) -> _Session:
        """Sign in on another thread, and go on waiting for the same attempt at the next call.

        Setting up the SDK contacts the workspace, and blocks for five minutes in an outage.
        """
        if self._attempt is None:
            self._attempt = self._start_signing_in()
        attempt = self._attempt
        if not concurrent.futures.wait([attempt], timeout).done:
            raise TimeoutError(f"Databricks did not answer a sign-in within {timeout:g} seconds.")
        self._attempt = None
        return attempt.result()

    def _start_signing_in(self) -> concurrent.futures.Future[_Session]:
        attempt: concurrent.futures.Future[_Session] = concurrent.futures.Future()

        def run() -> None:
            try:
                attempt.set_result(_sign_in(self._uri))
            except Exception as error:
                attempt.set_exception(error)

        try:
            # An executor's thread would keep the program from exiting.
            threading.Thread(target=run, name="lrlog-databricks", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no threads once the program is exiting.
            run()
        return attempt


def _sign_in(uri: str) -> _Session:
    credentials = _compat.databricks_credentials(uri)
    sdk_arguments = _compat.databricks_sdk_arguments(credentials)
    if sdk_arguments is None:
        # Databricks's tools accept a bare host name, which MLflow passes on as it is.
        if "://" not in credentials.host:
            credentials.host = f"https://{credentials.host}"
        return _Session(credentials, None)
    sdk_config: _SdkConfig = require("databricks.sdk.core", "mlflow").Config(**sdk_arguments)
    credentials = _compat.without_login(credentials)
    credentials.host = sdk_config.host
    return _Session(credentials, sdk_config)
