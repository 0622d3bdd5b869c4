"""The counts that a test runs on, for each extreme way in which the open pairs could be settled.

An open pair is a finding and a label that may or may not be the same issue. The paired test is
monotone in each case's difference, so a verdict that holds at the extremes holds between them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from pytest_nm_eval.analysis.stats import Difference, PairedSample, with_test
from pytest_nm_eval.grading.assignment import assign
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import OpenPair

# A review's open pairs of one kind: for each finding, its labels' indexes and the pairs' keys.
# It is sorted, so that it is equal for reviews with the same wordings.
_OpenPairs = tuple[tuple[tuple[int, str], ...], ...]
# If the sides share more open pairs than this in a case, a wider bound replaces the exact search.
_SEARCHED_PAIRS = 8


class Counts(NamedTuple):
    """One review's findings, how many are true issues and false positives, and how many may be."""

    findings: int = 0
    found: int = 0
    false: int = 0
    open_issues: _OpenPairs = ()
    open_false: _OpenPairs = ()
    failed: bool = False

    @property
    def unmatched(self) -> int:
        return max(0, self.findings - self.found - self.false)

    def settled(self, found: int, false: int) -> "Counts":
        """The counts once the open pairs have added this many matches of each kind."""
        return Counts(self.findings, self.found + found, self.false + false, failed=self.failed)


class CaseCounts(NamedTuple):
    """A case's true issues and false-positive labels, and its reviews on two sides."""

    case_id: str
    issues: int
    false_labels: int
    before: list[Counts]
    after: list[Counts]

    def on_both_sides(self, change: Callable[[list[Counts]], Iterable[Counts]]) -> "CaseCounts":
        return self._replace(before=list(change(self.before)), after=list(change(self.after)))

    def sample(self, count: Callable[[Counts], int], weight: int = 1) -> PairedSample:
        return PairedSample([*map(count, self.before)], [*map(count, self.after)], weight)


@dataclass
class Scenario:
    """The cases of two sides, in which a pair that is still open counts as no match."""

    cases: Sequence[CaseCounts]

    def extremes(self) -> list["Scenario"]:
        """The extreme ways to settle the open pairs, the worst for the `after` side first."""
        reviews = [counts for case in self.cases for counts in case.before + case.after]
        return [
            Scenario([_extreme(case, issues, false) for case in self.cases])
            for issues in ((-1, 1) if any(own.open_issues for own in reviews) else (1,))
            for false in ((1, -1) if any(own.open_false for own in reviews) else (1,))
        ]

    def all_matched(self) -> "Scenario":
        return Scenario([c.on_both_sides(lambda side: map(all_matched, side)) for c in self.cases])

    def without_failures(self) -> "Scenario":
        cases = (case.on_both_sides(_completed) for case in self.cases)
        return Scenario([case for case in cases if case.before and case.after])

    def found(self) -> list[PairedSample]:
        """True issues found, of those that each case has. A failed review has found none."""
        return [c.sample(attrgetter("found"), c.issues) for c in self.cases if c.issues]

    def found_at_most(self, side: int) -> list[PairedSample]:
        """True issues found, if every unmatched finding of a side (0 before, 1 after) were one."""
        return [
            PairedSample(
                [c.found + c.unmatched * (side == 0) for c in case.before],
                [c.found + c.unmatched * (side == 1) for c in case.after],
            )
            for case in self.cases
        ]

    def false_positives(self) -> list[PairedSample]:
        """False positives raised by completed reviews, in the cases that have such labels."""
        labeled = Scenario([case for case in self.cases if case.false_labels])
        return [case.sample(attrgetter("false")) for case in labeled.without_failures().cases]

    @cached_property
    def recall(self) -> Difference | None:
        """The change in recall, with its two-sided test."""
        return with_test(self.found(), limit=1)

    def noises(self, names: Sequence[str]) -> dict[str, float]:
        before = mean_noise(counts for case in self.cases for counts in case.before)
        after = mean_noise(counts for case in self.cases for counts in case.after)
        return {names[0]: before, names[1]: after}


def counts_of(results: Iterable[Result], excluded: Collection[int] = ()) -> list[Counts]:
    """The counts of each review of a case, without the labels that have `excluded` indexes."""
    known, counts = dict[int, Counts](), []
    for result in results:
        # Repeats often share one score object, which is then read once.
        key = id(result if result.score.matches is None or result.review.failed else result.score)
        counts.append(known.get(key) or known.setdefault(key, _counts(result, excluded)))
    return counts


@lru_cache(maxsize=1024)
def all_matched(counts: Counts) -> Counts:
    """The counts if every open pair turns out to be the same issue."""
    return counts.settled(_matches(counts.open_issues), _matches(counts.open_false))


def mean_noise(reviews: Iterable[Counts]) -> float:
    """Unmatched findings for each completed review."""
    return fmean([counts.unmatched for counts in _completed(reviews)] or [0])


def nearest_zero(figures: Iterable[Difference | None]) -> Difference | None:
    """Of a figure's values in the scenarios, the most cautious; None if their signs differ."""
    known = [figure for figure in figures if figure]
    if not known or min(f.difference for f in known) < 0 < max(f.difference for f in known):
        return None
    return min(known, key=lambda figure: abs(figure.difference))


def open_questions(results: Iterable[Result]) -> int:
    """How many wordings of findings have an open pair. Those of a control are never asked."""
    wordings = {
        (result.review.case_id, findings[pair.finding].file, findings[pair.finding].description)
        for result in results
        if (findings := result.review.findings) and not result.review.is_control
        for pair in result.score.open_pairs
    }
    return len(wordings)


def ways_out(results: Sequence[Result]) -> str:
    """What would settle the open pairs of these results."""
    questions = counted(count, "question") if (count := open_questions(results)) else "questions"
    error = next(filter(None, (result.score.judge_error for result in results)), None)
    name_one = "name a judge (--nm-eval-judge, or --judge)"
    judge = f"get the judge's answer ({error})" if error else name_one
    return f"{judge}, or answer the {questions} of `nm-eval adjudicate`"


def _counts(result: Result, excluded: Collection[int]) -> Counts:
    score, gold = result.score, result.gold or ()
    if result.review.failed:
        return Counts(failed=True)
    found, false = score.true_positive, score.false_positive
    findings = found + false + score.pending
    if excluded:
        kinds = [gold[m.gold].is_true_issue for m in score.matches or () if m.gold not in excluded]
        found, false = kinds.count(True), kinds.count(False)
    if not (score.open_pairs and gold):
        # A record that kept only its counts shares no pair with another.
        unknown = tuple(((n, f"{id(result)} {n}"),) for n in range(score.unsettled))
        return Counts(findings, found, false, unknown)
    pairs = [pair for pair in score.open_pairs if pair.gold not in excluded]
    # A finding may be several true issues, so each such pair counts as a finding of its own.
    of_issues = [[pair] for pair in pairs if gold[pair.gold].is_true_issue]
    of_false = group((p for p in pairs if not gold[p.gold].is_true_issue), lambda p: p.finding)
    return Counts(findings, found, false, _sorted(of_issues), _sorted(of_false.values()))


def _completed(reviews: Iterable[Counts]) -> list[Counts]:
    return [counts for counts in reviews if not counts.failed]


def _sorted(findings: Iterable[list[OpenPair]]) -> _OpenPairs:
    return tuple(sorted(tuple(sorted((p.gold, p.key) for p in pairs)) for pairs in findings))


def _extreme(case: CaseCounts, issues: int, false: int) -> CaseCounts:
    """Each sign says which side gets the most matches of that kind: 1 after, -1 before."""
    if not any(c.open_issues or c.open_false for c in case.before + case.after):
        return case
    issue_gains, false_gains = Counter[_OpenPairs](), Counter[_OpenPairs]()
    # Integer weights, so that what is as common on both sides cancels exactly.
    for side, weight in ((case.before, -len(case.after)), (case.after, len(case.before))):
        for counts, copies in Counter(side).items():
            issue_gains[counts.open_issues] += issues * weight * copies
            false_gains[counts.open_false] += false * weight * copies
    found, raised = _best_matches(issue_gains), _best_matches(false_gains)
    reviews = {*case.before, *case.after}
    new = {c: c.settled(found.get(c.open_issues, 0), raised.get(c.open_false, 0)) for c in reviews}
    return case.on_both_sides(lambda side: [new[counts] for counts in side])


def _best_matches(gains: Counter[_OpenPairs]) -> dict[_OpenPairs, int]:
    """Each review's matches, with the pairs settled so that the sum of matches * gains is largest.

    Pairs with one key have the same wording, so they are settled alike in every review.
    """
    if not any(pairs and gain for pairs, gain in gains.items()):
        return {}
    wanted, unwanted = +gains, -gains
    helps = {key for own in wanted for finding in own for _, key in finding}
    hurts = {key for own in unwanted for finding in own for _, key in finding}
    if len(shared := sorted(helps & hurts)) <= _SEARCHED_PAIRS:
        choices = (chosen for n in range(len(shared) + 1) for chosen in combinations(shared, n))
        falls = ({own: _matches(own, (helps - hurts).union(c)) for own in gains} for c in choices)
        return max(falls, key=lambda fall: sum(gains[own] * fall[own] for own in fall))
    best = {}
    for own, gain in wanted.items():
        # An opposing review with all these findings matches at least as many, cancelling the gain.
        covers = (o for o, loss in unwanted.items() if loss >= gain and Counter(own) <= Counter(o))
        if other := next(covers, None):
            unwanted[other] -= gain
        else:
            best[own] = _matches(own)
    return best


def _matches(pairs: _OpenPairs, same: Collection[str] | None = None) -> int:
    """The one-to-one matches, if the pairs with these keys are the same issue. By default, all."""
    every = ((label, finding, key) for finding, own in enumerate(pairs) for label, key in own)
    edges = [(label, finding) for label, finding, key in every if same is None or key in same]
    return len(assign(dict.fromkeys(edges, (1,))) if len(edges) > 1 else edges)
