"""Removing the oldest cases that nothing and no one depends on."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import ConfigDict

from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.corpus.no_mistakes.gold import labels_by_a_person
from pytest_nm_eval.corpus.pools import release_commits
from pytest_nm_eval.corpus.proposals import PROPOSALS_FILE
from pytest_nm_eval.corpus.reading import read_cases, read_versioned
from pytest_nm_eval.corpus.sets import diversified_ids
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.record import TypedRecord

_PRUNED_FILE = "pruned.json"
_PRUNED_VERSION = 1


class _Pruned(TypedRecord):
    model_config = ConfigDict(extra="forbid")

    version: int = _PRUNED_VERSION
    case_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class PrunePlan:
    """What a prune removes, how many cases it leaves, and why it passes over older ones."""

    remove: list[Case]
    left: int
    # The repositories that no case needs afterwards, by fingerprint.
    unused_pools: set[str]
    protected: Counter[str]


def plan_prune(
    corpus: Corpus, max_cases: int, in_use: Collection[str], *, only_captured: bool = False
) -> PrunePlan:
    """The oldest cases that can go, until `max_cases` are left; 0 or less keeps all.

    With `only_captured`, cases that did not come from no-mistakes neither count nor go.
    """
    cases = read_cases(corpus)
    pinned = diversified_ids(corpus, cases)
    capped = [case for case in cases if case.manifest.source_round_id or not only_captured]
    excess = len(capped) - max_cases if max_cases > 0 else 0
    remove: list[Case] = []
    protected = Counter[str]()
    for case in capped:
        if len(remove) >= excess:
            break
        if reason := _protection(case, in_use, pinned):
            protected[reason] += 1
        else:
            remove.append(case)
    going = Counter(case.manifest.repo_fingerprint for case in remove)
    staying = Counter(case.manifest.repo_fingerprint for case in cases) - going
    return PrunePlan(remove, len(capped) - len(remove), going.keys() - staying.keys(), protected)


def prune(writer: CorpusWriter, plan: PrunePlan) -> list[str]:
    """Carry out a plan that was made under the same lock; return the ids of the cases."""
    if captured := {case.id for case in plan.remove if case.manifest.source_round_id}:
        pruned = _Pruned(case_ids=tuple(sorted(captured | pruned_ids(writer.corpus))))
        write_json(writer.corpus.root / _PRUNED_FILE, pruned.model_dump(mode="json"))
    for case in plan.remove:
        writer.discard(case.folder)
        if case.pool:
            release_commits(writer, case.manifest.repo_fingerprint, case.id)
    for fingerprint in plan.unused_pools:
        writer.discard(writer.corpus.pool(fingerprint))
    return [case.id for case in plan.remove]


def pruned_ids(corpus: Corpus) -> set[str]:
    """The captured cases that were pruned, which automatic collection must not bring back."""
    path = corpus.root / _PRUNED_FILE
    if not path.exists():
        return set()
    return set(_Pruned.read(read_versioned(path, _PRUNED_VERSION), path).case_ids)


def _protection(case: Case, in_use: Collection[str], pinned: Collection[str]) -> str | None:
    if case.id in in_use or any((case.folder / "evals").glob("*")):
        return "evaluated"
    if case.is_written:
        return "written"
    if labels_by_a_person(case.folder):
        return "labeled"
    if (case.folder / PROPOSALS_FILE).exists():
        return "proposed"
    return "pinned" if case.id in pinned else None
