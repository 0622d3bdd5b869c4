"""The reviews that a gate compares with: scoring them as the run's are, and checking their fit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from operator import attrgetter
from typing import NamedTuple

from pytest_nm_eval.analysis.grouping import (
    Variant,
    by_case,
    coverage,
    graded,
    group,
    subset_of,
    without_run,
)
from pytest_nm_eval.analysis.pairing import newest_form, of_form
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.grader import Grader, costs_money
from pytest_nm_eval.grading.plain import NEAR_LINES
from pytest_nm_eval.grading.rescore import one_per_review, rescored
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted, one_line

NOT_RUN = "not in this run"
# What a review's score depends on, besides its case.
_answer = attrgetter("findings", "echo")
_HOLDOUT_SETS = ("the set diversified", "the set tune")
# An edited label is still the same label if this share of its words is unchanged.
_SAME_WORDS = 0.5


class UnfitBaselineError(NmEvalError):
    """The baseline is sound as a file, but cannot judge this run."""

    def __init__(self, candidate: str, fault: str, way_out: str = "record a new one") -> None:
        super().__init__(f"the baseline of {candidate} is unfit: {fault}; {way_out}")


class CurrentCase(NamedTuple):
    """A case as it is now. `gold` is None where the results kept only counts."""

    gold: tuple[Gold, ...] | None
    code_fingerprint: str = ""
    brief_fingerprint: str = ""
    case: CaseView | None = None
    # The judged run's results, once there are any.
    results: Sequence[Result] = ()

    @classmethod
    def of(cls, results: Sequence[Result]) -> "CurrentCase":
        newest = results[-1]
        gold = newest.gold if newest.has_gold else ()
        return cls(gold, *newest_form(results), newest.case, results)


@dataclass
class Reference:
    """One candidate of the baseline, under the current labels and one grader."""

    candidate: str
    current: Mapping[str, CurrentCase]
    # Each case's newest result in the baseline, with the labels that the case had then.
    recorded: dict[str, Result] = field(default_factory=dict)
    # The candidate's completed reviews of the run's cases, scored or not.
    cases: dict[str, list[Result]] = field(default_factory=dict)
    # The reason for each of its cases that has no scored review.
    left_out: dict[str, str] = field(default_factory=dict)
    failed: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        return graded(result for own in self.cases.values() for result in own)

    def add_case(self, case_id: str, lines: Sequence[Result], grader: Grader) -> None:
        self.recorded[case_id] = lines[-1]
        if (current := self.current.get(case_id)) is None:
            self.left_out[case_id] = NOT_RUN
            return
        form = current.code_fingerprint, current.brief_fingerprint
        alike, change = of_form(one_per_review(lines, grader.version), form)
        # To count the baseline's failed reviews as misses would make it easier to pass.
        completed = [result for result in alike if not result.review.failed]
        scored = self.cases[case_id] = list(_rescored(completed, current, grader))
        if current.gold != ():
            made = {result.review.repeat for result in completed}
            self.failed += len({result.review.repeat for result in alike} - made)
        if not graded(scored):
            reason = scored[0].score.ungraded if scored else change
            self.left_out[case_id] = reason or "its reviews failed"

    def check(self, compared: Mapping[str, Sequence[Result]], subset: str) -> None:
        """Raise unless the `compared` results cover enough of the run, and of the baseline."""
        labeled = [case_id for case_id, case in self.current.items() if case.gold != ()]
        scored = sum(map(len, compared.values()))
        lacking = self.failed + sum(len(self.cases.get(c, ())) for c in labeled) - scored
        if 2 * len(compared) < len(labeled):
            fault = f"only {len(compared):,} of the run's {len(labeled):,} labeled cases are in it"
            if why := dict.fromkeys(self.left_out[c] for c in labeled if c in self.left_out):
                fault += f" as they are now ({'; '.join(why)})"
        elif 5 * lacking > (reviews := lacking + scored):
            fault = f"{lacking:,} of its {reviews:,} reviews of these cases failed or have no score"
        elif not (fault := next(self._losses(compared, subset), "")):
            return
        if gone := self.labels_gone(subset):
            fault += f". These labels are gone: {', '.join(gone)}"
        raise UnfitBaselineError(self.candidate, fault, "restore what changed, or record a new one")

    def labels_gone(self, subset: str) -> list[str]:
        """The names of the labels that the baseline had and the run lacks."""
        return [
            f"{case_id}: {label.id or one_line(label.description, 60)}"
            for case_id, line in self._expected(subset).items()
            for label in _gone(line.gold or (), self.current.get(case_id, CurrentCase(())).gold)
        ]

    def _expected(self, subset: str) -> dict[str, Result]:
        """The baseline's cases that the run should have: all, unless the user chose a subset."""
        # A case that loses its labels also drops out of a set, which the user did not choose.
        same_set = subset in _HOLDOUT_SETS and subset == subset_of(self.recorded.values())
        if subset in ("", "the set labeled") or same_set:
            return self.recorded
        return {case_id: line for case_id, line in self.recorded.items() if case_id in self.current}

    def _losses(self, compared: Mapping[str, object], subset: str) -> Iterator[str]:
        """Each way in which more than a fifth of what the baseline measured is not comparable."""
        cases = {
            c: line for c, line in self._expected(subset).items() if line.has_gold or c in compared
        }
        lost = [case_id for case_id in cases if case_id not in compared]
        if 5 * len(lost) > len(cases):
            why = "; ".join(dict.fromkeys(self.left_out.get(c, "no labels now") for c in lost))
            yield f"{len(lost):,} of its {len(cases):,} labeled cases cannot be compared ({why})"
        had, gone = Counter[bool](), Counter[bool]()
        for case_id, line in cases.items():
            now = self.current[case_id].gold if case_id in compared else ()
            had.update(label.is_true_issue for label in line.gold or ())
            gone.update(label.is_true_issue for label in _gone(line.gold or (), now))
        if 5 * gone[True] > had[True]:
            yield f"{gone[True]:,} of its {counted(had[True], 'true issue')} cannot be compared"
        # False-positive labels are few, and losing one is no reason to pay for a new baseline.
        if 5 * gone[False] > max(5, had[False]):
            yield f"{gone[False]:,} of its {had[False]:,} false-positive labels cannot be compared"


class Baseline:
    """A ledger's results, oldest first, without those of the run whose reviews are `judged`."""

    def __init__(self, results: Sequence[Result], judged: Iterable[Review]) -> None:
        others = without_run(results, list(judged))
        self._own_lines = len(results) - len(others)
        self._by_name = group(others, lambda result: result.review.candidate)

    def reference(
        self, candidate: str, current: Mapping[str, CurrentCase], grader: Grader
    ) -> Reference:
        """What `candidate` is compared with on the `current` cases. Raises if nothing can be."""
        name, own = self._counterpart(candidate)
        _check_usable(name, own, grader)
        reference = Reference(name, current)
        for case_id, results in by_case(own).items():
            reference.add_case(case_id, results, grader)
        if self._own_lines:
            lines = counted(self._own_lines, "line")
            reference.notes.append(f"{lines} of the baseline left out: this run's own")
        if failed := reference.failed:
            reference.notes.append(f"{counted(failed, 'failed review')} of the baseline left out")
        return reference

    def _counterpart(self, candidate: str) -> tuple[str, list[Result]]:
        """The baseline's candidate of this name or its only one, in its newest variant."""
        if not self._by_name:
            fault = "it holds only the judged run's own reviews, and a run is no worse than itself"
            raise UnfitBaselineError(candidate, fault, "judge a new run, or name another baseline")
        if candidate not in self._by_name and len(self._by_name) > 1:
            raise NmEvalError(
                f"the baseline has no candidate {candidate}, and more than one other "
                f"({', '.join(sorted(self._by_name))}); use one with that name, or with only one"
            )
        name = candidate if candidate in self._by_name else next(iter(self._by_name))
        newest = Variant.of(self._by_name[name][-1].review)
        return name, [r for r in self._by_name[name] if Variant.of(r.review) == newest]


def _check_usable(name: str, results: Sequence[Result], grader: Grader) -> None:
    planned, failed, missing = coverage(results)
    if 5 * (failed + missing) > planned:
        causes = {"failed": failed, "never came in": missing}
        raise UnfitBaselineError(
            name,
            f"it lacks more than a fifth of its {counted(planned, 'planned review')} "
            f"({', '.join(f'{count:,} {cause}' for cause, count in causes.items() if count)})",
            "finish its run with --nm-eval-resume, or record a new one in an empty file",
        )
    completed = [result for result in results if not result.review.failed]
    versions = dict.fromkeys(result.score.grader_version for result in completed)
    if grader.version not in versions and all(r.review.findings is None for r in completed):
        raise UnfitBaselineError(
            name,
            f"it kept no findings, so {grader_title(grader.version)} cannot score it again",
            f"gate with {' or '.join(map(grader_title, versions))}, which scored it, or record "
            "a new one",
        )


def _rescored(lines: Sequence[Result], current: CurrentCase, grader: Grader) -> Iterator[Result]:
    """A free grader scores each distinct answer once, whichever side or repeat gave it."""
    gold, case = current.gold, current.case
    can_reuse = costs_money(grader) is False and gold is not None
    known = [r for r in current.results if r.gold == gold and r.score.matches is not None]
    scores = {_answer(r.review): r.score for r in known if can_reuse and not r.review.failed}
    for line in lines:
        if score := scores.get(answer := _answer(line.review)):
            yield Result(line.review, gold, score, case)
        else:
            yield (result := rescored(replace(line, case=case), grader, gold, check=True))
            if can_reuse and line.review.findings is not None:
                scores[answer] = result.score


def _gone(labels: Sequence[Gold], current: Sequence[Gold] | None) -> list[Gold]:
    """The labels that the case no longer has, or has only in a very different form."""
    if current is None or current == labels:
        return []
    return [old for old in labels if not any(_is_kept(old, new) for new in current)]


def _is_kept(old: Gold, new: Gold) -> bool:
    """Whether `new` is still the label `old`. An id is no proof, as it may have been reused."""
    is_far = old.line and new.line and abs(old.line - new.line) > NEAR_LINES
    if old.is_true_issue != new.is_true_issue or (old.file and old.file != new.file) or is_far:
        return False
    if old.description == new.description or not old.id or old.id != new.id:
        return old.description == new.description
    before, after = (label.description.casefold().split() for label in (old, new))
    return SequenceMatcher(None, before, after).ratio() >= _SAME_WORDS
