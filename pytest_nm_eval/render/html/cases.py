"""What is known of each case: the change, the gold, and each candidate's reviews."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

from pytest_nm_eval.analysis.grouping import Variant, by_candidate, by_case, by_grader, group
from pytest_nm_eval.corpus.view import GitCaseView
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.rescore import one_per_review
from pytest_nm_eval.model.case import Case, CaseView
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.misses import Reason as Cause
from pytest_nm_eval.model.misses import misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.strata import short_value
from pytest_nm_eval.render.html.baseline import BaselineView
from pytest_nm_eval.render.html.code import Code, code_of
from pytest_nm_eval.render.html.reasons import Reason, finding_reasons, gold_name, miss_reasons
from pytest_nm_eval.render.html.squares import Square, square_of
from pytest_nm_eval.scrub import scrub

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
