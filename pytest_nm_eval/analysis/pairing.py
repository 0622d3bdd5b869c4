"""Two sides' results lined up by case, on the labels that are fair to both, and what changed.

`compare`, `effects` and the gate all start from here. Side 0 is before, and side 1 after.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Annotated, Any

from pydantic import Field

from pytest_nm_eval.analysis.grouping import by_case, by_grader, graded
from pytest_nm_eval.analysis.precision import has_verdicts, verdict_counts
from pytest_nm_eval.analysis.scenarios import CaseCounts, Scenario, counts_of, nearest_zero
from pytest_nm_eval.analysis.stats import Difference, Interval, PairedSample, estimate
from pytest_nm_eval.grading import rescore
from pytest_nm_eval.grading.grader import FindGrader, Grader
from pytest_nm_eval.messages import counted
from pytest_nm_eval.model.issue import Gold
from pytest_nm_eval.model.label_origin import favoring, judged_in, offered_together
from pytest_nm_eval.model.record import Record, group
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.model.score import grader_title

Pools = dict[str, list[Result]]
Names = tuple[str, str]


@dataclass(frozen=True)
class Change:
    """The share of reviews that matched a label on each side.

    `gold` is None where only counts were kept; the figures are then the whole case's.
    """

    case_id: str
    issue: str | None
    description: str | None
    before: float
    after: float
    gold: Annotated[Gold | None, Field(exclude=True)]
    # Matches and reviews before, then matches and reviews after.
    counts: Annotated[tuple[int, int, int, int], Field(exclude=True)]


@dataclass(frozen=True)
class RecallRange:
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
    excluded: Set[int] = frozenset()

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

    def changes(self, *, of_issues: bool) -> Iterator[Change]:
        """One for each true issue, or each false-positive label, that is included and settled."""
        sides = [[result.score for result in side] for side in (self.before, self.after)]
        if not (labels := self.counts.issues if of_issues else self.counts.false_labels):
            return
        if self.gold:
            old, new = (Counter(m.gold for s in side for m in s.matches or ()) for side in sides)
            skipped = self.excluded | {p.gold for side in sides for s in side for p in s.open_pairs}
            for index, label in enumerate(self.gold):
                if label.is_true_issue == of_issues and index not in skipped:
                    yield self._change(old[index], new[index], label)
        elif not any(score.unsettled for side in sides for score in side):
            count = attrgetter("true_positive" if of_issues else "false_positive")
            yield self._change(sum(map(count, sides[0])), sum(map(count, sides[1])), None, labels)

    def _change(self, old: int, new: int, gold: Gold | None, labels: int = 1) -> Change:
        counts = old, labels * len(self.before), new, labels * len(self.after)
        issue, text = (gold.id, gold.description) if gold else (None, None)
        return Change(self.case_id, issue, text, old / counts[1], new / counts[3], gold, counts)


@dataclass
class Pairing:
    """The cases that both sides ran, and the ids of those that cannot be paired."""

    pairs: list[CasePair]
    names: Names = ("A", "B")
    only_before: list[str] = field(default_factory=list)
    only_after: list[str] = field(default_factory=list)
    # For each case that changed between the two sides' reviews, the reason.
    changed: dict[str, str] = field(default_factory=dict)
    # The names of the sides whose findings must be judged before every label can count.
    needs_judging: list[str] = field(default_factory=list)

    @property
    def labels_left_out(self) -> int:
        return sum(len(pair.excluded) for pair in self.pairs)

    @property
    def as_scored(self) -> Scenario:
        return Scenario([pair.counts for pair in self.pairs])

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return self.as_scored.extremes()

    @property
    def recall(self) -> Difference | None:
        return nearest_zero(scenario.recall for scenario in self.scenarios)

    @cached_property
    def recall_range(self) -> RecallRange | None:
        """None where no true issue is unsettled."""
        if not any(n.open_issues for c in self.as_scored.cases for n in c.before + c.after):
            return None
        ends = self.as_scored, self.as_scored.all_matched(), self.scenarios[0], self.scenarios[-1]
        low, high, worst, best = (estimate(scenario.found()) for scenario in ends)
        before, after = (low.before, high.before), (low.after, high.after)
        return RecallRange(before, after, (worst.difference, best.difference))

    @cached_property
    def by_origin(self) -> dict[str, "Pairing"]:
        """The cases without planted bugs, and those with; empty if none has any."""
        pairs = group(self.pairs, lambda pair: pair.after[-1].is_planted)
        real, planted = Pairing(pairs.get(False, [])), Pairing(pairs.get(True, []))
        return {"real": real, "planted": planted} if planted.pairs else {}

    @cached_property
    def verified_false_alarms(self) -> list[PairedSample]:
        """Each case's false alarms; none unless every finding of both sides has a verdict."""
        samples = []
        for pair in self.pairs:
            old = verdict_counts(pair.before)
            if old is None or (new := verdict_counts(pair.after)) is None:
                return []
            if old and new:
                samples.append(PairedSample([n["false"] for n in old], [n["false"] for n in new]))
        return samples if has_verdicts(r for p in self.pairs for r in p.after) else []

    def figures(self) -> dict[str, Any]:
        """The fields of `PairedFigures` that `compare` and the gate work out alike."""
        issues, false = self._changes(of_issues=True), self._changes(of_issues=False)
        origins = self.by_origin.items()
        return {
            "recall_range": self.recall_range,
            "recall_by_origin": {origin: own.recall for origin, own in origins},
            "recall_range_by_origin": {o: p.recall_range for o, p in origins if p.recall_range},
            "labels_left_out": self.labels_left_out,
            "lost": [change for change in issues if change.after < change.before],
            "won": [change for change in issues if change.after > change.before],
            "false_positives_raised": [change for change in false if change.after > change.before],
        }

    def _changes(self, *, of_issues: bool) -> list[Change]:
        every = (change for pair in self.pairs for change in pair.changes(of_issues=of_issues))
        moved = (change for change in every if change.before != change.after)
        return sorted(moved, key=lambda change: -round(abs(change.after - change.before), 9))

    def label_notes(self) -> Iterator[str]:
        """Why labels are left out, and what would make them count."""
        way_out = "both sides have reviewed the unlabeled cases too"
        if sides := " and ".join(self.needs_judging):
            commands = "`nm-eval verify --accept` or `nm-eval adjudicate`"
            way_out = f"the findings of {sides} are judged too ({commands})"
        if self.labels_left_out:
            labels = counted(self.labels_left_out, "label")
            yield f"{labels} made from one side's own findings left out, until {way_out}"


def pair_cases(
    before: Iterable[Result], after: Iterable[Result], names: Names, skipped_unlabeled: bool = False
) -> Pairing:
    """Pair the graded results of one grader. Of a case that changed, the newest form counts.

    `skipped_unlabeled` says that `before` also reviewed unlabeled cases, which were not passed.
    """
    first, second = by_case(graded(before)), by_case(graded(after))
    only_before, only_after = sorted(first.keys() - second), sorted(second.keys() - first)
    pairing = Pairing([], names, only_before, only_after)
    for case_id in sorted(first.keys() & second):
        form = newest_form([*first[case_id], *second[case_id]])
        (old, reason), (new, _) = of_form(first[case_id], form), of_form(second[case_id], form)
        if not old or len({r.score.true_issues for r in old + new if not r.review.failed}) > 1:
            pairing.changed[case_id] = reason or "the labels have changed"
        else:
            pairing.pairs.append(CasePair(case_id, old, new))
    alone = [first[c][-1] for c in only_before] + [second[c][-1] for c in only_after]
    skipped_unlabeled |= not all(result.has_gold for result in alone)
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
    pairs, needed, made = pairing.pairs, set(), []
    for index, pair in enumerate(pairs):
        favored = favoring(pair.gold, *pair.reviews), favoring(pair.gold, *pair.reviews[::-1])
        if any(favored):
            made.append((index, pair, favored[0] | favored[1]))
            needed |= {side for side in (0, 1) if favored[1 - side]}
    waiting = [[side for side in needed if _has_unjudged(pair, side)] for pair in pairs]
    together = all(offered_together(p.gold[i], *p.reviews) for _, p, own in made for i in own)
    done = sum(any(offered_together(g, *p.reviews, later=True) for g in p.gold) for _, p, _ in made)
    is_ready = together or (4 * sum(map(bool, waiting)) <= done and (done or not skipped_unlabeled))
    for index, pair, labels in made:
        if waiting[index] or not is_ready:
            pairs[index] = replace(pair, excluded=labels)
    if pairing.labels_left_out:
        pairing.needs_judging = [pairing.names[side] for side in sorted(set().union(*waiting))]


def _has_unjudged(pair: CasePair, side: int) -> bool:
    """Whether that side has an unmatched finding that is its own, and that nobody has judged."""
    own, other = (pair.after, pair.before) if side else (pair.before, pair.after)
    known = {finding.description for r in other for finding in r.pending_findings()}
    # A review that reports an issue twice has a finding left over, which needs no judging.
    for label in pair.gold:
        known |= {label.description, *(wording.description for wording in label.same_as)}
    unjudged = [r for r in own if r.score.pending and not judged_in(pair.gold, r.review)]
    new = ((r, f) for r in unjudged for f in r.pending_findings() if f.description not in known)
    is_unknown = any(result.score.matches is None for result in unjudged)
    return is_unknown or any(not result.verdicts.adds_no_label(finding) for result, finding in new)


def under_one_grader(pools: Pools, find_grader: FindGrader) -> tuple[Pools, list[str]]:
    """The pools fit to compare, and notes on what that took.

    Each gets the scores that it lacks from the newest grader, among theirs, that can score them
    all for free. Its scores by a grader that no other pool has then go.
    """
    held = {label: by_grader(own).keys() for label, own in pools.items()}
    versions = list(dict.fromkeys(version for own in held.values() for version in own))
    newest = rescore.default_version(versions)
    pools, notes = dict(pools), []
    for version in sorted(versions, key=lambda version: version != newest):
        added = {label: _lacking(own, find_grader(version)) for label, own in pools.items()}
        if all(version in held[label] or own for label, own in added.items()):
            for label in filter(added.get, added):
                kept = {version}.union(*(own for other, own in held.items() if other != label))
                own = [result for result in pools[label] if result.score.grader_version in kept]
                pools[label] = own + added[label]
                notes.append(f"{label} was scored again by {grader_title(version)}, to compare")
            break
    if notes:
        alike = iter(rescore.scored_alike([r for own in pools.values() for r in own], find_grader))
        pools = {label: [next(alike) for _ in own] for label, own in pools.items()}
        notes += rescore.without_change_notes(result for own in pools.values() for result in own)
    return pools, notes


def _lacking(results: Sequence[Result], grader: Grader) -> list[Result]:
    """The cases that the grader has not scored, scored by it; nothing if it cannot."""
    scored = {r.review.case_id for r in results if r.score.grader_version == grader.version}
    others = rescore.one_per_review(r for r in results if r.review.case_id not in scored)
    again = [rescore.rescored(result, grader) for result in others]
    return again if any(not (r.score.ungraded or r.review.failed) for r in again) else []


def gap_notes(label: str, results: Sequence[Result]) -> Iterator[str]:
    """What became of a side's failed and ungraded reviews."""
    if failed := sum(result.review.failed for result in results):
        yield f"{counted(failed, 'failed review')} of {label} counted as finding nothing"
    if ungraded := sum(bool(result.score.ungraded) for result in results):
        yield f"{counted(ungraded, 'ungraded review')} of {label} left out"
