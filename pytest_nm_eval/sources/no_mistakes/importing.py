"""Importing the eval store of no-mistakes: cases into a corpus, evaluations into a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.brief import parse_findings
from pytest_nm_eval.corpus.git import Git, PathPrefixes
from pytest_nm_eval.corpus.layout import Corpus, case_file
from pytest_nm_eval.corpus.reading import left_out_keys, read_case, read_label_file
from pytest_nm_eval.corpus.sets import PINS_FILE, read_holdout, write_holdout
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.files import read_json, read_text, write_json, write_text
from pytest_nm_eval.messages import NmEvalError, with_progress
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case, Manifest
from pytest_nm_eval.model.record import AnyCase, CommandResult, TypedRecord
from pytest_nm_eval.model.review import Result, Review, Run
from pytest_nm_eval.model.score import COUNTS, Score
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.sources.no_mistakes.gold import fixed_later, update_gold
from pytest_nm_eval.sources.no_mistakes.home import Home, database_copy, holdout_of
from pytest_nm_eval.sources.no_mistakes.masking import Mask
from pytest_nm_eval.store.sqlite import Store

_EVALUATIONS = "evals/*/*/repeat-*.json"
# The keys that an evaluation of no-mistakes and our review have in common.
_SHARED_KEYS = ("candidate", "cohort", "repeat", "started_at", "duration_ms", "model")
_GRADER_VERSION = 1


class NoMistakesImport(CommandResult):
    """What was new. `labels` counts those that changed in cases that were already here."""

    model_config = ConfigDict(frozen=False)

    cases: int = 0
    unchanged: int = 0
    labels: int = 0
    pins: int = 0
    evaluations: int = 0
    faults: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)

    @contextmanager
    def noting_faults(self, prefix: str = "") -> Iterator[None]:
        """Note an error as a fault, and go on after the block."""
        try:
            yield
        except NmEvalError as error:
            self.faults.append(f"{prefix}{error}")


class _Evaluation(TypedRecord):
    id: str
    # It becomes a file name in the store and in `sessions/`, so it must be safe as one.
    session_id: Annotated[str, Field(pattern=r"^[\w-]+$")]
    candidate: str
    status: Annotated[Literal["completed", "failed"], AnyCase]
    error: str = ""
    findings_json: str = ""
    tokens_reported: bool = False


class _Session(TypedRecord):
    repeats: int = 1
    case_ids: tuple[str, ...] = ()


def import_eval_store(
    home: Home, corpus: Corpus, store: Path, paths: PathPrefixes
) -> NoMistakesImport:
    """Copy what is new, of the cases that touch `paths`."""
    corpus.require_own(home.root)
    if store.resolve().is_relative_to(home.root.resolve()):
        raise NmEvalError(f"{store} is in a no-mistakes home; name another folder as the store")
    if not home.corpus.cases.is_dir():
        raise NmEvalError(
            f"{home.root} has no eval/cases/ folder. Name a no-mistakes home with --nm-home, "
            "or make cases from its runs with `nm-eval capture --all`"
        )
    imported, sessions = NoMistakesImport(), defaultdict(list)
    with Store(store) as results, writing(corpus) as writer, database_copy(home.state) as state:
        mask = Mask(home.root, state.rows("repos"))
        with imported.noting_faults("the pins were not copied: "):
            imported.pins = _copy_pins(writer, home)
        for folder in with_progress("Importing", home.corpus.case_folders()):
            with imported.noting_faults(f"case {folder.name}: "):
                case = read_case(home.corpus, folder)
                if not paths.touched_by(case.changed_paths):
                    continue
                _import_case(writer, case, mask, imported)
                warnings = [*left_out_keys(folder), *fixed_later(corpus.cases / case.id)]
                imported.warnings += [f"case {case.id}: {text}" for text in warnings]
                for path in sorted(folder.glob(_EVALUATIONS)):
                    with imported.noting_faults():
                        result = _read_evaluation(case, mask.record(read_json(path)), path)
                        sessions[result.review.run_id].append(result)
        for _, session in sorted(sessions.items()):
            imported.evaluations += _store_session(results, session, home, corpus)
    return imported


def _import_case(writer: CorpusWriter, case: Case, mask: Mask, imported: NoMistakesImport) -> None:
    """Copy a case with its commits, or else bring the labels of our copy up to date."""
    folder, theirs = case.folder, mask.labels(read_label_file(case.folder, "labels.json"))
    if writer.has_case(case.id):
        changes = update_gold(writer.corpus.cases / case.id, theirs, None)
        imported.labels += changes
        imported.unchanged += not changes
        return
    if case.pool is None:
        raise NmEvalError("no-mistakes did not capture this case; copy it by hand")
    manifest = Manifest.read(mask.record(case.manifest.model_dump()), folder)
    gold = [label for label in theirs if not label.is_excluded]
    with writer.new_case(manifest, gold, Git(case.pool.absolute())) as copy:
        for name in (f"config/{path.name}" for path in folder.glob("config/*.yaml")):
            write_text(copy / name, mask.config(read_text(case_file(folder, name)), folder / name))
        for name in (f"original/{path.name}" for path in folder.glob("original/*.json")):
            write_json(copy / name, mask.record(read_json(case_file(folder, name))))
        update_gold(copy, theirs, None)
    imported.cases += 1


def _copy_pins(writer: CorpusWriter, home: Home) -> int:
    """Take over the holdout, and count the new pins. A corpus keeps any that it has."""
    theirs, ours = holdout_of(home.corpus), read_holdout(writer.corpus)
    if not (writer.corpus.root / PINS_FILE).exists():
        write_holdout(writer, theirs)
        return len(theirs.case_ids)
    # Pin only new cases: an unpinned case that is already here may have been used for tuning.
    arriving = {f.name for f in home.corpus.case_folders() if not writer.has_case(f.name)}
    if new := [pin for pin in theirs.pins if pin.case_id in arriving - ours.case_ids]:
        write_holdout(writer, ours.model_copy(update={"pins": (*ours.pins, *new)}))
    return len(new)


def evaluations_in_place(cases: Sequence[Case]) -> list[Result]:
    """What no-mistakes stored in these cases' folders, if they are in its home. It is unmasked."""
    files = ((case, path) for case in cases for path in sorted(case.folder.glob(_EVALUATIONS)))
    return [_read_evaluation(case, read_json(path), path) for case, path in files]


def _read_evaluation(case: Case, data: Any, path: Path) -> Result:
    """One evaluation with the counts that it got then, under labels that it does not name."""
    evaluation = _Evaluation.read(data, path)
    raised = parse_findings(evaluation.findings_json)
    kept = (f.as_finding() for f in raised or () if f.review_scope != "pipeline-owned-delivery")
    fields = {
        **{key: data[key] for key in _SHARED_KEYS if data.get(key) not in (None, "")},
        "review_id": evaluation.id,
        "run_id": evaluation.session_id,
        "case_id": case.id,
        # no-mistakes gives reviewers another prompt, so their reviews must never pool with ours.
        "prompt_fingerprint": "no-mistakes",
        "code_fingerprint": case.code_fingerprint,
        "strata": case.strata,
        "status": evaluation.status,
        "findings": None if raised is None else tuple(kept),
        "error": evaluation.error[: limits.TEXT_CHARACTERS] or None,
        "error_kind": "error" if evaluation.status == "failed" else None,
        "usage": Usage.read(data if evaluation.tokens_reported else {}, path),
    }
    with suppress(NmEvalError):  # a name that we cannot parse stays as it is
        parsed = Candidate.parse(evaluation.candidate)
        fields |= {"candidate": parsed.name, "agent": parsed.agent}
        fields |= {"requested_model": parsed.model, "effort": parsed.effort}
    counts = {name: data[name] for name in COUNTS if data.get(name)}
    score = Score.read({**counts, "grader_version": _GRADER_VERSION}, path)
    return Result(Review.read(fields, path), None, score)


def _store_session(store: Store, session: list[Result], home: Home, corpus: Corpus) -> int:
    """Keep a session as a run, with those of its results that the store lacks; count them."""
    session.sort(key=lambda result: result.review.review_id)
    reviews, run_id = [result.review for result in session], session[0].review.run_id
    # If the session's file is lost, infer what was planned from its evaluations.
    plan = _Session()
    with suppress(NmEvalError):
        path = case_file(home.corpus.root, f"sessions/{run_id}.json")
        plan = _Session.read(read_json(path), path)
    planned = len(plan.case_ids) * plan.repeats or len(reviews)
    stored = {review.review_id for review in store.reviews(run_id)}
    if not stored:
        run = Run(
            id=run_id,
            started_at=min(review.started_at for review in reviews),
            graders=(_GRADER_VERSION,),
            planned={review.candidate: planned for review in reviews},
            case_ids=plan.case_ids or tuple(sorted({review.case_id for review in reviews})),
            corpus=store.relative(corpus),
        )
        store.add_run(run, finished=True)
    if new := [result for result in session if result.review.review_id not in stored]:
        # Scores first: after a crash, a review that is there has its score.
        store.add_scores(new)
        store.add_reviews(r.review.model_copy(update={"planned": planned}) for r in new)
    return len(new)
