"""Reading merge requests through GitLab's REST API."""

import html
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from gitlab import Gitlab
from pydantic import AwareDatetime

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.sources.forges import Comment, Discussion, Hash, Pull, ReviewThread, api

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


class GitLab(api.Forge):
    """The project GROUP/PROJECT."""

    host, noun, number_sign = "GitLab", "merge request", "!"
    _log_in = "set GITLAB_TOKEN to a token with the scope read_api"
    _name_pattern = r"\w[\w.+-]{0,254}(?:/\w[\w.+-]{0,254}){1,21}"
    _newest_first = "state=all&order_by=updated_at&sort=desc"

    def __init__(self, name: str, url: str | None, git: Git, tell: Callable[[str], None]) -> None:
        # gitlab.com is the default only for its own clones: it must not get another server's token.
        if not (url or re.search(r"(?i)[/@.\s]gitlab\.com[:/]", git.text("remote", "-v"))):
            raise NmEvalError("the clone has no remote at gitlab.com; name its host with --api-url")
        url = api.checked_api_url(url or "https://gitlab.com").removesuffix("/api/v4")
        super().__init__(name, url, token := os.environ.get("GITLAB_TOKEN", "").strip(), tell)
        if token:
            self.headers["PRIVATE-TOKEN"] = token
        self._client = Gitlab(url, session=self)
        self._pulls_url = f"{url}/api/v4/projects/{quote(self.name, safe='')}/merge_requests"
        self._is_bot: dict[str, bool] = {}

    def discussion(self, pull: Pull) -> Discussion:
        url = f"{self._pulls_url}/{pull.number}"
        rows = (part(row, "notes", 0) for row in self._rows(f"{url}/discussions"))
        notes = [_Note.model_validate(row) for row in rows if row]
        remarks = [note for note in notes if not (note.system or note.internal)]
        pushes = map(_Version.model_validate, self._rows(f"{url}/versions") if remarks else ())
        versions = sorted(pushes, key=lambda version: version.created_at)
        threads, conversation = [], []
        bases = {version.head_commit_sha: version.base_commit_sha for version in versions}
        for note in (note for note in remarks if note.author.get("username") != pull.author):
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
        return Discussion(pull, threads, [], conversation, old_titles, bots, bases=bases)

    def _account(self, author: Mapping[str, Any]) -> dict[str, Any]:
        login = str(author.get("username") or "ghost")
        if login not in self._is_bot:
            self._is_bot[login] = bool(author.get("bot") or _BOT_LOGIN.match(login))
            # Only /users/ID says whether an account is a bot, and not every token may read it.
            if isinstance(author.get("id"), int) and not self._is_bot[login]:
                with suppress(api.NotFoundError, api.ForbiddenError):
                    user = self.get(f"{self.url}/api/v4/users/{author['id']}").json()
                    self._is_bot[login] = bool(part(user, "bot"))
        is_bot = self._is_bot[login]
        return {"author": login.lower() if is_bot else login, "is_bot": is_bot}

    def _pull_fields(self, row: Any) -> dict[str, Any]:
        return {
            **{key: part(row, key) for key in ("title", "updated_at")},
            "number": part(row, "iid"),
            "author": part(row, "author", "username"),
            "url": part(row, "web_url"),
            "base_branch": part(row, "target_branch"),
            "base": part(row, "diff_refs", "base_sha"),
            "head": part(row, "sha"),
            "merge_commit": part(row, "merge_commit_sha") or part(row, "squash_commit_sha"),
        }

    def _paged(self, url: str) -> Iterable[Any]:
        # By number: behind a proxy, the link to the next page may be missing or lead elsewhere.
        for page in itertools.count(1):
            answer = self._client.http_request("get", url, {"page": page, "per_page": 100})
            yield from answer.json()
            if not api.next_page(answer):
                return


def _version_at(moment: datetime, versions: Sequence[_Version]) -> _Version | None:
    return next((version for version in reversed(versions) if version.created_at <= moment), None)


def _thread(note: _Note, said: Any, pull: Pull, versions: Sequence[_Version]) -> ReviewThread:
    position: Any = note.position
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
    return ReviewThread(
        **said,
        id=f"gitlab-{note.id}",
        url=f"{pull.url}#note_{note.id}",
        commit=commit,
        numbered_at=numbered_at if numbered_at != commit else "",
        path=position.get(f"{side}_path"),
        line=first,
        end_line=last,
        is_on_removed_line=is_removed,
    )
