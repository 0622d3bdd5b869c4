"""The counts that a test runs on, for each extreme way in which the open pairs could fall.

The paired test is monotone in each case's difference, so a verdict that holds at the extremes
holds between them. One wording falls the same way on both sides.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from pytest_nm_eval.analysis.pairing import CasePair
from pytest_nm_eval.analysis.stats import Difference, Interval, PairedSample, estimate
from pytest_nm_eval.grading.assignment import assign
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.text import counted

# A review's open pairs of one kind: for each finding, its labels' indexes and the pairs' keys.
_OpenPairs = tuple[tuple[tuple[int, str], ...], ...]
# With more shared pairs than this in a case, the exact search gives way to a wider bound.
_SEARCHED_PAIRS = 8


class Counts(NamedTuple):
    """One review's findings that are true issues, false positives and neither."""

    found: int
    false: int
    unmatched: int
    failed: bool = False


class CaseCounts(NamedTuple):
    pair: CasePair
    before: list[Counts]
    after: list[Counts]


Scenario = Sequence[CaseCounts]


class RecallRange(Record):
    """The lowest and highest values that the open pairs allow."""

    before: Interval
    after: Interval
    difference: Interval


def counts_of(
    result: Result, excluded: Collection[int] = (), *, issues: bool = False, false: bool = False
) -> Counts:
    """A review's counts, if its open pairs with true `issues` or `false` labels all match."""
    found = _matches(_open_pairs(result, excluded, of_issues=True)) if issues else 0
    raised = _matches(_open_pairs(result, excluded, of_issues=False)) if false else 0
    return _counts(result, excluded, found, raised)


def counts_of_each(
    results: Sequence[Result], excluded: Collection[int] = (), *, issues: bool = False
) -> list[Counts]:
    """`counts_of` for the reviews of one case."""
    distinct, order = _distinct(results)
    counts = [counts_of(result, excluded, issues=issues) for result in distinct]
    return [counts[index] for index in order]


def scenarios_of(pairs: Sequence[CasePair]) -> list[Scenario]:
    """The extremes, the worst for the `after` side first. Just one where no pair is open."""
    open_kinds = [_open_kinds(pair) for pair in pairs]
    kinds = set[bool]().union(*open_kinds)
    settled = {
        index: _case_counts(pair, 0, 0) for index, pair in enumerate(pairs) if not open_kinds[index]
    }
    return [
        [settled.get(index) or _case_counts(p, issues, false) for index, p in enumerate(pairs)]
        for issues in ((-1, 1) if True in kinds else (0,))
        for false in ((1, -1) if False in kinds else (0,))
    ]


def without_failures(scenario: Scenario) -> Scenario:
    cases = (
        CaseCounts(pair, [c for c in before if not c.failed], [c for c in after if not c.failed])
        for pair, before, after in scenario
    )
    return [case for case in cases if case.before and case.after]


def recall_samples(scenario: Scenario) -> list[PairedSample]:
    """True issues found, of those that each case has. A failed review has found none."""
    return [
        PairedSample([c.found for c in before], [c.found for c in after], issues)
        for pair, before, after in scenario
        if (issues := pair.label_counts[0])
    ]


def generous_samples(scenario: Scenario, side: int) -> list[PairedSample]:
    """True issues found, if every unmatched finding of a side (0 before, 1 after) were one."""
    return [
        PairedSample(
            [c.found + c.unmatched * (side == 0) for c in before],
            [c.found + c.unmatched * (side == 1) for c in after],
        )
        for _, before, after in scenario
    ]


def false_positive_samples(scenario: Scenario) -> list[PairedSample]:
    """False positives raised by completed reviews, in the cases that have such labels."""
    labeled = [case for case in scenario if case.pair.label_counts[1]]
    return [
        PairedSample([c.false for c in before], [c.false for c in after])
        for _, before, after in without_failures(labeled)
    ]


def noises_in(scenario: Scenario) -> list[float]:
    """Unmatched findings for each completed review, before and after."""
    sides = (case.before for case in scenario), (case.after for case in scenario)
    return [fmean([c.unmatched for own in s for c in own if not c.failed] or [0]) for s in sides]


def nearest_zero(figures: Sequence[Difference | None]) -> Difference | None:
    """Of a figure's values in the scenarios, the most cautious; None if its sign is open."""
    known = [figure for figure in figures if figure]
    if not known or min(f.difference for f in known) < 0 < max(f.difference for f in known):
        return None
    return min(known, key=lambda figure: abs(figure.difference))


def recall_range(scenarios: Sequence[Scenario]) -> RecallRange | None:
    """None where no true issue is unsettled."""
    pairs = [case.pair for case in scenarios[0]]
    if len(scenarios) == 1 or not any(True in _open_kinds(pair) for pair in pairs):
        return None
    low, high = (
        estimate(recall_samples([_all_alike(pair, issues=issues) for pair in pairs]))
        for issues in (False, True)
    )
    worst, best = (estimate(recall_samples(scenarios[end])).difference for end in (0, -1))
    return RecallRange(
        before=(low.before, high.before), after=(low.after, high.after), difference=(worst, best)
    )


def open_questions(results: Iterable[Result]) -> int:
    """How many wordings of findings have an open pair. Nobody is asked about a control's."""
    return len(
        {
            (result.review.case_id, findings[pair.finding].file, findings[pair.finding].description)
            for result in results
            if (findings := result.review.findings) and result.review.agent != "control"
            for pair in result.score.open_pairs
        }
    )


def ways_out(results: Sequence[Result]) -> str:
    """What would settle the open pairs of these results."""
    count = open_questions(results)
    questions = f"the {counted(count, 'question')}" if count else "the questions"
    judge = "name a judge (--nm-eval-judge, or --judge)"
    if error := next(filter(None, (result.score.judge_error for result in results)), None):
        judge = f"name a judge that answers ({error})"
    return f"{judge}, or answer {questions} of `nm-eval adjudicate`"


def _distinct(results: Iterable[Result]) -> tuple[list[Result], list[int]]:
    """One result for each score object, which repeats often share, and each result's index."""
    indexes, distinct, order = dict[int, int](), list[Result](), list[int]()
    for result in results:
        key = id(result if result.score.matches is None or result.review.failed else result.score)
        if key not in indexes:
            indexes[key] = len(distinct)
            distinct.append(result)
        order.append(indexes[key])
    return distinct, order


def _open_pairs(result: Result, excluded: Collection[int], *, of_issues: bool) -> _OpenPairs:
    """In a form that is equal for reviews with the same wordings, whatever their order."""
    score, gold = result.score, result.gold
    if not (score.open_pairs and gold):
        # A record that kept only its counts shares no pair with another.
        return tuple(((n, f"{id(result)} {n}"),) for n in range(score.unsettled * of_issues))
    by_finding = defaultdict(list)
    for pair in score.open_pairs:
        if gold[pair.gold].is_true_issue == of_issues and pair.gold not in excluded:
            by_finding[pair.finding].append((pair.gold, pair.key))
    return tuple(sorted(tuple(sorted(own)) for own in by_finding.values()))


def _open_kinds(pair: CasePair) -> set[bool]:
    """True if a true issue that counts is open, and False if a false-positive label is."""
    kinds = set()
    for result in _distinct((*pair.before, *pair.after))[0]:
        if result.score.open_pairs and (gold := result.gold):
            kinds |= {gold[g].is_true_issue for g in result.score.open_labels - pair.excluded}
        elif result.score.unsettled:
            kinds.add(True)
    return kinds


def _all_alike(pair: CasePair, *, issues: bool) -> CaseCounts:
    both = counts_of_each((*pair.before, *pair.after), pair.excluded, issues=issues)
    return CaseCounts(pair, both[: len(pair.before)], both[len(pair.before) :])


def _case_counts(pair: CasePair, issues: int, false: int) -> CaseCounts:
    """Each sign says which side gets the most matches of that kind: 1 after, -1 before."""
    (results, order), split = _distinct((*pair.before, *pair.after)), len(pair.before)
    # Integer weights, so that what is as common on both sides cancels exactly.
    weights = [0] * len(results)
    for position, index in enumerate(order):
        weights[index] += -len(pair.after) if position < split else split

    def matches(sign: int, *, of_issues: bool) -> list[int]:
        if not sign:
            return [0] * len(results)
        each = [_open_pairs(result, pair.excluded, of_issues=of_issues) for result in results]
        gains = Counter[_OpenPairs]()
        for own, weight in zip(each, weights, strict=True):
            gains[own] += sign * weight
        best = _best_matches(gains)
        return [best.get(own, 0) for own in each]

    more = zip(
        results, matches(issues, of_issues=True), matches(false, of_issues=False), strict=True
    )
    counts = [_counts(result, pair.excluded, found, raised) for result, found, raised in more]
    return CaseCounts(pair, [counts[i] for i in order[:split]], [counts[i] for i in order[split:]])


def _best_matches(gains: Counter[_OpenPairs]) -> dict[_OpenPairs, int]:
    """Each review's matches, if the pairs fall so that matches times gains add up to the most."""
    wanted, unwanted = +gains, -gains
    helps, hurts = (
        {key for own in side for finding in own for _, key in finding}
        for side in (wanted, unwanted)
    )
    shared = sorted(helps & hurts)
    if len(shared) <= _SEARCHED_PAIRS:
        choices = (chosen for n in range(len(shared) + 1) for chosen in combinations(shared, n))
        falls = ({own: _matches(own, (helps - hurts).union(c)) for own in gains} for c in choices)
        return max(falls, key=lambda fall: sum(gains[own] * fall[own] for own in fall))
    best = {}
    for own, gain in wanted.items():
        # A review that has all these findings too matches at least as much, and cancels the gain.
        covers = (o for o, loss in unwanted.items() if loss >= gain and Counter(own) <= Counter(o))
        if other := next(covers, None):
            unwanted[other] -= gain
        else:
            best[own] = _matches(own)
    return best


def _matches(pairs: _OpenPairs, same: Collection[str] | None = None) -> int:
    """The one-to-one matches, if the pairs with these keys are the same issue. By default, all."""
    edges = [
        (label, finding)
        for finding, own in enumerate(pairs)
        for label, key in own
        if same is None or key in same
    ]
    return len(assign(dict.fromkeys(edges, (1,))) if len(edges) > 1 else edges)


def _counts(result: Result, excluded: Collection[int], found: int, false: int) -> Counts:
    """The settled counts, with this many more true issues `found` and `false` positives."""
    score, gold = result.score, result.gold or ()
    if result.review.failed:
        return Counts(0, 0, 0, failed=True)
    if excluded:
        kinds = [gold[m.gold].is_true_issue for m in score.matches or () if m.gold not in excluded]
        found, false = found + kinds.count(True), false + kinds.count(False)
    else:
        found, false = found + score.true_positive, false + score.false_positive
    findings = score.true_positive + score.false_positive + score.pending
    return Counts(found, false, max(0, findings - found - false))
