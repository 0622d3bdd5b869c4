"""Reading merge requests through GitLab's REST API. The token is sent to one host only."""

import html
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

import requests
from gitlab import Gitlab, GitlabError
from pydantic import AwareDatetime

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import parse_json
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.sources.forges import (
    Comment,
    Discussion,
    Hash,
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

_RETRIES = 4
_PROJECT = re.compile(r"\w[\w.+-]{0,254}(?:/\w[\w.+-]{0,254}){1,21}", re.ASCII)
# The accounts of access tokens, and review bots that GitLab may take for people.
_BOT_LOGIN = re.compile(
    r"(?:project|group)_\d+_bot|service_account_|(?:coderabbit(?:ai)?|gitlabduo|.*[-_]bot)$", re.I
)
# Newer versions write the note in HTML, and older ones in Markdown. Both mark what was deleted.
_OLD_TITLE = re.compile(r"(?:<p>)?changed title from (?:<code.*?>(.*?)</code>|\*\*(.*?)\*\*) to ")
_DIFF_MARK = re.compile(r"</?span[^<>]*>|\{-|-\}|\\(?=\W|_)")


class _Version(TypedRecord):
    """The diff of a merge request after one push."""

    created_at: AwareDatetime
    head_commit_sha: Hash = ""
    base_commit_sha: Hash = ""


class _Note(TypedRecord):
    id: int
    body: str = ""
    author: Mapping[str, Any] = {}
    created_at: AwareDatetime
    updated_at: AwareDatetime | None = None
    system: bool = False
    internal: bool = False
    position: Mapping[str, Any] = {}


class GitLab:
    """The project GROUP/PROJECT as a `Forge`. `tell` is told of each wait. Close it after use."""

    number_sign, noun = "!", "merge request"

    def __init__(self, name: str, url: str, tell: Callable[[str], None]) -> None:
        self.name = name.strip().strip("/").removesuffix(".git")
        self.url = checked_api_url(url, "https://HOST").removesuffix("/api/v4")
        if not _PROJECT.fullmatch(self.name):
            raise NmEvalError(f"{one_line(name, 60)!r} should be GROUP/PROJECT")
        token = os.environ.get("GITLAB_TOKEN", "").strip()
        self._token = checked_token(token, "GITLAB_TOKEN") if token else None
        session = _Session(self.url, tell)
        self._client = Gitlab(
            self.url, self._token, timeout=TIMEOUT, user_agent="pytest-nm-eval", session=session
        )
        self._root = f"/projects/{quote(self.name, safe='')}/merge_requests"
        self._is_bot: dict[str, bool] = {}

    def close(self) -> None:
        self._client.session.close()

    def pulls(self, numbers: Sequence[int], since: datetime | None) -> Iterator[Pull]:
        named = [self._get(f"{self._root}/{number}")[0] for number in numbers]
        for row in named or self._rows(self._root, state="all", order_by="updated_at", sort="desc"):
            pull = _merge_request(row)
            if not (since and pull.updated_at and pull.updated_at < since):
                yield pull
            elif not named:
                return

    def discussion(self, pull: Pull) -> Discussion:
        path = f"{self._root}/{pull.number}"
        try:
            rows = [part(row, "notes", 0) for row in self._rows(f"{path}/discussions")]
            has_remarks = any(row and not part(row, "system") for row in rows)
            pushes = list(self._rows(f"{path}/versions")) if has_remarks else []
        except NotFoundError as error:
            raise SkippedError("GitLab does not find its comments or versions") from error
        try:
            notes = [_Note.read(row, "a note from GitLab") for row in rows if row]
            versions = [_Version.read(row, "a diff version from GitLab") for row in pushes]
        except NmEvalError as error:
            raise SkippedError(str(error)) from error
        versions.sort(key=lambda version: version.created_at)
        threads, conversation = [], []
        bases = {version.head_commit_sha: version.base_commit_sha for version in versions}
        for note in notes:
            if note.system or note.internal or note.author.get("username") == pull.author:
                continue
            shown = _version_at(note.created_at, versions)
            said = self._account(note.author) | {"body": note.body, "time": note.created_at}
            if note.position:
                threads.append(thread := _thread(note, said, pull, versions))
                # A single commit has no version, and a new target branch gives a head a second one.
                if shown and (thread.commit not in bases or thread.commit == shown.head_commit_sha):
                    bases[thread.commit] = shown.base_commit_sha
            else:
                # A note that was edited after a push may be about either version.
                is_sure = shown == _version_at(note.updated_at or note.created_at, versions)
                commit = shown.head_commit_sha if shown and is_sure else ""
                conversation.append(Comment(**said, commit=commit))
        old_titles = [
            (note.created_at, html.unescape(_DIFF_MARK.sub("", title[1] or title[2] or "")))
            for note in notes
            if note.system and (title := _OLD_TITLE.match(note.body))
        ]
        bots = frozenset(login.lower() for login, is_bot in self._is_bot.items() if is_bot)
        return Discussion(threads, [], conversation, old_titles, bots, bases=bases)

    def passed_checks(self, commit: str) -> set[str]:
        """A passed job does not say which bot read the change."""
        return set()

    def _account(self, author: Mapping[str, Any]) -> dict[str, Any]:
        login = str(author.get("username") or "ghost")
        if login not in self._is_bot:
            self._is_bot[login] = bool(author.get("bot") or _BOT_LOGIN.match(login))
            # Only the user's own record has the flag, and not every token may read that.
            if isinstance(author.get("id"), int) and not self._is_bot[login]:
                with suppress(NotFoundError, ForbiddenError):
                    self._is_bot[login] = bool(part(self._get(f"/users/{author['id']}")[0], "bot"))
        is_bot = self._is_bot[login]
        return {"author": login.lower() if is_bot else login, "is_bot": is_bot}

    def _rows(self, path: str, **query: str) -> Iterator[Any]:
        """Pages are asked for by number: behind a proxy, GitLab's links name another address."""
        before = None
        for page in itertools.count(1):
            rows, has_next = self._get(path, **query, page=page, per_page=100)
            if not isinstance(rows, list) or rows == before:
                problem = (
                    "its pages lead in a circle" if rows == before else "the answer is no list"
                )
                raise NmEvalError(f"{self._client.api_url}{path}: {problem}; check --api-url")
            yield from (before := rows)
            if not has_next:
                return

    def _get(self, path: str, **query: Any) -> tuple[Any, bool]:
        """The answer, and whether it has a next page."""
        where = self._client.api_url + path
        retries: dict[str, Any] = {"retry_transient_errors": True, "max_retries": _RETRIES}
        try:
            answer = self._client.http_request("get", path, query, obey_rate_limit=False, **retries)
        except GitlabError as error:
            raise self._error(error, where) from None
        except requests.RequestException as error:
            raise no_answer(self.url, error) from error
        text = masked(answer.content.decode(errors="replace"), self._token)
        has_next = bool(answer.headers.get("X-Next-Page") or "next" in answer.links)
        return parse_json(text, f"the answer of {where}"), has_next

    def _error(self, error: GitlabError, where: str) -> NmEvalError:
        status = error.response_code or 0
        access = "set GITLAB_TOKEN to a token with the scope read_api"
        if status == requests.codes.not_found:
            return NotFoundError(f"{where}: not found; check the name and --api-url, or {access}")
        said = one_line(masked(str(error), self._token), 200)
        if status in (requests.codes.unauthorized, requests.codes.forbidden):
            return ForbiddenError(f"{where}: {said}; {access}")
        is_passing = status >= 500 or status == requests.codes.too_many_requests
        return NmEvalError(
            f"{where}: {said}; {'try again later' if is_passing else 'check --api-url'}"
        )


class _Session(requests.Session):
    """Stays at one address, and waits out a rate limit, which python-gitlab would do silently."""

    def __init__(self, url: str, tell: Callable[[str], None]) -> None:
        super().__init__()
        self._url, self._tell = url, tell
        self._prefix = str(requests.Request("GET", f"{url}/").prepare().url)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if not str(request.url).startswith(self._prefix):
            raise other_host(self._url)
        for _ in range(_RETRIES):
            answer = super().send(request, **options)
            if answer.status_code != requests.codes.too_many_requests:
                return answer
            after, reset = (answer.headers.get(n, "") for n in ("Retry-After", "RateLimit-Reset"))
            left = max(float(reset) - time.time(), 1) if reset.isdecimal() else DEFAULT_WAIT
            wait_for_rate_limit("GitLab", float(after) if after.isdecimal() else left, self._tell)
        return super().send(request, **options)


def default_server(git: Git) -> str:
    """gitlab.com, if the clone comes from there. Another server's token must not be sent to it."""
    if not re.search(r"[/@.\s]gitlab\.com[:/]", git.text("remote", "-v"), re.IGNORECASE):
        raise NmEvalError("the clone has no remote at gitlab.com; name the server with --api-url")
    return "https://gitlab.com"


def _merge_request(row: Any) -> Pull:
    fields = {
        **{key: part(row, key) for key in ("title", "updated_at")},
        "number": part(row, "iid"),
        "author": part(row, "author", "username") or "",
        "url": part(row, "web_url"),
        "base_branch": part(row, "target_branch"),
        "base": part(row, "diff_refs", "base_sha"),
        "head": part(row, "sha"),
        "merge_commit": part(row, "merge_commit_sha") or part(row, "squash_commit_sha"),
    }
    return Pull.read(fields, "a merge request from GitLab")


def _version_at(moment: datetime, versions: Sequence[_Version]) -> _Version | None:
    return next((version for version in reversed(versions) if version.created_at <= moment), None)


def _thread(
    note: _Note, said: dict[str, Any], pull: Pull, versions: Sequence[_Version]
) -> ReviewThread:
    position = note.position
    commit = numbered_at = position.get("head_sha")
    # GitLab moves a position along with each push that leaves its line alone, and gives out only
    # the last one. The note was made on the version that was the newest at its time.
    pushes = [version.created_at for version in versions if version.head_commit_sha == commit]
    if pushes and pushes[0] > note.created_at and (shown := _version_at(note.created_at, versions)):
        commit = shown.head_commit_sha
    is_removed = position.get("new_line") is None and position.get("old_line") is not None
    side = "old" if is_removed else "new"
    numbered_at = position.get("base_sha") if is_removed else numbered_at
    line = position.get(f"{side}_line")
    first, last = (part(position, "line_range", end, f"{side}_line") for end in ("start", "end"))
    # The range is not always moved with the line.
    if not (all(isinstance(n, int) for n in (first, line, last)) and first <= line <= last):
        first = last = line
    fields = {
        "id": f"gitlab-{note.id}",
        "url": f"{pull.url}#note_{note.id}",
        "commit": commit,
        "numbered_at": numbered_at if numbered_at != commit else "",
        "path": position.get(f"{side}_path"),
        "line": first,
        "end_line": last,
        "is_on_removed_line": is_removed,
    }
    try:
        return ReviewThread.read(said | fields, "a note from GitLab")
    except NmEvalError as error:
        raise SkippedError(str(error)) from error
