"""The protocol of a grader, and scoring a review with one."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Protocol

from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Echo, Result, Review
from pytest_nm_eval.model.score import KeywordFlags, Match, Score

# A match in any other tier counts as fuzzy.
EXACT_TIERS = frozenset({"exact-id", "exact-text"})


@dataclass(frozen=True)
class Context:
    """What a grader `needs` besides the labels and the findings. None where it is not at hand."""

    echo: Echo | None = None
    case: CaseView | None = None
    # The diff of a review that has no case, such as a line that `nm-eval score` reads.
    diff: str = ""
    # A judge's earlier verdicts on this review, by pair key.
    verdicts: frozenset[tuple[str, bool]] = frozenset()


class Grader(Protocol):
    """Decides which findings match which labels. Its scores never change under one `version`.

    It may also have `costs_money` and `needs` attributes; see the functions of those names.
    """

    @property
    def version(self) -> int | str:
        """A number for the built-in graders, and a name for all others."""
        ...

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        """The score of the findings, with its matches."""
        ...


FindGrader = Callable[[int | str], Grader]


def costs_money(grader: Grader) -> bool | None:
    """True: only a run or `regrade` asks it. False: it may be asked again to check a ledger.

    A grader that does not say is asked only for a score that is missing or out of date.
    """
    return getattr(grader, "costs_money", None)


def needs(grader: Grader) -> frozenset[Literal["echo", "case"]]:
    """The parts of a `Context` that it wants. If any, its `grade` takes one as a third argument."""
    return frozenset(getattr(grader, "needs", ()))


class RememberingGrader:
    """Caches a grader's scores, since a linter gives the same findings in every repeat."""

    def __init__(self, grader: Grader) -> None:
        self.version = grader.version
        self.costs_money, self.needs = costs_money(grader), needs(grader)
        self._grade = lru_cache(maxsize=1024)(grader.grade)

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding], *context: Context) -> Score:
        return self._grade(tuple(gold), tuple(findings), *context)


def echo_of(findings: Sequence[Finding], diff: str, intent: str) -> Echo:
    """What the findings repeat. It depends on no label, so it holds when the labels change."""
    if not findings or not (diff or intent):
        return Echo(copies=())
    # The import is late because its patterns take a while to compile.
    from pytest_nm_eval.grading.change import echo_in

    return echo_in(findings, diff, intent)


def with_echo(review: Review, case: CaseView | None) -> Review:
    """The review with what it repeats from the change, if the case can tell."""
    is_missing = review.echo is None or review.echo.copies is None
    if is_missing and review.findings and case is not None:
        with suppress(NmEvalError):
            echo = echo_of(review.findings, case.diff, case.intent)
            return review.model_copy(update={"echo": echo})
    return review


def grade_review(
    review: Review,
    gold: tuple[Gold, ...],
    grader: Grader,
    case: CaseView | None = None,
    verdicts: frozenset[tuple[str, bool]] = frozenset(),
) -> Result:
    """The review's result under these labels. A failed review has found nothing.

    It is ungraded, with the reason, if it kept no findings or the grader breaks.
    """
    findings = review.gradable_findings
    if findings is None:
        score = Score(grader_version=grader.version, ungraded="its findings were not kept")
        return Result(review, gold, score, case)
    if "echo" in needs(grader):
        review = with_echo(review, case)
    context = Context(review.echo, case if "case" in needs(grader) else None, verdicts=verdicts)
    return Result(review, gold, grade_safely(grader, gold, findings, context), case)


def grade_safely(
    grader: Grader,
    gold: Sequence[Gold],
    findings: Sequence[Finding],
    context: Context,
) -> Score:
    """The grader's score, under its own version; ungraded, with the reason, if it breaks."""
    further = [context] if needs(grader) else []
    try:
        score = grader.grade(gold, findings, *further)
        if score.grader_version != grader.version:
            score = score.model_copy(update={"grader_version": grader.version})
    except Exception as error:  # another party's grader must not cost the user a review
        return Score(grader_version=grader.version, ungraded=f"the grader failed: {error!r}")
    if findings and "echo" in needs(grader) and context.echo is None:
        return score.model_copy(update={"without_change": True})
    return score


def score_matches(
    version: int | str,
    gold: Sequence[Gold],
    findings: Sequence[Finding],
    matches: Iterable[Match],
    keyword_flags: Iterable[KeywordFlags] = (),
    *,
    share_findings: bool = False,
) -> Score:
    """The score that follows from the matches, so that a grader need only decide pairs.

    Raises ValueError unless the matches are one to one, between labels and findings that exist.
    With `share_findings`, one finding may match several labels.
    """
    ordered = tuple(sorted(matches, key=lambda match: match.gold))
    labels, matched = ({m.gold for m in ordered}, {m.finding for m in ordered})
    if labels.difference(range(len(gold))) or matched.difference(range(len(findings))):
        raise ValueError("a match names a label or a finding that does not exist")
    if len(labels) < len(ordered) or (len(matched) < len(ordered) and not share_findings):
        raise ValueError("a label or a finding is matched twice; matches must be one to one")
    true_issues = sum(label.is_true_issue for label in gold)
    found = [match for match in ordered if gold[match.gold].is_true_issue]
    exact = sum(match.tier in EXACT_TIERS for match in found)
    return Score(
        grader_version=version,
        true_positive=len(found),
        true_positive_exact=exact,
        true_positive_fuzzy=len(found) - exact,
        false_negative=true_issues - len(found),
        false_positive=len(ordered) - len(found),
        false_positive_gold=len(gold) - true_issues,
        pending=len(findings) - len(matched),
        matches=ordered,
        keyword_flags=tuple(keyword_flags),
    )
