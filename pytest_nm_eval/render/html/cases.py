"""What the page holds about each case: the change, the gold and each candidate's reviews."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pytest_nm_eval.analysis.grouping import Variant, by_candidate, by_case, by_grader, group
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.strata import short_value
from pytest_nm_eval.render.html.diffs import Diff, diff_of
from pytest_nm_eval.render.html.reasons import Reason, finding_reasons, gold_name, miss_reasons
from pytest_nm_eval.scrub import scrub

# More would make the page of a long history too large to open. The figures count them all.
REPLAYS_SHOWN = 5


@dataclass(frozen=True)
class Replay:
    """One review. Each finding has a reason from each grader that could judge it."""

    review: Review
    results: list[Result]
    findings: list[tuple[Finding, list[Reason]]]
    misses: list[Reason]


@dataclass(frozen=True)
class CandidateReplays:
    label: str
    newest: list[Replay]
    count: int


@dataclass(frozen=True)
class CasePage:
    number: int
    id: str
    intent: str
    credit: str
    strata: dict[str, str]
    # Each label under its name; None if the labels are not at hand.
    gold: list[tuple[str, Gold]] | None
    diff: Diff
    candidates: list[CandidateReplays]

    @property
    def replays(self) -> int:
        return sum(candidate.count for candidate in self.candidates)


def case_pages(
    results: Sequence[Result],
    labels: Mapping[Variant, str],
    find_case: Callable[[Review], Case | None],
) -> list[CasePage]:
    """A page for each case, sorted by id."""
    pools = list(by_case(results).values())
    cases = [_found(find_case, pool[-1].review) for pool in pools]
    # Each diff waits for git.
    with ThreadPoolExecutor() as threads:
        diffs = list(threads.map(diff_of, cases))
    return [
        _page(number, *parts, labels)
        for number, parts in enumerate(zip(pools, cases, diffs, strict=True), 1)
    ]


def _found(find_case: Callable[[Review], Case | None], review: Review) -> Case | None:
    try:
        return find_case(review)
    except NmEvalError:  # a case that was damaged after its replay must not cost the report
        return None


def _page(
    number: int, pool: list[Result], case: Case | None, diff: Diff, labels: Mapping[Variant, str]
) -> CasePage:
    review = pool[-1].review
    gold = next((result.gold for result in reversed(pool) if result.gold is not None), None)
    return CasePage(
        number=number,
        id=review.case_id,
        intent=scrub(case.manifest.intent) if case else "",
        credit=case.manifest.credit if case else "",
        strata={name: short_value(name, value) for name, value in review.strata or ()},
        gold=None if gold is None else [(gold_name(gold, i), g) for i, g in enumerate(gold)],
        diff=diff,
        candidates=[_replays(label, own) for label, own in by_candidate(pool, labels).items()],
    )


def _replays(label: str, results: list[Result]) -> CandidateReplays:
    reviews = list(group(results, lambda r: r.review.review_id or id(r.review)).values())
    newest = sorted(reviews, key=lambda own: own[0].review.started_at)[-REPLAYS_SHOWN:]
    newest.sort(key=lambda own: (own[0].review.run_id, own[0].review.repeat))
    return CandidateReplays(label, [_replay(own) for own in newest], len(reviews))


def _replay(results: list[Result]) -> Replay:
    results = [own[-1] for own in by_grader(results).values()]
    review = results[0].review
    reasons = [finding_reasons(result) for result in results]
    findings = [
        (finding, [own[index] for own in reasons if own])
        for index, finding in enumerate(review.gradable_findings or ())
    ]
    misses = [reason for result in results for reason in miss_reasons(result)]
    return Replay(review, results, findings, misses)
