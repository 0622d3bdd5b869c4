"""What the clients of all code hosts share: the care for the token, errors and rate limits."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.scrub import MASK
from pytest_nm_eval.sources.forges import Discussion, Pull, SkippedError
from pytest_nm_eval.text import one_line

TIMEOUT = 60
# Rate limits last an hour at most. Where a host names no time, a minute is waited.
_LONGEST_WAIT, DEFAULT_WAIT = 3_900, 60
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_Record = TypeVar("_Record", bound=Record)


class NotFoundError(NmEvalError):
    """The host has no such thing, or hides it from this token."""


class ForbiddenError(NmEvalError):
    """The token may not read this."""


class Forge(ABC):
    """One repository on a code host. `name` is like OWNER/NAME, and `url` is that of the API."""

    # Such as "GitHub", "pull request", and the "#" before a pull request's number.
    host: str
    noun: str
    number_sign: str
    # By HTTP status, the error to raise and the way out that it names.
    _errors: Mapping[int, tuple[type[NmEvalError], str]]

    def __init__(self, name: str, url: str, token: str | None, tell: Callable[[str], None]) -> None:
        """`tell` is told of each wait."""
        self.name, self.url, self._token, self._tell = name, url, token, tell

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def discussion(self, pull: Pull) -> Discussion:
        """Raises SkippedError if it cannot be read."""

    @abstractmethod
    def _pulls(self, numbers: Sequence[int]) -> Iterator[Pull]: ...

    def pulls(self, numbers: Sequence[int], since: datetime | None) -> Iterator[Pull]:
        """Those with these numbers, or else all, the most recently active first."""
        for pull in self._pulls(numbers):
            if not (since and pull.updated_at and pull.updated_at < since):
                yield pull
            elif not numbers:
                return

    def passed_checks(self, commit: str) -> set[str]:
        """The apps whose checks of this commit all passed without a remark, if the host says."""
        return set()

    def wait_for_rate_limit(self, seconds: float) -> None:
        if seconds > _LONGEST_WAIT:
            hours = f"{seconds / 3600:.1f} hours"
            raise NmEvalError(f"{self.host}'s rate limit lasts another {hours}; try again then")
        left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        self._tell(f"Waiting {left} for {self.host}'s rate limit.")
        time.sleep(seconds)

    def other_host(self) -> NmEvalError:
        problem = "sent us to another address, where the token may not go"
        return NmEvalError(f"{self.url} {problem}; check --api-url")

    def _masked(self, text: str) -> str:
        """Whatever the server says may be printed or stored, so it must not hold the token."""
        return text.replace(self._token, MASK) if self._token and len(self._token) >= 8 else text

    def _no_answer(self, error: requests.RequestException) -> NmEvalError:
        if isinstance(error, requests.exceptions.SSLError):
            way_out = "name your organisation's authority in REQUESTS_CA_BUNDLE"
            return NmEvalError(f"{self.url}: its certificate is not trusted; {way_out}")
        return NmEvalError(f"{self.url}: no answer ({type(error).__name__}); check --api-url")

    def _refusal(self, where: str, status: int, said: str) -> NmEvalError:
        is_passing = status >= 500 or status == requests.codes.too_many_requests
        usual = NmEvalError, "try again later" if is_passing else "check --api-url"
        kind, way_out = self._errors.get(status, usual)
        said = "not found" if kind is NotFoundError else one_line(self._masked(said), 200)
        return kind(f"{where}: {said}; {way_out}")


def read_or_skip(kind: type[_Record], data: Any, where: str) -> _Record:
    """The record in `data`. A malformed one only skips its pull request."""
    try:
        return kind.read(data, where)
    except NmEvalError as error:
        raise SkippedError(str(error)) from error


def checked_api_url(given: str, example: str = "https://HOST/api/v3") -> str:
    """The URL without a last slash. Raises NmEvalError if a token would be unsafe there."""
    try:
        url = urlsplit(given.strip().rstrip("/"))
        is_plain = (
            url.hostname and url.port != 0 and not (url.username or url.password or url.query)
        )
    except ValueError:
        is_plain = False
    # The error does not quote the URL, which may hold a password.
    if not is_plain or url.scheme not in ("http", "https"):
        raise NmEvalError(f"--api-url: should be like {example}, without a user or query")
    if url.scheme == "http" and url.hostname not in _LOOPBACK:
        raise NmEvalError("--api-url: http would show the token to the network; use https")
    return url.geturl()


def checked_token(token: str, source: str) -> str | None:
    """The token without the space around it; None if there is none."""
    # The HTTP library would refuse other characters in a message that quotes the token.
    if not re.fullmatch(r"[!-~]*", token.strip()):
        raise NmEvalError(f"{source} holds a space or another character that no token has")
    return token.strip() or None
