"""The reviews that a gate compares with, scored as today's are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_nm_eval.analysis.compare.case_pairs import of_form, other_form
from pytest_nm_eval.analysis.grouping import Variant, by_case, graded, group
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.grading.rescore import RememberingGrader, one_per_review, rescored
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted


class UnfitBaselineError(NmEvalError):
    """The baseline holds only the counts of other graders."""


class Today(NamedTuple):
    """A case as it is now. `gold` is None where the results kept only counts."""

    gold: tuple[Gold, ...] | None
    code_fingerprint: str
    brief_fingerprint: str = ""
    case: CaseView | None = None


@dataclass
class Reference:
    """One candidate of the baseline, under today's labels and one grader."""

    candidate: str
    results: list[Result] = field(default_factory=list)
    # The reason for each of its cases that gives no result.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Baseline:
    """A ledger's results, oldest first."""

    def __init__(self, results: Sequence[Result]) -> None:
        if not results:
            raise NmEvalError("the baseline holds no results; write one with --nm-eval-ledger=FILE")
        self._by_name = group(results, lambda result: result.review.candidate)

    def check(self, candidate: str, grader: Grader) -> None:
        """Raise if nothing in the baseline could be compared with this candidate."""
        name, own = self._namesake(candidate)
        completed = [result for result in own if not result.review.failed]
        versions = dict.fromkeys(result.score.grader_version for result in completed)
        kept_findings = any(result.review.findings is not None for result in completed)
        if completed and not kept_findings and grader.version not in versions:
            raise UnfitBaselineError(
                f"the baseline of {name} kept no findings, so {grader_title(grader.version)} "
                f"cannot score it again; gate with {' or '.join(map(grader_title, versions))}, "
                "which scored it, or record a new baseline"
            )

    def reference(self, candidate: str, today: Mapping[str, Today], grader: Grader) -> Reference:
        """What `candidate` is compared with, on the cases in `today`."""
        self.check(candidate, grader)
        name, own = self._namesake(candidate)
        reference = Reference(name)
        if len(own) < len(self._by_name[name]):
            reference.notes.append(
                f"the baseline holds several prompts or commands of {name}; the last one counts"
            )
        grader, failures = RememberingGrader(grader), 0
        for case_id, results in by_case(own).items():
            if case_id not in today:
                reference.left_out[case_id] = "not in this run"
                continue
            reviews = one_per_review(results, grader.version)
            # Counted as misses, its own failures would lower the bar.
            completed = [result for result in reviews if not result.review.failed]
            failures += len(reviews) - len(completed)
            gold, code, brief, case = today[case_id]
            scored = [
                rescored(replace(result, case=case), grader, gold, check=True)
                for result in of_form(completed, code, brief)
            ]
            if usable := graded(scored):
                reference.results += usable
            elif scored:
                reference.left_out[case_id] = scored[0].score.ungraded or ""
            elif completed:
                reference.left_out[case_id] = other_form(completed, code, brief)
            else:
                reference.left_out[case_id] = "its replays failed"
        if failures:
            reference.notes.append(f"{counted(failures, 'failed replay')} of the baseline left out")
        return reference

    def _namesake(self, candidate: str) -> tuple[str, list[Result]]:
        """The baseline's candidate of this name or its only one, in its newest variant."""
        if candidate not in self._by_name and len(self._by_name) > 1:
            raise NmEvalError(
                f"the baseline has no candidate {candidate}, and more than one other "
                f"({', '.join(sorted(self._by_name))}); use a baseline with that name, or with "
                "one candidate only"
            )
        name = candidate if candidate in self._by_name else next(iter(self._by_name))
        newest = Variant.of(self._by_name[name][-1].review)
        return name, [r for r in self._by_name[name] if Variant.of(r.review) == newest]
