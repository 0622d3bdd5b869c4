"""What the clients of all code hosts share: the care for the token, errors and rate limits."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import requests
from github import GithubException, GithubRetry
from requests.adapters import BaseAdapter, HTTPAdapter

from pytest_nm_eval.files import parse_json
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.scrub import MASK
from pytest_nm_eval.sources.forges import Discussion, Pull

_TIMEOUT = 60
# Rate limits last an hour at most. Where a host names no time, a minute is waited.
_LONGEST_WAIT, _DEFAULT_WAIT = 3_900, 60


class NotFoundError(NmEvalError):
    """The host has no such thing, or hides it from this token."""


class ForbiddenError(NmEvalError):
    """The token may not read this."""


class Forge(ABC, requests.Session):
    """A session with one repository on a code host. It sends the token to no other address."""

    # Such as "GitHub", "pull request", and the "#" before a pull request's number.
    host: str
    noun: str
    number_sign: str
    # How to give a token, for messages, and what a repository's name looks like.
    _log_in: str
    _name_pattern: str
    # The URL of the repository's pull requests, and the query that lists them newest first.
    _pulls_url: str
    _newest_first: str

    def __init__(self, name: str, url: str, token: str, tell: Callable[[str], None]) -> None:
        """`token` may be empty, and `tell` is told of each wait."""
        super().__init__()
        self.name = name.strip().strip("/").removesuffix(".git")
        self.url, self._token, self._tell = url, token, tell
        if not re.fullmatch(self._name_pattern, self.name, re.ASCII):
            raise NmEvalError(f"{one_line(name, 60)!r} should be a name such as acme/shop")
        # requests would refuse other characters in a message that quotes the token.
        if not re.fullmatch(r"[!-~]*", token):
            raise NmEvalError(f"the token holds a character that no token has; {self._log_in}")
        self._next_pages: set[tuple[str, str]] = set()
        self.auth = lambda request: request  # or else ~/.netrc would replace the token
        self.mount(f"{url}/", HTTPAdapter(max_retries=_retry(self._wait_for_rate_limit)))

    @abstractmethod
    def discussion(self, pull: Pull) -> Discussion:
        """Raises NotFoundError or pydantic's ValidationError if it cannot be read."""

    @abstractmethod
    def _pull_fields(self, row: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _paged(self, url: str) -> Iterable[Any]:
        """The rows of a list, through the host's library. A page is fetched when it is needed."""

    def passed_checks(self, commit: str) -> set[str]:
        """The apps whose checks of this commit all passed without a remark, if the host says."""
        return set()

    def pulls(self, numbers: Sequence[int], since: datetime | None) -> Iterator[Pull]:
        """Those with these numbers, or else all, the most recently active first."""
        named = [self._masked(self.get(f"{self._pulls_url}/{n}").json()) for n in numbers]
        for row in named or self._rows(f"{self._pulls_url}?{self._newest_first}"):
            pull = Pull.read(self._pull_fields(row), f"a {self.noun} from {self.host}")
            if not (since and pull.updated_at and pull.updated_at < since):
                yield pull
            elif not numbers:
                return

    def get_adapter(self, url: str) -> BaseAdapter:
        """requests calls this for each URL, those of links and redirects included."""
        if not url.lower().startswith(f"{self.url.lower()}/"):
            raise NmEvalError(f"{self.url} sent us to another address; check --api-url")
        return super().get_adapter(url)

    def request(self, method: Any, url: Any, *args: Any, **options: Any) -> requests.Response:
        """An answer that holds JSON. Anything else raises NmEvalError, with the way out."""
        where = self._masked(url.partition("?")[0])
        options["timeout"] = _TIMEOUT
        try:
            answer = super().request(method, url, *args, **options)
        except GithubException as error:  # GithubRetry raises it for a 403 that is no rate limit
            said = one_line(self._masked(str(part(error.data, "message") or "forbidden")), 200)
            raise ForbiddenError(f"{where}: {said}; it needs read access: {self._log_in}") from None
        except requests.RequestException as error:
            way_out = "check --api-url, and for a private certificate set REQUESTS_CA_BUNDLE"
            raise NmEvalError(f"{where}: no answer ({type(error).__name__}); {way_out}") from error
        if not answer.ok:
            raise self._refusal(where, answer.status_code)
        parse_json(answer.text, f"the answer of {where}")
        if (where, page := next_page(answer)) in self._next_pages:
            raise NmEvalError(f"{where}: its pages lead in a circle; check --api-url")
        self._next_pages = {*self._next_pages, (where, page)} if page else set()
        return answer

    def _refusal(self, where: str, status: int) -> NmEvalError:
        if status in (404, 410):
            way_out = f"check the name and --api-url, or {self._log_in}"
            return NotFoundError(f"{where}: not found; {way_out}")
        if status == 401:
            kind = NmEvalError if self._token else ForbiddenError
            return kind(f"{where}: the token is refused or missing; {self._log_in}")
        way_out = "try again later" if status in (403, 429) or status >= 500 else "check --api-url"
        return NmEvalError(f"{where}: HTTP status {status}; {way_out}")

    def _rows(self, url: str) -> Iterator[dict[str, Any]]:
        try:
            yield from (self._masked({**row}) for row in self._paged(url))
        except (KeyError, TypeError) as error:
            raise NmEvalError(f"{url}: the answer is no list; check --api-url") from error

    def _masked(self, value: Any) -> Any:
        """Whatever the server says may be printed or stored, so it must not hold the token."""
        if len(self._token) < 8:
            return value
        return json.loads(json.dumps(value).replace(json.dumps(self._token)[1:-1], MASK))

    def _wait_for_rate_limit(self, headers: Mapping[str, str]) -> None:
        reset = headers.get("X-RateLimit-Reset") or headers.get("RateLimit-Reset", "")
        seconds: float = _DEFAULT_WAIT
        if (after := headers.get("Retry-After", "")).isdecimal():
            seconds = float(after)
        elif reset.isdecimal() and headers.get("X-RateLimit-Remaining", "0") == "0":
            seconds = max(float(reset) - time.time(), 0) + 1
        if seconds > _LONGEST_WAIT:
            hours = f"{seconds / 3600:.1f} hours"
            raise NmEvalError(f"{self.host}'s rate limit lasts another {hours}; try again then")
        left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
        advice = "" if self._token else " A token raises it."
        self._tell(f"Waiting {left} for {self.host}'s rate limit.{advice}")
        time.sleep(seconds)


def next_page(answer: requests.Response) -> str:
    """The number or the URL of a list's next page; empty after the last."""
    return answer.headers.get("X-Next-Page") or answer.links.get("next", {}).get("url", "")


def _retry(wait_for_rate_limit: Callable[[Mapping[str, str]], None]) -> GithubRetry:
    """PyGithub's retries, which by themselves would wait silently and for any length of time."""

    class AnnouncedRetry(GithubRetry):
        def sleep(self, response: Any = None) -> None:
            if response and response.status < 500:
                wait_for_rate_limit(response.headers)
            else:
                time.sleep(self.get_backoff_time())

    statuses = [429, *range(500, 600)]
    return AnnouncedRetry(
        total=5, other=0, backoff_factor=0.25, status_forcelist=statuses, raise_on_status=False
    )


def checked_api_url(given: str) -> str:
    """The URL as requests will send it, less a last slash. Raises if a token is unsafe there."""
    url = urlsplit("")
    with suppress(ValueError):
        url = urlsplit(str(requests.Request("GET", given.strip()).prepare().url))
    if url.scheme not in ("http", "https") or "@" in url.netloc or url.query:
        # The error does not quote the URL, which may hold a password.
        raise NmEvalError("--api-url: should be like https://HOST/PATH, without a user or query")
    if url.scheme == "http" and url.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise NmEvalError("--api-url: http would show the token to the network; use https")
    return url.geturl().rstrip("/")
