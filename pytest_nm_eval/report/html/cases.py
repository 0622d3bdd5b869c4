"""What is known of each case: the change, the gold, and each candidate's reviews."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from statistics import fmean
from typing import NamedTuple
from urllib.parse import quote

from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import (
    Variant,
    by_candidate,
    by_case,
    by_grader,
    graded,
    group,
)
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.model.case import Case, CaseView, short_value
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.misses import Reason as Cause
from pytest_nm_eval.model.misses import misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.report.html.code import Code, code_of
from pytest_nm_eval.report.html.reasons import Reason, finding_reasons, gold_name, miss_reasons
from pytest_nm_eval.scrub import scrub

TRENDS = ("worse", "better")


@dataclass(frozen=True)
class BaselineView:
    # By case id, then by the title of the baseline's column.
    results: dict[str, dict[str, list[Result]]] = field(default_factory=dict)
    # By case id and candidate. A case can be both worse and better.
    trends: dict[tuple[str, str], list[str]] = field(default_factory=dict)


def baseline_view(gate: GateVerdict | None) -> BaselineView:
    view = BaselineView()
    for verdict in gate.candidates if gate else ():
        if (standing := verdict.baseline) is None:
            continue
        for case_id, own in by_case(standing.results).items():
            view.results.setdefault(case_id, {})[f"baseline: {standing.candidate}"] = own
        for trend, own_changes in zip(
            TRENDS, (standing.lost + standing.false_positives_raised, standing.won), strict=True
        ):
            for case_id in {change.case_id for change in own_changes}:
                view.trends.setdefault((case_id, verdict.candidate), []).append(trend)
    return view


OUTCOMES = ("passed", "missed", "false-alarm", "pending", "failed")


@dataclass(frozen=True)
class Square:
    outcomes: dict[str, int]
    tally: list[str]
    has_false_alarm: bool
    # Equal for two candidates that fared alike, however many repeats each had.
    fate: tuple[object, ...]


def outcome_of(result: Result) -> str:
    """The item's outcome, with a word of its own for a review that missed nothing but erred."""
    is_false_alarm = result.outcome == "missed" and not result.score.false_negative
    return "false-alarm" if is_false_alarm else result.outcome


def square_of(results: Sequence[Result]) -> Square:
    counts = Counter(map(outcome_of, results))
    outcomes = {outcome: counts[outcome] for outcome in OUTCOMES if counts[outcome]}
    scores = [result.score for result in graded(results)]
    found, false = [s.true_positive for s in scores], [s.false_positive for s in scores]
    tally = []
    if issues := max((score.true_issues for score in scores), default=0):
        tally.append(_per_review(found, f"/{issues} found"))
    if any(false):
        tally.append(_per_review(false, " false alarm" if max(false) == 1 else " false alarms"))
    if ungraded := len(results) - len(scores):
        tally.append(f"{ungraded:,} ungraded")
    shares = [(outcome, Fraction(count, len(results))) for outcome, count in outcomes.items()]
    means = [Fraction(sum(own), len(scores) or 1) for own in (found, false)]
    return Square(outcomes, tally, any(false), (*shares, *means))


def _per_review(counts: Sequence[int], words: str) -> str:
    return f"{round(fmean(counts), 1):g}{words}{' on average' if len(set(counts)) > 1 else ''}"


_CAUSES: dict[Cause, str] = {
    "failed": "review failed",
    "unseen": "file never seen",
    "silent": "seen, nothing said",
    "unmatched": "said, no match",
    "unknown": "nothing said, maybe unseen",
}


@dataclass(frozen=True)
class GradedReview:
    """One review, with its result under each grader."""

    results: list[Result]

    @property
    def review(self) -> Review:
        return self.results[0].review

    @cached_property
    def findings(self) -> list[tuple[int, Finding, list[Reason]]]:
        """Each finding with its number, and a reason from each grader that could judge it."""
        reasons = [own for result in self.results if (own := finding_reasons(result))]
        return [
            (index + 1, finding, [own[index] for own in reasons])
            for index, finding in enumerate(self.review.gradable_findings or ())
        ]

    @cached_property
    def misses(self) -> list[Reason]:
        return [reason for result in self.results for reason in miss_reasons(result)]

    def first_findings(self, count: int) -> list[tuple[int, Finding, list[Reason]]]:
        """At most `count` findings, in their order. Pending ones are the first to go."""
        by_worth = sorted(self.findings, key=lambda own: all(r.kind == "pending" for r in own[2]))
        return sorted(by_worth[:count], key=lambda own: own[0])


class Standing(NamedTuple):
    """How often a candidate raised a label, and why not."""

    raised: int
    reviews: int
    causes: list[str]


@dataclass(frozen=True)
class Column:
    """One candidate, or the baseline, in one case."""

    label: str
    results: list[Result]
    is_baseline: bool = False
    # "worse" and "better", beside the baseline.
    trends: Sequence[str] = ()

    @cached_property
    def reviews(self) -> list[GradedReview]:
        """Oldest first."""
        reviews = group(self.results, _identity).values()
        ordered = sorted(reviews, key=lambda own: own[0].review.started_at)
        return [GradedReview([own[-1] for own in by_grader(each).values()]) for each in ordered]

    def newest(self, count: int) -> list[GradedReview]:
        newest = self.reviews[-count:] if count else []
        return sorted(newest, key=lambda own: (own.review.run_id, own.review.repeat))

    @cached_property
    def square(self) -> Square:
        return square_of(one_per_review(self.results))

    def standing(self, label: Gold) -> Standing:
        raised = [own[label] is not None for own, _ in self._judged if label in own]
        causes = Counter(misses[label] for _, misses in self._judged if label in misses)
        return Standing(sum(raised), len(raised), [_CAUSES[c] for c, _ in causes.most_common()])

    @cached_property
    def _judged(self) -> list[tuple[dict[Gold, Finding | None], dict[Gold, Cause]]]:
        return [
            (dict(result.judged_gold()), {miss.label: miss.reason for miss in misses_of(result)})
            for result in one_per_review(self.results)
        ]


@dataclass(frozen=True)
class CasePage:
    number: int
    id: str
    intent: str
    credit: str
    strata: dict[str, str]
    # Each label under its name; None if the labels are not at hand.
    gold: list[tuple[str, Gold]] | None
    code: Code
    columns: list[Column]

    @property
    def address(self) -> str:
        """What follows the `#` of a link to the case."""
        return f"case={quote(self.id, safe='')}"


def case_pages(
    results: Sequence[Result],
    labels: Mapping[Variant, str],
    find_case: Callable[[Review], Case | None],
    baseline: BaselineView,
) -> list[CasePage]:
    """A page for each case, sorted by id."""
    pools = list(by_case(results).values())
    views = [_view(find_case, pool[-1]) for pool in pools]
    # Each diff waits for git.
    with ThreadPoolExecutor() as threads:
        codes = list(threads.map(code_of, views))
    return [
        _page(number, *parts, labels, baseline)
        for number, parts in enumerate(zip(pools, views, codes, strict=True), 1)
    ]


def _view(find_case: Callable[[Review], Case | None], result: Result) -> CaseView | None:
    try:
        case = find_case(result.review)
    except NmEvalError:  # a case that was damaged after its review must not cost the report
        return None
    return result.case or (GitCaseView(case) if case else None)


def _page(
    number: int,
    pool: list[Result],
    view: CaseView | None,
    code: Code,
    labels: Mapping[Variant, str],
    baseline: BaselineView,
) -> CasePage:
    review = pool[-1].review
    gold = next((result.gold for result in reversed(pool) if result.gold is not None), None)
    before = baseline.results.get(review.case_id, {})
    columns = [Column(label, own, is_baseline=True) for label, own in before.items()]
    columns += (
        Column(label, own, trends=baseline.trends.get((review.case_id, label), ()))
        for label, own in by_candidate(pool, labels).items()
    )
    return CasePage(
        number=number,
        id=review.case_id,
        intent=scrub(view.intent) if view else "",
        credit=scrub(view.case.manifest.credit) if view else "",
        # A type is `severity/action`, and most labels have no action.
        strata={name: short_value(name, value).rstrip("/") for name, value in review.strata or ()},
        gold=None if gold is None else [(gold_name(gold, i), g) for i, g in enumerate(gold)],
        code=code,
        columns=columns,
    )


def _identity(result: Result) -> object:
    return result.review.review_id or id(result.review)
