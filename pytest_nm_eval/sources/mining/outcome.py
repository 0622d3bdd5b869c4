"""What following one fix comes to."""

import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.record import Record

# Ends the id of a proposal whose case is the merge that brought its culprit.
IN_A_MERGE = "-merged"


class PassedOver(StrEnum):
    """Why a fix gave no proposal."""

    NO_CODE = "only tests, docs or settings changed"
    COSMETIC = "only formatting, wording, names, imports, moves or new code"
    FOR_TESTS = "the fix only serves the tests"
    INNER_FIX = "a commit inside the merge is the fix"
    HUGE_FIX = "the fix is too large to point at one bug"
    HUGE_CHANGE = "the change that brought the bug is too large"
    FIRST_COMMIT = "the bug is as old as the history"
    NO_TRAIL = "no one change is to blame"
    ONLY_TOUCHED = "the last change to the line may only have touched it"
    CHANGED_SINCE = "the code around it changed later, which may be the cause"
    ONLY_ADDS = "the fix only adds lines, and it is unclear who left them out"
    NAMED_IS_ABSENT = "the commit that the fix names is not in this history"
    NAMED_IS_ELSEWHERE = "the bug cannot be placed in the commit that the fix names"
    NEVER_MERGED = "the bug was fixed before its branch was merged"
    NOT_IN_MERGE = "the bug cannot be placed in the merge"
    REPEATED = "another fix gave the same proposal"
    UNREADABLE = "git could not read its history (a partial clone?)"
    NO_DEFECT = "the model sees no defect"
    NO_CULPRIT = "the model blames none of the likely changes for sure"
    NOT_VISIBLE = "the model holds that no reviewer could have seen it"
    NOT_BORNE_OUT = "git does not bear out the model's answer"
    NO_ANSWER = "the model gave no answer that can be read"

    @property
    def may_change(self) -> bool:
        """Whether the next try may end otherwise."""
        return self in (PassedOver.UNREADABLE, PassedOver.NO_ANSWER)

    @property
    def is_a_models_doubt(self) -> bool:
        return self in (PassedOver.NO_DEFECT, PassedOver.NO_CULPRIT, PassedOver.NOT_VISIBLE)


class Bug(Record):
    """A proposal for the case of `commit`: the culprit, or the merge that brought it."""

    commit: str
    proposal: Proposal


Outcome = Bug | PassedOver


Unit = Literal["commit", "merge"]

_LISTED = re.compile(r"^\W*?\b([0-9a-f]{40,64})\b", re.MULTILINE)


@dataclass(frozen=True)
class Scope:
    """The history to read, and what makes a case."""

    # For `git rev-list`, with every name resolved.
    revisions: tuple[str, ...]
    # The end of the main line.
    tip: str
    max_lines: int
    unit: Unit
    # The commits in `.git-blame-ignore-revs`.
    ignored: frozenset[str]

    @classmethod
    def of(
        cls,
        git: Git,
        revisions: str = "HEAD",
        since: str | None = None,
        max_lines: int = 1000,
        unit: Unit = "commit",
    ) -> Self:
        try:
            ends = git.text("rev-parse", "--revs-only", "--end-of-options", revisions, "--").split()
        except GitError:
            ends = []
        ends = [end for end in ends if not end.startswith("-")]
        tip = next((git.commit(end) for end in ends if not end.startswith("^")), None)
        if tip is None:
            hint = "; name another repository with --repo" if Path(revisions).is_dir() else ""
            raise NmEvalError(f"the repository has no history at {revisions!r}{hint}")
        dates = [_age_limit(git, since)] if since else []
        return cls(
            (*dates, *ends), tip, max_lines, unit, _ignored(git, tip) | _ignored(git, "HEAD")
        )

    @property
    def is_whole(self) -> bool:
        """Whether it takes in all that came before the tip."""
        return len(self.revisions) == 1


def _age_limit(git: Git, since: str) -> str:
    # git reads what is no date as this very moment, and so would find nothing.
    now, limit = git.text("rev-parse", "--since=now", f"--since={since}").split()
    if int(limit.partition("=")[2]) >= int(now.partition("=")[2]):
        raise NmEvalError(f"--since: {since!r} should be a past date, such as 2025-01-31")
    return limit


def _ignored(git: Git, commit: str) -> frozenset[str]:
    try:
        listed = git.text("cat-file", "blob", f"{commit}:.git-blame-ignore-revs")
    except GitError:
        return frozenset()
    return frozenset(_LISTED.findall(re.sub("#.*", "", listed.lower())))
