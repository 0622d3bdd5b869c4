"""What a user asks to have mined."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.errors import NmEvalError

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
