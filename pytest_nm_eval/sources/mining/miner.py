"""From one fix to the change that brought the bug, and the gold to propose for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.sources.messages import storable
from pytest_nm_eval.sources.mining.fixes import Claim, Commit, read_commits
from pytest_nm_eval.sources.mining.history import Diff, History, Hunk
from pytest_nm_eval.sources.mining.origin import find_origin
from pytest_nm_eval.sources.mining.sites import Site, product_files, repaired_sites
from pytest_nm_eval.text import one_line

# The less plainly a message says "bug", the smaller its change must be to count as a fix.
_FIX_LINES = {Claim.PLAIN: 100, Claim.HINT: 16}
_FIX_FILES = 8
# A line of minified code counts as many.
_LONG_LINE = 200
_CHANGE_FILES = 50
_SITES_FOLLOWED = 12
_MOST_CULPRITS = 3
_PLACE_LINES = 15
_DIFF_LINES_KEPT = 24
_TERSE_WORDS = 4


class PassedOver(StrEnum):
    """Why a fix gave no proposal."""

    NO_CODE = "only tests, docs or settings changed"
    COSMETIC = "only formatting, wording, names, imports, moves or new code"
    HUGE_FIX = "the fix is too large to point at one bug"
    HUGE_CHANGE = "the change that brought the bug is too large"
    FIRST_COMMIT = "the bug is as old as the history"
    NO_TRAIL = "no one change is to blame"
    UNREADABLE = "git could not read its history (a partial clone?)"


@dataclass(frozen=True)
class Bug:
    """A proposal for the case of the commit `culprit`."""

    culprit: str
    proposal: Proposal


@dataclass(frozen=True)
class _Trail:
    culprit: Commit
    # As the culprit has it.
    site: Site
    # Of the fix.
    hunk: Hunk


class Miner:
    """Finds bugs in changes of at most `max_lines` lines."""

    def __init__(self, git: Git, max_lines: int) -> None:
        self._git = git
        self._history = History(git)
        self._max_lines = max_lines

    def fixes(self, revisions: str, since: str | None = None) -> list[Commit]:
        """The commits that say they repair a bug, newest first."""
        dates = [self._age_limit(since)] if since else []
        try:
            commits = read_commits(self._git, "--topo-order", *dates, "--end-of-options", revisions)
        except GitError as error:
            hint = "; name another repository with --repo" if Path(revisions).is_dir() else ""
            raise NmEvalError(f"the repository has no history at {revisions!r}{hint}") from error
        return [c for c in commits if c.parents and c.claim != Claim.NONE and self._is_own_fix(c)]

    def bug_fixed_by(self, fix: Commit) -> Bug | PassedOver:
        try:
            return self._mine(fix)
        except GitError:
            return PassedOver.UNREADABLE

    def _age_limit(self, since: str) -> str:
        # git reads what is no date as this very moment, and so would find nothing.
        now, limit = self._git.text("rev-parse", "--since=now", f"--since={since}").split()
        if int(limit.partition("=")[2]) >= int(now.partition("=")[2]):
            raise NmEvalError(f"--since: {since!r} should be a past date, such as 2025-01-31")
        return limit

    def _is_own_fix(self, commit: Commit) -> bool:
        """A merge counts only if none of the commits that it brings in does."""
        first, *merged = commit.parents
        inner = read_commits(self._git, *merged, f"^{first}") if merged else []
        return all(other.claim == Claim.NONE for other in inner)

    def _mine(self, fix: Commit) -> Bug | PassedOver:
        reverted = self._history.reverted_by(fix)
        # What a revert repairs is all that the reverted commit did, so there is no trail to follow.
        ends = (reverted.id, reverted.parents[0]) if reverted else (fix.parents[0], fix.id)
        diff = self._history.diff(*ends)
        if not product_files(diff):
            return PassedOver.NO_CODE
        if self._is_huge_fix(fix, diff):
            return PassedOver.HUGE_FIX
        sites = repaired_sites(self._history, diff, is_revert=bool(reverted))
        if fix.is_about_wording:
            sites = [(site, hunk) for site, hunk in sites if not self._is_wording(site)]
        if not sites:
            return PassedOver.COSMETIC
        trails = [_Trail(reverted, *site) for site in sites] if reverted else self._follow(sites)
        trails = _likeliest(fix, trails, self._history.ancestor(fix, fix.named_culprit))
        if not trails:
            return PassedOver.NO_TRAIL
        culprit = trails[0].culprit
        if not culprit.parents:
            return PassedOver.FIRST_COMMIT
        changed = self._git.changes(culprit.parents[0], culprit.id)
        if len(changed) > _CHANGE_FILES or sum(changed.values()) > self._max_lines:
            return PassedOver.HUGE_CHANGE
        return Bug(culprit.id, self._proposal(fix, trails))

    def _is_huge_fix(self, fix: Commit, diff: Diff) -> bool:
        files = product_files(diff)
        changed = (line for f in files for hunk in f.hunks for line in hunk.removed + hunk.added)
        lines = sum(1 + len(line) // _LONG_LINE for line in changed)
        if fix.reverted:
            return lines > self._max_lines
        return len(files) > _FIX_FILES or lines > _FIX_LINES[fix.claim]

    def _is_wording(self, site: Site) -> bool:
        """Whether the words are prose in a string, or a name at the place that defines it."""
        code, first = self._history.code(site.commit, site.path), site.span.start
        if all(code.quoted[index] for index in site.span):
            return not code.is_key(first)
        is_assigned = code.at(range(first + 1, first + 2)) in (["="], [":"])
        return len(site.span) == 1 and (code.defines(first) or is_assigned)

    def _follow(self, sites: Sequence[tuple[Site, Hunk]]) -> list[_Trail]:
        trails = []
        # The first line of every hunk comes before the second line of any.
        in_turn = sorted(sites, key=lambda pair: self._line(pair[0]) - pair[1].old.start)
        for site, hunk in in_turn[:_SITES_FOLLOWED]:
            origin = find_origin(self._history, site)
            if origin and (culprit := self._history.commit(origin.commit)):
                trails.append(_Trail(culprit, origin, hunk))
        return trails

    def _line(self, site: Site) -> int:
        return self._history.code(site.commit, site.path).lines[site.span.start]

    def _proposal(self, fix: Commit, trails: Sequence[_Trail]) -> Proposal:
        first = trails[0]
        anchor = self._line(first.site)
        close = [
            trail
            for trail in trails
            if trail.site.path == first.site.path
            and abs(self._line(trail.site) - anchor) <= _PLACE_LINES
        ]
        lines = sorted(self._line(trail.site) for trail in close)
        hunks = {trail.hunk.old.start: trail.hunk for trail in close}
        diff = [
            sign + line.rstrip("\r")
            for _, hunk in sorted(hunks.items())
            for sign, side in (("-", hunk.removed), ("+", hunk.added))
            for line in side
        ]
        return Proposal(
            id=f"mined-{fix.id[:10]}",
            file=first.site.path,
            line=lines[0],
            end_line=lines[-1] if lines[-1] > lines[0] else None,
            description=storable(_description(fix, first), self._git),
            fix_commit=fix.id,
            fix_diff=storable("\n".join(diff[:_DIFF_LINES_KEPT]), self._git),
        )


def _likeliest(fix: Commit, trails: Sequence[_Trail], named: Commit | None) -> list[_Trail]:
    """The trails that end at the one commit most likely to blame, the best first."""
    if of_named := [trail for trail in trails if trail.culprit == named]:
        return of_named
    if len({trail.culprit for trail in trails}) > _MOST_CULPRITS:
        return []
    said = _terms(fix.subject)

    def rank(trail: _Trail) -> tuple[bool, int, int]:
        # Where a fix also edits older code, that is mostly to fit the repair of the newest.
        code = " ".join([trail.site.path, trail.hunk.heading, *trail.hunk.removed])
        lines = sum(other.culprit == trail.culprit for other in trails)
        return bool(said & _terms(code)), trail.culprit.time, lines

    ranked = sorted(trails, key=rank, reverse=True)
    return [trail for trail in ranked if trail.culprit == ranked[0].culprit]


def _terms(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]{4,}", text)}


def _description(fix: Commit, first: _Trail) -> str:
    account, hunk = fix.account(), first.hunk
    if len(account.split()) > _TERSE_WORDS and not fix.reverted:
        return account
    # "Fix bug" is nothing that a finding could match.
    old, new = (one_line(" ".join(side), 120) for side in (hunk.removed, hunk.added))
    if first.site.is_out_of_order:
        return f"{account} `{old}` runs at the wrong point."
    if old and new:
        return f"{account} `{old}` should be `{new}`."
    return f"{account} `{old}` is wrong." if old else f"{account} `{new}` is missing."
