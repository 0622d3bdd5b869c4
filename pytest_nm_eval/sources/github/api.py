"""Reading GitHub's REST API: paging, waiting out its limits, and keeping the token to one host."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from github import Auth, Github

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.parsers.tool_formats import part
from pytest_nm_eval.scrub import MASK
from pytest_nm_eval.text import one_line

_PAUSES_AFTER_A_FAULT = (0.5, 1, 2, 4)
# A limit lasts an hour at most. One that names no time is to be given a minute.
_LONGEST_WAIT, _USUAL_WAIT = 3_900, 60
_MOST_TRIES = 20
_TIMEOUT = 60
_REDIRECTS = (302, 307, 308)  # PyGithub follows a 301 itself, and only on the same host


class NotFoundError(NmEvalError):
    """GitHub has no such thing, or hides it from this token."""


class Api:
    """Makes GET requests to one host. `tell` gets a line whenever there is a wait."""

    def __init__(self, url: str, token: str | None, tell: Callable[[str], None]) -> None:
        self.url = url
        self._token, self._tell = token, tell
        # Its own retries are off, since they wait without a word.
        self._client = Github(
            base_url=url,
            auth=Auth.Token(token) if token else None,
            timeout=_TIMEOUT,
            user_agent="pytest-nm-eval",
            retry=None,
            seconds_between_requests=None,
        )

    def close(self) -> None:
        self._client.close()

    def get(self, path: str) -> Any:
        return self._answer(path)[0]

    def pages(self, path: str) -> Iterator[list[Any]]:
        """Each page of a list, asked for only when it is wanted."""
        following: str | None = f"{path}{'&' if '?' in path else '?'}per_page=100"
        seen = set()
        while following:
            if following in seen:
                raise NmEvalError(f"{self.url}{path}: its pages lead in a circle")
            seen.add(following)
            page, headers = self._answer(following)
            if not isinstance(page, list):
                raise NmEvalError(f"{self.url}{path}: the answer is no list; check --api-url")
            yield page
            links = requests.utils.parse_header_links(headers.get("link", ""))
            link = next((link["url"] for link in links if link.get("rel") == "next"), None)
            following = link and self._path_of(link, following)

    def _answer(self, path: str) -> tuple[Any, Mapping[str, str]]:
        pauses = iter(_PAUSES_AFTER_A_FAULT)
        for _ in range(_MOST_TRIES):
            status, headers, text = self._request(path)
            if status == requests.codes.ok:
                return parse_json(text, f"the answer of {self.url}{path}"), headers
            said = f"{status} {_message(text)}".strip() if status else text
            if status in _REDIRECTS and "location" in headers:
                path = self._path_of(headers["location"], path)
            elif (wait := _wait_for_limit(status, headers, said)) is not None:
                self._wait(wait)
            elif (not status or status >= 500) and (pause := next(pauses, None)):
                time.sleep(pause)
            else:
                break
        raise self._refusal(status, said, path.partition("?")[0])

    def _request(self, path: str) -> tuple[int, dict[str, str], str]:
        """The status, headers and body. Status 0 stands for no answer, with the reason."""
        try:
            status, headers, text = self._client.requester.requestJson("GET", path)
        except requests.exceptions.SSLError as error:
            raise NmEvalError(
                f"{self.url}: its certificate is not trusted; "
                "name your organisation's authority in REQUESTS_CA_BUNDLE"
            ) from error
        except requests.RequestException as error:
            return 0, {}, f"no answer ({type(error).__name__})"
        except RuntimeError as error:
            raise self._elsewhere() from error
        # Whatever the server says may be printed or stored.
        return status, headers, self._masked(text)

    def _masked(self, text: str) -> str:
        return text.replace(self._token, MASK) if self._token and len(self._token) >= 8 else text

    def _path_of(self, link: str, current: str) -> str:
        target = urljoin(self.url + current, link)
        if not target.lower().startswith(f"{self.url.lower()}/"):
            raise self._elsewhere()
        return self._masked(target[len(self.url) :])

    def _elsewhere(self) -> NmEvalError:
        return NmEvalError(
            f"{self.url} sent us to another address, where the token may not go; check --api-url"
        )

    def _wait(self, seconds: float) -> None:
        if seconds > _LONGEST_WAIT:
            hours = seconds / 3600
            raise NmEvalError(
                f"GitHub's rate limit lasts another {hours:.1f} hours; try again then"
            )
        while seconds > 0:
            left = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
            advice = "" if self._token else " A token in GH_TOKEN raises it."
            self._tell(f"Waiting {left} for GitHub's rate limit.{advice}")
            time.sleep(min(seconds, 300))
            seconds -= 300

    def _refusal(self, status: int, said: str, path: str) -> NmEvalError:
        log_in = "set GH_TOKEN or run `gh auth login`"
        if status in (requests.codes.not_found, requests.codes.gone):
            way_out = "the token may read it" if self._token else f"if it is private, {log_in}"
            return NotFoundError(f"{self.url}{path}: not found; check the name, and {way_out}")
        way_out = {
            401: f"the token is refused, so {log_in} again" if self._token else log_in,
            403: "the token needs read access to pull requests" if self._token else log_in,
        }.get(status, "check --api-url" if status < 500 else "try again later")
        return NmEvalError(f"{urlsplit(self.url).netloc}{path}: {said}; {way_out}")


def _message(body: str) -> str:
    try:
        return one_line(str(part(parse_json(body, ""), "message") or ""), 200)
    except NmEvalError:
        return ""


def _wait_for_limit(status: int, headers: Mapping[str, str], said: str) -> float | None:
    """The seconds to wait, by GitHub's rules for clients. None if this is no rate limit."""
    if status not in (requests.codes.forbidden, requests.codes.too_many_requests):
        return None
    if (after := headers.get("retry-after", "")).isdecimal():
        return max(float(after), 1)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining", "0") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    is_limit = status == requests.codes.too_many_requests or "rate limit" in said.lower()
    return _USUAL_WAIT if is_limit else None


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
