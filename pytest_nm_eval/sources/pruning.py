"""Removing the oldest cases that nothing depends on."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from pytest_nm_eval.corpus.layout import Corpus, read_versioned
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE
from pytest_nm_eval.corpus.reading import read_cases, read_labels
from pytest_nm_eval.corpus.sets import assign_holdout
from pytest_nm_eval.corpus.writing import CorpusWriter, release_commits
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import CommandResult, StrictRecord
from pytest_nm_eval.sources.no_mistakes.gold import labels_by_a_person
from pytest_nm_eval.sources.no_mistakes.home import Home, holdout_of
from pytest_nm_eval.store.sqlite import Store

_PRUNED_FILE = "pruned.json"
_PRUNED_VERSION = 1


class _PrunedFile(StrictRecord):
    version: int = _PRUNED_VERSION
    case_ids: tuple[str, ...] = ()


class PrunePlan(CommandResult):
    """The result of `prune`: what goes, how many cases are left, and why older ones stay."""

    dry_run: bool = True
    max_cases: int
    removed: list[str]
    pruned: int
    left: int
    protected: dict[str, int]


def plan_prune(
    corpus: Corpus, store: Path, home: Home, cap: int | None, *, only_captured: bool = False
) -> PrunePlan:
    """The oldest cases that can go, down to `cap` or else the home's; 0 or less keeps all.

    With `only_captured`, cases that did not come from no-mistakes neither count nor go.
    """
    cases, cap = read_cases(corpus), home.settings().max_cases if cap is None else cap
    pinned = assign_holdout(holdout_of(corpus), cases).case_ids
    with Store(store) as results:
        in_use = results.cases_in_use()
    capped = [case for case in cases if case.manifest.source_round_id or not only_captured]
    removed, protected = list[str](), Counter[str]()
    for case in capped:
        if cap <= 0 or len(capped) - len(removed) <= cap:
            break
        if reason := _why_protected(case, in_use, pinned):
            protected[reason] += 1
        else:
            removed.append(case.id)
    gone, left = len(removed), len(capped) - len(removed)
    return PrunePlan(max_cases=cap, removed=removed, pruned=gone, left=left, protected=protected)


def _why_protected(case: Case, in_use: Collection[str], pinned: Collection[str]) -> str | None:
    if case.id in in_use or any(case.folder.glob("evals/*")):
        return "evaluated"
    if case.is_written:
        return "written"
    if labels_by_a_person(case.folder, read_labels(case.folder)):
        return "labeled"
    if (case.folder / PROPOSALS_FILE).exists():
        return "proposed"
    return "pinned" if case.id in pinned else None


def prune(writer: CorpusWriter, plan: PrunePlan) -> PrunePlan:
    """Carry out a plan that was made under the same lock."""
    cases, removed = read_cases(writer.corpus) if plan.removed else [], set(plan.removed)
    going = [case for case in cases if case.id in removed]
    if captured := {case.id for case in going if case.manifest.source_round_id}:
        content = _PrunedFile(case_ids=tuple(sorted(captured | pruned_ids(writer.corpus))))
        write_json(writer.corpus.root / _PRUNED_FILE, content.model_dump(mode="json"))
    for case in going:
        writer.discard(case.folder)
        if case.pool:
            release_commits(writer, case.manifest.repo_fingerprint, case.id)
    needed = {case.pool for case in cases if case.id not in removed}
    for pool in filter(None, {case.pool for case in going} - needed):
        writer.discard(pool)
    return plan.model_copy(update={"dry_run": False})


def pruned_ids(corpus: Corpus) -> set[str]:
    """The captured cases that were pruned, which `capture --all` must not bring back."""
    path = corpus.root / _PRUNED_FILE
    content = read_versioned(path, _PRUNED_VERSION) if path.exists() else {}
    return set(_PrunedFile.read(content, path).case_ids)
