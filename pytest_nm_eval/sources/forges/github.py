"""Reading pull requests through GitHub's REST API. The token is sent to one host only."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import urljoin, urlsplit

import requests
from github import Auth, Github, GithubException, GithubRetry
from github.PaginatedList import PaginatedList

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.parsers.tool_formats import lines_of
from pytest_nm_eval.sources.forges import Comment, Discussion, Pull, ReviewThread, SkippedError, api
from pytest_nm_eval.sources.forges.api import ForbiddenError, Forge, NotFoundError, read_or_skip
from pytest_nm_eval.text import one_line

_Said = TypeVar("_Said", bound=Comment)

# Pinned, since API version 2026-03-10 drops `merge_commit_sha`.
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
_LOG_IN = "set GH_TOKEN or run `gh auth login`"
_NEEDS_ACCESS = "the token needs read access to pull requests"


class GitHub(Forge):
    """The repository OWNER/NAME, read with PyGithub's paging and retries. Close it after use."""

    host, noun, number_sign = "GitHub", "pull request", "#"

    def __init__(self, name: str, url: str, tell: Callable[[str], None]) -> None:
        name, url = name.strip().removesuffix(".git"), api.checked_api_url(url)
        if not _REPOSITORY.fullmatch(name):
            raise NmEvalError(f"{one_line(name, 60)!r} should be OWNER/NAME")
        token = find_token(url)
        advice = "" if token else " A token in GH_TOKEN raises it."
        super().__init__(name, url, token, lambda line: tell(line + advice))
        self._root = f"/repos/{name}"
        if_hidden = "the token may read it" if token else f"if it is private, {_LOG_IN}"
        self._errors = {
            401: (NmEvalError, f"the token is refused, so {_LOG_IN} again" if token else _LOG_IN),
            403: (ForbiddenError, _NEEDS_ACCESS if token else _LOG_IN),
            **dict.fromkeys((404, 410), (NotFoundError, f"check the name, and {if_hidden}")),
        }
        self._client = Github(
            base_url=url,
            auth=Auth.Token(token) if token else None,
            timeout=api.TIMEOUT,
            user_agent="pytest-nm-eval",
            per_page=100,
            retry=_retry(self),
            seconds_between_requests=None,
        ).requester
        # Replace PyGithub's method for fetching pages, which would follow links to other hosts.
        cast(Any, self._client).requestJsonAndCheck = self._request

    def close(self) -> None:
        self._client.close()

    def discussion(self, pull: Pull) -> Discussion:
        def rows(section: str, name: str) -> list[Any]:
            try:
                found = list(self._rows(f"{self._root}/{section}/{pull.number}/{name}"))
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
            for run in self._rows(f"{self._root}/commits/{commit}/check-runs", "check_runs"):
                annotations = part(run, "output", "annotations_count")
                is_clean = run.get("conclusion") == "success" and not annotations
                (passed if is_clean else failed).add(str(part(run, "app", "slug")))
        return passed - failed

    def _pulls(self, numbers: Sequence[int]) -> Iterator[Pull]:
        path = f"{self._root}/pulls"
        named = [self._request("GET", f"{path}/{number}")[1] for number in numbers]
        rows = named or self._rows(f"{path}?state=all&sort=updated&direction=desc")
        return map(_pull_request, rows)

    def _rows(self, path: str, key: str = "items") -> Iterator[Any]:
        """The rows of a list, or of the list under `key`. A page is fetched when it is needed."""
        pages: dict[str, Any] = {}

        def plain_row(_: object, headers: dict[str, str], row: Any) -> Any:
            if not isinstance(row, dict):
                raise TypeError(row)
            if pages.setdefault(headers.get("link", ""), headers) is not headers:
                raise NmEvalError(f"{self.url}{path}: its pages lead in a circle")
            return row

        try:
            yield from PaginatedList(cast(Any, plain_row), self._client, path, None, list_item=key)
        except TypeError as error:
            problem = "the answer is no list; check --api-url"
            raise NmEvalError(f"{self.url}{path}: {problem}") from error

    def _request(self, verb: str, url: str, parameters: Any = None, headers: Any = None) -> Any:
        """The headers and the value of the answer. It follows redirects within the API alone."""
        for _ in range(_MAX_REDIRECTS):
            if not url.lower().startswith(("/", f"{self.url.lower()}/")):
                raise self.other_host()
            path = url if url.startswith("/") else self._masked(url[len(self.url) :])
            try:
                status, got, text = self._client.requestJson(verb, path, parameters, dict(_HEADERS))
            except GithubException as error:  # a 403 that is no rate limit
                raise self._error(error.status, error.data, path) from None
            except requests.RequestException as error:
                raise self._no_answer(error) from error
            except RuntimeError as error:  # a 301 to another host
                raise self.other_host() from error
            if status == requests.codes.ok:
                return got, parse_json(self._masked(text), f"the answer of {self.url}{path}")
            if status // 100 != 3 or "location" not in got:
                break
            url = urljoin(self.url + path, got["location"])
        body = None
        with suppress(NmEvalError):
            body = parse_json(text, path)
        raise self._error(status, body, path)

    def _error(self, status: int, body: Any, path: str) -> NmEvalError:
        message = str(part(body, "message") or "")
        meant = 429 if self._client.isRateLimitError(message) else status
        return self._refusal(self.url + path.partition("?")[0], meant, f"{status} {message}")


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
    return read_or_skip(kind, _account(row) | shared | fields, "a comment from GitHub")


def _thread(row: dict[str, Any]) -> ReviewThread:
    line, end_line = lines_of(row)
    return _comment(
        ReviewThread,
        row,
        # Not `commit_id`, which GitHub changes with later pushes.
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
        is_in_place = summary.commit in opened_at
        return summary if is_in_place else _comment(Comment, row, commit=opened_at[0])
    # GitHub wraps each reply in a review of its own. A workflow's bare approval has read no code.
    needs_words = own or summary.author == "github-actions"
    return None if needs_words and not summary.body.strip() else summary


def _retry(forge: Forge) -> GithubRetry:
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
                default = api.DEFAULT_WAIT if response.status == 429 else 1
                seconds = float(after) if after.isdecimal() else max(seconds, default)
                forge.wait_for_rate_limit(seconds)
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
        if token := api.checked_token(os.environ.get(name, ""), name):
            return token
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
    return api.checked_token(done.stdout.decode(errors="replace"), "`gh auth token`")
