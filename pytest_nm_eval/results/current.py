"""Stored results under today's labels. A score made under older ones is never handed on."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.grading.protocol import FindGrader, Grader, grade_review
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import Score, grader_title
from pytest_nm_eval.text import counted

FindCase = Callable[[Review], Case | None]


class CaseFinder:
    """Finds a review's case in its corpus, reading each case at most once."""

    def __init__(self, corpus_of: Callable[[Review], Corpus]) -> None:
        self._corpus_of = corpus_of
        self._ids: dict[Corpus, set[str]] = {}
        self._cases: dict[tuple[Corpus, str], Case] = {}

    def __call__(self, review: Review) -> Case | None:
        corpus = self._corpus_of(review)
        if corpus not in self._ids:
            folders = corpus.case_folders() if corpus.cases.is_dir() else []
            self._ids[corpus] = {folder.name for folder in folders}
        if review.case_id not in self._ids[corpus]:
            return None
        key = (corpus, review.case_id)
        if key not in self._cases:
            self._cases[key] = read_case(corpus, corpus.cases / review.case_id)
        return self._cases[key]


@dataclass
class Current:
    """Results fit to show, and what their reader should be told."""

    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def under_current_labels(
    stored: Sequence[Result], find_case: FindCase, find_grader: FindGrader
) -> Current:
    """Each result scored again if its case's labels have changed since.

    Where the case is not at hand, the labels of its newest result stand for today's.
    """
    newest_gold = {_case_key(r.review): r.gold for r in stored if r.gold is not None}
    current = Current()
    absent, recoded = set(), set()
    for result in stored:
        review = result.review
        case = find_case(review)
        if case is None:
            absent.add(review.case_id)
        elif review.code_fingerprint not in ("", case.code_fingerprint):
            recoded.add(review.review_id)
            continue
        elif review.strata != case.strata:
            review = review.model_copy(update={"strata": case.strata})
        gold = case.gold if case else newest_gold.get(_case_key(review))
        current.results.append(
            _rescored(Result(review, result.gold, result.score), gold, find_grader)
        )
    if absent:
        current.notes.append(
            f"{counted(len(absent), 'case')} not in the corpus: scored under the labels last seen"
        )
    if recoded:
        current.notes.append(
            f"{counted(len(recoded), 'review')} left out: the case's code has changed since"
        )
    return current


def under_grader(
    results: Iterable[Result],
    grader: Grader,
    watched: Callable[[list[Result]], Iterable[Result]] = iter,
) -> Current:
    """Each review once, scored by `grader` under the labels that its result carries.

    The reviews pass through `watched`, which may show progress.
    """
    best: dict[object, Result] = {}
    for result in results:
        key = result.review.review_id or id(result.review)
        if key not in best or result.score.grader_version == grader.version:
            best[key] = result
    current = Current()
    left_out = Counter[str]()
    for result in watched(list(best.values())):
        if result.score.grader_version == grader.version and not result.score.ungraded:
            current.results.append(result)
        elif result.review.gradable_findings is None:
            left_out["no findings were kept"] += 1
        elif result.gold is None:
            left_out["the labels are not at hand"] += 1
        else:
            current.results.append(grade_review(result.review, result.gold, grader))
    current.notes = [
        f"{counted(count, 'review')} cannot be scored by {grader_title(grader.version)}: {reason}"
        for reason, count in left_out.items()
    ]
    return current


def _case_key(review: Review) -> tuple[str, str]:
    return review.case_id, review.code_fingerprint


def _rescored(result: Result, gold: tuple[Gold, ...] | None, find_grader: FindGrader) -> Result:
    review, score = result.review, result.score
    if gold is None:
        return result
    if result.gold == gold and not score.ungraded:
        return Result(review, gold, score)
    if review.gradable_findings is None:
        if result.gold is None and score.fits(gold):
            return Result(review, gold, score)
        reason = "its labels have changed, and its findings were not kept"
    elif (grader := find_grader(score.grader_version)) is not None:
        return grade_review(review, gold, grader)
    else:
        reason = "its labels have changed, and its grader is not installed"
    return Result(review, gold, Score(grader_version=score.grader_version, ungraded=reason))
