"""Where the API is, and the token for it."""

import os
import re
import subprocess
from urllib.parse import urlsplit

from pytest_nm_eval.errors import NmEvalError

DEFAULT_API_URL = "https://api.github.com"

_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_GH_SECONDS = 20


def checked_api_url(given: str) -> str:
    """The URL without a last slash. Raises NmEvalError if a token would be unsafe there."""
    try:
        url = urlsplit(given.strip().rstrip("/"))
        is_plain = (
            url.hostname and url.port != 0 and not (url.username or url.password or url.query)
        )
    except ValueError:
        is_plain = False
    # It is not shown, since it may hold a password.
    if not is_plain or url.scheme not in ("http", "https"):
        raise NmEvalError("--api-url: should be like https://HOST/api/v3, without a user or query")
    if url.scheme == "http" and url.hostname not in _THIS_MACHINE:
        raise NmEvalError("--api-url: http would show the token to the network; use https")
    return url.geturl()


def find_token(api_url: str) -> str | None:
    """The token in the variables that `gh` reads, or else that of its login to this host."""
    host = urlsplit(api_url).netloc.lower().removeprefix("api.")
    for name in _VARIABLES if host == "github.com" else (*_ENTERPRISE_VARIABLES, *_VARIABLES):
        if token := os.environ.get(name, "").strip():
            return _checked(token, name)
    try:
        done = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    token = done.stdout.decode(errors="replace").strip()
    return _checked(token, "`gh auth token`") if token else None


def _checked(token: str, source: str) -> str:
    # The HTTP library would refuse it in a message that quotes it.
    if not re.fullmatch(r"[!-~]+", token):
        raise NmEvalError(f"{source} holds a space or another character that no token has")
    return token
