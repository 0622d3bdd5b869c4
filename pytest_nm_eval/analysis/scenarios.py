"""The counts that a test runs on, for each extreme way in which the open pairs could fall.

The paired test is monotone in each case's difference, so a verdict that holds at the extremes
holds between them. One wording falls the same way on both sides.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from pytest_nm_eval.analysis.pairing import CasePair
from pytest_nm_eval.analysis.stats.intervals import Interval
from pytest_nm_eval.analysis.stats.paired import Difference, Sample, estimate
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.text import counted

# The keys of one review's open pairs with one label. Any of them would match the label.
_Keys = frozenset[str]
# With more shared wordings than this for a label, the search gives way to a wider bound.
_SEARCHED_WORDINGS = 8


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
    result: Result,
    excluded: Collection[int] = (),
    *,
    issues: bool = False,
    false: bool = False,
) -> Counts:
    """A review's counts, if its open pairs with true `issues` or `false` labels all match."""
    gold = result.gold or ()
    matched = [g for g in _open_keys(result) if (issues if gold[g].is_true_issue else false)]
    return _counts(result, excluded, matched, credit=issues)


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


def recall_samples(scenario: Scenario) -> list[Sample]:
    """True issues found, of those that each case has. A failed review has found none."""
    return [
        Sample([c.found for c in before], [c.found for c in after], issues)
        for pair, before, after in scenario
        if (issues := pair.label_counts[0])
    ]


def generous_samples(scenario: Scenario, side: int) -> list[Sample]:
    """True issues found, if every unmatched finding of a side (0 before, 1 after) were one."""
    return [
        Sample(
            [c.found + c.unmatched * (side == 0) for c in before],
            [c.found + c.unmatched * (side == 1) for c in after],
        )
        for _, before, after in scenario
    ]


def false_positive_samples(scenario: Scenario) -> list[Sample]:
    """False positives raised by completed reviews, in the cases that have such labels."""
    labeled = [case for case in scenario if case.pair.label_counts[1]]
    return [
        Sample([c.false for c in before], [c.false for c in after])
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
    judge = "name a judge (--nm-eval-judge, or `nm-eval regrade --judge`)"
    if error := next(filter(None, (result.score.judge_error for result in results)), None):
        judge = f"name a judge that answers, with `nm-eval regrade --judge` ({error})"
    return f"{judge}, or answer {questions} of `nm-eval adjudicate`"


def _open_keys(result: Result) -> dict[int, _Keys]:
    if not (result.score.open_pairs and result.gold):
        return {}
    keys = defaultdict(list)
    for pair in result.score.open_pairs:
        keys[pair.gold].append(pair.key)
    return {label: frozenset(own) for label, own in keys.items()}


def _open_kinds(pair: CasePair) -> set[bool]:
    """True if a true issue that counts is open, and False if a false-positive label is."""
    kinds = set()
    for result in (*pair.before, *pair.after):
        if result.score.open_pairs and (gold := result.gold):
            kinds |= {gold[g].is_true_issue for g in result.score.open_labels - pair.excluded}
        elif result.score.unsettled:
            kinds.add(True)
    return kinds


def _all_alike(pair: CasePair, *, issues: bool) -> CaseCounts:
    sides = pair.before, pair.after
    return CaseCounts(
        pair, *([counts_of(r, pair.excluded, issues=issues) for r in s] for s in sides)
    )


def _case_counts(pair: CasePair, issues: int, false: int) -> CaseCounts:
    """Each sign says which side gets the most matches of that kind: 1 after, -1 before."""
    # Integer weights, so that a wording that is as common on both sides cancels exactly.
    sides = (pair.before, -len(pair.after)), (pair.after, len(pair.before))
    keys = [[_open_keys(result) for result in side] for side, _ in sides]
    gains = defaultdict[int, Counter[_Keys]](Counter)
    for (side, weight), own in zip(sides, keys, strict=True):
        for result, by_label in zip(side, own, strict=True):
            for label, group in by_label.items():
                sign = issues if (result.gold or ())[label].is_true_issue else false
                gains[label][group] += sign * weight
    matching = set[_Keys]().union(*map(_best_matches, gains.values()))
    before, after = (
        [
            _counts(
                result,
                pair.excluded,
                [label for label, group in by_label.items() if group in matching],
                credit=issues * weight > 0,
            )
            for result, by_label in zip(side, own, strict=True)
        ]
        for (side, weight), own in zip(sides, keys, strict=True)
    )
    return CaseCounts(pair, before, after)


def _best_matches(gains: Mapping[_Keys, int]) -> frozenset[_Keys]:
    """The groups that match a label, if its pairs fall so that their gains add up to the most."""
    wanted = frozenset(group for group, gain in gains.items() if gain > 0)
    # A pair that falls as a match does so in every group that has it.
    linked = {frozenset(g for g in gains if key in g) for group in wanted for key in group}
    shared = [groups for groups in linked if any(gains[group] < 0 for group in groups)]
    if not shared or len(shared) > _SEARCHED_WORDINGS:
        return wanted
    free = frozenset[_Keys]().union(*linked.difference(shared))
    choices = (free.union(*c) for n in range(len(shared) + 1) for c in combinations(shared, n))
    return max(choices, key=lambda groups: sum(gains[group] for group in groups))


def _counts(
    result: Result, excluded: Collection[int], matched: Collection[int], *, credit: bool
) -> Counts:
    """The counts with these open labels `matched`.

    `credit` decides the unsettled issues of a record that kept only its counts.
    """
    score, gold = result.score, result.gold or ()
    if result.review.failed:
        return Counts(0, 0, 0, failed=True)
    found, false = score.true_positive, score.false_positive
    if excluded:
        kinds = [gold[m.gold].is_true_issue for m in score.matches or () if m.gold not in excluded]
        found, false = kinds.count(True), kinds.count(False)
    if matched:
        pairs = [p for p in score.open_pairs if p.gold in matched and p.gold not in excluded]
        # A finding matches at most one label.
        more_found, more_false = (
            min(len({p.gold for p in own}), len({p.finding for p in own}))
            for own in (
                [p for p in pairs if gold[p.gold].is_true_issue == k] for k in (True, False)
            )
        )
        found, false = found + more_found, false + more_false
    elif credit and not (score.open_pairs and gold):
        found += score.unsettled
    findings = score.true_positive + score.false_positive + score.pending
    return Counts(found, false, max(0, findings - found - false))
