"""The figures of a pool of results. One without evidence is None, and has its reason."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pydantic_core import to_jsonable_python

from pytest_nm_eval.analysis.cost import PriceTable, cost_of
from pytest_nm_eval.analysis.grouping import graded
from pytest_nm_eval.analysis.stats.intervals import Interval, wilson
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import COUNTS, KeywordFlags


@dataclass(frozen=True)
class Figures:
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
    # The matches and the missed true issues that the grader is not sure of.
    doubtful_matches: int
    doubtful_misses: int
    unreadable_findings: int

    recall: float | None
    exact_recall: float | None
    # The mean of the cases' recalls, around which `interval` lies.
    case_recall: float | None
    interval: Interval | None
    precision: float | None
    precision_lower: float | None
    f1: float | None
    f1_lower: float | None
    findings_per_review: float | None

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

    @property
    def true_issues(self) -> int:
        return self.true_positive + self.false_negative

    def withheld(self) -> dict[str, str]:
        """The reason for each main figure that is None."""
        no_gold = "no case has gold"
        if self.ungraded:
            no_gold = "nothing was graded against gold"
        no_issue = "no case has a true issue" if self.labeled_replays else no_gold
        no_match = "no finding matched any gold" if self.labeled_replays else no_gold
        no_false = "there is no false-positive gold" if self.true_issues else no_issue
        no_tokens = "not every review" if self.replays_with_tokens else "no review"
        no_cost = "not every review" if self.replays_with_cost else "no review"
        reasons = {
            "recall": no_issue,
            "interval": "it takes two cases with a true issue" if self.true_issues else no_issue,
            "precision": no_match,
            "precision_lower": no_match,
            "f1": no_false,
            "average_tokens": f"{no_tokens} reported usage",
            "average_cost_usd": f"{no_cost} has a known cost",
            "average_duration_ms": "no review was timed",
        }
        return {name: reason for name, reason in reasons.items() if getattr(self, name) is None}


def figures_of(results: Sequence[Result], prices: PriceTable | None = None) -> Figures:
    """The figures of results that may be pooled: see `analysis.grouping`."""
    reviews = [result.review for result in results]
    scored = graded(results)
    labeled = [result for result in scored if result.has_gold]
    counts = {name: sum(getattr(result.score, name) for result in labeled) for name in COUNTS}
    counts["pending"] = sum(result.score.pending for result in scored)
    found, missed = counts["true_positive"], counts["false_negative"]
    false, pending = counts["false_positive"], counts["pending"]
    # With nothing known to be false, F1 would be recall in a better light.
    has_f1 = found + missed > 0 and counts["false_positive_gold"] > 0
    recalls = case_recalls(labeled)
    flags = [flag for result in labeled for flag in _keyword_flags(result)]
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
        pending_cases=len({r.review.case_id for r in scored if not r.has_gold}),
        ungraded=len(results) - len(scored),
        ungraded_reasons=dict(Counter(filter(None, (r.score.ungraded for r in results)))),
        **counts,
        doubtful_matches=sum(matches for matches, _ in doubts),
        doubtful_misses=sum(misses for _, misses in doubts),
        unreadable_findings=sum(result.score.unreadable for result in labeled),
        recall=share(found, found + missed),
        exact_recall=share(counts["true_positive_exact"], found + missed),
        case_recall=_mean(recalls),
        interval=wilson(recalls),
        precision=share(found, found + false),
        precision_lower=share(found, found + false + pending) if labeled else None,
        f1=share(2 * found, 2 * found + missed + false) if has_f1 else None,
        f1_lower=share(2 * found, 2 * found + missed + false + pending) if has_f1 else None,
        findings_per_review=_mean([r.finding_count for r in scored if not r.review.failed]),
        keyword_gold=len(flags),
        on_topic_rate=_mean([flag.on_topic for flag in flags]),
        cause_right_rate=_mean([flag.cause_right for flag in flags]),
        average_tokens=share(_total(tokens), len(reviews)),
        average_cost_usd=share(total_cost, len(reviews)),
        total_cost_usd=total_cost,
        replays_with_tokens=len(tokens) - tokens.count(None),
        replays_with_cost=len(costs) - costs.count(None),
        priced_replays=sum(c != r.usage.cost_usd for c, r in zip(costs, reviews, strict=True)),
        average_duration_ms=_mean([r.duration_ms for r in reviews if r.duration_ms is not None]),
    )


def case_recalls(results: Sequence[Result]) -> list[float]:
    """For each case with a true issue, its recall averaged over its graded reviews."""
    recalls = defaultdict(list)
    for result in results:
        if result.score.true_issues:
            recall = result.score.true_positive / result.score.true_issues
            recalls[result.review.case_id].append(recall)
    return [fmean(own) for own in recalls.values()]


def share(part: float | None, whole: int) -> float | None:
    """`part` of `whole`; None if either says nothing."""
    return part / whole if whole and part is not None else None


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _total(values: Sequence[float | None]) -> float | None:
    """The sum, if every part is known: a sum of some would flatter."""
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
    flags = result.score.keyword_flags
    if not flags or result.gold is None:
        return list(flags)
    issues = {index for index, label in enumerate(result.gold) if label.is_true_issue}
    return [flag for flag in flags if flag.gold in issues]


def as_json(value: Any, *fields: str) -> Any:
    """The value as it reads back from JSON; of a record, only `fields` if any are named."""
    return to_jsonable_python({name: getattr(value, name) for name in fields} if fields else value)
