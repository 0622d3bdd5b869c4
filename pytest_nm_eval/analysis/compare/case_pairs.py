"""Two sides' results, lined up by case, and the values that each case gives to a paired test."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.stats.permutation import Sample
from pytest_nm_eval.text import counted

OTHER_LABELS = "the labels have changed"


@dataclass(frozen=True, slots=True)
class CasePair:
    """The graded reviews of one case on two sides. Neither side is empty."""

    case_id: str
    before: Sequence[Result]
    after: Sequence[Result]

    @property
    def true_issues(self) -> int:
        return max(result.score.true_issues for result in (*self.before, *self.after))

    @property
    def false_gold(self) -> int:
        """How many known false positives the case has."""
        scores = (result.score for result in (*self.before, *self.after))
        return max(max(score.false_positive_gold, score.false_positive) for score in scores)

    @property
    def gold(self) -> tuple[Gold, ...] | None:
        """The labels, if every result has the same ones and tells which it matched."""
        gold, results = self.after[-1].gold, (*self.before, *self.after)
        return (
            gold if all(r.gold == gold and r.score.matches is not None for r in results) else None
        )

    @property
    def has_gold(self) -> bool:
        return bool(self.true_issues or self.false_gold)

    def completed(self) -> "CasePair | None":
        """The pair less its failed reviews; None if that leaves a side empty."""
        before = [result for result in self.before if not result.review.failed]
        after = [result for result in self.after if not result.review.failed]
        return CasePair(self.case_id, before, after) if before and after else None


@dataclass
class Pairing:
    """The cases that both sides ran, and the ids of those that cannot be paired."""

    pairs: list[CasePair] = field(default_factory=list)
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)
    # The reason for each case that both ran, but not as the same case.
    unlike: dict[str, str] = field(default_factory=dict)

    def unlike_notes(self) -> list[str]:
        reasons = Counter(self.unlike.values())
        return [f"{counted(count, 'case')} left out: {reason}" for reason, count in reasons.items()]


def pair_cases(before: Iterable[Result], after: Iterable[Result]) -> Pairing:
    """Pair the graded results of one grader. Of a case that changed, the newest form counts."""
    first, second = by_case(graded(before)), by_case(graded(after))
    pairing = Pairing(
        only_before=[case_id for case_id in first if case_id not in second],
        only_after=[case_id for case_id in second if case_id not in first],
    )
    for case_id in (case_id for case_id in first if case_id in second):
        form = newest_form([*first[case_id], *second[case_id]])
        pair = CasePair(case_id, of_form(first[case_id], *form), of_form(second[case_id], *form))
        completed = (r for r in (*pair.before, *pair.after) if not r.review.failed)
        if not pair.before:
            pairing.unlike[case_id] = other_form(first[case_id], *form)
        elif len({result.score.true_issues for result in completed}) > 1:
            pairing.unlike[case_id] = OTHER_LABELS
        else:
            pairing.pairs.append(pair)
    return pairing


def newest_form(results: Sequence[Result]) -> tuple[str, str]:
    """The last fingerprints of a case's code and brief that its results tell."""
    code = brief = ""
    for review in (result.review for result in results):
        code, brief = review.code_fingerprint or code, review.brief_fingerprint or brief
    return code, brief


def of_form(results: Iterable[Result], code: str, brief: str) -> list[Result]:
    """The reviews of a case as it was with these fingerprints."""
    return [result for result in results if not result.review.what_changed(code, brief)]


def other_form(results: Sequence[Result], code: str, brief: str) -> str:
    """Why `of_form` leaves none of the results."""
    return f"the {results[-1].review.what_changed(code, brief)} has changed"


def without_failures(pairs: Iterable[CasePair]) -> list[CasePair]:
    return [completed for pair in pairs if (completed := pair.completed())]


def recall_samples(pairs: Iterable[CasePair]) -> list[Sample]:
    """True issues found, of those that each case has. A failed review has found none."""
    return [
        Sample(_found(pair.before), _found(pair.after), issues)
        for pair in pairs
        if (issues := pair.true_issues)
    ]


def false_positive_samples(pairs: Iterable[CasePair]) -> list[Sample]:
    """Known false positives raised by completed reviews, in the cases that have such gold."""
    known = (pair for pair in without_failures(pairs) if pair.false_gold)
    return samples_of(known, lambda result: result.score.false_positive)


def samples_of(
    pairs: Iterable[CasePair], measure: Callable[[Result], float | None]
) -> list[Sample]:
    """Each review's measure; nothing if one lacks it, since a part could flatter."""
    samples = []
    for pair in pairs:
        before = [value for r in pair.before if (value := measure(r)) is not None]
        after = [value for r in pair.after if (value := measure(r)) is not None]
        if len(before) + len(after) < len(pair.before) + len(pair.after):
            return []
        samples.append(Sample(before, after))
    return samples


def _found(results: Iterable[Result]) -> list[int]:
    return [0 if result.review.failed else result.score.true_positive for result in results]
