"""Stored results under today's cases. A score made under older labels is never handed on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from pytest_nm_eval.corpus.brief import read_brief
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_case
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.rescore import UnaskedGrader, one_per_review, rescored
from pytest_nm_eval.model.case import Case, same_brief
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted

FindCase = Callable[[Review], Case | None]


class CaseFinder:
    """Finds a review's case in the corpus of its run, reading each case at most once."""

    def __init__(self, corpus_of: Callable[[str], Corpus]) -> None:
        """`corpus_of` takes a run's id."""
        self._reader_of = cache(lambda run_id: self._reader(corpus_of(run_id)))
        self._readers: dict[Corpus, Callable[[str], Case | None]] = {}

    def __call__(self, review: Review) -> Case | None:
        return self._reader_of(review.run_id)(review.case_id)

    def _reader(self, corpus: Corpus) -> Callable[[str], Case | None]:
        if corpus not in self._readers:
            folders = {f.name: f for f in corpus.case_folders()} if corpus.cases.is_dir() else {}
            self._readers[corpus] = cache(
                lambda case_id: read_case(corpus, folders[case_id]) if case_id in folders else None
            )
        return self._readers[corpus]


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
    briefs = _briefs_that_count(stored, find_case)
    grader_of = cache(lambda version: find_grader(version) or UnaskedGrader(version))
    views: dict[int, GitCaseView] = {}
    equal: dict[tuple[int, int], bool] = {}

    def is_equal(stored: object, today: object) -> bool:
        # The results of a case share these objects, so each pair is compared only once.
        if (key := (id(stored), id(today))) not in equal:
            equal[key] = stored == today
        return equal[key]

    current = Current()
    absent, changed = set(), defaultdict(set)
    for result in stored:
        review = result.review
        case, view = find_case(review), None
        if case and review.code_fingerprint not in ("", case.code_fingerprint):
            changed["code"].add(review.review_id)
            continue
        if briefs and review.what_changed("", briefs.get(_case_key(review), "")):
            changed["brief (its intent, rules or earlier rounds)"].add(review.review_id)
            continue
        if case is None:
            absent.add(review.case_id)
        else:
            view = views.get(id(case)) or views.setdefault(id(case), GitCaseView(case))
            if not is_equal(review.strata, case.strata):
                review = review.model_copy(update={"strata": case.strata})
        gold = case.gold if case else newest_gold.get(_case_key(review))
        scored_under = gold if is_equal(result.gold, gold) else result.gold
        result = Result(review, scored_under, result.score, view, result.is_unedited)
        current.results.append(rescored(result, grader_of(result.score.grader_version), gold))
    if absent:
        current.notes.append(
            f"{counted(len(absent), 'case')} not in the corpus: scored under the labels last seen"
        )
    current.notes += [
        f"{counted(len(reviews), 'review')} left out: the case's {what} has changed since"
        for what, reviews in changed.items()
    ]
    return current


def under_grader(
    results: Iterable[Result],
    grader: Grader,
    watched: Callable[[list[Result]], Iterable[Result]] = iter,
) -> Current:
    """Each review once, scored by `grader` under the labels that its result carries.

    The reviews pass through `watched`, which may show progress.
    """
    current = Current()
    left_out = Counter[str]()
    for result in watched(one_per_review(results, grader.version)):
        scored = rescored(result, grader)
        if scored.score.ungraded and (
            result.review.gradable_findings is None or result.gold is None
        ):
            left_out[scored.score.ungraded] += 1
        else:
            current.results.append(scored)
    current.notes = [
        f"{counted(count, 'review')} cannot be scored by {grader_title(grader.version)}: {reason}"
        for reason, count in left_out.items()
    ]
    return current


def _briefs_that_count(stored: Sequence[Result], find_case: FindCase) -> dict[tuple[str, str], str]:
    """For each case, today's brief if a review had it, else the newest. Empty if none changed."""
    seen = defaultdict[tuple[str, str], dict[str, Review]](dict)
    newest = {}
    for review in (result.review for result in stored if result.review.brief_fingerprint):
        seen[_case_key(review)][review.brief_fingerprint] = review
        newest[_case_key(review)] = review.brief_fingerprint
    several = {key: briefs for key, briefs in seen.items() if len(briefs) > 1}
    for key, briefs in several.items():
        if case := find_case(briefs[newest[key]]):
            today = read_brief(case).fingerprint
            if any(same_brief(today, brief) for brief in briefs):
                newest[key] = today
    return newest if several else {}


def _case_key(review: Review) -> tuple[str, str]:
    return review.case_id, review.code_fingerprint
