"""Stored results under the current cases. A score made under older labels is made again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path

from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import is_unchanged, read_case
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.rescore import one_per_review, rescored
from pytest_nm_eval.messages import counted, with_progress
from pytest_nm_eval.model.case import Case, CaseView, same_brief
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import NotedResults, Result, Review
from pytest_nm_eval.model.score import grader_title

FindCase = Callable[[Review], CaseView | None]


class _LazyCase(GitCaseView):
    """A case that is read only once it is needed."""

    def __init__(self, corpus: Corpus, folder: Path) -> None:
        self._corpus, self.folder, self._files = corpus, folder, {}
        # Cache: the labels, code and strata last compared with this case, and whether they matched.
        self.checked: tuple[object, bool] = (None, False)

    @cached_property
    def case(self) -> Case:  # type: ignore[override]
        return read_case(self._corpus, self.folder)


def case_finder(corpus_of: Callable[[str], Corpus]) -> FindCase:
    """Finds a review's case in the corpus that `corpus_of` gives for the id of its run."""

    @cache
    def cases_in(corpus: Corpus) -> dict[str, _LazyCase]:
        folders = corpus.case_folders() if corpus.cases.is_dir() else []
        return {folder.name: _LazyCase(corpus, folder) for folder in folders}

    cases_of_run = cache(lambda run_id: cases_in(corpus_of(run_id)))
    return lambda review: cases_of_run(review.run_id).get(review.case_id)


def _passes_quick_check(result: Result, view: CaseView | None) -> bool:
    """Whether the case's labels, code and strata are seen to be the result's without reading it."""
    if not isinstance(view, _LazyCase) or result.gold is None or result.review.strata is None:
        return False
    known = result.gold, result.review.code_fingerprint, result.review.strata
    if view.checked[0] != known:
        view.checked = known, is_unchanged(view.folder, *known)
    return view.checked[1]


def under_current_labels(
    stored: Sequence[Result], find_case: FindCase, find_grader: FindGrader
) -> NotedResults:
    """Each result scored again if its case's labels have changed since.

    Where the case is not at hand, the labels of its newest result are used.
    """
    newest_gold = cache(lambda: {_case_key(r.review): r.gold for r in stored if r.gold is not None})
    briefs = _briefs_that_count(stored, find_case)
    views = [find_case(result.review) for result in stored]
    unchanged = list(map(_passes_quick_check, stored, views))
    current, absent, changed = NotedResults([], []), set(), defaultdict(set)
    for result, view, is_as_stored in zip(stored, views, unchanged, strict=True):
        review, gold = result.review, result.gold
        case = view.case if view and not is_as_stored else None
        code = case.code_fingerprint if case else ""
        brief = briefs.get(_case_key(review), "") if briefs else ""
        if (code or brief) and (what := review.what_changed(code, brief)):
            # More than the id, which a ledger from elsewhere may lack.
            changed[what].add((review.review_id, review.case_id, review.candidate, review.repeat))
            continue
        if case:
            gold = case.gold
            if review.strata != case.strata:
                review = review.model_copy(update={"strata": case.strata})
        elif not view:
            absent.add(review.case_id)
            gold = newest_gold().get(_case_key(review))
        result = Result(review, result.gold, result.score, view, result.is_unedited)
        current.results.append(rescored(result, find_grader(result.score.grader_version), gold))
    if absent:
        cases = counted(len(absent), "case")
        current.notes.append(f"{cases} not in the corpus: scored under the labels last seen")
    for what, reviews in changed.items():
        part = "brief (its intent, rules or earlier rounds)" if what == "brief" else what
        left_out = f"{counted(len(reviews), 'review')} left out"
        current.notes.append(f"{left_out}: the case's {part} has changed since")
    return current


def under_grader(results: Iterable[Result], grader: Grader) -> NotedResults:
    """Each review once, scored by `grader` under the labels that its result carries."""
    kept, left_out = [], Counter[str]()
    for result in with_progress("Grading", one_per_review(results, grader.version)):
        scored = rescored(result, grader)
        if scored.score.ungraded and None in (result.review.gradable_findings, result.gold):
            left_out[scored.score.ungraded] += 1
        else:
            kept.append(scored)
    cannot = f"cannot be scored by {grader_title(grader.version)}"
    notes = [f"{counted(count, 'review')} {cannot}: {why}" for why, count in left_out.items()]
    return NotedResults(kept, notes)


def _briefs_that_count(stored: Sequence[Result], find_case: FindCase) -> dict[tuple[str, str], str]:
    """For each case whose brief changed: today's brief if a review had it, else the newest."""
    briefs, briefed = {}, (result.review for result in stored if result.review.brief_fingerprint)
    for key, reviews in group(briefed, _case_key).items():
        if len(seen := {review.brief_fingerprint for review in reviews}) > 1:
            today = Brief(view.case).fingerprint if (view := find_case(reviews[-1])) else ""
            was_seen = any(same_brief(today, brief) for brief in seen)
            briefs[key] = today if was_seen else reviews[-1].brief_fingerprint
    return briefs


def _case_key(review: Review) -> tuple[str, str]:
    return review.case_id, review.code_fingerprint
