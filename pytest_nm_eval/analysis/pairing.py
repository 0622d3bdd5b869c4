"""Two sides' results lined up by case, on the labels that are fair to both, and what changed.

`compare`, `effects` and the gate all start from here.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from pytest_nm_eval.analysis.grouping import by_case, by_grader, graded, planted_cases
from pytest_nm_eval.analysis.precision import has_verdicts, verdict_counts
from pytest_nm_eval.analysis.scenarios import (
    CaseCounts,
    Scenario,
    all_matched,
    counts_of,
    nearest_zero,
    scenarios_of,
)
from pytest_nm_eval.analysis.stats import Difference, Interval, PairedSample, estimate, with_test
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

Pools = dict[str, list[Result]]


class Change(Record):
    """The share of reviews that matched a label on each side.

    `gold` is None where only counts were kept; the figures are then the whole case's.
    """

    case_id: str
    issue: str | None
    description: str | None
    before: float
    after: float
    gold: Gold | None = Field(exclude=True)
    is_true_issue: bool = Field(exclude=True)
    # Matches and reviews before, then matches and reviews after.
    counts: tuple[int, int, int, int] = Field(exclude=True)


class RecallRange(Record):
    """The lowest and highest values that the open pairs allow."""

    before: Interval
    after: Interval
    difference: Interval


class PairedFigures(Record):
    """What both `compare` and the gate report of two sides. What is not known is None."""

    cases: int
    recall: Difference | None
    recall_range: RecallRange | None
    # Empty without planted bugs. Else recall on the "real" and on the "planted" ones.
    recall_by_origin: dict[str, Difference | None]
    # The range of recall for each origin ("real", "planted") that has unsettled issues.
    recall_range_by_origin: dict[str, RecallRange]
    false_positives: Difference | None
    # Set if both sides are verified. It includes `false_positives`, and is tested instead.
    verified_false_alarms: Difference | None
    # Each list starts with the largest gap.
    lost: list[Change]
    won: list[Change]
    false_positives_raised: list[Change]
    labels_left_out: int
    notes: list[str]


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
    def counts(self) -> CaseCounts:
        """The labels and the matches that enter the tests."""
        results, split = (*self.before, *self.after), len(self.before)
        if self.gold:
            kinds = [g.is_true_issue for i, g in enumerate(self.gold) if i not in self.excluded]
            issues, false = kinds.count(True), kinds.count(False)
        else:
            issues = max(result.score.true_issues for result in results)
            false = max(max(r.score.false_positive_gold, r.score.false_positive) for r in results)
        counts = counts_of(results, self.excluded)
        return CaseCounts(self.case_id, issues, false, counts[:split], counts[split:])

    @property
    def has_labels(self) -> bool:
        return bool(self.gold or self.counts.issues or self.counts.false_labels)

    @property
    def reviews(self) -> list[list[Review]]:
        return [[result.review for result in side] for side in (self.before, self.after)]

    def changes(self) -> Iterator[Change]:
        """A Change for each label that is not excluded and has no open pair, even if unchanged."""
        before, after = ([result.score for result in side] for side in (self.before, self.after))
        if self.gold:
            matched = [Counter(m.gold for s in x for m in s.matches or ()) for x in (before, after)]
            skipped = self.excluded.union(p.gold for s in before + after for p in s.open_pairs)
            for index, label in enumerate(self.gold):
                if index not in skipped:
                    matches = [side[index] for side in matched]
                    yield self._change(matches, 1, label.is_true_issue, label)
        elif not any(score.unsettled for score in before + after):
            if issues := self.counts.issues:
                found = [sum(s.true_positive for s in side) for side in (before, after)]
                yield self._change(found, issues, True)
            if false := self.counts.false_labels:
                raised = [sum(s.false_positive for s in side) for side in (before, after)]
                yield self._change(raised, false, False)

    def _change(
        self, matches: list[int], labels: int, is_issue: bool, gold: Gold | None = None
    ) -> Change:
        counts = matches[0], labels * len(self.before), matches[1], labels * len(self.after)
        return Change(
            case_id=self.case_id,
            issue=gold and gold.id,
            description=gold and gold.description,
            before=counts[0] / counts[1],
            after=counts[2] / counts[3],
            gold=gold,
            is_true_issue=is_issue,
            counts=counts,
        )


@dataclass
class Pairing:
    """The cases that both sides ran, and the ids of those that cannot be paired."""

    pairs: list[CasePair] = field(default_factory=list)
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)
    # For each case that changed between the two sides' reviews, the reason.
    changed: dict[str, str] = field(default_factory=dict)
    # The sides (0 before, 1 after) whose findings must be judged before every label can count.
    unjudged_sides: set[int] = field(default_factory=set)

    @property
    def excluded_labels(self) -> int:
        return sum(len(pair.excluded) for pair in self.pairs)

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return scenarios_of([pair.counts for pair in self.pairs])

    @cached_property
    def recall_range(self) -> RecallRange | None:
        """None where no true issue is unsettled."""
        cases = [pair.counts for pair in self.pairs]
        if not any(counts.open_issues for case in cases for counts in case.before + case.after):
            return None
        ends = Scenario(cases), self.all_matched(), self.scenarios[0], self.scenarios[-1]
        low, high, worst, best = (estimate(scenario.recall()) for scenario in ends)
        return RecallRange(
            before=(low.before, high.before),
            after=(low.after, high.after),
            difference=(worst.difference, best.difference),
        )

    @cached_property
    def by_origin(self) -> dict[str, "Pairing"]:
        """The cases without planted bugs, and those with; empty if none has any."""
        planted = planted_cases(pair.after[-1] for pair in self.pairs)
        return {
            origin: Pairing([pair for pair in self.pairs if (pair.case_id in planted) == wanted])
            for origin, wanted in (("real", False), ("planted", True))
            if planted
        }

    @cached_property
    def recall_by_origin(self) -> dict[str, Difference | None]:
        return {
            origin: nearest_zero(with_test(each.recall(), limit=1) for each in own.scenarios)
            for origin, own in self.by_origin.items()
        }

    @cached_property
    def verified_false_alarms(self) -> list[PairedSample]:
        """Each case's false alarms; none unless every finding of both sides has a verdict."""
        samples = []
        for pair in self.pairs:
            before = verdict_counts(pair.before)
            if before is None or (after := verdict_counts(pair.after)) is None:
                return []
            if before and after:
                old, new = ([own["false"] for own in side] for side in (before, after))
                samples.append(PairedSample(old, new))
        return samples if has_verdicts(r for p in self.pairs for r in p.after) else []

    def all_matched(self) -> Scenario:
        """The scenario in which every open pair is the same issue."""
        cases = [
            c._replace(before=[*map(all_matched, c.before)], after=[*map(all_matched, c.after)])
            for c in (pair.counts for pair in self.pairs)
        ]
        return Scenario(cases)

    def figures(self) -> dict[str, Any]:
        """The fields of `PairedFigures` that need no test."""
        changes = [c for pair in self.pairs for c in pair.changes() if c.before != c.after]
        changes.sort(key=lambda change: -round(abs(change.after - change.before), 9))
        risen = [change for change in changes if change.after > change.before]
        return {
            "recall_range": self.recall_range,
            "recall_by_origin": self.recall_by_origin,
            "recall_range_by_origin": {
                origin: own.recall_range
                for origin, own in self.by_origin.items()
                if own.recall_range
            },
            "labels_left_out": self.excluded_labels,
            "lost": [c for c in changes if c.is_true_issue and c.after < c.before],
            "won": [change for change in risen if change.is_true_issue],
            "false_positives_raised": [change for change in risen if not change.is_true_issue],
        }

    def label_notes(self, names: Sequence[str]) -> list[str]:
        """Why labels are excluded, and what would make them count."""
        if not self.excluded_labels:
            return []
        way_out = "both sides have reviewed the unlabeled cases too"
        if sides := " and ".join(names[side] for side in sorted(self.unjudged_sides)):
            commands = "`nm-eval verify --accept` or `nm-eval adjudicate`"
            way_out = f"the findings of {sides} are judged too ({commands})"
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
        (old, reason), (new, _) = of_form(first[case_id], form), of_form(second[case_id], form)
        if not old:
            pairing.changed[case_id] = reason
        elif len({r.score.true_issues for r in old + new if not r.review.failed}) > 1:
            pairing.changed[case_id] = "the labels have changed"
        else:
            pairing.pairs.append(CasePair(case_id, old, new))
    alone = [first[c] for c in pairing.only_before] + [second[c] for c in pairing.only_after]
    skipped_unlabeled |= not all(results[-1].has_gold for results in alone)
    _exclude_unfair_labels(pairing, skipped_unlabeled=skipped_unlabeled)
    return pairing


def newest_form(results: Sequence[Result]) -> tuple[str, str]:
    """The newest code and brief fingerprints recorded in a case's results."""
    code = brief = ""
    for review in (result.review for result in results):
        code, brief = review.code_fingerprint or code, review.brief_fingerprint or brief
    return code, brief


def of_form(results: Sequence[Result], form: tuple[str, str]) -> tuple[list[Result], str]:
    """The reviews of a case as it was with these fingerprints, and the reason if there are none."""
    alike = [result for result in results if not result.review.what_changed(*form)]
    return alike, "" if alike else f"the {results[-1].review.what_changed(*form)} has changed"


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
    """Whether that side has an unmatched finding that is its own, and that nobody has judged."""
    own, other = (pair.after, pair.before) if side else (pair.before, pair.after)
    known = {finding.description for r in other for finding in r.pending_findings()}
    # A review that reports an issue twice has a finding left over, which needs no judging.
    for label in pair.gold:
        known |= {label.description, *(wording.description for wording in label.same_as)}
    return any(
        result.score.matches is None
        or any(
            finding.description not in known and not result.verdicts.adds_no_label(finding)
            for finding in result.pending_findings()
        )
        for result in own
        if result.score.pending and not judged_in(pair.gold, result.review)
    )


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


def gap_notes(label: str, results: Sequence[Result]) -> Iterator[str]:
    """What became of a side's failed and ungraded reviews."""
    if failed := sum(result.review.failed for result in results):
        yield f"{counted(failed, 'failed review')} of {label} counted as finding nothing"
    if ungraded := sum(bool(result.score.ungraded) for result in results):
        yield f"{counted(ungraded, 'ungraded review')} of {label} left out"
