"""From each fix to the change that brought the bug, and the gold to propose for it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_nm_eval.corpus.git import Git, GitError, PathPrefixes
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.scrub import scrub_lines
from pytest_nm_eval.sources.freezing import storable, without_trailers
from pytest_nm_eval.sources.mining import blame
from pytest_nm_eval.sources.mining.blame import Fix, Repair
from pytest_nm_eval.sources.mining.code import Site
from pytest_nm_eval.sources.mining.history import Diff, History, main_line_merges
from pytest_nm_eval.sources.mining.messages import Commit, bug_description, read_commits

Unit = Literal["commit", "merge"]

_MAX_FIX_LINES, _MAX_FIX_FILES, _MAX_CHANGE_FILES = 100, 8, 50
# Minified code has very long lines, so every this many characters count as one line.
_LONG_LINE = 200
_MAX_REPAIRS = 12
# Repaired lines this close to the first one belong to the same bug.
_BUG_LINES = 15
# How alike the code around a bug must have stayed between the culprit and the fix.
_UNCHANGED = 0.8
_DIFF_LINES_KEPT, _MESSAGE_KEPT = 24, 1000


class SkipReason(StrEnum):
    """Why a fix gave no proposal."""

    NO_CODE = "only tests, docs or settings changed"
    OUTSIDE_PATH = "the bug is outside --path"
    COSMETIC = "only formatting, names, imports, moves or new code"
    INNER_FIX = "a commit inside the merge is the fix"
    UNDOES_A_FIX = "it reverts a fix"
    HUGE_FIX = "the fix is too large to point at one bug"
    HUGE_CHANGE = "the change that brought the bug is too large"
    FIRST_COMMIT = "the bug is as old as the history"
    NO_CULPRIT = "no one change is to blame"
    ONLY_TOUCHED = "the last change to the line may only have touched it"
    CHANGED_SINCE = "the code around it changed later, which may be the cause"
    NAMED_IS_ABSENT = "the commit that the fix names is not in this history"
    NAMED_IS_ELSEWHERE = "the bug cannot be placed in the commit that the fix names"
    NEVER_MERGED = "the bug was fixed before its branch was merged"
    NOT_IN_MERGE = "the bug cannot be placed in the merge"
    REPEATED = "another fix gave the same proposal"
    UNREADABLE = "git could not read its history (a partial clone?)"
    NO_DEFECT = "the model sees no defect"
    MODEL_UNSURE = "the model blames none of the likely changes for sure"
    NOT_VISIBLE = "the model says that no reviewer could have seen it"
    NOT_TOUCHED = "the change that the model blames did not touch the line that it marks"
    INVALID_ANSWER = "the model's answer does not match the history"
    NO_ANSWER = "the model gave no answer that can be read"


class Bug(NamedTuple):
    """A bug, whose case is `commit`: the culprit, or the merge that brought it."""

    commit: str
    # Its proposal for the culprit and for the merge, since another run may choose the other.
    proposals: dict[str, Proposal]

    @property
    def proposal(self) -> Proposal:
        return self.proposals[self.commit]


Outcome = Bug | SkipReason


class Scope:
    """The history to read, and what makes a case."""

    def __init__(
        self,
        git: Git,
        revisions: str = "HEAD",
        since: str | None = None,
        max_lines: int = 1000,
        unit: Unit = "commit",
        paths: Sequence[str] = (),
    ) -> None:
        ends = []
        with suppress(GitError):
            parsed = git.text("rev-parse", "--revs-only", "--end-of-options", revisions, "--")
            ends = [end for end in parsed.split() if not end.startswith("-")]
        tip = next((git.commit(end) for end in ends if not end.startswith("^")), None)
        if tip is None:
            hint = "; name another repository with --repo" if Path(revisions).is_dir() else ""
            raise NmEvalError(f"the repository has no history at {revisions!r}{hint}")
        self.git, self.tip, self.max_lines, self.unit = git, tip, max_lines, unit
        # Arguments of `git rev-list`, with every name resolved.
        self.revisions = [_age_limit(git, since), *ends] if since else ends
        # The commits that the repository tells `git blame` to skip.
        self.ignored = set[str]()
        for commit in (tip, "HEAD"):
            listed = git.file(commit, ".git-blame-ignore-revs") or ""
            self.ignored.update(re.findall(r"(?m)^[^#\w]*([0-9a-f]{40})\b", listed.lower()))
        self.paths = PathPrefixes.parse(paths)
        for prefix, pathspec in zip(self.paths, self.paths.pathspecs(), strict=True):
            if not git.text("rev-list", "-1", "--full-history", tip, "--", pathspec):
                raise NmEvalError(f"--path {prefix}: no such path, from the repository's root")


class Miner:
    """Follows fixes in one repository."""

    def __init__(self, git: Git, scope: Scope) -> None:
        self.history, self._scope = History(git, scope.ignored), scope

    def bug_fixed_by(self, commit: Commit) -> Outcome:
        """The proposal that the rules make of a fix, without a model."""
        if isinstance(fix := self.read_fix(commit), SkipReason):
            return fix
        return self._blame_named(fix) if fix.named else self._trace(fix)

    def read_fix(self, fix: Commit) -> Fix | SkipReason:
        history = self.history
        if self._merges_a_fix(fix):
            return SkipReason.INNER_FIX
        if self._reverts_a_fix(fix):
            return SkipReason.UNDOES_A_FIX
        found = [one for blamed in fix.blames.items() if (one := history.resolve(fix, *blamed))]
        reverted = history.reverted_by(fix)
        if found and reverted not in found:
            reverted = None  # the message blames another commit than the one that it reverts
        # A revert repairs all that the reverted commit did, so nothing needs to be traced.
        diff = history.diff(reverted.id, reverted.parents[0]) if reverted else history.diff_of(fix)
        if not diff.product_files:
            return SkipReason.NO_CODE
        if self._is_huge_fix(fix, diff):
            return SkipReason.HUGE_FIX
        if not (repairs := blame.repairs_in(history, diff, is_revert=bool(reverted))):
            return SkipReason.COSMETIC
        if not (repairs := [one for one in repairs if self._scope.paths.holds(one.site.path)]):
            return SkipReason.OUTSIDE_PATH
        if fix.blames_a_hash and not (found or reverted):
            return SkipReason.NAMED_IS_ABSENT
        # Only a few repairs are followed, so take the first line of every hunk first.
        repairs.sort(key=lambda repair: max(repair.site.line - repair.hunk.old.start, 0))
        # The revert of a fix only brought an older bug back.
        named = [reverted] if reverted else [c for c in found if not self._reverts_a_fix(c)]
        return Fix(fix, repairs[:_MAX_REPAIRS], named, is_revert=bool(reverted))

    def why_no_case(self, fix: Commit, culprit: Commit) -> SkipReason | None:
        change = self.history.commit(self.change_of(culprit.id))
        if not (change.parents and culprit.parents):
            return SkipReason.FIRST_COMMIT
        if change.id == self.change_of(fix.id):
            return SkipReason.NEVER_MERGED
        if change != culprit and change.is_back_merge:
            return SkipReason.NOT_IN_MERGE
        files = self.history.diff_of(change).files
        lines = sum(len(hunk.old) + len(hunk.new) for file in files for hunk in file.hunks)
        is_huge = len(files) > _MAX_CHANGE_FILES or lines > self._scope.max_lines
        return SkipReason.HUGE_CHANGE if is_huge else None

    def propose(self, fix: Commit, culprit: str, **fields: Any) -> Outcome:
        """The bug with these fields of a proposal, whose file and lines are the culprit's."""
        git, id_ = self._scope.git, f"mined-{fix.id[:10]}"
        fields |= {key: storable(fields[key], git) for key in ("description", "fix_diff")}
        message = storable(without_trailers(fix.message), git)[:_MESSAGE_KEPT]
        fields |= {"fix_commit": fix.id, "fix_message": message}
        proposals = {culprit: Proposal(id=id_, **fields)}
        merge = self._merges.get(culprit, culprit)
        follow = partial(self.history.follow, culprit, fields["file"], to=merge)
        if merge != culprit and (first := follow(fields["line"])):
            last = follow(fields.get("end_line") or fields["line"]) or first
            end = last.line if 0 < last.line - first.line <= 2 * _BUG_LINES else None
            fields |= {"file": first.path, "line": first.line, "end_line": end}
            fields["notes"] = [*fields["notes"], f"It came with {culprit[:10]}, in this merge."]
            proposals[merge] = Proposal(id=f"{id_}-merged", **fields)
        case = self.change_of(culprit)
        return Bug(case, proposals) if case in proposals else SkipReason.NOT_IN_MERGE

    def change_of(self, commit: str) -> str:
        """The commit, or the merge that brought it: whichever is the unit of a case."""
        return self._merges.get(commit, commit) if self._scope.unit == "merge" else commit

    @cached_property
    def _merges(self) -> dict[str, str]:
        return main_line_merges(self.history.git, self._scope.tip)

    def _merges_a_fix(self, commit: Commit) -> bool:
        first, *merged = commit.parents
        inner = read_commits(self.history.git, *merged, f"^{first}") if merged else []
        return any(other.is_fix for other in inner)

    def _reverts_a_fix(self, commit: Commit) -> bool:
        reverted = self.history.reverted_by(commit)
        return reverted is not None and (reverted.is_fix or self._merges_a_fix(reverted))

    def _is_huge_fix(self, fix: Commit, diff: Diff) -> bool:
        rows = (row for file in diff.product_files for hunk in file.hunks for row in hunk.rows)
        lines = sum(1 + len(row) // _LONG_LINE for row in rows)
        if fix.reverted:
            return lines > self._scope.max_lines
        return len(diff.product_files) > _MAX_FIX_FILES or lines > _MAX_FIX_LINES

    def _blame_named(self, fix: Fix) -> Outcome:
        reason = None
        for named in fix.named:
            if why := self.why_no_case(fix.commit, named):
                reason = reason or why
            elif sites := blame.sites_in(self.history, named, fix):
                return self._bug(fix.commit, sites, evidence="named", notes=[])
        return reason or SkipReason.NAMED_IS_ELSEWHERE

    def _trace(self, fix: Fix) -> Outcome:
        history = self.history
        found = ((repair, next(blame.authors(history, repair), None)) for repair in fix.repairs)
        if not (steps := [(repair, step) for repair, step in found if step]):
            return SkipReason.NO_CULPRIT
        lines = Counter(step.commit for _, step in steps)
        culprit = max(lines, key=lambda commit: (lines[commit], commit.time))
        own = [(repair, step) for repair, step in steps if step.commit == culprit]
        others = sum(self.change_of(s.commit.id) != self.change_of(culprit.id) for _, s in steps)
        if 2 * others >= len(steps):
            return SkipReason.NO_CULPRIT
        if why := self.why_no_case(fix.commit, culprit):
            return why
        # A commit that exactly undoes an earlier fix is a revert, whatever its message says.
        if culprit.is_fix and history.diff_of(fix.commit).undoes(history.diff_of(culprit)):
            return SkipReason.UNDOES_A_FIX
        if all(step.kind == "rewrote" for _, step in own):
            return SkipReason.ONLY_TOUCHED
        if any(blame.surroundings_similarity(r.site, step.site) < _UNCHANGED for r, step in own):
            return SkipReason.CHANGED_SINCE
        note = f"{others} of the {len(steps)} repaired lines came from other changes."
        sites = [(repair, step.site) for repair, step in own]
        return self._bug(fix.commit, sites, evidence="traced", notes=[note] if others else [])

    def _bug(self, fix: Commit, sites: Sequence[tuple[Repair, Site]], **fields: Any) -> Outcome:
        first = sites[0][1]
        close = [
            (repair, site)
            for repair, site in sites
            if site.path == first.path and abs(site.line - first.line) <= _BUG_LINES
        ]
        # A fix that only adds lines repairs none, so mark the end of the statement beside them.
        lines = [site.line if repair.hunk.old else site.lines[-1] for repair, site in close]
        fields["description"], fields["needs_words"] = bug_description(fix)
        fields["fix_diff"] = fix_diff([repair for repair, _ in close])
        line, end = min(lines), max(lines) if len(set(lines)) > 1 else None
        return self.propose(fix, first.commit, file=first.path, line=line, end_line=end, **fields)


def fix_diff(repairs: Sequence[Repair]) -> str:
    """The start of these repairs' hunks, with secrets masked."""
    hunks = {(repair.site.path, repair.hunk.old.start): repair.hunk for repair in repairs}
    lines = [
        sign + line.rstrip("\r")
        for _, hunk in sorted(hunks.items())
        for sign, side in (("-", hunk.removed), ("+", hunk.added))
        for line in scrub_lines(side)
    ]
    return "\n".join(lines[:_DIFF_LINES_KEPT])


def _age_limit(git: Git, since: str) -> str:
    with suppress(ValueError):
        # git would take a plain date at the present time of day, and guess at an impossible one.
        is_day = re.fullmatch(r"\d{4}-\d\d-\d\d", since)
        moment = f"{date.fromisoformat(since)} 00:00" if is_day else since
        now, limit = git.text("rev-parse", "--since=now", f"--since={moment}").split()
        # git reads any other text as "now".
        if int(limit.partition("=")[2]) < int(now.partition("=")[2]):
            return limit
    raise NmEvalError(f"--since: {since!r} should be a past date, such as 2025-01-31")
