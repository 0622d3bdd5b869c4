"""What the clients of all code hosts share: the care for the token, errors and rate limits."""

import re
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import requests

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.scrub import MASK

TIMEOUT = 60
# Rate limits last an hour at most. Where a host names no time, a minute is waited.
_LONGEST_WAIT, DEFAULT_WAIT = 3_900, 60
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class NotFoundError(NmEvalError):
    """The host has no such thing, or hides it from this token."""


class ForbiddenError(NmEvalError):
    """The token may not read this."""


def checked_api_url(given: str, example: str = "https://HOST/api/v3") -> str:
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
        raise NmEvalError(f"--api-url: should be like {example}, without a user or query")
    if url.scheme == "http" and url.hostname not in _LOOPBACK:
        raise NmEvalError("--api-url: http would show the token to the network; use https")
    return url.geturl()


def checked_token(token: str, source: str) -> str:
    # The HTTP library would refuse it in a message that quotes it.
    if not re.fullmatch(r"[!-~]+", token):
        raise NmEvalError(f"{source} holds a space or another character that no token has")
    return token


def masked(text: str, token: str | None) -> str:
    """Whatever the server says may be printed or stored, so it must not hold the token."""
    return text.replace(token, MASK) if token and len(token) >= 8 else text


def other_host(url: str) -> NmEvalError:
    problem = "sent us to another address, where the token may not go"
    return NmEvalError(f"{url} {problem}; check --api-url")


def no_answer(url: str, error: requests.RequestException) -> NmEvalError:
    if isinstance(error, requests.exceptions.SSLError):
        way_out = "name your organisation's authority in REQUESTS_CA_BUNDLE"
        return NmEvalError(f"{url}: its certificate is not trusted; {way_out}")
    return NmEvalError(f"{url}: no answer ({type(error).__name__}); check --api-url")


def wait_for_rate_limit(host: str, seconds: float, tell: Callable[[str], None]) -> None:
    if seconds > _LONGEST_WAIT:
        hours = f"{seconds / 3600:.1f} hours"
        raise NmEvalError(f"{host}'s rate limit lasts another {hours}; try again then")
    left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
    tell(f"Waiting {left} for {host}'s rate limit.")
    time.sleep(seconds)
