"""Reading pull requests through GitHub's REST API."""

import os
import subprocess
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from github.PaginatedList import PaginatedList

from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.parsers.tool_formats import lines_of
from pytest_nm_eval.sources.forges import Comment, Discussion, Pull, ReviewThread, api

_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_ENTERPRISE_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
# Copilot signs its reviews with one login, and their comments with another.
_SAME_BOT = {"copilot-pull-request-reviewer": "copilot"}
# Copilot's coding agent has the same login as its reviewer.
_CODING_AGENT_ID, _CODING_AGENT = 198982749, "copilot-swe-agent"
_DELETED_ACCOUNT = "ghost"


class GitHub(api.Forge):
    """The repository OWNER/NAME."""

    host, noun, number_sign = "GitHub", "pull request", "#"
    _log_in = "set GH_TOKEN or run `gh auth login`"
    _name_pattern = r"\w[\w-]{0,38}/(?!\.+\Z)[\w.-]{1,100}"
    _newest_first = "state=all&sort=updated&direction=desc"

    def __init__(self, name: str, url: str, tell: Callable[[str], None]) -> None:
        url = api.checked_api_url(url)
        super().__init__(name, url, token := find_token(url), tell)
        self._root, self._pulls_url = f"{url}/repos/{self.name}", f"{url}/repos/{self.name}/pulls"
        # Pinned, since API version 2026-03-10 drops `merge_commit_sha`.
        self.headers["X-GitHub-Api-Version"] = "2022-11-28"
        if token:
            self.headers["Authorization"] = f"token {token}"

    def discussion(self, pull: Pull) -> Discussion:
        pulls, issue = f"{self._pulls_url}/{pull.number}", f"{self._root}/issues/{pull.number}"
        comments = _by_others(self._rows(f"{pulls}/comments"), pull)
        reviews = _by_others(self._optional_rows(f"{pulls}/reviews"), pull)
        threads = [_thread(row) for row in comments if row.get("in_reply_to_id") is None]
        summaries = [one for row in reviews if (one := _summary(row, comments))]
        if not (threads or any(summary.is_bot for summary in summaries)):
            return Discussion(pull, threads)  # it gives no case, so save two requests
        notes = list(map(_comment, _by_others(self._optional_rows(f"{issue}/comments"), pull)))
        history = self._optional_rows(f"{issue}/events")
        events = [(event, at) for event in history if (at := _comment(event).time)]
        old_titles = [(at, str(old)) for e, at in events if (old := part(e, "rename", "from"))]
        pushed_at = {
            str(event.get("commit_id")): at
            for event, at in reversed(events)
            if event.get("event") == "head_ref_force_pushed"
        }
        bots = frozenset(said.author for said in map(_comment, comments + reviews) if said.is_bot)
        return Discussion(pull, threads, summaries, notes, old_titles, bots, pushed_at)

    def passed_checks(self, commit: str) -> set[str]:
        passed, failed = set[str](), set[str]()
        with suppress(api.ForbiddenError):  # not every token may read checks
            for run in self._optional_rows(f"{self._root}/commits/{commit}/check-runs"):
                annotations = part(run, "output", "annotations_count")
                is_clean = run.get("conclusion") == "success" and not annotations
                (passed if is_clean else failed).add(str(part(run, "app", "slug")))
        return passed - failed

    def _optional_rows(self, url: str) -> Iterable[dict[str, Any]]:
        with suppress(api.NotFoundError):
            yield from self._rows(url)

    def _pull_fields(self, row: Any) -> dict[str, Any]:
        # Before the merge, `merge_commit_sha` names a test merge.
        is_merged = part(row, "merged") or part(row, "merged_at")
        return {
            **{key: part(row, key) for key in ("number", "title", "updated_at")},
            "author": _account(row)["author"],
            "author_id": part(row, "user", "id"),
            "base_branch": part(row, "base", "ref"),
            "base": part(row, "base", "sha"),
            "head": part(row, "head", "sha"),
            "merge_commit": part(row, "merge_commit_sha") if is_merged else "",
        }

    def _paged(self, url: str) -> Iterable[Any]:
        def fetch(_: str, page: str, parameters: Any, headers: Any) -> Any:
            answer = self.get(page, params=parameters)
            return answer.headers, answer.json()

        # PyGithub's own requester would follow a link to another host with the token.
        requester: Any = SimpleNamespace(per_page=100, requestJsonAndCheck=fetch)
        plain_row: Any = lambda _requester, _headers, row: row  # noqa: E731
        # Check runs come under a key; every other answer is a bare list.
        return PaginatedList(plain_row, requester, url, None, list_item="check_runs")


def _account(row: Any) -> dict[str, Any]:
    login = str(part(row, "user", "login") or _DELETED_ACCOUNT)
    is_bot = part(row, "user", "type") == "Bot" or login.endswith("[bot]")
    bot = login.lower().removesuffix("[bot]")
    page = str(part(row, "user", "html_url"))
    if part(row, "user", "id") == _CODING_AGENT_ID or page.endswith(f"/apps/{_CODING_AGENT}"):
        bot = _CODING_AGENT
    return {"author": _SAME_BOT.get(bot, bot) if is_bot else login, "is_bot": is_bot}


def _by_others(rows: Iterable[Any], pull: Pull) -> list[Any]:
    def is_own(row: Any) -> bool:
        if pull.author_id and (account := part(row, "user", "id")):
            return str(account) == pull.author_id
        return bool(_account(row)["author"] == pull.author)

    # All deleted accounts look alike, so none of them is taken for the author.
    return [row for row in rows if pull.author == _DELETED_ACCOUNT or not is_own(row)]


def _comment(row: dict[str, Any]) -> Comment:
    return Comment(
        **_account(row),
        body=row.get("body", ""),
        # A comment's `commit_id` changes with later pushes.
        commit=row.get("original_commit_id" if "path" in row else "commit_id", ""),
        time=row.get("submitted_at") or row.get("created_at"),
        is_approval=row.get("state") in ("APPROVED", "DISMISSED"),
    )


def _thread(row: Any) -> ReviewThread:
    line, end_line = lines_of(row)
    return ReviewThread(
        **dict(_comment(row)),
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
    summary = _comment(row)
    own = [c for c in comments if c.get("pull_request_review_id", "") == row.get("id")]
    # A review's `commit_id` can move with a force push, and that of its comments does not.
    opened_at = [_comment(c).commit for c in own if c.get("in_reply_to_id") is None]
    if opened_at and summary.commit not in opened_at:
        return summary.model_copy(update={"commit": opened_at[0], "is_approval": False})
    # GitHub wraps each reply in a review of its own. A workflow's bare approval has read no code.
    needs_words = not opened_at and (own or summary.author == "github-actions")
    return None if needs_words and not summary.body.strip() else summary


def find_token(api_url: str) -> str:
    """The token in the variables that `gh` reads, or else that of its login to this host."""
    host = urlsplit(api_url).netloc.lower().removeprefix("api.")
    for name in _VARIABLES if host == "github.com" else (*_ENTERPRISE_VARIABLES, *_VARIABLES):
        if token := os.environ.get(name, "").strip():
            return token
    command = ["gh", "auth", "token", "--hostname", host]
    try:
        said = subprocess.check_output(command, input=b"", stderr=subprocess.DEVNULL, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return ""
    return said.decode(errors="replace").strip()
