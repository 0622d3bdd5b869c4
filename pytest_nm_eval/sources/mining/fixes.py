"""A commit, and what its message says."""

import re
from dataclasses import dataclass
from functools import cached_property

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.sources.mining.claims import (
    FAILURE,
    FOR_TESTS,
    TIDYING,
    WORDING,
    Claim,
    claim_of,
)

_HASH = r"(?:commit:?\s+|https?://\S+/commit/)?`?(?P<hash>[0-9a-f]{7,64})\b`?"
_TITLE = r"(?:\s+\([\"'“](?P<title>[^\0]{1,200}?)[\"'”]\))?"
_REVERTED = re.compile(r"\breverts commit ([0-9a-f]{7,64})\b", re.IGNORECASE)
_TRAILER = re.compile(
    rf"^[ \t]*(?:fixes|(?:caused|introduced|regressed|broken)-(?:by|in)):?[ \t]+{_HASH}{_TITLE}",
    re.IGNORECASE | re.MULTILINE,
)
_IN_PROSE = re.compile(
    r"\b(?:(?:introduced|caused|broken?|regressed)\s+(?:in|by|with|since)"
    r"|(?:regression|bug)\s+(?:in|from|since|of))\s+(?:\S+\s+by\s+)?(?:the\s+)?"
    rf"(?:{_HASH}{_TITLE}|(?:PR\s*|pull\s+request\s+)?(?P<pull>#\d+))",
    re.IGNORECASE,
)
_BRANCH_MERGE = re.compile(
    r"Merge (?:pull request #\d+ from [^/\s]*/(?P<fork>\S+)"
    r"|(?:remote-tracking )?(?:branch |tag )?'?(?P<own>[^'\s]+))"
)
_PULL_REQUEST = re.compile(r"^Merge pull request (#\d+)|\((#\d+)\)$")
_PULLED = re.compile(
    r"Merge (?:branch '(.+)' of \S+|remote-tracking branch '\w+/(.+)') into (?:\1|\2)"
)
_MAIN_LINE = re.compile(r"(?:.*/)?(?:main|master|trunk|dev|develop(?:ment)?|stable|next|HEAD)")


@dataclass(frozen=True)
class Blame:
    """A change as a message names it."""

    # A hash, or a pull request as `#12`.
    name: str
    title: str = ""
    # In a trailer, it is meant beyond doubt.
    is_trailer: bool = False

    @property
    def is_a_commit(self) -> bool:
        return not self.name.startswith("#")


@dataclass(frozen=True)
class Commit:
    """A commit, and what its message says."""

    id: str
    parents: tuple[str, ...]
    time: int
    message: str

    @cached_property
    def subject(self) -> str:
        """For a merge, the title of its pull request, or else the words of its branch's name."""
        subject = self.message.partition("\n")[0]
        if not (branch := self._merged_branch):
            return subject
        title = self.message.partition("\n")[2].strip().partition("\n")[0]
        is_title = title and not title.startswith(("#", "Conflicts:", "See merge request"))
        return title if is_title else re.sub(r"[-_/]", " ", branch)

    @property
    def body(self) -> str:
        body = self.message.partition("\n")[2].strip()
        return body.removeprefix(self.subject).strip() if self._merged_branch else body

    @property
    def reverted(self) -> str | None:
        """The commit that this one undoes, as the message spells it."""
        found = _REVERTED.search(self.message)
        return found[1] if found else None

    @cached_property
    def blames(self) -> list[Blame]:
        """What the message holds at fault, as in `Fixes: 0123abc`. Trailers outweigh prose."""
        found = list(_TRAILER.finditer(self.message))
        is_trailer = bool(found)
        return [
            Blame(one["hash"] or one["pull"], " ".join((one["title"] or "").split()), is_trailer)
            for one in found or _IN_PROSE.finditer(self.message)
        ]

    @property
    def pull_request(self) -> str | None:
        """Its number, as `#12`, if this commit merges or squashes one."""
        found = _PULL_REQUEST.search(self.message.partition("\n")[0])
        return found[1] or found[2] if found else None

    @property
    def is_back_merge(self) -> bool:
        """Whether it only brings a branch up to date with the main line, or with its remote."""
        is_update = _MAIN_LINE.fullmatch(self._merged_branch) or _PULLED.match(self.message)
        return bool(is_update) and not self.pull_request

    @property
    def is_about_wording(self) -> bool:
        return bool(WORDING.search(self.subject)) and not FAILURE.search(self.subject)

    @property
    def is_about_tests(self) -> bool:
        return bool(FOR_TESTS.search(self.subject))

    @property
    def is_tidying(self) -> bool:
        """Whether it means to keep the behaviour as it is."""
        return bool(TIDYING.search(self.subject))

    @cached_property
    def claim(self) -> Claim:
        if self.is_back_merge or re.match(r'Revert "Revert |Reapply ', self.subject):
            return Claim.NONE
        if self.reverted:
            return Claim.PLAIN
        is_named = any(blame.is_a_commit for blame in self.blames)
        return claim_of(self.subject, self.body, names_a_culprit=is_named)

    @cached_property
    def _merged_branch(self) -> str:
        found = _BRANCH_MERGE.match(self.message)
        is_merge = found and (len(self.parents) > 1 or found["fork"] or "'" in found[0])
        return found["fork"] or found["own"] if found and is_merge else ""


def read_commits(git: Git, *revisions: str) -> list[Commit]:
    """The commits that `git rev-list` gives for these arguments, newest first."""
    layout = ("--no-commit-header", "--encoding=UTF-8", "--format=%H %ct %P%n%B%x00")
    listing = git.text("rev-list", *layout, *revisions, "--")
    commits = []
    for entry in listing.split("\0")[:-1]:
        header, _, message = entry.lstrip("\n").partition("\n")
        id_, time, *parents = header.split()
        message = message.replace("\r\n", "\n").strip()
        commits.append(Commit(id_, tuple(parents), int(time or 0), message))
    return commits
