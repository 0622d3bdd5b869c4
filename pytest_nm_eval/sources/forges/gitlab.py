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
    api,
)
from pytest_nm_eval.sources.forges.api import ForbiddenError, Forge, NotFoundError, read_or_skip
from pytest_nm_eval.text import one_line

_RETRIES = 4
_LOG_IN = "set GITLAB_TOKEN to a token with the scope read_api"
_ERRORS = {
    **dict.fromkeys((401, 403), (ForbiddenError, _LOG_IN)),
    404: (NotFoundError, f"check the name and --api-url, or {_LOG_IN}"),
}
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


class GitLab(Forge):
    """The project GROUP/PROJECT, read with python-gitlab. Close it after use."""

    host, noun, number_sign, _errors = "GitLab", "merge request", "!", _ERRORS

    def __init__(self, name: str, url: str, tell: Callable[[str], None]) -> None:
        name = name.strip().strip("/").removesuffix(".git")
        url = api.checked_api_url(url, "https://HOST").removesuffix("/api/v4")
        if not _PROJECT.fullmatch(name):
            raise NmEvalError(f"{one_line(name, 60)!r} should be GROUP/PROJECT")
        token = api.checked_token(os.environ.get("GITLAB_TOKEN", ""), "GITLAB_TOKEN")
        super().__init__(name, url, token, tell)
        self._client = Gitlab(
            url,
            token,
            timeout=api.TIMEOUT,
            user_agent="pytest-nm-eval",
            session=_GitLabSession(self),
        )
        self._root = f"/projects/{quote(name, safe='')}/merge_requests"
        self._is_bot: dict[str, bool] = {}

    def close(self) -> None:
        self._client.session.close()

    def discussion(self, pull: Pull) -> Discussion:
        path = f"{self._root}/{pull.number}"
        try:
            rows = [part(row, "notes", 0) for row in self._rows(f"{path}/discussions")]
            has_remarks = any(row and not part(row, "system") for row in rows)
            pushes = list(self._rows(f"{path}/versions")) if has_remarks else []
        except NotFoundError as error:
            raise SkippedError("GitLab does not find its comments or versions") from error
        notes = [read_or_skip(_Note, row, "a note from GitLab") for row in rows if row]
        versions = [read_or_skip(_Version, row, "a diff version from GitLab") for row in pushes]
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

    def _pulls(self, numbers: Sequence[int]) -> Iterator[Pull]:
        named = [self._get(f"{self._root}/{number}")[0] for number in numbers]
        rows = named or self._rows(self._root, state="all", order_by="updated_at", sort="desc")
        return map(_merge_request, rows)

    def _account(self, author: Mapping[str, Any]) -> dict[str, Any]:
        login = str(author.get("username") or "ghost")
        if login not in self._is_bot:
            self._is_bot[login] = bool(author.get("bot") or _BOT_LOGIN.match(login))
            # Only /users/ID says whether an account is a bot, and not every token may read it.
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
                why = "its pages lead in a circle" if rows == before else "the answer is no list"
                raise NmEvalError(f"{self._client.api_url}{path}: {why}; check --api-url")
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
            raise self._refusal(where, error.response_code or 0, str(error)) from None
        except requests.RequestException as error:
            raise self._no_answer(error) from error
        text = self._masked(answer.content.decode(errors="replace"))
        has_next = bool(answer.headers.get("X-Next-Page") or "next" in answer.links)
        return parse_json(text, f"the answer of {where}"), has_next


class _GitLabSession(requests.Session):
    """Stays at one address, and waits out a rate limit, which python-gitlab would do silently."""

    def __init__(self, forge: Forge) -> None:
        super().__init__()
        self._forge = forge
        self._prefix = str(requests.Request("GET", f"{forge.url}/").prepare().url)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if not str(request.url).startswith(self._prefix):
            raise self._forge.other_host()
        for _ in range(_RETRIES):
            answer = super().send(request, **options)
            if answer.status_code != requests.codes.too_many_requests:
                return answer
            after, reset = (answer.headers.get(n, "") for n in ("Retry-After", "RateLimit-Reset"))
            left = max(float(reset) - time.time(), 1) if reset.isdecimal() else api.DEFAULT_WAIT
            self._forge.wait_for_rate_limit(float(after) if after.isdecimal() else left)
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
    # After a push GitLab may update the line but not its range. Then use the line alone.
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
    return read_or_skip(ReviewThread, said | fields, "a note from GitLab")
