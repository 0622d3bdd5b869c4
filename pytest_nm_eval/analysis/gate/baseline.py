"""The reviews that a gate compares with: scoring them as the run's are, and checking their fit."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from operator import attrgetter
from typing import NamedTuple

from pytest_nm_eval.analysis.gate.verdict import RECALL_LEVEL
from pytest_nm_eval.analysis.grouping import by_case, coverage, graded, subset_of, variant_key
from pytest_nm_eval.analysis.pairing import newest_form, of_form
from pytest_nm_eval.analysis.stats import PairedSample, fewest_cases, has_power
from pytest_nm_eval.grading.grader import Grader, costs_money
from pytest_nm_eval.grading.plain import NEAR_LINES
from pytest_nm_eval.grading.rescore import one_per_review, rescored
from pytest_nm_eval.messages import NmEvalError, counted, one_line
from pytest_nm_eval.model.case import CaseView
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.score import grader_title

Cases = Mapping[str, "CurrentCase"]
# For each case, the baseline's results and the number of the run's repeats.
Compared = Mapping[str, tuple[Sequence[Result], int]]

# What a review's score depends on, besides its case.
_answer = attrgetter("findings", "echo")
_HOLDOUT_SETS = ("the set diversified", "the set tune")
# An edited label is still the same label if this share of its words is unchanged.
_SAME_WORDS = 0.5


class UnfitBaselineError(NmEvalError):
    """The baseline is sound as a file, but cannot judge this run."""

    def __init__(self, candidate: str, fault: str, way_out: str) -> None:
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


class Baseline:
    """The ledger's counterpart of a candidate, under the current labels and one grader."""

    def __init__(self, ledger: list[Result], name: str, current: Cases, grader: Grader) -> None:
        lines = _counterpart(ledger, name)
        self.candidate, self._current = lines[0].review.candidate, current
        self._check_usable(lines, grader)
        # Each case's newest result in the ledger, with the labels that the case had then.
        self.recorded = {result.review.case_id: result for result in lines}
        # The completed reviews of the run's cases, scored or not.
        self.cases: dict[str, list[Result]] = {}
        # The reason for each of its cases that has no scored review.
        self.left_out: dict[str, str] = {}
        self.failed = 0
        for case_id, own in by_case(lines).items():
            self._add_case(case_id, own, grader)

    def _check_usable(self, lines: Sequence[Result], grader: Grader) -> None:
        planned, failed, missing = coverage(lines)
        if 5 * (failed + missing) > planned:
            counts = {"failed": failed, "never came in": missing}
            causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
            fault = f"it lacks more than a fifth of its {counted(planned, 'planned review')}"
            way_out = "finish its run with --nm-eval-resume, or record a new one in an empty file"
            raise UnfitBaselineError(self.candidate, f"{fault} ({causes})", way_out)
        completed = [result for result in lines if not result.review.failed]
        versions = dict.fromkeys(result.score.grader_version for result in completed)
        if grader.version not in versions and all(r.review.findings is None for r in completed):
            fault = f"it kept no findings, so {grader_title(grader.version)} cannot score it again"
            graders = " or ".join(map(grader_title, versions))
            way_out = f"gate with {graders}, which scored it, or record a new one"
            raise UnfitBaselineError(self.candidate, fault, way_out)

    def _add_case(self, case_id: str, lines: Sequence[Result], grader: Grader) -> None:
        if (current := self._current.get(case_id)) is None:
            self.left_out[case_id] = "not in this run"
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

    @property
    def results(self) -> list[Result]:
        return graded(result for own in self.cases.values() for result in own)

    def check_fit(self, compared: Compared, subset: str, *, has_limit: bool) -> None:
        """Raise unless the test, or else a hard limit, could fail a reviewer that finds nothing."""
        if fault := next(self._gaps(compared, subset), ""):
            if gone := self.labels_gone(subset):
                fault += f". These labels are gone: {', '.join(gone)}"
            way_out = "restore what changed, or record a new one"
            raise UnfitBaselineError(self.candidate, fault, way_out)
        # Without true issues, a run can only be worse by raising false positives.
        has_issues = any(_labels(own[-1], of_issues=True) for own, _ in compared.values())
        mistakes = attrgetter("score.false_negative" if has_issues else "score.false_positive")
        samples = []
        for own, repeats in compared.values():
            # What is unsettled or not yet scored is no mistake, so the baseline may have it right.
            labels = _labels(own[-1], of_issues=has_issues)
            samples.append(PairedSample([labels - mistakes(r) for r in own], [0] * repeats))
        if has_issues and not any(sample.difference for sample in samples):
            fault = "it found no true issue in these cases, so no reviewer could do worse"
            way_out = "record a better one, or gate on a floor alone"
            raise UnfitBaselineError(self.candidate, fault, way_out)
        if not (has_limit or has_power(samples, RECALL_LEVEL)):
            least, have = fewest_cases(RECALL_LEVEL), sum(any(s.before) for s in samples)
            more = f"cases (it must find an issue in {least})" if have < least else "repeats"
            raise UnfitBaselineError(
                self.candidate,
                "these cases are too few to test, so even a reviewer that finds nothing would pass",
                f"add {more}, or let max-drop or a floor decide",
            )

    def _gaps(self, compared: Compared, subset: str) -> Iterator[str]:
        """Each way in which too little of the run, or of the baseline, can be compared."""
        labeled = [case_id for case_id, case in self._current.items() if case.gold != ()]
        if 2 * len(compared) < len(labeled):
            fault = f"only {len(compared):,} of the run's {len(labeled):,} labeled cases are in it"
            why = "; ".join(dict.fromkeys(self.left_out[c] for c in labeled if c in self.left_out))
            yield f"{fault} as they are now ({why})" if why else fault
        reviews = self.failed + sum(len(self.cases.get(case_id, ())) for case_id in labeled)
        if 5 * (lacking := reviews - sum(len(own) for own, _ in compared.values())) > reviews:
            yield f"{lacking:,} of its {reviews:,} reviews of these cases failed or have no score"
        cases = {c: r for c, r in self._expected(subset).items() if r.has_gold or c in compared}
        if 5 * len(lost := [case_id for case_id in cases if case_id not in compared]) > len(cases):
            why = "; ".join(dict.fromkeys(self.left_out.get(c, "no labels now") for c in lost))
            yield f"{len(lost):,} of its {len(cases):,} labeled cases cannot be compared ({why})"
        had = Counter(label.is_true_issue for line in cases.values() for label in line.gold or ())
        gone = Counter(label.is_true_issue for _, label in self._gone(cases, compared))
        if 5 * gone[True] > had[True]:
            yield f"{gone[True]:,} of its {counted(had[True], 'true issue')} cannot be compared"
        # False-positive labels are few, and losing one is no reason to pay for a new baseline.
        if 5 * gone[False] > max(5, had[False]):
            yield f"{gone[False]:,} of its {had[False]:,} false-positive labels cannot be compared"

    def labels_gone(self, subset: str) -> list[str]:
        """The names of the labels that the baseline had and the run lacks."""
        gone = self._gone(self._expected(subset), self._current)
        return [f"{case_id}: {g.id or one_line(g.description, 60)}" for case_id, g in gone]

    def _expected(self, subset: str) -> dict[str, Result]:
        """The baseline's cases that the run should have: all, unless the user chose a subset."""
        # A case that loses its labels also drops out of a set, which the user did not choose.
        same_set = subset in _HOLDOUT_SETS and subset == subset_of(self.recorded.values())
        is_whole = subset in ("", "the set labeled") or same_set
        return {c: line for c, line in self.recorded.items() if is_whole or c in self._current}

    def _gone(self, cases: dict[str, Result], kept: Container[str]) -> Iterator[tuple[str, Gold]]:
        """The labels of cases that are not `kept`, and those that were removed or much changed."""
        for case_id, line in cases.items():
            now = self._current[case_id].gold if case_id in kept else ()
            if now is not None and now != line.gold:
                gone = (g for g in line.gold or () if not any(_is_kept(g, new) for new in now))
                yield from ((case_id, label) for label in gone)


def _counterpart(ledger: Sequence[Result], name: str) -> list[Result]:
    """The ledger's candidate of this name or its only one, in the variant that was written last."""
    if not ledger:
        fault = "it holds only the judged run's own reviews, and a run is no worse than itself"
        raise UnfitBaselineError(name, fault, "judge a new run, or name another baseline")
    newest = {result.review.candidate: result for result in ledger}
    if name not in newest and len(newest) > 1:
        raise NmEvalError(
            f"the baseline has no candidate {name}, and more than one other "
            f"({', '.join(sorted(newest))}); use one with that name, or with only one"
        )
    variant = variant_key(newest.get(name, ledger[-1]))
    return [result for result in ledger if variant_key(result) == variant]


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


def _is_kept(old: Gold, new: Gold) -> bool:
    """Whether `new` is still the label `old`. An id is no proof, as it may have been reused."""
    is_far = old.line and new.line and abs(old.line - new.line) > NEAR_LINES
    if old.is_true_issue != new.is_true_issue or (old.file and old.file != new.file) or is_far:
        return False
    if old.description == new.description or not old.id or old.id != new.id:
        return old.description == new.description
    before, after = (label.description.casefold().split() for label in (old, new))
    return SequenceMatcher(None, before, after).ratio() >= _SAME_WORDS


def _labels(result: Result, *, of_issues: bool) -> int:
    if result.gold is None:
        return result.score.true_issues if of_issues else result.score.false_positive_gold
    return sum(label.is_true_issue == of_issues for label in result.gold)
