"""Keeps the credentials in URIs out of everything that lrlog prints."""

import itertools
import re
from urllib.parse import unquote

HIDDEN = "***"

# A URI's parameter is a credential if its name contains one of these.
_SECRET_WORDS = ("pass", "pwd", "token", "secret", "key", "sig", "auth", "credential", "odbc")
# ODBC's parameters follow semicolons. A "#" does not end a value, since a password may contain it.
_PARAMETER = re.compile(r"[?&;](?P<name>[^?&;=]+)=(?P<value>[^?&;]+)")
# Hiding a shorter text wherever it occurs would garble ordinary words.
_MIN_SECRET_LENGTH = 4

_remembered: set[str] = set()


def remember(uri: str) -> None:
    """Hide this URI's credentials from now on, even where an error shows only a part of the URI."""
    _remembered.update(_secrets_in(uri))


def has_secret(uri: str) -> bool:
    """Return whether the URI holds a login, or a parameter such as a token."""
    return bool(_secrets_in(uri))


def redact(text: str) -> str:
    """Hide the remembered credentials in `text`, and those of any URI that it contains."""
    secrets = _remembered.copy()
    for word in text.split():
        if "://" in word:
            secrets |= _secrets_in(word)
    return _hide(text, secrets)


def redact_uris(command: str) -> str:
    """Hide credentials only within the URIs of a shell command.

    A password such as `mlflow` may also be a word of the command, which must keep working.
    """
    return re.sub(r"\S+://\S+", lambda uri: _hide(uri[0], _secrets_in(uri[0])), command)


def _hide(text: str, secrets: set[str]) -> str:
    """Replace each stretch of `text` that belongs to a secret with `HIDDEN`.

    The characters are marked first, because replacing one secret could leave a part of another
    that overlaps it.
    """
    marks = [False] * len(text)
    for secret in secrets:
        for match in re.finditer(re.escape(secret), text):
            marks[match.start() : match.end()] = [True] * len(secret)
    pieces = []
    start = 0
    for is_secret, stretch in itertools.groupby(marks):
        end = start + len(list(stretch))
        pieces.append(HIDDEN if is_secret else text[start:end])
        start = end
    return "".join(pieces)


def _secrets_in(uri: str) -> set[str]:
    """Return the URI's credentials, in each form in which a message may quote them."""
    address = uri.partition("://")[2]
    login = _login_of(address)
    candidates = _login_secrets(login) | _parameter_secrets(address)
    candidates |= {unquote(candidate) for candidate in candidates}
    secrets = {candidate for candidate in candidates if len(candidate) >= _MIN_SECRET_LENGTH}
    if login:
        secrets.add(f"{login}@")  # This hides a short password too, within its URI.
    return secrets


def _login_of(address: str) -> str:
    """Return `user:password`, or a token, from the part of a URI that follows its scheme.

    People leave "/", "?" and "#" unescaped in a password, where a parser takes them for the end
    of the host. So everything before the last "@" counts as the login.
    """
    has_host = not address.startswith("/")
    return address.rpartition("@")[0] if has_host else ""


def _login_secrets(login: str) -> set[str]:
    password = login.partition(":")[2]
    if not password:
        return {login}
    # A client takes the password's first "/", "?" or "#" for the end of the host. Its error then
    # quotes the part before that character, as a port that is not valid.
    supposed_port = re.split("[/?#]", password)[0]
    return {password, supposed_port}


def _parameter_secrets(address: str) -> set[str]:
    """Return the values of the parameters that are credentials, decoded and as written."""
    secrets = set()
    for parameter in _PARAMETER.finditer(address):
        name = unquote(parameter["name"]).lower()
        if any(word in name for word in _SECRET_WORDS):
            # A ";" or "?" may end the value or belong to it, so both readings are hidden.
            longest_value = address[parameter.start("value") :].partition("&")[0]
            secrets.add(unquote(parameter["value"]))
            secrets.add(longest_value.rstrip("'\")"))  # A message may put the URI within quotes.
    return secrets
