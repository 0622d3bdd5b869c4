"""The figures of a pool of results, overall and broken down.

A figure is None if it lacks evidence, or if unsettled pairs could still change it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import Any

from pydantic import Field, computed_field

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.grouping import graded, group, planted_cases
from pytest_nm_eval.analysis.precision import has_verdicts, verdict_counts
from pytest_nm_eval.analysis.stats import Interval, recall_interval
from pytest_nm_eval.model.case import Strata
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import EXPLANATIONS, Reason, Result, misses_of
from pytest_nm_eval.model.score import COUNTS, KeywordFlags

STRATA = tuple(Strata.model_fields)
DIMENSIONS = (*STRATA, "gold_severity", "gold_source")


class Slice(Record):
    """Recall on the true issues that have something in common."""

    cases: int
    true_positive: int
    false_negative: int
    unsettled: int
    recall: float | None
    recall_range: Interval
    interval: Interval | None


class Steadiness(Record):
    """How the true issues fared that were reviewed more than once."""

    always_found: int
    sometimes_found: int
    never_found: int
    # Issues that cannot be put in one of the three counts above, as a review is unsettled.
    unsettled: int
    # The share of issues with the same outcome in every review; None while any is unsettled.
    agreement: float | None
    recall_by_repeat: dict[str, float | None]


class Figures(Record):
    """What the results of one candidate under one grader add up to. The names are JSON keys.

    Ungraded reviews count only toward what was run and spent.
    """

    replays: int
    failures: int
    cases: int
    repeats: int
    labeled_replays: int
    pending_cases: int
    ungraded: int
    ungraded_reasons: dict[str, int]

    true_positive: int
    true_positive_exact: int
    true_positive_fuzzy: int
    false_negative: int
    false_positive: int
    false_positive_gold: int
    pending: int
    # True issues, and known false positives, that have an open pair.
    unsettled: int
    unsettled_false_positives: int
    # For each reason why a judge left pairs open, the number of reviews.
    judge_errors: dict[str, int]
    # The matches and the missed true issues that the grader is not sure of.
    doubtful_matches: int
    doubtful_misses: int
    unreadable_findings: int

    # A range runs from the worst to the best way in which the open pairs can be settled.
    recall: float | None
    recall_range: Interval | None
    # Grader v4's estimate, while recall is unsettled. No verdict rests on it.
    recall_hint: float | None
    # `recall` is over all true issues. These two are over the cases without planted bugs, and with.
    real_recall: float | None
    planted_recall: float | None
    exact_recall: float | None
    # The mean of the cases' recalls.
    case_recall: float | None
    # The 95% interval of recall, widened to cover its whole range.
    interval: Interval | None
    precision: float | None
    precision_range: Interval | None
    f1: float | None
    f1_range: Interval | None
    # Precision if every pending finding is false, even one that has an open pair.
    precision_lower: float | None
    f1_lower: float | None
    findings_per_review: float | None

    # By the verifier's verdicts, where no person or label has overruled them.
    verified_precision: float | None
    false_alarms_per_review: float | None
    nits_per_review: float | None
    unsure_per_review: float | None
    # The number of false alarms; None unless a verifier has answered and every finding is judged.
    verified_false_alarms: int | None = Field(exclude=True)

    keyword_gold: int
    on_topic_rate: float | None
    cause_right_rate: float | None

    average_tokens: float | None
    average_cost_usd: float | None
    total_cost_usd: float | None
    replays_with_tokens: int
    replays_with_cost: int
    # Reviews whose dollars come from the price table.
    priced_replays: int
    average_duration_ms: float | None

    # The range of each kind of precision and F1, by name.
    ranges: dict[str, Interval | None] = Field(exclude=True)
    # Recall on "real" and on "planted" bugs, as far as there are any.
    origins: dict[str, Slice] = Field(exclude=True)

    @property
    def true_issues(self) -> int:
        return self.true_positive + self.false_negative + self.unsettled

    @computed_field  # type: ignore[prop-decorator]
    @property
    def withheld(self) -> dict[str, str]:
        """The reason for each main figure that is None."""
        no_gold = "nothing was graded against labels" if self.ungraded else "no case has labels"
        no_issue = "no case has a true issue" if self.labeled_replays else no_gold
        no_match = "no finding matched any label" if self.labeled_replays else no_gold
        no_false = "there is no false-positive label" if self.true_issues else no_issue
        no_tokens = "not every review" if self.replays_with_tokens else "no review"
        no_cost = "not every review" if self.replays_with_cost else "no review"
        still_open = "it depends on unsettled pairs"
        reasons = {
            "recall": still_open if self.recall_range else no_issue,
            "interval": "it takes two cases with a true issue" if self.true_issues else no_issue,
            "precision": still_open if self.precision_range else no_match,
            "precision_lower": no_match,
            "f1": still_open if self.f1_range else no_false,
            "average_tokens": f"{no_tokens} reported usage",
            "average_cost_usd": f"{no_cost} has a known cost",
            "average_duration_ms": "no review was timed",
        }
        return {name: reason for name, reason in reasons.items() if getattr(self, name) is None}


@dataclass(slots=True)
class _Tally:
    """A count of true issues, once for each review."""

    found: int = 0
    unsettled: int = 0
    missed: int = 0

    def add(self, found: int, unsettled: int, missed: int) -> None:
        self.found += found
        self.unsettled += unsettled
        self.missed += missed

    @property
    def issues(self) -> int:
        return self.found + self.unsettled + self.missed

    @property
    def recall(self) -> float | None:
        return None if self.unsettled else _share(self.found, self.issues)


def figures_of(results: Sequence[Result], prices: PriceTable | None = None) -> Figures:
    """The figures of results that have one grader and one variant of a candidate."""
    reviews = [result.review for result in results]
    scored = graded(results)
    labeled = [result for result in scored if result.has_gold]
    scores = [result.score for result in labeled]
    counts = {name: sum(map(attrgetter(name), scores)) for name in COUNTS}
    counts["pending"] = sum(result.score.pending for result in scored)
    tallies, planted = _tallies(labeled, "case_id"), planted_cases(labeled)
    cases = tallies.values()
    recall = _recall_of(cases) if cases else None
    origins = {"real": recall} if recall else {}
    if planted:
        ids = sorted(tallies, key=planted.__contains__)
        by_origin = group(ids, lambda case_id: "planted" if case_id in planted else "real")
        origins = {name: _recall_of([tallies[c] for c in own]) for name, own in by_origin.items()}
    verdicts, by_verdict = verdict_counts(results) or [], Counter[str | None]()
    for own in verdicts:
        by_verdict.update(own)
    found, unsettled = counts["true_positive"], sum(case.unsettled for case in cases)
    issues = sum(case.issues for case in cases)
    unsettled_false = sum(len(s.open_labels) - s.unsettled for s in scores if s.open_pairs)
    ranges = _ranges(counts, unsettled, unsettled_false)
    if not labeled:
        ranges["precision_lower"] = None
    if not (issues and counts["false_positive_gold"]):
        # Without known false positives precision is always 1, so F1 would only inflate recall.
        ranges |= {"f1": None, "f1_lower": None}
    flags = [flag for r in labeled if r.score.keyword_flags for flag in _keyword_flags(r)]
    doubts = [_doubtful(result) for result in labeled if result.score.doubts]
    tokens = [review.usage.tokens for review in reviews]
    costs = [cost_of(review, prices) for review in reviews]
    total_cost = _total(costs)
    return Figures(
        replays=len(results),
        failures=sum(review.failed for review in reviews),
        cases=len({review.case_id for review in reviews}),
        repeats=len({review.repeat for review in reviews}),
        labeled_replays=len(labeled),
        pending_cases=len({r.review.case_id for r in scored} - {r.review.case_id for r in labeled}),
        ungraded=len(results) - len(scored),
        ungraded_reasons=Counter(filter(None, (r.score.ungraded for r in results))),
        **counts,
        unsettled=unsettled,
        unsettled_false_positives=unsettled_false,
        judge_errors=Counter(filter(None, (score.judge_error for score in scores))),
        doubtful_matches=sum(matches for matches, _ in doubts),
        doubtful_misses=sum(misses for _, misses in doubts),
        unreadable_findings=sum(score.unreadable for score in scores),
        recall=recall and recall.recall,
        recall_range=recall and recall.recall_range,
        recall_hint=(found + sum(s.likely_found for s in scores)) / issues if unsettled else None,
        real_recall=origins["real"].recall if "real" in origins else None,
        planted_recall=origins["planted"].recall if "planted" in origins else None,
        origins=origins,
        exact_recall=_share(counts["true_positive_exact"], issues),
        case_recall=None if unsettled else _mean([case.found / case.issues for case in cases]),
        interval=recall and recall.interval,
        # None until some finding surely matches a label: otherwise precision may be 0/0.
        precision=_settled(ranges["precision"]) if found + counts["false_positive"] else None,
        precision_range=ranges["precision"],
        f1=_settled(ranges["f1"]),
        f1_range=ranges["f1"],
        precision_lower=ranges["precision_lower"] and ranges["precision_lower"][0],
        f1_lower=ranges["f1_lower"] and ranges["f1_lower"][0],
        ranges=ranges,
        findings_per_review=_mean([r.finding_count for r in scored if not r.review.failed]),
        verified_precision=_share(by_verdict["real"], by_verdict.total()),
        false_alarms_per_review=_share(by_verdict["false"], len(verdicts)),
        nits_per_review=_share(by_verdict["minor"], len(verdicts)),
        unsure_per_review=_share(by_verdict["unsure"], len(verdicts)),
        verified_false_alarms=by_verdict["false"] if verdicts and has_verdicts(results) else None,
        keyword_gold=len(flags),
        on_topic_rate=_mean([flag.on_topic for flag in flags]),
        cause_right_rate=_mean([flag.cause_right for flag in flags]),
        average_tokens=_share(_total(tokens), len(reviews)),
        average_cost_usd=_share(total_cost, len(reviews)),
        total_cost_usd=total_cost,
        replays_with_tokens=len(tokens) - tokens.count(None),
        replays_with_cost=len(costs) - costs.count(None),
        priced_replays=sum(c != r.usage.cost_usd for c, r in zip(costs, reviews, strict=True)),
        average_duration_ms=_mean([r.duration_ms for r in reviews if r.duration_ms is not None]),
    )


def breakdowns_of(
    results: Sequence[Result],
) -> tuple[dict[str, dict[str, Slice]], Steadiness | None]:
    """The slice of graded results for each value of each of DIMENSIONS, and their steadiness."""
    issues = defaultdict[tuple[str, int, str, str], _Tally](_Tally)
    for result in results:
        still_open = result.score.open_labels
        for index, (label, finding) in enumerate(result.judged_gold()):
            if label.is_true_issue:
                found, unsettled = finding is not None, index in still_open
                tally = issues[result.review.case_id, index, label.severity, label.source]
                tally.add(found, unsettled, not (found or unsettled))
    cases = defaultdict[tuple[str, str], dict[str, _Tally]](lambda: defaultdict(_Tally))
    for (case_id, strata), own in _tallies(results, "case_id", "strata").items():
        for key in strata or ():
            cases[key][case_id].add(own.found, own.unsettled, own.missed)
    for (case_id, _, severity, source), own in issues.items():
        # Drop the source's author, URL or model, or each label would get a slice of its own.
        kind = source.partition(",")[0].partition(" by ")[0]
        for key in (("gold_severity", severity or "none"), ("gold_source", kind or "none")):
            cases[key][case_id].add(own.found, own.unsettled, own.missed)
    slices: dict[str, dict[str, Slice]] = {dimension: {} for dimension in DIMENSIONS}
    for (dimension, value), by_case in sorted(cases.items()):
        slices[dimension][value] = _recall_of(by_case.values())
    return slices, _steadiness(issues.values(), _tallies(results, "repeat"))


def _steadiness(issues: Iterable[_Tally], repeats: dict[int, _Tally]) -> Steadiness | None:
    repeated = [tally for tally in issues if tally.issues > 1]
    if not repeated and len(repeats) < 2:
        return None
    always = sum(tally.found == tally.issues for tally in repeated)
    never = sum(tally.missed == tally.issues for tally in repeated)
    sometimes = sum(tally.found > 0 and tally.missed > 0 for tally in repeated)
    unsettled = len(repeated) - always - never - sometimes
    return Steadiness(
        always_found=always,
        sometimes_found=sometimes,
        never_found=never,
        unsettled=unsettled,
        agreement=None if unsettled else _share(always + never, len(repeated)),
        recall_by_repeat={str(n): tally.recall for n, tally in sorted(repeats.items())},
    )


def misses_by_reason(results: Sequence[Result]) -> dict[Reason, int]:
    """How many of the graded results' false negatives have each reason."""
    counts = dict.fromkeys(EXPLANATIONS, 0)
    for result in results:
        if unexplained := result.score.false_negative:
            for miss in misses_of(result):
                counts[miss.reason] += 1
                unexplained -= 1
            counts["failed" if result.review.failed else "unknown"] += max(0, unexplained)
    return counts


def _recall_of(cases: Collection[_Tally]) -> Slice:
    """Recall over cases that each have a true issue."""
    total = _Tally()
    for case in cases:
        total.add(case.found, case.unsettled, case.missed)
    # Sorted, so that the order of the results cannot change the rounding.
    worst = best = recall_interval(sorted((case.found, case.issues) for case in cases))
    if total.unsettled:
        best = recall_interval(sorted((c.found + c.unsettled, c.issues) for c in cases))
    return Slice(
        cases=len(cases),
        true_positive=total.found,
        false_negative=total.missed,
        unsettled=total.unsettled,
        recall=total.recall,
        recall_range=(total.found / total.issues, (total.found + total.unsettled) / total.issues),
        interval=worst and best and (min(worst[0], best[0]), max(worst[1], best[1])),
    )


def _tallies(results: Iterable[Result], *fields: str) -> dict[Any, _Tally]:
    """The true issues under each value of these fields of a review."""
    tallies, key = defaultdict[Any, _Tally](_Tally), attrgetter(*fields)
    for result in results:
        if (score := result.score).true_issues:
            tally = tallies[key(result.review)]
            tally.add(score.true_positive, score.unsettled, score.false_negative)
    return tallies


def _ranges(
    counts: dict[str, int], unsettled: int, unsettled_false: int
) -> dict[str, Interval | None]:
    """Precision and F1, from the worst way to settle the open pairs to the best."""
    found, false, pending = counts["true_positive"], counts["false_positive"], counts["pending"]
    missed, raised = counts["false_negative"], min(unsettled_false, pending)
    worst = _ratios(found, missed + unsettled, false + raised, pending - raised)
    best = _ratios(found + unsettled, missed, false, max(0, pending - unsettled))
    # A bound that is undefined, because no finding would match any label, counts as 0.
    return {
        name: None if worst[name] is best[name] is None else (worst[name] or 0, best[name] or 0)
        for name in worst
    }


def _ratios(found: int, missed: int, false: int, pending: int) -> dict[str, float | None]:
    return {
        "precision": _share(found, found + false),
        "precision_lower": _share(found, found + false + pending),
        "f1": _share(2 * found, 2 * found + missed + false),
        "f1_lower": _share(2 * found, 2 * found + missed + false + pending),
    }


def _settled(ends: Interval | None) -> float | None:
    return ends[0] if ends and ends[0] == ends[1] else None


def _share(part: float | None, whole: int) -> float | None:
    """None if the part is not known, or the whole is zero."""
    return part / whole if whole and part is not None else None


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _total(values: Sequence[float | None]) -> float | None:
    """The sum, if every part is known: a partial sum would understate the cost."""
    known = [value for value in values if value is not None]
    return math.fsum(known) if known and len(known) == len(values) else None


def _doubtful(result: Result) -> tuple[int, int]:
    """How many of its matches, and how many of its misses, are in doubt."""
    matched = {match.gold: match.finding for match in result.score.matches or ()}
    doubted = {(doubt.gold, doubt.finding) for doubt in result.score.doubts}
    issues = {index for index, label in enumerate(result.gold or ()) if label.is_true_issue}
    missed = (issues - matched.keys()) & {gold for gold, _ in doubted}
    return len(doubted & matched.items()), len(missed)


def _keyword_flags(result: Result) -> list[KeywordFlags]:
    flags, gold = result.score.keyword_flags, result.gold
    issues = {index for index, label in enumerate(gold or ()) if label.is_true_issue}
    return [flag for flag in flags if gold is None or flag.gold in issues]
