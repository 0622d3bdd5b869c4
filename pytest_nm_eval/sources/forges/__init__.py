"""Importing pull requests from a code host. Each host's module yields the records defined here."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, AwareDatetime, Field

from pytest_nm_eval.model.record import CommandResult, TypedRecord

# A hash is passed to git as an argument, so anything that is not one counts as absent.
Hash = Annotated[str, AfterValidator(lambda v: v if re.fullmatch("[0-9a-f]{40}", v) else "")]


class PullImport(CommandResult):
    """The ids of the cases that an import gave, and each `pull_request` skipped for a `reason`."""

    imported: list[str] = Field(default_factory=list)
    unchanged: list[str] = Field(default_factory=list)
    skipped: list[dict[str, str]] = Field(default_factory=list)


class ForgeImport(PullImport):
    pull_requests: int
    proposals: int
    # How many of the cases each bot reviewed, most first.
    bots: dict[str, int]


class Pull(TypedRecord):
    number: int
    title: str = ""
    author: str = ""
    # Two accounts can have one login.
    author_id: str = ""
    url: str = ""
    updated_at: AwareDatetime | None = None
    base_branch: str = ""
    base: Hash = ""
    head: Hash = ""
    # Empty until it is merged.
    merge_commit: Hash = ""


class Comment(TypedRecord):
    """Something said on a pull request. `commit` is what it is about, if the host says so."""

    # The login. A bot's is in lower case, as it stands in `recorded+LOGIN`.
    author: str
    is_bot: bool
    body: str = ""
    commit: Hash = ""
    time: AwareDatetime | None = None
    is_approval: bool = False


class ReviewThread(Comment):
    """The comment that opens a thread on a file, at the lines that the file has in `commit`."""

    # Unique among all hosts, such as `github-12`.
    id: str
    url: str = ""
    path: str
    line: int | None = None
    end_line: int | None = None
    # The diff that is shown with the comment. It ends at the comment's line.
    hunk: str = ""
    is_on_removed_line: bool = False
    # Set if the host gives the path and the lines as they are in this other commit.
    numbered_at: Hash = ""


class Discussion(NamedTuple):
    """A pull request, and what others than its author said on it."""

    pull: Pull
    threads: Sequence[ReviewThread]
    # The text of each review as a whole.
    summaries: Sequence[Comment] = ()
    conversation: Sequence[Comment] = ()
    # When the title was changed, and what it was until then.
    old_titles: Sequence[tuple[datetime, str]] = ()
    # The bots that took part, even if only by a reply.
    bots: frozenset[str] = frozenset()
    # Where the host says so: when a commit was force-pushed, and the base that it was shown on.
    pushed_at: Mapping[str, datetime] = {}
    bases: Mapping[str, str] = {}

    def first_review_of(self, commit: str) -> datetime | None:
        times = (said.time for said in (*self.threads, *self.summaries) if said.commit == commit)
        return min(filter(None, times), default=None)

    def title_at(self, commit: str) -> str:
        """The title when the commit was reviewed: a later one may tell what the review found."""
        reviewed = self.first_review_of(commit)
        titles = (title for end, title in sorted(self.old_titles) if end >= (reviewed or end))
        return next(titles, "") or self.pull.title
