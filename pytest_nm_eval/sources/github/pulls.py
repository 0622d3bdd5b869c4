"""A repository's pull requests, and what was said on each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Annotated, TypeVar

from pydantic import AfterValidator, AwareDatetime

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import TypedRecord
from pytest_nm_eval.parsers.json_text import part
from pytest_nm_eval.sources.github.api import Api, ForbiddenError, NotFoundError
from pytest_nm_eval.text import one_line

# A hash is passed to git as an argument, so anything that is not one counts as absent.
Hash = Annotated[str, AfterValidator(lambda v: v if re.fullmatch("[0-9a-f]{40}", v) else "")]
_Row = TypeVar("_Row", bound=TypedRecord)

_REPOSITORY = re.compile(r"\w[\w-]{0,38}/(?!\.+\Z)[\w.-]{1,100}", re.ASCII)
# Copilot signs its reviews with one login, and their comments with another.
_SAME_BOT = {"copilot-pull-request-reviewer": "copilot"}


class SkippedError(NmEvalError):
    """A pull request, or one commit of it, that cannot become a case. The rest goes on."""


class User(TypedRecord):
    """An account. A deleted one is null, or `ghost`."""

    login: str = "ghost"
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot" or self.login.endswith("[bot]")

    @property
    def name(self) -> str:
        name = self.login.lower().removesuffix("[bot]")
        return _SAME_BOT.get(name, name)


class Branch(TypedRecord):
    sha: Hash = ""
    ref: str = ""


class Pull(TypedRecord):
    number: int
    title: str = ""
    user: User = User()
    updated_at: AwareDatetime | None = None
    merged: bool = False
    merged_at: AwareDatetime | None = None
    merge_commit_sha: Hash = ""
    base: Branch = Branch()
    head: Branch = Branch()

    @property
    def merged_as(self) -> str:
        """The commit that merged it. Before the merge, GitHub's field names a test merge."""
        return self.merge_commit_sha if self.merged or self.merged_at else ""

    def is_active_since(self, moment: datetime | None) -> bool:
        return not (moment and self.updated_at and self.updated_at < moment)

    def is_by(self, user: User) -> bool:
        return user.name == self.user.name != "ghost"


class IssueComment(TypedRecord):
    """A comment in a pull request's conversation, and the base of the other kinds."""

    id: int = 0
    user: User = User()
    body: str = ""
    created_at: AwareDatetime | None = None


class Comment(IssueComment):
    """A comment on a file or on lines."""

    id: int
    path: str
    html_url: str = ""
    original_commit_id: Hash = ""
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None
    subject_type: str = ""
    diff_hunk: str = ""
    original_start_line: int | None = None
    original_line: int | None = None
    start_side: str = ""
    side: str = ""


class PullReview(IssueComment):
    commit_id: Hash = ""
    state: str = ""
    submitted_at: AwareDatetime | None = None


class _Event(TypedRecord):
    created_at: AwareDatetime | None = None
    rename: dict[str, str | None] = {}  # noqa: RUF012 (pydantic copies it)


@dataclass(frozen=True)
class Repository:
    """`name` is OWNER/NAME."""

    api: Api
    name: str

    def __post_init__(self) -> None:
        if not _REPOSITORY.fullmatch(self.name):
            raise NmEvalError(f"{one_line(self.name, 60)!r} should be OWNER/NAME")

    def pulls(self, numbers: Sequence[int], since: datetime | None) -> Iterator[Pull]:
        """Those with these numbers, or else all, the most recently active first."""
        seen = set()
        for pull in self._named(numbers) if numbers else self._listed(since):
            # Activity during the import shifts the pages, so one can come twice.
            if pull.is_active_since(since) and pull.number not in seen:
                seen.add(pull.number)
                yield pull

    def _named(self, numbers: Sequence[int]) -> list[Pull]:
        paths = (f"/repos/{self.name}/pulls/{number}" for number in numbers)
        return [Pull.read(self.api.get(path), path) for path in paths]

    def _listed(self, since: datetime | None) -> Iterator[Pull]:
        path = f"/repos/{self.name}/pulls"
        rows = self.api.rows(f"{path}?state=all&sort=updated&direction=desc")
        pulls = (Pull.read(row, path) for row in rows)
        return takewhile(lambda pull: pull.is_active_since(since), pulls)


@dataclass(frozen=True)
class Discussion:
    """What was said on a pull request. Each part costs a request, when it is first wanted."""

    repository: Repository
    pull: Pull

    @cached_property
    def comments(self) -> list[Comment]:
        return self._rows(Comment, "pulls", "comments")

    @cached_property
    def reviews(self) -> list[PullReview]:
        return self._rows(PullReview, "pulls", "reviews")

    @cached_property
    def conversation(self) -> list[IssueComment]:
        return self._rows(IssueComment, "issues", "comments")

    def passed_checks(self, commit: str) -> list[str]:
        """The apps whose checks of this commit all passed without an annotation."""
        path = f"/repos/{self.repository.name}/commits/{commit}/check-runs"
        passed: dict[str, bool] = {}
        with suppress(NotFoundError, ForbiddenError):  # not every token may read checks
            for run in self.repository.api.rows(path, "check_runs"):
                app = str(part(run, "app", "slug"))
                annotations = part(run, "output", "annotations_count")
                is_clean = run.get("conclusion") == "success" and not annotations
                passed[app] = passed.get(app, True) and is_clean
        return [app for app in passed if passed[app]]

    def first_comment_at(self, commit: str) -> datetime | None:
        moments = [c.created_at for c in self.comments if c.original_commit_id == commit]
        moments += [review.submitted_at for review in self.reviews if review.commit_id == commit]
        return min(filter(None, moments), default=None)

    def title_at(self, commit: str) -> str:
        """The title when the commit was reviewed: a later one may tell what the review found."""
        moment = self.first_comment_at(commit)
        later = [
            (event.created_at, title)
            for event in self._events
            if (title := event.rename.get("from")) and event.created_at
            if moment is None or event.created_at >= moment
        ]
        return min(later, key=lambda rename: rename[0])[1] if later else self.pull.title

    @cached_property
    def _events(self) -> list[_Event]:
        return self._rows(_Event, "issues", "events")

    def _rows(self, kind: type[_Row], section: str, name: str) -> list[_Row]:
        path = f"/repos/{self.repository.name}/{section}/{self.pull.number}/{name}"
        try:
            rows = list(self.repository.api.rows(path))
        except NotFoundError as error:
            if kind is Comment:
                raise SkippedError("GitHub does not find its comments") from error
            return []  # a case needs only the comments
        try:
            return [kind.read(row, f"GitHub's list of its {name}") for row in rows]
        except NmEvalError as error:
            raise SkippedError(str(error)) from error
