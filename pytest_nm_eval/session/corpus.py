"""The commands on a corpus that also need graders or stored results: check and sets."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pytest_nm_eval.analysis.sets import Sets, set_warnings, split_advice, summarize_set
from pytest_nm_eval.corpus.check import Checked, Checker, CheckResult, Problem
from pytest_nm_eval.corpus.commits import GitCaseView
from pytest_nm_eval.corpus.git import git_version
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.reading import read_cases, recorded_findings
from pytest_nm_eval.corpus.sets import Holdout, assign_holdout, sets_of, write_holdout
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.grading import BUILT_IN
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.grading.grader import Grader, grade_review
from pytest_nm_eval.grading.rescore import UnaskedGrader, default_version
from pytest_nm_eval.grading.tiers import has_only_version_causes
from pytest_nm_eval.messages import NmEvalError, with_progress
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.sources.no_mistakes.gold import doubtful_gold
from pytest_nm_eval.sources.no_mistakes.home import holdout_of
from pytest_nm_eval.sources.no_mistakes.importing import evaluations_in_place
from pytest_nm_eval.store.current import under_current_labels, under_grader

if TYPE_CHECKING:
    from pytest_nm_eval.session.workspace import Workspace


def check_corpus(corpus: Corpus, case_ids: Sequence[str] = ()) -> CheckResult:
    """Every fault of the named cases, or of all."""
    folders = corpus.case_folders()
    if unknown := set(case_ids) - {folder.name for folder in folders}:
        raise NmEvalError(f"{corpus.root} has no case {min(unknown)!r}")
    git_version()
    folders = [folder for folder in folders if not case_ids or folder.name in case_ids]
    whole = Checked(corpus.root)
    for read in (holdout_of, Corpus.chosen_kind):
        with whole.collecting_faults():
            read(corpus)
    faults, warnings = [Problem(case_id=None, message=text) for text in whole.faults], []
    for checked in map(Checker(corpus).check, with_progress("Checking cases", folders)):
        _check_wording(checked)
        faults += [Problem(case_id=checked.folder.name, message=t) for t in checked.faults]
        warnings += [Problem(case_id=checked.folder.name, message=t) for t in checked.warnings]
    return CheckResult(cases=len(folders), faults=faults, warnings=warnings)


def _check_wording(checked: Checked) -> None:
    checked.faults += [
        f"{where}.cause_words: has only version words, which never match; add one that names "
        "the cause"
        for where, label in checked.gold.items()
        if has_only_version_causes(label)
    ]
    intent = checked.case.manifest.intent if checked.case else ""
    matching = controls_matching(list(checked.gold.values()), checked.diff, intent)
    checked.warnings += [
        f"{where}: is matched by {' and '.join(names)}, so it can be earned by repeating "
        "the change; say in your own words what goes wrong"
        for where, names in zip(checked.gold, matching, strict=True)
        if names
    ]
    with checked.collecting_faults():
        checked.warnings += doubtful_gold(checked.case) if checked.case else []


def diversified_ids(corpus: Corpus, cases: Sequence[Case]) -> frozenset[str]:
    """The cases of the holdout, given all the corpus's cases. Nothing is written."""
    return assign_holdout(holdout_of(corpus), cases).members(cases)


def cases_of_set(corpus: Corpus, name: str) -> Sequence[Case]:
    cases = read_cases(corpus)
    return sets_of(cases, diversified_ids(corpus, cases))[name]


def pin_sets(space: "Workspace", grader_name: str | None, size: int | None, refresh: bool) -> Sets:
    """Fill and save the holdout, and describe each set."""
    cases = read_cases(space.corpus)
    by_id = {case.id: GitCaseView(case) for case in cases}
    stored = [*evaluations_in_place(cases), *space.store.results()]
    stored = [r for r in stored if r.review.case_id in by_id and not r.review.failed]
    grader = space.registry.grader(grader_name or _last_free_grader(stored))
    recorded = [self_graded(case, grader) for case in cases if case.recording]
    current = under_current_labels(stored, lambda review: by_id[review.case_id], UnaskedGrader)
    reviewed = under_grader(current.results, grader)
    holdout, warnings = _pinned(space.corpus, cases, size, refresh=refresh)
    members = sets_of(cases, holdout.members(cases))
    sets = {name: summarize_set(own, recorded, reviewed.results) for name, own in members.items()}
    warnings += set_warnings(sets)
    held, labeled = len(holdout.pins), sets["labeled"].cases
    if size and held < size < labeled:
        advice = split_advice(size, labeled)
        warnings.append(f"with the present pins, only {held:,} of {size:,} are held out; {advice}")
    most = holdout.size_among(labeled)
    result = Sets(grader_version=grader.version, size=most, sets=sets, warnings=warnings)
    return result.with_notes(*reviewed.notes)


def self_graded(case: Case, grader: Grader) -> Result:
    """The case's recorded review against its own gold."""
    findings = recorded_findings(case.recording)
    status: Literal["completed", "failed"] = "failed" if findings is None else "completed"
    review = Review(
        case_id=case.id, candidate="recorded+original", status=status, findings=findings
    )
    return grade_review(review, case.gold, grader, GitCaseView(case))


def _last_free_grader(stored: Sequence[Result]) -> int | str:
    """The grader of the last review if it is built in, else the newest: a judge costs money."""
    versions = [r.score.grader_version for r in stored if r.review is stored[-1].review]
    last = default_version(versions)
    return next((g.version for g in BUILT_IN if g.version == last), BUILT_IN[-1].version)


def _pinned(
    corpus: Corpus, cases: Sequence[Case], size: int | None, *, refresh: bool
) -> tuple[Holdout, list[str]]:
    """The filled holdout, and a warning if it could not be saved."""

    def filled(stored: Holdout) -> Holdout:
        pins = () if refresh else stored.pins
        wanted = Holdout(size=stored.size if size is None else size, pins=pins)
        return assign_holdout(wanted, cases, int(time.time()))

    stored, is_asked = holdout_of(corpus), refresh or size is not None
    holdout = filled(stored)
    if corpus.belongs_to_no_mistakes:
        unsaved = "not saved: the pins belong to no-mistakes; see `nm-eval import no-mistakes`"
        return holdout, [unsaved] if is_asked else []
    if holdout != stored:
        if not (is_asked or os.access(corpus.root, os.W_OK)):
            return holdout, ["the corpus is read-only, so its new pins were not saved"]
        with writing(corpus) as writer:
            # Another command may have changed the pins since they were read.
            write_holdout(writer, holdout := filled(holdout_of(corpus)))
    return holdout, []
