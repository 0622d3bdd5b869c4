"""Reading pull requests through GitHub's REST API. The token is sent to one host only."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar, cast
from urllib.parse import urljoin, urlsplit

import requests
from github import Auth, Github, GithubException, GithubRetry
from github.PaginatedList import PaginatedList
from github.Requester import Requester

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.parsers.tool_formats import lines_of
from pytest_nm_eval.scrub import MASK
from pytest_nm_eval.sources.forges import (
    Comment,
    Discussion,
    Pull,
    ReviewThread,
    SkippedError,
)
from pytest_nm_eval.text import one_line

_Said = TypeVar("_Said", bound=Comment)

# GitHub's rate limits last an hour at most. It asks for a minute's wait where it names no time.
_LONGEST_WAIT, _DEFAULT_WAIT = 3_900, 60
_TIMEOUT, _GH_TIMEOUT = 60, 20
_MAX_REDIRECTS = 5
_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REPOSITORY = re.compile(r"\w[\w-]{0,38}/(?!\.+\Z)[\w.-]{1,100}", re.ASCII)
# Copilot signs its reviews with one login, and their comments with another.
_SAME_BOT = {"copilot-pull-request-reviewer": "copilot"}
_DELETED_ACCOUNT = "ghost"


class NotFoundError(NmEvalError):
    """GitHub has no such thing, or hides it from this token."""


class ForbiddenError(NmEvalError):
    """The token may not read this."""


class GitHub:
    """The repository OWNER/NAME as a `Forge`. `tell` is told of each wait. Close it after use."""

    def __init__(self, name: str, url: str, tell: Callable[[str], None]) -> None:
        self.name, self.url = name.strip().removesuffix(".git"), checked_api_url(url)
        if not _REPOSITORY.fullmatch(self.name):
            raise NmEvalError(f"{one_line(name, 60)!r} should be OWNER/NAME")
        self._api, self._root = _Api(self.url, tell), f"/repos/{self.name}"

    def close(self) -> None:
        self._api.close()

    def pulls(self, numbers: Sequence[int], since: datetime | None) -> Iterator[Pull]:
        path = f"{self._root}/pulls"
        named = [self._api.requestJsonAndCheck("GET", f"{path}/{n}")[1] for n in numbers]
        for row in named or self._api.rows(f"{path}?state=all&sort=updated&direction=desc"):
            pull = _pull_request(row)
            if not (since and pull.updated_at and pull.updated_at < since):
                yield pull
            elif not named:
                return

    def discussion(self, pull: Pull) -> Discussion:
        def rows(section: str, name: str) -> list[Any]:
            try:
                found = list(self._api.rows(f"{self._root}/{section}/{pull.number}/{name}"))
            except NotFoundError as error:
                if (section, name) == ("pulls", "comments"):
                    raise SkippedError("GitHub does not find its comments") from error
                return []  # a case needs only the comments on lines
            if name == "events" or pull.author == _DELETED_ACCOUNT:
                return found
            return [row for row in found if _account(row)["author"] != pull.author]

        comments, reviews = rows("pulls", "comments"), rows("pulls", "reviews")
        threads = [_thread(row) for row in comments if row.get("in_reply_to_id") is None]
        summaries = [_comment(Comment, row) for row in reviews if _is_review(row, comments)]
        if not (threads or any(summary.is_bot for summary in summaries)):
            return Discussion(threads, summaries)  # it gives no case, so save two requests
        conversation = [_comment(Comment, row) for row in rows("issues", "comments")]
        old_titles = [
            (changed, str(title))
            for event in rows("issues", "events")
            if (title := part(event, "rename", "from"))
            and (changed := _comment(Comment, event).time)
        ]
        accounts = map(_account, comments + reviews)
        bots = frozenset(account["author"] for account in accounts if account["is_bot"])
        return Discussion(threads, summaries, conversation, old_titles, bots)

    def passed_checks(self, commit: str) -> set[str]:
        passed, failed = set[str](), set[str]()
        with suppress(NotFoundError, ForbiddenError):  # not every token may read checks
            for run in self._api.rows(f"{self._root}/commits/{commit}/check-runs", "check_runs"):
                annotations = part(run, "output", "annotations_count")
                is_clean = run.get("conclusion") == "success" and not annotations
                (passed if is_clean else failed).add(str(part(run, "app", "slug")))
        return passed - failed


def _account(row: Any) -> dict[str, Any]:
    login = str(part(row, "user", "login") or _DELETED_ACCOUNT)
    is_bot = part(row, "user", "type") == "Bot" or login.endswith("[bot]")
    bot = login.lower().removesuffix("[bot]")
    return {"author": _SAME_BOT.get(bot, bot) if is_bot else login, "is_bot": is_bot}


def _pull_request(row: Any) -> Pull:
    # Before the merge, `merge_commit_sha` names a test merge.
    is_merged = part(row, "merged") or part(row, "merged_at")
    fields = {
        **{key: part(row, key) for key in ("number", "title", "updated_at")},
        "author": _account(row)["author"],
        "base_branch": part(row, "base", "ref"),
        "base": part(row, "base", "sha"),
        "head": part(row, "head", "sha"),
        "merge_commit": part(row, "merge_commit_sha") if is_merged else "",
    }
    return Pull.read(fields, "a pull request from GitHub")


def _comment(kind: type[_Said], row: dict[str, Any], **fields: Any) -> _Said:
    when = row.get("submitted_at") or row.get("created_at")
    shared = {"body": row.get("body"), "commit": row.get("commit_id"), "time": when}
    try:
        return kind.read(_account(row) | shared | fields, "a comment from GitHub")
    except NmEvalError as error:
        raise SkippedError(str(error)) from error


def _thread(row: dict[str, Any]) -> ReviewThread:
    line, end_line = lines_of(row)
    return _comment(
        ReviewThread,
        row,
        # `commit_id` moves with later pushes.
        commit=row.get("original_commit_id"),
        id=f"github-{row.get('id')}",
        url=row.get("html_url"),
        path=row.get("path"),
        line=line,
        end_line=end_line,
        hunk=row.get("diff_hunk"),
        is_on_removed_line=row.get("side") == "LEFT",
    )


def _is_review(row: dict[str, Any], comments: list[dict[str, Any]]) -> bool:
    """Whether what GitHub lists as a review shows that someone read its commit."""
    if row.get("state") == "PENDING":
        return False
    # GitHub wraps each reply in a review of its own, at whatever commit is the newest.
    if own := [c for c in comments if c.get("pull_request_review_id", "") == row.get("id")]:
        opening = (c for c in own if c.get("in_reply_to_id") is None)
        return any(c.get("original_commit_id") == row.get("commit_id") for c in opening)
    # A workflow that approves without a word has read no code.
    return _account(row)["author"] != "github-actions" or bool(str(row.get("body") or "").strip())


class _Api(Requester):
    """Makes GET requests, with PyGithub's paging and retries."""

    def __init__(self, url: str, tell: Callable[[str], None]) -> None:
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
