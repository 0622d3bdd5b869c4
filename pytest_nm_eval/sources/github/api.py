"""A client for GitHub's REST API that sends the token to one host only."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, cast
from urllib.parse import urljoin, urlsplit

import requests
from github import Auth, Github, GithubException, GithubRetry
from github.PaginatedList import PaginatedList
from github.Requester import Requester

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.scrub import MASK
from pytest_nm_eval.text import one_line

# GitHub's rate limits last an hour at most. It asks for a minute's wait where it names no time.
_LONGEST_WAIT, _DEFAULT_WAIT = 3_900, 60
_TIMEOUT, _GH_TIMEOUT = 60, 20
_MAX_REDIRECTS = 5
_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class NotFoundError(NmEvalError):
    """GitHub has no such thing, or hides it from this token."""


class ForbiddenError(NmEvalError):
    """The token may not read this."""


class Api(Requester):
    """Makes GET requests, with PyGithub's paging and retries. `tell` is told of each wait."""

    def __init__(self, url: str, tell: Callable[[str], None]) -> None:
        url = checked_api_url(url)
        token = find_token(url)
        advice = "" if token else " A token in GH_TOKEN raises it."
        client = Github(
            base_url=url,
            auth=Auth.Token(token) if token else None,
            timeout=_TIMEOUT,
            user_agent="pytest-nm-eval",
            per_page=100,
            retry=_retry(lambda left: tell(f"Waiting {left} for GitHub's rate limit.{advice}")),
            seconds_between_requests=None,
        )
        super().__init__(**client.requester.kwargs)
        self._token = token

    def get(self, path: str) -> Any:
        return self.requestJsonAndCheck("GET", path)[1]

    def rows(self, path: str, key: str = "items") -> Iterator[Any]:
        """The rows of a list, or of the list under `key`. A page is fetched when it is needed."""
        pages: dict[str, Any] = {}

        def plain_row(_: Requester, headers: dict[str, str], row: Any) -> Any:
            if not isinstance(row, dict):
                raise TypeError(row)
            if pages.setdefault(headers.get("link", ""), headers) is not headers:
                raise NmEvalError(f"{self.base_url}{path}: its pages lead in a circle")
            return row

        try:
            yield from PaginatedList(cast(Any, plain_row), self, path, None, list_item=key)
        except TypeError as error:
            problem = "the answer is no list; check --api-url"
            raise NmEvalError(f"{self.base_url}{path}: {problem}") from error

    def requestJsonAndCheck(  # type: ignore[override]
        self, verb: str, url: str, parameters: Any = None, headers: Any = None
    ) -> tuple[dict[str, Any], Any]:
        """Every page comes through here. PyGithub's own version follows links to other hosts."""
        for _ in range(_MAX_REDIRECTS):
            path = url if url.startswith("/") else self._own_path(url)
            status, answered, text = self._send(path, parameters)
            if status == requests.codes.ok:
                return answered, parse_json(text, f"the answer of {self.base_url}{path}")
            if status // 100 != 3 or "location" not in answered:
                break
            url = urljoin(self.base_url + path, answered["location"])
        body = None
        with suppress(NmEvalError):
            body = parse_json(text, path)
        raise self._error(status, body, path)

    def _send(self, path: str, parameters: Any) -> tuple[int, dict[str, Any], str]:
        try:
            status, headers, text = self.requestJson("GET", path, parameters)
        except GithubException as error:  # a 403 that is no rate limit
            raise self._error(error.status, error.data, path) from None
        except requests.exceptions.SSLError as error:
            raise NmEvalError(
                f"{self.base_url}: its certificate is not trusted; "
                "name your organisation's authority in REQUESTS_CA_BUNDLE"
            ) from error
        except requests.RequestException as error:
            reason = type(error).__name__
            raise NmEvalError(f"{self.base_url}: no answer ({reason}); check --api-url") from error
        except RuntimeError as error:  # a 301 to another host
            raise self._other_host() from error
        return status, headers, self._masked(text)

    def _masked(self, text: str) -> str:
        """Whatever the server says may be printed or stored, so it must not hold the token."""
        return text.replace(self._token, MASK) if self._token and len(self._token) >= 8 else text

    def _own_path(self, url: str) -> str:
        if not url.lower().startswith(f"{self.base_url.lower()}/"):
            raise self._other_host()
        return self._masked(url[len(self.base_url) :])

    def _other_host(self) -> NmEvalError:
        problem = "sent us to another address, where the token may not go"
        return NmEvalError(f"{self.base_url} {problem}; check --api-url")

    def _error(self, status: int, body: Any, path: str) -> NmEvalError:
        where = self.base_url + path.partition("?")[0]
        log_in = "set GH_TOKEN or run `gh auth login`"
        if status in (requests.codes.not_found, requests.codes.gone):
            way_out = "the token may read it" if self._token else f"if it is private, {log_in}"
            return NotFoundError(f"{where}: not found; check the name, and {way_out}")
        message = self._masked(str(part(body, "message") or ""))
        said = one_line(f"{status} {message}", 200)
        if status == requests.codes.too_many_requests or self.isRateLimitError(message):
            return NmEvalError(f"{where}: {said}; try again later")
        if status == requests.codes.forbidden:
            way_out = "the token needs read access to pull requests" if self._token else log_in
            return ForbiddenError(f"{where}: {said}; {way_out}")
        way_out = "check --api-url" if status < 500 else "try again later"
        if status == requests.codes.unauthorized:
            way_out = f"the token is refused, so {log_in} again" if self._token else log_in
        return NmEvalError(f"{where}: {said}; {way_out}")


def _retry(announce: Callable[[str], None]) -> GithubRetry:
    """PyGithub's retries, which by themselves would wait silently and for any length of time."""

    class AnnouncedRetry(GithubRetry):
        def increment(self, *args: Any, **kwargs: Any) -> Any:
            response = kwargs.get("response")
            # PyGithub reads the end of a rate limit only from a 403, and GitHub also sends 429.
            if response and response.status == 429 and "X-RateLimit-Reset" in response.headers:
                response.status = 403
            return super().increment(*args, **kwargs)

        def sleep(self, response: Any = None) -> None:
            seconds = self.get_backoff_time()
            if response and response.status < 500:
                after = response.headers.get("Retry-After", "")
                default = _DEFAULT_WAIT if response.status == 429 else 1
                seconds = float(after) if after.isdecimal() else max(seconds, default)
                if seconds > _LONGEST_WAIT:
                    hours = f"{seconds / 3600:.1f} hours"
                    raise NmEvalError(f"GitHub's rate limit lasts another {hours}; try again then")
                announce(f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min")
            time.sleep(seconds)

    statuses = [429, *range(500, 600)]
    return AnnouncedRetry(
        total=5, other=0, backoff_factor=0.25, status_forcelist=statuses, raise_on_status=False
    )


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
    if url.scheme == "http" and url.hostname not in _LOOPBACK:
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
            timeout=_GH_TIMEOUT,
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
