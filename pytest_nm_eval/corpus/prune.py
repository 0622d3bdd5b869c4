"""Removing the oldest cases that nothing depends on."""

from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

from pydantic import ConfigDict

from pytest_nm_eval.corpus.layout import Corpus, read_versioned
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE
from pytest_nm_eval.corpus.reading import read_cases
from pytest_nm_eval.corpus.sets import Holdout, assign_holdout
from pytest_nm_eval.corpus.writing import CorpusWriter, release_commits
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.record import TypedRecord

_PRUNED_FILE = "pruned.json"
_PRUNED_VERSION = 1


class _Pruned(TypedRecord):
    model_config = ConfigDict(extra="forbid")

    version: int = _PRUNED_VERSION
    case_ids: tuple[str, ...] = ()


class PrunePlan(CommandResult):
    """The result of `prune`: what goes, how many cases are left, and why older ones stay."""

    dry_run: bool = False
    max_cases: int
    removed: list[str]
    pruned: int
    left: int
    protected: dict[str, int]


def plan_prune(
    corpus: Corpus,
    holdout: Holdout,
    max_cases: int,
    in_use: Collection[str],
    manual_labels: Callable[[Path], Collection[object]],
    *,
    only_captured: bool = False,
) -> PrunePlan:
    """The oldest cases that can go, until `max_cases` are left; 0 or less keeps all.

    `manual_labels` gives the labels that a person made in a case's folder. With `only_captured`,
    cases that did not come from no-mistakes neither count nor go.
    """
    cases = read_cases(corpus)
    pinned = assign_holdout(holdout, cases).case_ids

    def protection(case: Case) -> str | None:
        if case.id in in_use or any((case.folder / "evals").glob("*")):
            return "evaluated"
        if case.is_written:
            return "written"
        if manual_labels(case.folder):
            return "labeled"
        if (case.folder / PROPOSALS_FILE).exists():
            return "proposed"
        return "pinned" if case.id in pinned else None

    capped = [case for case in cases if case.manifest.source_round_id or not only_captured]
    excess = len(capped) - max_cases if max_cases > 0 else 0
    remove: list[str] = []
    protected = Counter[str]()
    for case in capped:
        if len(remove) >= excess:
            break
        if reason := protection(case):
            protected[reason] += 1
        else:
            remove.append(case.id)
    return PrunePlan(
        max_cases=max_cases,
        removed=remove,
        pruned=len(remove),
        left=len(capped) - len(remove),
        protected=dict(protected.most_common()),
    )


def prune(writer: CorpusWriter, plan: PrunePlan) -> None:
    """Carry out a plan that was made under the same lock."""
    cases, removed = read_cases(writer.corpus) if plan.removed else [], set(plan.removed)
    going = [case for case in cases if case.id in removed]
    if captured := {case.id for case in going if case.manifest.source_round_id}:
        pruned = _Pruned(case_ids=tuple(sorted(captured | pruned_ids(writer.corpus))))
        write_json(writer.corpus.root / _PRUNED_FILE, pruned.model_dump(mode="json"))
    for case in going:
        writer.discard(case.folder)
        if case.pool:
            release_commits(writer, case.manifest.repo_fingerprint, case.id)
    needed = {case.pool for case in cases if case.id not in removed}
    for pool in filter(None, {case.pool for case in going} - needed):
        writer.discard(pool)


def pruned_ids(corpus: Corpus) -> set[str]:
    """The captured cases that were pruned, which automatic collection must not bring back."""
    path = corpus.root / _PRUNED_FILE
    if not path.exists():
        return set()
    return set(_Pruned.read(read_versioned(path, _PRUNED_VERSION), path).case_ids)
