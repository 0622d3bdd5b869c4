"""Two sides' results lined up by case, on the labels that are fair to both, and what changed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Annotated

from pydantic import Field, computed_field

from pytest_nm_eval.analysis.grouping import by_case, by_grader, graded
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.grading.rescore import (
    WITHOUT_CHANGE,
    UnaskedGrader,
    default_version,
    one_per_review,
    rescored,
    scored_alike,
)
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.label_origin import (
    favoring,
    is_from_a_review,
    judged_in,
    offered_together,
)
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.text import counted


@dataclass(frozen=True)
class CasePair:
    """The graded reviews of one case on two sides. Neither side is empty."""

    case_id: str
    before: Sequence[Result]
    after: Sequence[Result]
    # The indexes of the labels that enter no test.
    excluded: frozenset[int] = frozenset()

    @cached_property
    def gold(self) -> tuple[Gold, ...]:
        """The labels, if every result has the same ones and tells which it matched; else none."""
        gold, results = self.after[-1].gold, (*self.before, *self.after)
        is_known = all(r.gold == gold and r.score.matches is not None for r in results)
        return gold if gold and is_known else ()

    @cached_property
    def label_counts(self) -> tuple[int, int]:
        """How many true issues and how many false-positive labels enter the tests."""
        if self.gold:
            kinds = [g.is_true_issue for i, g in enumerate(self.gold) if i not in self.excluded]
            return kinds.count(True), kinds.count(False)
        scores = [result.score for result in (*self.before, *self.after)]
        false = max(max(score.false_positive_gold, score.false_positive) for score in scores)
        return max(score.true_issues for score in scores), false

    @property
    def reviews(self) -> list[list[Review]]:
        return [[result.review for result in side] for side in (self.before, self.after)]

    def completed(self) -> "CasePair | None":
        """The pair without its failed reviews; None if that leaves a side empty."""
        before = [result for result in self.before if not result.review.failed]
        after = [result for result in self.after if not result.review.failed]
        return replace(self, before=before, after=after) if before and after else None


@dataclass
class Pairing:
    """The cases that both sides ran, and the ids of those that cannot be paired."""

    pairs: list[CasePair] = field(default_factory=list)
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)
    # The reason for each case that both ran, but not as the same case.
    changed: dict[str, str] = field(default_factory=dict)
    # The sides (0 before, 1 after) whose findings must be judged before every label can count.
    unjudged_sides: set[int] = field(default_factory=set)

    @property
    def excluded_labels(self) -> int:
        return sum(len(pair.excluded) for pair in self.pairs)

    def label_notes(self, names: Sequence[str]) -> list[str]:
        """Why labels are excluded, and what would make them count."""
        if not self.excluded_labels:
            return []
        way_out = "both sides have reviewed the unlabeled cases too"
        if sides := " and ".join(names[side] for side in sorted(self.unjudged_sides)):
            way_out = f"the findings of {sides} are judged too (`nm-eval adjudicate`)"
        labels = counted(self.excluded_labels, "label")
        return [f"{labels} made from one side's own findings left out, until {way_out}"]


def pair_cases(
    before: Iterable[Result], after: Iterable[Result], *, skipped_unlabeled: bool = False
) -> Pairing:
    """Pair the graded results of one grader. Of a case that changed, the newest form counts.

    `skipped_unlabeled` says that `before` also reviewed unlabeled cases, which were not passed.
    """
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
            pairing.changed[case_id] = other_form(first[case_id], *form)
        elif len({result.score.true_issues for result in completed}) > 1:
            pairing.changed[case_id] = "the labels have changed"
        else:
            pairing.pairs.append(pair)
    alone = [first[c] for c in pairing.only_before] + [second[c] for c in pairing.only_after]
    skipped_unlabeled |= not all(results[-1].has_gold for results in alone)
    _exclude_unfair_labels(pairing, skipped_unlabeled=skipped_unlabeled)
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


def _exclude_unfair_labels(pairing: Pairing, *, skipped_unlabeled: bool) -> None:
    """Exclude the labels made from one side's reviews, where the other's have not been judged.

    To count them in just the cases where the other side has nothing to judge would count its
    losses and drop its wins. So unless both sides were judged together from the start, they
    count only once the judging is at least four fifths done.
    """
    pairs = pairing.pairs
    if not any(is_from_a_review(label) for pair in pairs for label in pair.gold):
        return
    favored = [(favoring(p.gold, *p.reviews), favoring(p.gold, *p.reviews[::-1])) for p in pairs]
    needed = [side for side in (0, 1) if any(labels[1 - side] for labels in favored)]
    waiting = [{side for side in needed if _has_unjudged(pair, side)} for pair in pairs]
    made = [(p, a | b) for p, (a, b) in zip(pairs, favored, strict=True) if a or b]
    together = all(offered_together(p.gold[i], *p.reviews) for p, own in made for i in own)
    done = sum(any(offered_together(g, *p.reviews, later=True) for g in p.gold) for p, _ in made)
    is_ready = together or (4 * sum(map(bool, waiting)) <= done and (done or not skipped_unlabeled))
    for index, (from_before, from_after) in enumerate(favored):
        if (from_before or from_after) and (waiting[index] or not is_ready):
            pairs[index] = replace(pairs[index], excluded=frozenset(from_before | from_after))
    if pairing.excluded_labels:
        pairing.unjudged_sides = set[int]().union(*waiting)


def _has_unjudged(pair: CasePair, side: int) -> bool:
    """Whether it has an unmatched finding. One that both sides share could favour neither."""
    own, other = (pair.after, pair.before) if side else (pair.before, pair.after)
    known = {finding.description for r in other for finding in r.pending_findings()}
    # A review that reports an issue twice has a finding left over, which needs no judging.
    for label in pair.gold:
        known |= {label.description, *(wording.description for wording in label.same_as)}
    return any(
        result.score.matches is None
        or any(finding.description not in known for finding in result.pending_findings())
        for result in own
        if result.score.pending and not judged_in(pair.gold, result.review)
    )


class Change(Record):
    """How often a label was matched on each side.

    `gold` is None where only counts were kept; the figures are then the whole case's.
    """

    case_id: str
    gold: Annotated[Gold | None, Field(exclude=True)]
    # Matches and reviews before, then matches and reviews after.
    counts: Annotated[tuple[int, int, int, int], Field(exclude=True)]
    issue: str | None
    description: str | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def before(self) -> float:
        return self.counts[0] / self.counts[1]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def after(self) -> float:
        return self.counts[2] / self.counts[3]


class Changes(Record):
    """The labels that the sides matched unequally often. Each list starts with the largest gap."""

    lost: list[Change]
    won: list[Change]
    false_positives_raised: list[Change]


def changes_of(pairs: Iterable[CasePair]) -> dict[str, list[Change]]:
    """The fields of `Changes`. A label that is excluded or has an open pair is not listed."""
    lost, won, raised = list[Change](), list[Change](), list[Change]()
    for pair in pairs:
        for is_issue, gold, counts in _match_counts(pair):
            shift = counts[2] * counts[1] - counts[0] * counts[3]
            if shift > 0 or (shift and is_issue):
                change = Change(
                    case_id=pair.case_id,
                    gold=gold,
                    counts=counts,
                    issue=gold and gold.id,
                    description=gold and gold.description,
                )
                (lost if shift < 0 else won if is_issue else raised).append(change)
    for own in (lost, won, raised):
        own.sort(key=lambda change: -round(abs(change.after - change.before), 9))
    return {"lost": lost, "won": won, "false_positives_raised": raised}


def recall_together(pairs: Sequence[CasePair]) -> float | None:
    """The recall of one review by each side, taken together.

    None unless every true issue is known by its label, and settled.
    """
    issues = [c for pair in pairs for is_issue, gold, c in _match_counts(pair) if is_issue and gold]
    if not issues or len(issues) < sum(pair.label_counts[0] for pair in pairs):
        return None
    return fmean(1 - (1 - c[0] / c[1]) * (1 - c[2] / c[3]) for c in issues)


def _match_counts(pair: CasePair) -> Iterator[tuple[bool, Gold | None, tuple[int, int, int, int]]]:
    """For each settled label: whether it is a true issue, the label, and `Change.counts`."""
    scores = [[result.score for result in side] for side in (pair.before, pair.after)]
    sizes = len(pair.before), len(pair.after)
    if pair.gold:
        before, after = (Counter(m.gold for s in own for m in s.matches or ()) for own in scores)
        skipped = pair.excluded.union(p.gold for own in scores for s in own for p in s.open_pairs)
        for index, label in enumerate(pair.gold):
            if index not in skipped:
                yield label.is_true_issue, label, (before[index], sizes[0], after[index], sizes[1])
    elif not any(score.unsettled for own in scores for score in own):
        for labels, key in zip(pair.label_counts, ("true_positive", "false_positive"), strict=True):
            first, second = (sum(getattr(score, key) for score in own) for own in scores)
            if labels:
                counts = first, labels * sizes[0], second, labels * sizes[1]
                yield key == "true_positive", None, counts


Pools = dict[str, list[Result]]


def under_one_grader(pools: Pools, find_grader: FindGrader) -> tuple[Pools, list[str]]:
    """The pools fit to compare, and notes on what that took.

    Each gets the scores that it lacks from the newest grader, among theirs, that can score them
    all for free. Its scores by a grader that no other pool has then go.
    """
    held = {label: by_grader(own).keys() for label, own in pools.items()}
    versions = list(dict.fromkeys(version for own in held.values() for version in own))
    newest = default_version(versions)
    pools, notes = dict(pools), []
    for version in sorted(versions, key=lambda version: version != newest):
        grader = find_grader(version) or UnaskedGrader(version)
        added = {label: _lacking(own, grader) for label, own in pools.items()}
        if all(version in held[label] or own for label, own in added.items()):
            for label in filter(added.get, added):
                kept = {version}.union(*(own for other, own in held.items() if other != label))
                own = [result for result in pools[label] if result.score.grader_version in kept]
                pools[label] = own + added[label]
                notes.append(f"{label} was scored again by {grader_title(version)}, to compare")
            break
    if notes:
        alike = iter(scored_alike([r for own in pools.values() for r in own], find_grader))
        pools = {label: [next(alike) for _ in own] for label, own in pools.items()}
        notes += without_change_notes([result for own in pools.values() for result in own])
    return pools, notes


def _lacking(results: Sequence[Result], grader: Grader) -> list[Result]:
    """The cases that the grader has not scored, scored by it; nothing if it cannot."""
    scored = {r.review.case_id for r in results if r.score.grader_version == grader.version}
    others = one_per_review(result for result in results if result.review.case_id not in scored)
    again = [rescored(result, grader) for result in others]
    return again if any(not (r.score.ungraded or r.review.failed) for r in again) else []


def without_change_notes(results: Sequence[Result]) -> list[str]:
    cases = {result.review.case_id for result in results if result.score.without_change}
    return [f"{counted(len(cases), 'case')} {WITHOUT_CHANGE}"] if cases else []
