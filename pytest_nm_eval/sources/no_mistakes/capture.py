"""Making cases of the review rounds in a home, and keeping their gold up to date."""

import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from pytest_nm_eval.corpus.brief import REVIEW, Round
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus, repo_fingerprint
from pytest_nm_eval.corpus.reading import read_label_file, read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, writing
from pytest_nm_eval.files import write_json, write_text
from pytest_nm_eval.messages import NmEvalError, prefixed, with_progress
from pytest_nm_eval.model.case import MANIFEST_VERSION, Manifest
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.sources.no_mistakes.gold import is_inferred, recorded_gold, update_gold
from pytest_nm_eval.sources.no_mistakes.home import DatabaseCopy, Home, PipelineRun, database_copy
from pytest_nm_eval.sources.no_mistakes.masking import Mask
from pytest_nm_eval.sources.pruning import plan_prune, prune, pruned_ids


class NothingToCaptureError(NmEvalError):
    """A run has no review that can be captured, which is no error under --all."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"no capturable review: {detail}")
        self.reason, self.detail = reason, detail


class SkippedRun(Record):
    """A run with nothing to capture: the reason as a fixed word, and as a sentence."""

    run_id: str
    reason: str
    detail: str


class RunFault(Record):
    """What failed while the rest went on, and in which run if it was in one."""

    run_id: str | None
    error: str

    def __str__(self) -> str:
        return f"run {self.run_id}: {self.error}" if self.run_id else self.error


class Relabeled(CommandResult):
    """The result of `relabel`, with the ids of the cases."""

    relabeled: list[str] = Field(default_factory=list)
    unchanged: list[str] = Field(default_factory=list)
    faults: list[RunFault] = Field(default_factory=list)


class Captured(Relabeled):
    """The result of `capture`."""

    captured: list[str] = Field(default_factory=list)
    pruned: list[str] = Field(default_factory=list)
    skipped: list[SkippedRun] = Field(default_factory=list)


class Ingested(CommandResult):
    """The case that took the misses, how many were new, and how many labels it now has."""

    case_id: str
    added: int
    total: int


def capture_run(home: Home, corpus: Corpus, run_id: str) -> Captured:
    with _capturing(home, corpus) as capture, prefixed(f"run {run_id}"):
        capture.run(run_id)
    return capture.result


def capture_all(home: Home, corpus: Corpus, store: Path, max_cases: int | None) -> Captured:
    """Capture every run that can be, then prune the captured cases."""
    with _capturing(home, corpus) as capture:
        pruned = pruned_ids(corpus)
        for run_id in with_progress("Capturing", capture.run_ids()):
            with capture.noting_errors(run_id):
                capture.run(run_id, pruned)
        with capture.noting_errors(None), prefixed("cannot prune"):
            plan = plan_prune(corpus, store, home, max_cases, only_captured=True)
            capture.result.pruned.extend(prune(capture.writer, plan).removed)
    return capture.result


def relabel(home: Home, corpus: Corpus, run_id: str | None) -> Relabeled:
    """Bring the gold of one run's cases up to date, or that of all captured cases."""
    corpus.require_own(home.root)
    captured_runs = {folder.name.rpartition("-")[0] for folder in corpus.case_folders()}
    wanted = captured_runs if run_id is None else {run_id}
    with _capturing(home, corpus) as capture:
        for each in with_progress("Relabeling", [r for r in capture.run_ids() if r in wanted]):
            with capture.noting_errors(each):
                run = PipelineRun.load(capture.state, each)
                for round_ in run.rounds_of(REVIEW):
                    if capture.writer.has_case(run.case_id(round_)):
                        capture.round(run, round_)
    return Relabeled(**dict(capture.result))


def ingest(home: Home, corpus: Corpus, run_id: str, misses: Sequence[Gold]) -> Ingested:
    """Capture the run, and add each miss whose id is new to the case of its last round."""
    with _capturing(home, corpus) as capture, prefixed(f"run {run_id}"):
        run = capture.run(run_id)
        case_id = run.case_id(last := run.answered_rounds[-1])
        if problem := run.why_not_green(last):
            raise NmEvalError(
                f"its review did not pass green: {problem}. "
                f"To label it anyway, edit labels.json of the case {case_id}"
            )
        added = capture.writer.add_labels(case_id, capture.mask.labels(misses))
    return Ingested(case_id=case_id, added=added, total=len(read_labels(corpus.cases / case_id)))


@contextmanager
def _capturing(home: Home, corpus: Corpus) -> Iterator["_Capture"]:
    """Hold the corpus's lock, and read the home's database as it is now."""
    corpus.require_own(home.root)
    if not home.state.is_file():
        raise NmEvalError(
            f"{home.root} is not a no-mistakes home: it has no {home.state.name}. "
            "Name the home with --nm-home or NM_HOME"
        )
    with writing(corpus) as writer, database_copy(home.state) as state:
        yield _Capture(writer, home, state)


class _Capture:
    def __init__(self, writer: CorpusWriter, home: Home, state: DatabaseCopy) -> None:
        self.writer, self.home, self.state = writer, home, state
        self.mask, self.result = Mask(home.root, state.rows("repos")), Captured()

    def run_ids(self) -> list[str]:
        return [row["id"] for row in self.state.rows("runs", "created_at, id")]

    @contextmanager
    def noting_errors(self, run_id: str | None) -> Iterator[None]:
        """Note an error of the block in the result, instead of raising it."""
        try:
            yield
        except NothingToCaptureError as why:
            self.result.skipped.append(SkippedRun(run_id=run_id or "", **vars(why)))
        except NmEvalError as error:
            self.result.faults.append(RunFault(run_id=run_id, error=str(error)))

    def run(self, run_id: str, pruned: Container[str] = ()) -> PipelineRun:
        """Capture each round. The cases made before a refusal or an error stay."""
        run = PipelineRun.load(self.state, run_id)
        if not run.step(REVIEW).name:
            raise NothingToCaptureError("no-review-step", "it has no review step")
        if not run.rounds_of(REVIEW):
            raise NothingToCaptureError("no-review-rounds", "its review step has no rounds")
        if not run.answered_rounds:
            raise NothingToCaptureError("no-findings-recorded", "no review round has an answer")
        is_parked = run.step(REVIEW).status in ("awaiting_approval", "fix_review")
        for round_ in run.answered_rounds:
            if is_parked and not recorded_gold(run, round_):
                detail = "it is parked, waiting for a decision"
                raise NothingToCaptureError("parked-without-decision", detail)
            if not round_.has_provenance:
                raise NothingToCaptureError("no-provenance", "it was recorded without provenance")
            self.round(run, round_, pruned)
        return run

    def round(self, run: PipelineRun, round_: Round, pruned: Container[str] = ()) -> None:
        """Update or make the round's case. A pruned one returns only if a person has judged it."""
        case_id, gold = run.case_id(round_), self.mask.labels(recorded_gold(run, round_))
        # Ingested misses and rulings are not in the pipeline's database, only in these labels.
        theirs = self.mask.labels(read_label_file(self.home.corpus.cases / case_id, "labels.json"))
        if self.writer.has_case(case_id):
            changes = update_gold(self.writer.corpus.cases / case_id, theirs, gold)
            (self.result.relabeled if changes else self.result.unchanged).append(case_id)
        elif case_id not in pruned or not all(map(is_inferred, gold + theirs)):
            with prefixed(f"round {round_.round}"):
                self._new_case(run, round_, gold, theirs)
            self.result.captured.append(case_id)

    def _new_case(
        self, run: PipelineRun, round_: Round, gold: list[Gold], theirs: list[Gold]
    ) -> None:
        gate = Git(self.home.root.absolute() / "repos" / f"{run.repo_id}.git")
        if run.upstream_url is None or not gate.git_dir.is_dir():
            raise NmEvalError(f"its gate repository {gate.git_dir} is missing")
        commits = _commits(gate, run, round_)
        changes = gate.changes(commits["base_sha"], commits["reviewed_head_sha"])
        fields = {
            **self.mask.record(run.as_stored()),
            **commits,
            "version": MANIFEST_VERSION,
            "id": run.case_id(round_),
            "source_run_id": run.id,
            "source_round_id": round_.id,
            "captured_at": int(time.time()),
            "repo_fingerprint": repo_fingerprint(run.upstream_url),
            "default_branch": run.default_branch,
            "changed_files": len(changes),
            "changed_lines": sum(changes.values()),
        }
        configs = {"global": round_.global_config_yaml, "repo-config": round_.repo_config_yaml}
        originals = {
            "run": run.as_stored(),
            "steps": [each.as_stored() for each in run.steps],
            "rounds": [each.as_stored() for each in run.rounds],
            "round": round_.as_stored(),
            "decision": _decision(run, round_),
            "baseline": _baseline(run, round_),
            "changed-files": list(changes),
            "invocations": [each.as_stored() for each in run.invocations],
        }
        with self.writer.new_case(Manifest.read(fields, "its manifest"), gold, gate) as folder:
            for name, text in configs.items():
                write_text(folder / f"config/{name}.yaml", self.mask.config(text, f"{name}.yaml"))
            for name, content in originals.items():
                write_json(folder / f"original/{name}.json", self.mask.record(content))
            update_gold(folder, theirs, gold)


def _commits(gate: Git, run: PipelineRun, round_: Round) -> dict[str, str]:
    """The manifest's commit ids, by key."""
    commits = {
        "reviewed_head_sha": round_.reviewed_head_sha.strip() or run.head_sha,
        "head_sha": run.head_sha,
        "trusted_config_sha": round_.trusted_config_sha,
    }
    for name, sha in commits.items():
        if (commit := gate.commit(sha.strip())) is None:
            raise NmEvalError(f"the gate repository lacks {name} {sha}")
        commits[name] = commit
    base = gate.merge_base(commits["reviewed_head_sha"], commits["trusted_config_sha"])
    if (base := base or gate.commit(run.base_sha)) is None:
        raise NmEvalError("its change has no base in the gate repository")
    return {**commits, "base_sha": base, "starting_head_sha": round_.starting_head_sha.strip()}


def _decision(run: PipelineRun, round_: Round) -> dict[str, Any]:
    decision = {
        "action": run.action_taken(round_),
        "selection_source": round_.selection_source,
        "selected_finding_ids": round_.selected_ids(),
        "has_user_findings": bool(round_.user_findings_json.strip()),
    }
    return {key: value for key, value in decision.items() if value not in ("", [])}


def _baseline(run: PipelineRun, round_: Round) -> dict[str, Any]:
    """What the round's review cost. Its tokens count only if every call reported all of them."""
    own = [(REVIEW, round_.round, purpose) for purpose in (REVIEW, "review-coverage")]
    calls = [call for call in run.invocations if (call.step_name, call.round, call.purpose) in own]
    names = ("input_tokens", "output_tokens", "cache_read_tokens")
    counts = [{name: getattr(call, f"delta_{name}") for name in names} for call in calls]
    is_reported = bool(calls) and all(None not in each.values() for each in counts)
    usages = [Usage.read(each, "an agent's call") for each in counts if is_reported]
    return {
        **{name: sum(getattr(u, name) for u in usages) for name in (*names, "fresh_input_tokens")},
        "duration_ms": sum(call.duration_ms for call in calls),
        "tokens_reported": is_reported,
    }
