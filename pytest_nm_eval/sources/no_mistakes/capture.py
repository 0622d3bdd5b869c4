"""Freezing the review rounds of a run as cases, in the layout of no-mistakes."""

import time
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.no_mistakes.gold import INFERRED, decision, recorded_gold
from pytest_nm_eval.corpus.no_mistakes.rounds import REVIEW, Round, Step
from pytest_nm_eval.corpus.pools import repo_fingerprint
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import write_json, write_text
from pytest_nm_eval.model.case import MANIFEST_VERSION, Manifest
from pytest_nm_eval.sources.no_mistakes.history import History, PipelineRun, Repo
from pytest_nm_eval.sources.no_mistakes.relabeling import relabel

_PARKED = ("awaiting_approval", "fix_review")
_EXPLANATIONS = {
    "no-review-step": "it has no review step",
    "no-review-rounds": "its review step has no rounds",
    "no-findings-recorded": "no review round has an answer",
    "parked-without-decision": "it is parked, waiting for a decision",
    "no-provenance": "it was recorded without provenance",
}


class NothingToCaptureError(NmEvalError):
    """A run has no review that can be captured, through no fault of anything."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.detail = _EXPLANATIONS[reason]
        super().__init__(f"no capturable review: {self.detail}")


@dataclass(frozen=True)
class Skipped:
    """A run with nothing to capture: the reason as a fixed word, and as a sentence."""

    run_id: str
    reason: str
    detail: str


@dataclass(frozen=True)
class Fault:
    """What failed while the rest went on, and in which run if it was in one."""

    run_id: str | None
    error: str

    def __str__(self) -> str:
        return f"run {self.run_id}: {self.error}" if self.run_id else self.error


@dataclass
class Capture:
    """Captures runs into one corpus, and notes the cases that it made, relabeled or left."""

    writer: CorpusWriter
    history: History
    # Cases that are not to come back, unless a person has judged their round since.
    pruned: Container[str] = ()
    captured: list[str] = field(default_factory=list)
    relabeled: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)

    def attempt(self, run_id: str) -> None:
        """Capture a run, or note why not."""
        try:
            self.run(run_id)
        except NothingToCaptureError as refusal:
            self.skipped.append(Skipped(run_id, refusal.reason, refusal.detail))
        except NmEvalError as error:
            self.faults.append(Fault(run_id, str(error)))

    def run(self, run_id: str) -> PipelineRun:
        """Capture each round. The cases made before a refusal or an error stay."""
        run = self.history.run(run_id)
        if run is None:
            raise NmEvalError(f"there is no such run in {self.history.home.state}")
        if run.repo is None:
            raise NmEvalError("its repository is no longer known to no-mistakes")
        if run.review is None:
            raise NothingToCaptureError("no-review-step")
        if not run.review_rounds:
            raise NothingToCaptureError("no-review-rounds")
        for round_ in run.answered_rounds:
            self._round(run, run.repo, run.review, round_)
        if not run.answered_rounds:
            raise NothingToCaptureError("no-findings-recorded")
        return run

    def _round(self, run: PipelineRun, repo: Repo, step: Step, round_: Round) -> None:
        case_id = run.case_id(round_)
        gold = recorded_gold(step, round_, run.row.pr_state)
        if step.status in _PARKED and not gold:
            raise NothingToCaptureError("parked-without-decision")
        if not round_.has_provenance:
            raise NothingToCaptureError("no-provenance")
        # Checked before the gate is, which may have dropped the commits of an old run.
        if self.writer.has_case(case_id):
            changed = relabel(self.writer, run, round_)
            (self.relabeled if changed else self.unchanged).append(case_id)
            return
        if case_id in self.pruned and all(label.source in INFERRED for label in gold):
            return
        gate = self._gate(repo)
        configs = {
            name: self.history.mask.config(text, f"the {name} of round {round_.round}")
            for name, text in (
                ("global.yaml", round_.global_config_yaml),
                ("repo-config.yaml", round_.repo_config_yaml),
            )
        }
        commits = _commits(gate, run, round_)
        changes = gate.changes(commits["base_sha"], commits["reviewed_head_sha"])
        manifest = _manifest(run, repo, round_, commits, changes)
        with self.writer.new_case(manifest, gold, gate) as folder:
            for name, text in configs.items():
                write_text(folder / "config" / name, text)
            for name, content in _originals(run, step, round_, list(changes)).items():
                write_json(folder / "original" / name, content)
        self.captured.append(case_id)

    def _gate(self, repo: Repo) -> Git:
        path = self.history.home.gate(repo.id)
        if not path.is_dir():
            raise NmEvalError(f"its gate repository {path} is missing")
        return Git(path.absolute())


def _commits(gate: Git, run: PipelineRun, round_: Round) -> dict[str, str]:
    recorded = {
        "reviewed_head_sha": round_.reviewed_head_sha.strip() or run.row.head_sha,
        "head_sha": run.row.head_sha,
        "trusted_config_sha": round_.trusted_config_sha,
    }
    commits = {}
    for name, sha in recorded.items():
        if (commit := gate.commit(sha.strip())) is None:
            raise NmEvalError(f"round {round_.round}: the gate repository lacks {name} {sha}")
        commits[name] = commit
    base = gate.merge_base(commits["reviewed_head_sha"], commits["trusted_config_sha"])
    if (base := base or gate.commit(run.row.base_sha)) is None:
        raise NmEvalError(f"round {round_.round}: its change has no base in the gate repository")
    return {**commits, "base_sha": base, "starting_head_sha": round_.starting_head_sha.strip()}


def _manifest(
    run: PipelineRun, repo: Repo, round_: Round, commits: dict[str, str], changes: dict[str, int]
) -> Manifest:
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
    return Manifest.read(fields, f"round {round_.round}")


def _originals(run: PipelineRun, step: Step, round_: Round, paths: list[str]) -> dict[str, Any]:
    return {
        "run.json": run.row.to_json(),
        "steps.json": [each.to_json() for each in run.steps],
        "rounds.json": [each.to_json() for each in run.rounds],
        "round.json": round_.to_json(),
        "decision.json": decision(step, round_),
        "baseline.json": _baseline(run, round_),
        "changed-files.json": paths,
        "invocations.json": [each.to_json() for each in run.invocations],
    }


def _baseline(run: PipelineRun, round_: Round) -> dict[str, Any]:
    own = (REVIEW, round_.round, REVIEW)
    calls = [call for call in run.invocations if (call.step_name, call.round, call.purpose) == own]
    usages = [usage for call in calls if (usage := call.usage)]
    reported = bool(calls) and len(usages) == len(calls)
    counts = ("input_tokens", "output_tokens", "cache_read_tokens", "fresh_input_tokens")
    return {
        **{name: sum(getattr(u, name) for u in usages) if reported else 0 for name in counts},
        "duration_ms": sum(call.duration_ms for call in calls),
        "tokens_reported": reported,
    }
