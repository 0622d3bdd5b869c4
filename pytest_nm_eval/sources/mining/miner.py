"""From one fix to the change that brought the bug, and the gold to propose for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.corpus.proposals import Proposal
from pytest_nm_eval.sources.freezing import storable, without_trailers
from pytest_nm_eval.sources.mining.blame import Blamed, Deed, Link, Stop, placed_in, traced
from pytest_nm_eval.sources.mining.fixes import Claim, Commit, account_of, read_commits
from pytest_nm_eval.sources.mining.history import Diff, History, MainLine
from pytest_nm_eval.sources.mining.outcome import IN_A_MERGE, Bug, Outcome, PassedOver, Scope
from pytest_nm_eval.sources.mining.sites import Repair, Site, product_files, repaired_sites

# The less plainly a message says "bug", the smaller its change must be to count as a fix.
_FIX_LINES = {Claim.PLAIN: 100, Claim.HINT: 60, Claim.NONE: 100}
_FIX_FILES = 8
# A line of minified code counts as many.
_LONG_LINE = 200
_CHANGE_FILES = 50
_SITES_FOLLOWED = 12
_PLACE_LINES = 15
_DIFF_LINES_KEPT = 24
_MESSAGE_KEPT = 1000
_STRENGTH, _PER_DOUBT = 0.75, 0.1


@dataclass(frozen=True)
class Fix:
    """A commit that repairs something, and the commits that it holds at fault, if it names any."""

    commit: Commit
    repairs: Sequence[Repair]
    named: Sequence[Commit]
    # Its repairs are what the commit that it names did.
    is_revert: bool


class Miner:
    """Follows fixes in one repository. Close it after use."""

    def __init__(self, git: Git, scope: Scope) -> None:
        self.history = History(git, scope.ignored)
        self._scope = scope
        self._main_line = MainLine(git, scope.tip)

    def close(self) -> None:
        self.history.close()

    def bug_fixed_by(self, commit: str) -> Outcome:
        """What the rules alone make of a fix."""
        try:
            fix = self.read_fix(commit)
            if isinstance(fix, PassedOver):
                return fix
            blamed = self._blame(fix)
            return blamed if isinstance(blamed, PassedOver) else self._bug(fix.commit, blamed)
        except GitError:
            return PassedOver.UNREADABLE

    def read_fix(self, commit: str) -> Fix | PassedOver:
        history = self.history
        if (fix := history.commit(commit)) is None or not fix.parents:
            return PassedOver.UNREADABLE
        if self._holds_its_fix(fix):
            return PassedOver.INNER_FIX
        named = [found for blame in fix.blames if (found := history.blamed_by(fix, blame))]
        reverted = history.reverted_by(fix)
        if reverted and any(blame.is_trailer for blame in fix.blames) and reverted not in named:
            reverted = None
        # What a revert repairs is all that the reverted commit did, so there is no trail to follow.
        ends = (reverted.id, reverted.parents[0]) if reverted else (fix.parents[0], fix.id)
        diff = history.diff(*ends)
        if not product_files(diff):
            return PassedOver.NO_CODE
        if fix.is_about_tests and not fix.blames:
            return PassedOver.FOR_TESTS
        if self._is_huge_fix(fix, diff):
            return PassedOver.HUGE_FIX
        repairs = repaired_sites(history, diff, is_revert=bool(reverted))
        if fix.is_about_wording:
            repairs = [repair for repair in repairs if not self._is_wording(repair.site)]
        if not repairs:
            return PassedOver.COSMETIC
        if not (named or reverted) and any(blame.is_a_commit for blame in fix.blames):
            return PassedOver.NAMED_IS_ABSENT
        # The first line of every hunk comes before the second line of any.
        repairs.sort(key=lambda repair: history.line_of(repair.site) - repair.hunk.old.start)
        named = [reverted] if reverted else named
        return Fix(fix, repairs[:_SITES_FOLLOWED], named, is_revert=bool(reverted))

    def unfit(self, fix: Commit, culprit: Commit) -> PassedOver | None:
        """Why no case can be made of a culprit, if none can."""
        change = self.history.commit(self.change_of(culprit.id))
        if change is None or not (change.parents and culprit.parents):
            return PassedOver.FIRST_COMMIT
        if change.id == self.change_of(fix.id):
            return PassedOver.NEVER_MERGED
        if change != culprit and change.is_back_merge:
            return PassedOver.NOT_IN_MERGE
        diff = self.history.diff(change.parents[0], change.id)
        if len(diff.files) > _CHANGE_FILES or diff.lines > self._scope.max_lines:
            return PassedOver.HUGE_CHANGE
        return None

    def propose(
        self, fix: Commit, culprit: Commit, path: str, lines: range, **fields: Any
    ) -> Outcome:
        """The bug at these lines of the culprit, in its case. `fields` go to the proposal."""
        if unfit := self.unfit(fix, culprit):
            return unfit
        change, id_, git = self.change_of(culprit.id), f"mined-{fix.id[:10]}", self.history.git
        if change != culprit.id:
            first, last = (
                self.history.follow(culprit.id, path, line, to=change)
                for line in (lines[0], lines[-1])
            )
            if first is None:
                return PassedOver.NOT_IN_MERGE
            is_close = last and last[0] == first[0] and 0 < last[1] - first[1] <= 2 * len(lines)
            path, lines = (
                first[0],
                range(first[1], (last[1] if last and is_close else first[1]) + 1),
            )
            id_ += IN_A_MERGE
            fields["notes"] = (*fields["notes"], f"It came with {culprit.id[:10]}, in this merge.")
        for text in ("description", "fix_diff"):
            fields[text] = storable(fields[text], git)
        proposal = Proposal(
            id=id_,
            file=path,
            line=lines[0],
            end_line=lines[-1] if len(lines) > 1 else None,
            fix_commit=fix.id,
            fix_message=storable(without_trailers(fix.message), git)[:_MESSAGE_KEPT],
            **fields,
        )
        return Bug(commit=change, proposal=proposal)

    def change_of(self, commit: str) -> str:
        """The commit, or the merge that brought it: whichever is the unit of a case."""
        return self._main_line.merge_of(commit) if self._scope.unit == "merge" else commit

    def _holds_its_fix(self, commit: Commit) -> bool:
        first, *merged = commit.parents
        inner = read_commits(self.history.git, *merged, f"^{first}") if merged else []
        return any(other.claim != Claim.NONE for other in inner)

    def _blame(self, fix: Fix) -> Blamed | PassedOver:
        if not fix.named:
            return traced(self.history, fix.commit, fix.repairs, self.change_of)
        reason = None
        for named in fix.named:
            if unfit := self.unfit(fix.commit, named):
                reason = reason or unfit
            elif fix.is_revert:
                links = [
                    Link(repair, Stop(named, repair.site, Deed.WROTE)) for repair in fix.repairs
                ]
                return Blamed(links, is_named=True)
            elif links := placed_in(self.history, named, fix.repairs):
                return Blamed(links, is_named=True)
        return reason or PassedOver.NAMED_IS_ELSEWHERE

    def _is_huge_fix(self, fix: Commit, diff: Diff) -> bool:
        files = product_files(diff)
        changed = (line for f in files for hunk in f.hunks for line in hunk.removed + hunk.added)
        lines = sum(1 + len(line) // _LONG_LINE for line in changed)
        if fix.reverted:
            return lines > self._scope.max_lines
        return len(files) > _FIX_FILES or lines > _FIX_LINES[fix.claim]

    def _is_wording(self, site: Site) -> bool:
        """Whether the words are prose in a string, or a name at the place that defines it."""
        code, first = self.history.code(site.commit, site.path), site.span.start
        if all(code.quoted[index] for index in site.span):
            return not code.is_key(first)
        is_assigned = code.at(range(first + 1, first + 2)) in (["="], [":"])
        return len(site.span) == 1 and (code.defines(first) or is_assigned)

    def _bug(self, fix: Commit, blamed: Blamed) -> Outcome:
        first, line_of = blamed.links[0].stop, self.history.line_of
        close = [
            link
            for link in blamed.links
            if link.stop.site.path == first.site.path
            and abs(line_of(link.stop.site) - line_of(first.site)) <= _PLACE_LINES
        ]
        lines = [line_of(link.stop.site) for link in close]
        account = account_of(fix)
        strength = _STRENGTH - _PER_DOUBT * (min(blamed.doubt, 2) + (fix.claim is not Claim.PLAIN))
        return self.propose(
            fix,
            first.commit,
            first.site.path,
            range(min(lines), max(lines) + 1),
            description=account.text,
            needs_words=account.needs_words,
            evidence="named" if blamed.is_named else "traced",
            strength=None if blamed.is_named else round(strength, 2),
            notes=tuple(storable(note, self.history.git) for note in blamed.notes),
            fix_diff=fix_diff([link.repair for link in close]),
        )


def fix_diff(repairs: Sequence[Repair]) -> str:
    """The lines that these repairs take and give, as far as a proposal keeps them."""
    hunks = {(repair.site.path, repair.hunk.old.start): repair.hunk for repair in repairs}
    lines = [
        sign + line.rstrip("\r")
        for _, hunk in sorted(hunks.items())
        for sign, side in (("-", hunk.removed), ("+", hunk.added))
        for line in side
    ]
    return "\n".join(lines[:_DIFF_LINES_KEPT])
