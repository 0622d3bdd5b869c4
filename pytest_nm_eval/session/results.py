"""The commands that grade and read reviews. `nm-eval` prints their results; Python gets JSON."""

import difflib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from pydantic import Field

from pytest_nm_eval import limits
from pytest_nm_eval.analysis.compare import Comparison, compare_by_grader, pools_named
from pytest_nm_eval.analysis.effects import effects_of
from pytest_nm_eval.analysis.gate.gate import judge_stored
from pytest_nm_eval.analysis.gate.verdict import GateReport
from pytest_nm_eval.analysis.grouping import Variant, variant_labels, variants_named
from pytest_nm_eval.analysis.summary import Report, ReportOptions, Trials, summarize, trials_of
from pytest_nm_eval.corpus.verdicts import read_sample
from pytest_nm_eval.execution.storing import KnownPaths, scrubbed
from pytest_nm_eval.grading.grader import Context, Grader, echo_of, grade_safely, needs
from pytest_nm_eval.grading.judge import judge_of
from pytest_nm_eval.grading.rescore import one_per_review, with_matches
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.labeling.questions import QuestionQueue
from pytest_nm_eval.messages import NmEvalError
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.record import CommandResult, TypedRecord
from pytest_nm_eval.model.review import EXPLANATIONS, Result, Review, Transcript
from pytest_nm_eval.model.score import COUNTS, Score, parse_grader_version
from pytest_nm_eval.parsers.answer import given_findings
from pytest_nm_eval.report.comparison import comparison_blocks, effects_blocks
from pytest_nm_eval.report.document import Block
from pytest_nm_eval.report.review import case_blocks, missed_blocks, missed_issues, review_blocks
from pytest_nm_eval.report.summary import summary_blocks, trials_blocks
from pytest_nm_eval.report.verdict import stored_gate_blocks
from pytest_nm_eval.scrub import scrub_json
from pytest_nm_eval.session.corpus import cases_of_set
from pytest_nm_eval.session.run import read_gate
from pytest_nm_eval.session.workspace import StoredResults, Workspace
from pytest_nm_eval.store.current import under_grader

_LABEL_KEYS = {"id", "file", "line", "description"}
_SHOWN_IF_SET = {"likely_found", "open_pairs", "judge_error", "doubts", "unreadable"}

_Result = TypeVar("_Result", bound=CommandResult, covariant=True)


class Shown(NamedTuple, Generic[_Result]):
    """A command's result, and the blocks that show it to a person."""

    result: _Result
    blocks: Iterable[Block]


class CaseWithReviews(CommandResult):
    case_id: str
    intent: str
    gold: list[dict[str, Any]]
    reviews: list[dict[str, Any]]


def load(space: Workspace, **narrowing: Any) -> StoredResults:
    return StoredResults(space, space.ledgers, **narrowing).choose_scores("list")


def report(space: Workspace, candidates: Sequence[str] = ()) -> Shown[Report]:
    loaded = StoredResults(space, space.ledgers)
    if candidates:
        loaded.results = of_candidates(loaded.results, candidates)
    loaded.choose_scores("report")
    figures = _summary(space, loaded, [] if space.ledgers else space.store.charges())
    if space.html:
        _write_page(space, space.html, figures)
    return Shown(figures, summary_blocks(figures, detailed=True))


def _write_page(
    space: Workspace, html: Path, figures: Report, compared: Sequence[Comparison] = ()
) -> None:
    from pytest_nm_eval.report.html.page import write_html

    write_html(html, figures, compared=compared, find_transcript=space.store.transcript)


def _summary(space: Workspace, loaded: StoredResults, calls: Sequence[ModelCall] = ()) -> Report:
    sample = read_sample(*loaded.corpora)
    options = ReportOptions(space.budget.prices, space.options.max_noise, sample)
    return summarize(loaded.results, options, calls).with_notes(*loaded.notes)


def compare(space: Workspace, a: str, b: str) -> Shown[CommandResult]:
    loaded = StoredResults(space, space.ledgers)
    # A wrong name is refused, and other candidates are left out, before a judge is paid.
    names = {result.review.candidate for result in of_candidates(loaded.results, (a, b))}
    loaded.results = [result for result in loaded.results if result.review.candidate in names]
    loaded.choose_scores("compare")
    pools, notes = pools_named(a, b, loaded.results, space.find_grader)
    options = ReportOptions(space.budget.prices, space.options.max_noise)
    found = compare_by_grader(pools, notes, options)
    if space.html:
        loaded.results = [result for own in pools.values() for result in own]
        loaded.notes = [*found.notes, *loaded.notes]
        _write_page(space, space.html, _summary(space, loaded), found.graders)
    blocks = [block for section in found.graders for block in comparison_blocks(section)]
    return Shown(found.with_notes(*loaded.notes), blocks)


def effects(space: Workspace) -> Shown[CommandResult]:
    loaded = StoredResults(space, space.ledgers).choose_scores("compare")
    sections = effects_of(loaded.results, space.find_grader)
    return Shown(sections.with_notes(*loaded.notes), effects_blocks(sections))


def gate(space: Workspace, run: str | None = None) -> Shown[GateReport]:
    if run is not None and not run.strip():
        raise NmEvalError("--run is empty; give it a value, or leave it out")
    options, baseline = space.options, space.options.baseline
    limits, notes = read_gate(options)
    if not options.gated:
        raise NmEvalError("give --baseline FILE, --fail-under FIGURE=VALUE, or both")
    if baseline and not run and {path.resolve() for path in space.ledgers} == {baseline.resolve()}:
        raise NmEvalError(
            f"{baseline} is both the baseline and the ledger to judge, so it could not fail; "
            "give each a file of its own, or name the judged run with --run"
        )
    loaded = StoredResults(space, space.ledgers)
    paid = loaded.choose_scores("gate").paid_judge

    def find_grader(version: int | str) -> Grader:
        return paid if paid and paid.version == version else space.find_grader(version)

    verdict = judge_stored(limits, loaded.results, loaded.runs, find_grader, run)
    notes += [*loaded.notes, *space.spending_notes()]
    return Shown(verdict.with_notes(*notes), stored_gate_blocks(verdict))


def regrade(space: Workspace) -> Shown[Report]:
    """Score the stored reviews with the options' graders, and keep the scores."""
    loaded, scored = StoredResults(space, ()), list[Result]()
    for grader in space.registry.graders(choice := space.registry.choose_graders()):
        space.store.add_scores(own := loaded.graded_by(grader))
        scored += own
    loaded.results = scored
    loaded.notes += [*choice.notes, *space.budget.warnings, *space.registry.warnings]
    if (spent := space.why_not_ask()) and any(result.score.judge_error for result in scored):
        loaded.notes.append(f"{spent}; regrade again to go on, which asks nothing twice")
    figures = _summary(space, loaded, space.charges)
    return Shown(figures, summary_blocks(figures))


def trials(space: Workspace) -> Shown[Trials]:
    loaded = load(space)
    found = trials_of(loaded.results, prices=space.budget.prices)
    return Shown(found.with_notes(*loaded.notes), trials_blocks(found))


def show(
    space: Workspace, case_id: str, candidate: str | None, *, full: bool
) -> Shown[CommandResult]:
    """With `full`, the text leaves nothing out. The JSON never does."""
    loaded = load(space, may_be_empty=True, case_id=case_id)
    results = _each_review(space, loaded.results)
    newest = results[-1].review if results else Review(case_id=case_id, candidate="")
    case = view.case if (view := loaded.find_case(newest)) else None
    if case is None and not results:
        ids = [f.name for own in loaded.corpora if own.cases.is_dir() for f in own.case_folders()]
        close = [known for known in ids if known.startswith(case_id)]
        close = close[:3] or difflib.get_close_matches(case_id, ids)
        hint = f"did you mean {' or '.join(close)}?" if close else "give its folder's name"
        raise NmEvalError(f"there is no case {case_id!r}; {hint}")
    gold = case.gold if case else results[-1].gold or ()
    intent = case.manifest.intent if case else ""
    labels = variant_labels(results)
    blocks, reviews = list(case_blocks(case_id, intent, gold, full=full)), []
    wanted = of_candidates(results, [candidate]) if candidate and results else results
    for result in sorted(wanted, key=lambda result: result.review.is_control):
        label, transcript = labels[Variant.of(result.review)], space.store.transcript(result.review)
        blocks += review_blocks(label, result, transcript, full=full)
        reviews.append(_as_json(label, result, transcript))
    notes = [] if results else ["it has no review yet; make one with `nm-eval run`"]
    fields = {"intent": intent, "gold": [label.to_json() for label in gold], "reviews": reviews}
    shown = CaseWithReviews(case_id=case_id, **scrub_json(fields))
    return Shown(shown.with_notes(*loaded.notes, *notes), blocks)


def missed(
    space: Workspace, case_id: str, candidate: str | None, *, full: bool
) -> Shown[CommandResult]:
    """The misses of one candidate or of all but the controls, in one case or in all."""
    loaded = StoredResults(space, space.ledgers, case_id=case_id)
    if not loaded.results:
        raise NmEvalError(f"there is no review of a case {case_id!r}; leave it out to see all")
    reviewers = [r for r in loaded.results if not r.review.is_control] or loaded.results
    loaded.results = of_candidates(loaded.results, [candidate]) if candidate else reviewers
    results = _each_review(space, loaded.choose_scores("list").results)
    holdout = set[str]()
    for corpus in loaded.corpora:
        # The corpus may be missing, as when a ledger is read on another machine.
        with suppress(NmEvalError):
            holdout |= {case.id for case in cases_of_set(corpus, "diversified")}
    found = missed_issues(results, holdout)
    return Shown(found.with_notes(*loaded.notes), missed_blocks(found, full=full))


def _each_review(space: Workspace, results: Sequence[Result]) -> list[Result]:
    """Each review once, with its matches under the grader that decides."""
    first = space.options.grader[0] if space.options.grader else None
    return [
        with_matches(result, space.find_grader(result.score.grader_version))
        for result in one_per_review(results, first and parse_grader_version(first))
    ]


def open_queue(
    space: Workspace, names: Sequence[str], *, with_baseline: bool
) -> tuple[QuestionQueue, list[str]]:
    """The questions on the named candidates, or on all but the controls; and notes on loading."""
    # The same scores that `compare` uses, so that the questions it counts are the ones asked.
    loaded = StoredResults(space, space.ledgers, may_be_empty=True).choose_scores("compare")
    versions = list(dict.fromkeys(result.score.grader_version for result in loaded.results))
    settling = next((own for own in versions if own == V5.version or judge_of(own)), None)
    results = one_per_review(loaded.results, settling)
    if with_baseline and (settling or not versions) and (path := _baseline(space, loaded)):
        # A gate also waits for the baseline's open pairs, and its reviews may be in no store here.
        known = {result.review.review_id for result in results} - {""}
        recorded = StoredResults(space, [path], may_be_empty=True).results
        recorded = [result for result in recorded if result.review.review_id not in known]
        results += under_grader(recorded, space.find_grader(settling or V5.version)).results
    reviewers = [result for result in results if not result.review.is_control]
    results = of_candidates(results, names) if names else reviewers
    return QuestionQueue(space.corpus, results, space.find_grader), loaded.notes


def _baseline(space: Workspace, loaded: StoredResults) -> Path | None:
    """The baseline that the options name, else that of the last run."""
    path = space.options.baseline
    if path is None and loaded.runs and (last := loaded.runs[-1].baseline):
        path = Path(os.path.normpath(space.options.store / last))
    return path if path and ("baseline" in space.options.typed or path.is_file()) else None


def of_candidates(results: Sequence[Result], names: Sequence[str]) -> list[Result]:
    """The results of the named candidates. Raises NmEvalError for a name that has none."""
    labels = variant_labels(results)
    wanted = {variant for name in names for variant in variants_named(name, labels)}
    return [result for result in results if Variant.of(result.review) in wanted]


def _as_json(label: str, result: Result, transcript: Transcript | None) -> dict[str, Any]:
    return {
        "candidate": label,
        **result.review.model_dump(mode="json", include={"repeat", "run_id", "error", "findings"}),
        "outcome": result.outcome,
        "grader_version": result.score.grader_version,
        "answer": transcript and transcript.answer,
        "transcript": transcript and [step.model_dump(mode="json") for step in transcript.steps],
        "files_seen": transcript and transcript.files,
        "is_cut": transcript and transcript.is_cut,
        "missed": [
            {
                **miss.label.model_dump(include=_LABEL_KEYS),
                "reason": miss.reason,
                "explanation": EXPLANATIONS[miss.reason],
                "said_there": [finding.description for finding in miss.said_there],
            }
            for miss in result.misses()
        ],
        "unsettled": [
            {
                **gold.model_dump(include={*_LABEL_KEYS, "kind"}),
                "may_be": [finding.description for finding in findings],
            }
            for gold, findings in result.unsettled_gold()
        ],
    }


class _ScoreInput(TypedRecord):
    gold: Annotated[tuple[Gold, ...], Field(max_length=limits.GOLD_PER_CASE)]
    findings: tuple[Finding, ...]
    diff: str = ""
    intent: str = ""


def score_line(grader: Grader, data: Any, where: str) -> Score:
    """Grade one line of the input of `nm-eval score`."""
    if isinstance(data, dict):
        # Go writes null for an empty list. A key that is left out is more likely misspelt.
        lists = {key: data[key] for key in data if key.strip().lower() in ("gold", "findings")}
        for key, value in lists.items():
            value = [] if value is None else value
            data[key] = value if key.strip().lower() == "gold" else given_findings(value, where)
    review = _ScoreInput.read(data, where)
    findings = list(review.findings)
    if review.diff:
        known = KnownPaths.of_diff(review.diff, [label.file for label in review.gold if label.file])
        findings = list(map(known.resolved, findings))
    findings = list(map(scrubbed, findings))
    echo = echo_of(findings, review.diff, review.intent) if "echo" in needs(grader) else None
    return grade_safely(grader, review.gold, findings, Context(echo, diff=review.diff))


def score_json(score: Score) -> dict[str, Any]:
    """The line that `nm-eval score` prints."""
    counts = (*COUNTS, "unsettled")
    if score.ungraded:
        figures = dict.fromkeys((*counts, "matches")) | {"ungraded": score.ungraded}
    else:
        figures = score.model_dump(mode="json", include={*counts, "matches", "keyword_flags"})
        for match in figures["matches"] or ():
            if match["probability"] is None:
                del match["probability"]
        figures |= score.model_dump(include=_SHOWN_IF_SET, exclude_defaults=True)
    return {"grader_version": score.grader_version, **figures}
