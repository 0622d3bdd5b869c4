"""Making cases of the review rounds in a home, and keeping their gold up to date."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from pytest_nm_eval.corpus.brief import REVIEW, Round
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus, repo_fingerprint
from pytest_nm_eval.corpus.prune import plan_prune, prune, pruned_ids
from pytest_nm_eval.corpus.reading import read_labels
from pytest_nm_eval.corpus.writing import CorpusWriter, refuse_no_mistakes_store, writing
from pytest_nm_eval.errors import NmEvalError, prefixed
from pytest_nm_eval.files import write_json, write_text
from pytest_nm_eval.model.case import MANIFEST_VERSION, Manifest
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.sources.no_mistakes.gold import (
    INFERRED,
    decision,
    excluded_labels,
    follow,
    labels_by_a_person,
    new_labels,
    recorded_gold,
    stored_labels,
    why_not_green,
)
from pytest_nm_eval.sources.no_mistakes.home import (
    Home,
    PipelineHistory,
    PipelineRun,
    Repo,
    database_copy,
    holdout_of,
)
from pytest_nm_eval.text import counted

# A wrapper around the list of run ids, such as a progress bar.
Watched = Callable[[list[str]], Iterable[str]]

_PARKED = ("awaiting_approval", "fix_review")
_EXPLANATIONS = {
    "no-review-step": "it has no review step",
    "no-review-rounds": "its review step has no rounds",
    "no-findings-recorded": "no review round has an answer",
    "parked-without-decision": "it is parked, waiting for a decision",
    "no-provenance": "it was recorded without provenance",
}


class NothingToCaptureError(NmEvalError):
    """A run has no review that can be captured, which is no error under --all."""

    def __init__(self, reason: str) -> None:
        self.reason, self.detail = reason, _EXPLANATIONS[reason]
        super().__init__(f"no capturable review: {self.detail}")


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
    with _capturing(home, corpus, run_id) as capture:
        capture.run(run_id)
    return capture.result


def capture_all(
    home: Home,
    corpus: Corpus,
    max_cases: int | None,
    cases_in_use: Callable[[], Collection[str]],
    watched: Watched = iter,
) -> Captured:
    """Capture every run that can be, then prune the captured cases."""
    with _capturing(home, corpus) as capture:
        capture.pruned, result = pruned_ids(corpus), capture.result
        for run_id in watched(capture.history.run_ids()):
            with capture.going_on(run_id):
                capture.run(run_id)
        with capture.going_on(None), prefixed("cannot prune"):
            cap = home.settings().max_cases if max_cases is None else max_cases
            holdout, in_use = holdout_of(corpus), cases_in_use()
            plan = plan_prune(corpus, holdout, cap, in_use, labels_by_a_person, only_captured=True)
            prune(capture.writer, plan)
            result.pruned.extend(plan.removed)
    return result


def relabel(home: Home, corpus: Corpus, run_id: str | None, watched: Watched = iter) -> Relabeled:
    """Bring the gold of one run's cases up to date, or that of all captured cases."""
    refuse_no_mistakes_store(corpus, home.root)
    captured_runs = {folder.name.rpartition("-")[0] for folder in corpus.case_folders()}
    with _capturing(home, corpus) as capture:
        known = [each for each in capture.history.run_ids() if each in captured_runs]
        for each in watched(known if run_id is None else [run_id]):
            with capture.going_on(each):
                if run := capture.history.run(each):
                    for round_ in run.review_rounds:
                        capture.relabel(run, round_)
    return Relabeled(**dict(capture.result))


def ingest(home: Home, corpus: Corpus, run_id: str, misses: Sequence[Gold]) -> Ingested:
    """Capture the run, and add each miss whose id is new to the case of its last round."""
    with _capturing(home, corpus, run_id) as capture:
        run = capture.run(run_id)
        case_id = run.case_id(last := run.answered_rounds[-1])
        if problem := why_not_green(run, last):
            raise NmEvalError(
                f"its review did not pass green: {problem}. "
                f"To label it anyway, edit labels.json of the case {case_id}"
            )
        added = capture.writer.add_labels(case_id, list(map(capture.history.mask.label, misses)))
    return Ingested(case_id=case_id, added=added, total=len(read_labels(corpus.cases / case_id)))


@contextmanager
def _capturing(home: Home, corpus: Corpus, run_id: str | None = None) -> Iterator["_Capture"]:
    """Hold the corpus's lock and read the home. An error is said to be about `run_id`."""
    refuse_no_mistakes_store(corpus, home.root)
    if not home.state.is_file():
        raise NmEvalError(
            f"{home.root} is not a no-mistakes home: it has no {home.state.name}. "
            "Name the home with --nm-home or NM_HOME"
        )
    with writing(corpus) as writer, database_copy(home.state) as state:
        capture = _Capture(writer, PipelineHistory(home, state))
        try:
            yield capture
        except NmEvalError as error:
            if run_id is None:
                raise
            made = len(capture.result.captured)
            kept = f" ({counted(made, 'case')} captured before that, and kept)" if made else ""
            raise NmEvalError(f"run {run_id}: {error}{kept}") from error


@dataclass
class _Capture:
    writer: CorpusWriter
    history: PipelineHistory
    # Cases that are not to come back, unless a person has judged their round since.
    pruned: Container[str] = ()
    result: Captured = field(default_factory=Captured)

    @contextmanager
    def going_on(self, run_id: str | None) -> Iterator[None]:
        """Note an error of the block in the result, instead of raising it."""
        try:
            yield
        except NothingToCaptureError as why:
            self.result.skipped.append(SkippedRun(run_id=run_id or "", **vars(why)))
        except NmEvalError as error:
            self.result.faults.append(RunFault(run_id=run_id, error=str(error)))

    def run(self, run_id: str) -> PipelineRun:
        """Capture each round. The cases made before a refusal or an error stay."""
        run = self.history.run(run_id)
        if run is None:
            raise NmEvalError(f"there is no such run in {self.history.home.state}")
        if run.repo is None:
            raise NmEvalError("its repository is no longer known to no-mistakes")
        if not run.review.name:
            raise NothingToCaptureError("no-review-step")
        if not run.review_rounds:
            raise NothingToCaptureError("no-review-rounds")
        if not run.answered_rounds:
            raise NothingToCaptureError("no-findings-recorded")
        for round_ in run.answered_rounds:
            self._round(run, run.repo, round_)
        return run

    def relabel(self, run: PipelineRun, round_: Round) -> None:
        """Make the gold of the round's case follow the run. What a person put there stays."""
        case_id = run.case_id(round_)
        if not self.writer.has_case(case_id):
            return
        folder = self.writer.corpus.cases / case_id
        changes = follow(self.writer, case_id, self._stored(case_id), inferred=False)
        kept = list(dict.fromkeys(labels_by_a_person(folder)))
        gold = kept + new_labels(kept + excluded_labels(folder), recorded_gold(run, round_))
        if differs := Counter(gold) != Counter(read_labels(folder)):
            self.writer.write_labels(case_id, gold)
        (self.result.relabeled if changes or differs else self.result.unchanged).append(case_id)

    def _stored(self, case_id: str) -> list[Gold]:
        """Ingested misses and rulings are not in the pipeline's database, only in these labels."""
        return stored_labels(self.history.home.corpus.cases / case_id, self.history.mask)

    def _round(self, run: PipelineRun, repo: Repo, round_: Round) -> None:
        case_id, gold = run.case_id(round_), recorded_gold(run, round_)
        if run.review.status in _PARKED and not gold:
            raise NothingToCaptureError("parked-without-decision")
        if not round_.has_provenance:
            raise NothingToCaptureError("no-provenance")
        # An existing case needs no gate repository, which may have dropped an old run's commits.
        if self.writer.has_case(case_id):
            self.relabel(run, round_)
            return
        stored = self._stored(case_id)
        is_judged = any(one.adjudication or one.source not in INFERRED for one in gold + stored)
        if case_id not in self.pruned or is_judged:
            self._new_case(run, repo, round_, gold)
            self.result.captured.append(case_id)
            follow(self.writer, case_id, stored, inferred=False)

    def _new_case(self, run: PipelineRun, repo: Repo, round_: Round, gold: list[Gold]) -> None:
        gate = Git(self.history.home.root.absolute() / "repos" / f"{repo.id}.git")
        if not gate.git_dir.is_dir():
            raise NmEvalError(f"its gate repository {gate.git_dir} is missing")
        where = f"round {round_.round}"
        with prefixed(where):
            commits = _commits(gate, run, round_)
        changes = gate.changes(commits["base_sha"], commits["reviewed_head_sha"])
        fields = {
            **run.row.model_dump(),
            **commits,
            "version": MANIFEST_VERSION,
            "id": run.case_id(round_),
            "source_run_id": run.row.id,
            "source_round_id": round_.id,
            "captured_at": int(time.time()),
            "repo_fingerprint": repo_fingerprint(repo.upstream_url),
            "default_branch": repo.default_branch,
            "changed_files": len(changes),
            "changed_lines": sum(changes.values()),
        }
        configs = {"global": round_.global_config_yaml, "repo-config": round_.repo_config_yaml}
        originals = {
            "run": run.row.as_stored(),
            "steps": [each.as_stored() for each in run.steps],
            "rounds": [each.as_stored() for each in run.rounds],
            "round": round_.as_stored(),
            "decision": decision(run.review, round_),
            "baseline": _baseline(run, round_),
            "changed-files": list(changes),
            "invocations": [each.as_stored() for each in run.invocations],
        }
        with self.writer.new_case(Manifest.read(fields, where), gold, gate) as folder:
            for name, text in configs.items():
                masked = self.history.mask.config(text, f"the {name}.yaml of {where}")
                write_text(folder / f"config/{name}.yaml", masked)
            for name, content in originals.items():
                write_json(folder / f"original/{name}.json", content)


def _commits(gate: Git, run: PipelineRun, round_: Round) -> dict[str, str]:
    """The manifest's commit ids, by key."""
    commits = {
        "reviewed_head_sha": round_.reviewed_head_sha.strip() or run.row.head_sha,
        "head_sha": run.row.head_sha,
        "trusted_config_sha": round_.trusted_config_sha,
    }
    for name, sha in commits.items():
        if (commit := gate.commit(sha.strip())) is None:
            raise NmEvalError(f"the gate repository lacks {name} {sha}")
        commits[name] = commit
    base = gate.merge_base(commits["reviewed_head_sha"], commits["trusted_config_sha"])
    if (base := base or gate.commit(run.row.base_sha)) is None:
        raise NmEvalError("its change has no base in the gate repository")
    return {**commits, "base_sha": base, "starting_head_sha": round_.starting_head_sha.strip()}


def _baseline(run: PipelineRun, round_: Round) -> dict[str, Any]:
    own = [(REVIEW, round_.round, purpose) for purpose in (REVIEW, "review-coverage")]
    calls = [call for call in run.invocations if (call.step_name, call.round, call.purpose) in own]
    usages = [usage for call in calls if (usage := call.usage)]
    reported = bool(calls) and len(usages) == len(calls)
    counts = ("input_tokens", "output_tokens", "cache_read_tokens", "fresh_input_tokens")
    return {
        **{name: sum(getattr(u, name) for u in usages) if reported else 0 for name in counts},
        "duration_ms": sum(call.duration_ms for call in calls),
        "tokens_reported": reported,
    }
