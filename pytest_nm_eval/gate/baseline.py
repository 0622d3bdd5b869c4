"""The reviews that a gate compares with, scored as today's are."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_nm_eval.analysis.compare.case_pairs import OTHER_CODE, of_code
from pytest_nm_eval.analysis.grouping import Variant, by_case, group
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.protocol import Grader, grade_review
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Score, grader_title
from pytest_nm_eval.text import counted


class UnfitBaselineError(NmEvalError):
    """The baseline holds only the counts of other graders."""


class Today(NamedTuple):
    """A case as it is now. `gold` is None where the results kept only counts."""

    gold: tuple[Gold, ...] | None
    code_fingerprint: str


@dataclass
class Reference:
    """One candidate of the baseline, under today's labels and one grader."""

    candidate: str
    results: list[Result] = field(default_factory=list)
    # The reason for each of its cases that gives no result.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class RememberingGrader:
    """A grader that scores an answer once. A steady reviewer gives it again in every repeat."""

    def __init__(self, grader: Grader) -> None:
        self.version = grader.version
        self._grade = functools.lru_cache(maxsize=1024)(grader.grade)

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        return self._grade(tuple(gold), tuple(findings))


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
            reviews = _each_review_once(results, grader)
            # Counted as misses, its own failures would lower the bar.
            completed = [result for result in reviews if not result.review.failed]
            failures += len(reviews) - len(completed)
            same_code = of_code(completed, today[case_id].code_fingerprint)
            outcomes = [_scored(result, today[case_id].gold, grader) for result in same_code]
            if scored := [outcome for outcome in outcomes if isinstance(outcome, Result)]:
                reference.results += scored
            elif outcomes:
                reference.left_out[case_id] = str(outcomes[0])
            else:
                reference.left_out[case_id] = OTHER_CODE if completed else "its replays failed"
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


def _each_review_once(results: Iterable[Result], grader: Grader) -> list[Result]:
    """A ledger has a line for each grader of a review. Take this grader's, else the first's."""
    once = []
    replays = group(results, lambda r: (r.review.review_id, r.review.run_id, r.review.repeat))
    for lines in replays.values():
        versions = group(lines, lambda result: result.score.grader_version)
        once += versions.get(grader.version) or next(iter(versions.values()))
    return once


def _scored(result: Result, gold: tuple[Gold, ...] | None, grader: Grader) -> Result | str:
    """The result under today's labels and grader, or why it cannot be had."""
    review, score = result.review, result.score
    gold = result.gold if gold is None else gold
    same_grader = score.grader_version == grader.version and not score.ungraded
    still_holds = same_grader and _same_labels(result, gold)
    # A judge is paid for each answer, so its score stands while the labels do.
    if still_holds and isinstance(grader.version, str) and result.gold is not None:
        return result
    if review.findings is not None and gold is not None:
        fresh = grade_review(review, gold, grader)
        return (result if still_holds else fresh.score.ungraded) if fresh.score.ungraded else fresh
    if still_holds:
        return result
    if review.findings is not None:
        return "the labels are not at hand"
    if same_grader:
        return "the labels have changed, and no findings were kept"
    return f"no findings were kept for {grader_title(grader.version)} to score"


def _same_labels(result: Result, gold: tuple[Gold, ...] | None) -> bool:
    if gold is None or result.gold is not None:
        return result.gold == gold
    return result.score.fits(gold)
