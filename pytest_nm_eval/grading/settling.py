"""Grader 5: a person, an exact copy or a judge settles a pair. Words only choose what to ask."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pytest_nm_eval.grading import tiers
from pytest_nm_eval.grading.assignment import Pair, assign
from pytest_nm_eval.grading.grader import EXACT_TIERS, Context, score_matches
from pytest_nm_eval.grading.plain import NEAR_LINES, Place, plain
from pytest_nm_eval.model.issue import Finding, Gold, Remark
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Echo, copy_key
from pytest_nm_eval.model.score import JudgeVerdict, Match, OpenPair, Score

# A score lists this many open pairs for a label, so that a flood of findings cannot bloat it.
_OPEN_PAIRS_PER_LABEL = 25


class SettlingGrader:
    """The pipeline without a judge: the pairs worth asking about stay open."""

    version = 5
    costs_money = False
    needs = ("echo",)

    def grade(
        self, gold: Sequence[Gold], findings: Sequence[Finding], context: Context | None = None
    ) -> Score:
        return ReviewPairs(gold, findings, context or Context()).score(self.version, {})


V5 = SettlingGrader()


class ReviewPairs:
    """One review's pairs: those that need no judge, and the questions that are left."""

    def __init__(self, gold: Sequence[Gold], findings: Sequence[Finding], context: Context) -> None:
        self._gold, self._findings = gold, findings
        self._rank_of_label, self._rank_of_finding = _ranks(gold), _ranks(findings)
        # For each pair in a label's `same_as` or `not_same_as`, whether it is the same issue.
        self.ruled = {pair: same for pair, same, _ in tiers.rulings(gold, findings)}
        denied = {pair for pair, same in self.ruled.items() if not same}
        known = {pair: tier for pair, tier in self._known_pairs() if pair not in denied}
        self._matches = self._assign(known)
        # Each pair worth asking about, with v4's probability. A label's likeliest come first.
        self.questions: dict[Pair, float] = {}
        labels = set(range(len(gold))) - {match.gold for match in self._matches}
        # An exact copy of a label matches nothing else. A finding that a person matched with a true
        # issue may still report another.
        closed = {f for (g, f), tier in known.items() if not self._may_share(g, tier)}
        right = {f for g, f in known if gold[g].is_true_issue}
        unknown = _distinct(findings, context.echo) - closed
        if labels and unknown:
            # The import is late because it brings in numpy and rapidfuzz.
            from pytest_nm_eval.grading.probability import PairScorer

            self._scorer = PairScorer(gold, findings, context.echo)
            self.questions = {
                (g, f): probability
                for g, f, probability in self._scorer.related_pairs()
                if g in labels and f in unknown and (g, f) not in denied and (g, f) not in known
                if gold[g].is_true_issue or f not in right
            }

    def score(self, version: int | str, verdicts: Mapping[Pair, bool]) -> Score:
        """The score under a judge's verdicts. A question without a verdict stays open."""
        gold, findings = self._gold, self._findings
        unanswered = {pair for pair in self.questions if pair not in verdicts}
        may_be_true = {f for g, f in unanswered if gold[g].is_true_issue}
        same = {pair for pair in self.questions if verdicts.get(pair)}
        # A finding is no false alarm while it may yet turn out to be a true issue.
        waiting = {(g, f) for g, f in same if not gold[g].is_true_issue and f in may_be_true}
        taken = {match.finding for match in self._matches}
        matches = self._matches + self._assign(dict.fromkeys(same - waiting, "judge"), taken)
        matched = {match.gold for match in matches}
        left = unanswered | waiting
        still_open = [pair for pair in self.questions if pair in left and pair[0] not in matched]
        unsettled = {g for g, _ in still_open if gold[g].is_true_issue}
        flags = tiers.KEYWORDS.flags(gold, findings)
        score = score_matches(version, gold, findings, matches, flags, share_findings=True)
        # An issue is unsettled only if there was a question, and so a scorer.
        likely = self._scorer.likely().matches() if unsettled else ()
        said = (JudgeVerdict(gold=g, finding=f, same=verdicts[g, f]) for g, f in sorted(verdicts))
        changes = {
            "false_negative": score.false_negative - len(unsettled),
            "unsettled": len(unsettled),
            "likely_found": sum(match.gold in unsettled for match in likely),
            "open_pairs": tuple(self._listed(still_open)),
            "verdicts": tuple(said),
        }
        return score.model_copy(update=changes)

    def _known_pairs(self) -> Iterator[tuple[Pair, str]]:
        """The pairs that a person or an exact copy settles, each with its tier, weakest first."""
        gold, findings = self._gold, self._findings
        by_text = [
            ((g, f), tier.name)
            for tier in (tiers.SAME_AS, tiers.EXACT_TEXT)
            for g, f, _ in tier.propose(gold, findings)
        ]
        worded = {f for (_, f), _ in by_text}
        # Ids such as "F1" recur across reviews. So an id never outweighs a known wording, makes
        # a finding a false alarm, or credits one that says that all is well.
        for g, f, _ in tiers.ID_NEARBY.propose(gold, findings):
            if f not in worded and gold[g].is_true_issue and not _is_all_clear(findings[f]):
                yield (g, f), tiers.ID_NEARBY.name
        yield from by_text

    def _may_share(self, g: int, tier: str) -> bool:
        """Whether the label may go to a finding that matches another label too."""
        return self._gold[g].is_true_issue and tier not in EXACT_TIERS

    def _assign(self, tier_of: Mapping[Pair, str], taken: Collection[int] = ()) -> list[Match]:
        """A finding for as many labels as can be: one of its own if possible, else a shared one.

        A finding that matches a true issue is no false alarm. Findings in `taken` have a label.
        """
        gold, findings = self._gold, self._findings
        right = {f for g, f in tier_of if gold[g].is_true_issue}
        # The solver sees ranks by content, so that the order of the input breaks no tie.
        ranked = {
            (self._rank_of_label[g], self._rank_of_finding[f]): (g, f)
            for g, f in tier_of
            if gold[g].is_true_issue or f not in right
        }
        worths = {
            ranks: (f not in taken, 1, tier_of[g, f] != "same-as", _closeness(gold[g], findings[f]))
            for ranks, (g, f) in sorted(ranked.items())
        }
        chosen = dict(ranked[ranks] for ranks in assign(worths))
        for g, f in map(ranked.__getitem__, sorted(worths, key=worths.__getitem__, reverse=True)):
            tier = tier_of[g, f]
            is_elsewhere = tier == "same-as" and _was_said_elsewhere(gold[g], findings[f])
            if self._may_share(g, tier) and not is_elsewhere:
                chosen.setdefault(g, f)
        return [Match(gold=g, finding=f, tier=tier_of[g, f]) for g, f in chosen.items()]

    def _listed(self, pairs: Iterable[Pair]) -> Iterator[OpenPair]:
        by_label = defaultdict[int, list[int]](list)
        for g, f in pairs:
            by_label[g].append(f)
        wordings = [_wording(finding) for finding in self._findings] if by_label else []
        for g, asked in sorted(by_label.items()):
            label = self._gold[g]
            label_key = fingerprint(label.id, label.kind, label.place, label.description)
            for position, f in enumerate(asked[:_OPEN_PAIRS_PER_LABEL], 1):
                # The last pair listed stands for all the rest.
                covered = asked[position - 1 :] if position == _OPEN_PAIRS_PER_LABEL else [f]
                key = fingerprint(label_key, *sorted({wordings[each] for each in covered}))
                yield OpenPair(gold=g, finding=f, key=key, probability=self.questions[g, f])


def _was_said_elsewhere(label: Gold, finding: Finding) -> bool:
    """Whether the label has this wording from another line, as when a linter repeats a message."""
    text = plain(finding.description)
    lines = [w.line or label.line for w in label.same_as if plain(w.description) == text]
    return all(line and finding.line and abs(line - finding.line) > NEAR_LINES for line in lines)


def _distinct(findings: Sequence[Finding], echo: Echo | None) -> set[int]:
    """The findings that repeat neither the change nor another finding."""
    copies = set(echo.copies or ()) if echo else set()
    distinct = {
        (_wording(finding), finding.line, finding.cause, finding.fix): f
        for f in tiers.by_content(findings)
        if copy_key(finding := findings[f]) not in copies
    }
    return set(distinct.values())


def _is_all_clear(finding: Finding) -> bool:
    # The import is late because its patterns take a while to compile.
    from pytest_nm_eval.grading.claims import is_all_clear

    return is_all_clear(finding)


def _wording(finding: Finding) -> str:
    """A key for the finding's file and text, so that one ruling settles all equal findings."""
    return fingerprint(Place.of(finding).file, plain(finding.description))


def _closeness(label: Gold, finding: Finding) -> int:
    return Place.of(label).closeness(Place.of(finding))


def _ranks(remarks: Sequence[Remark]) -> dict[int, int]:
    return {index: rank for rank, index in enumerate(tiers.by_content(remarks))}
