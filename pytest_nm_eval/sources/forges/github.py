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
from pytest_nm_eval.sources.forges import (
    Comment,
    Discussion,
    Pull,
    ReviewThread,
    SkippedError,
)
from pytest_nm_eval.sources.forges.api import (
    DEFAULT_WAIT,
    TIMEOUT,
    ForbiddenError,
    NotFoundError,
    checked_api_url,
    checked_token,
    masked,
    no_answer,
    other_host,
    wait_for_rate_limit,
)
from pytest_nm_eval.text import one_line

_Said = TypeVar("_Said", bound=Comment)

# The version of 2026-03-10 drops `merge_commit_sha`.
_HEADERS = {"X-GitHub-Api-Version": "2022-11-28"}
_GH_TIMEOUT = 20
_MAX_REDIRECTS = 5
_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_REPOSITORY = re.compile(r"\w[\w-]{0,38}/(?!\.+\Z)[\w.-]{1,100}", re.ASCII)
# Copilot signs its reviews with one login, and their comments with another.
_SAME_BOT = {"copilot-pull-request-reviewer": "copilot"}
# Copilot's coding agent has the same login as its reviewer.
_CODING_AGENT_ID, _CODING_AGENT = 198982749, "copilot-swe-agent"
_DELETED_ACCOUNT = "ghost"


class GitHub:
    """The repository OWNER/NAME as a `Forge`. `tell` is told of each wait. Close it after use."""

    number_sign, noun = "#", "pull request"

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
            return [row for row in found if not _is_by_author(row, pull)]

        comments, reviews = rows("pulls", "comments"), rows("pulls", "reviews")
        threads = [_thread(row) for row in comments if row.get("in_reply_to_id") is None]
        summaries = [one for row in reviews if (one := _summary(row, comments))]
        if not (threads or any(summary.is_bot for summary in summaries)):
            return Discussion(threads, summaries)  # it gives no case, so save two requests
        conversation = [_comment(Comment, row) for row in rows("issues", "comments")]
        events = [(e, at) for e in rows("issues", "events") if (at := _comment(Comment, e).time)]
        old_titles = [(at, str(old)) for e, at in events if (old := part(e, "rename", "from"))]
        pushed_at = {
            str(event.get("commit_id")): at
            for event, at in reversed(events)
            if event.get("event") == "head_ref_force_pushed"
        }
        accounts = map(_account, comments + reviews)
        bots = frozenset(account["author"] for account in accounts if account["is_bot"])
        return Discussion(threads, summaries, conversation, old_titles, bots, pushed_at)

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
    page = str(part(row, "user", "html_url"))
    if part(row, "user", "id") == _CODING_AGENT_ID or page.endswith(f"/apps/{_CODING_AGENT}"):
        bot = _CODING_AGENT
    return {"author": _SAME_BOT.get(bot, bot) if is_bot else login, "is_bot": is_bot}


def _is_by_author(row: Any, pull: Pull) -> bool:
    if pull.author_id and (account := part(row, "user", "id")):
        return str(account) == pull.author_id
    return bool(_account(row)["author"] == pull.author)


def _pull_request(row: Any) -> Pull:
    # Before the merge, `merge_commit_sha` names a test merge.
    is_merged = part(row, "merged") or part(row, "merged_at")
    fields = {
        **{key: part(row, key) for key in ("number", "title", "updated_at")},
        "author": _account(row)["author"],
        "author_id": part(row, "user", "id"),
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


def _summary(row: dict[str, Any], comments: list[dict[str, Any]]) -> Comment | None:
    """What GitHub lists as a review, if it shows that someone read a commit."""
    if row.get("state") == "PENDING":
        return None
    summary = _comment(Comment, row, is_approval=row.get("state") in ("APPROVED", "DISMISSED"))
    own = [c for c in comments if c.get("pull_request_review_id", "") == row.get("id")]
    # A review's `commit_id` can move with a force push, and that of its comments does not.
    opened_at = [c.get("original_commit_id") for c in own if c.get("in_reply_to_id") is None]
    if opened_at:
        return (
            summary if summary.commit in opened_at else _comment(Comment, row, commit=opened_at[0])
        )
    # GitHub wraps each reply in a review of its own. A workflow's bare approval has read no code.
    needs_words = own or summary.author == "github-actions"
    return None if needs_words and not summary.body.strip() else summary


class _Api(Requester):
    """Makes GET requests, with PyGithub's paging and retries."""

    def __init__(self, url: str, tell: Callable[[str], None]) -> None:
        token = find_token(url)
        advice = "" if token else " A token in GH_TOKEN raises it."
        client = Github(
            base_url=url,
            auth=Auth.Token(token) if token else None,
            timeout=TIMEOUT,
            user_agent="pytest-nm-eval",
            per_page=100,
            retry=_retry(lambda line: tell(line + advice)),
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
            status, headers, text = self.requestJson("GET", path, parameters, dict(_HEADERS))
        except GithubException as error:  # a 403 that is no rate limit
            raise self._error(error.status, error.data, path) from None
        except requests.RequestException as error:
            raise no_answer(self.base_url, error) from error
        except RuntimeError as error:  # a 301 to another host
            raise other_host(self.base_url) from error
        return status, headers, masked(text, self._token)

    def _own_path(self, url: str) -> str:
        if not url.lower().startswith(f"{self.base_url.lower()}/"):
            raise other_host(self.base_url)
        return masked(url[len(self.base_url) :], self._token)

    def _error(self, status: int, body: Any, path: str) -> NmEvalError:
        where = self.base_url + path.partition("?")[0]
        log_in = "set GH_TOKEN or run `gh auth login`"
        if status in (requests.codes.not_found, requests.codes.gone):
            way_out = "the token may read it" if self._token else f"if it is private, {log_in}"
            return NotFoundError(f"{where}: not found; check the name, and {way_out}")
        message = masked(str(part(body, "message") or ""), self._token)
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
                default = DEFAULT_WAIT if response.status == 429 else 1
                seconds = float(after) if after.isdecimal() else max(seconds, default)
                wait_for_rate_limit("GitHub", seconds, announce)
            else:
                time.sleep(seconds)

    statuses = [429, *range(500, 600)]
    return AnnouncedRetry(
        total=5, other=0, backoff_factor=0.25, status_forcelist=statuses, raise_on_status=False
    )


def find_token(api_url: str) -> str | None:
    """The token in the variables that `gh` reads, or else that of its login to this host."""
    host = urlsplit(api_url).netloc.lower().removeprefix("api.")
    for name in _VARIABLES if host == "github.com" else (*_ENTERPRISE_VARIABLES, *_VARIABLES):
        if token := os.environ.get(name, "").strip():
            return checked_token(token, name)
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
    return checked_token(token, "`gh auth token`") if token else None
