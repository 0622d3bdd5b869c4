"""A grader made of tiers: each proposes pairs, and one assignment chooses among them all."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from pytest_nm_eval.grading.assignment import Pair, Worth, assign
from pytest_nm_eval.grading.counting import EXACT_TIERS, score_matches
from pytest_nm_eval.grading.plain import NEAR_LINES, SAME_LINE, Place, tokens
from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.score import KeywordFlags, Match, Score

# The index of a label, the index of a finding, and how alike they are, from 0 to 1.
Link = tuple[int, int, float]

_SCORE_STEPS = 1_000
SHARED_WORDS_SHOWN = 20


def shared_tokens(label: Gold, finding: Finding) -> Iterable[str]:
    said = set(tokens(finding.description))
    return (token for token in tokens(label.description) if token in said)


@dataclass(frozen=True)
class Tier:
    """One way in which a finding can be a label."""

    name: str
    propose: Callable[[Sequence[Gold], Sequence[Finding]], Iterable[Link]]
    shared_words: Callable[[Gold, Finding], Iterable[str]] = shared_tokens
    # Weigh a pair by its score and then by its place, where other tiers only count pairs.
    by_score: bool = False


@dataclass(frozen=True, eq=False)
class TieredGrader:
    """`tiers` run from the strongest to the weakest. The exact ones weigh the same."""

    version: int | str
    tiers: tuple[Tier, ...]
    keyword_flags: Callable[[Sequence[Gold], Sequence[Finding]], Iterable[KeywordFlags]]
    costs_money = False

    def grade(self, gold: Sequence[Gold], findings: Sequence[Finding]) -> Score:
        gold_order, finding_order = by_content(gold), by_content(findings)
        ordered = [gold[g] for g in gold_order], [findings[f] for f in finding_order]
        chosen = choose([(tier, tier.propose(*ordered)) for tier in self.tiers], *ordered)
        matches = []
        for (row, column), tier, score in chosen:
            g, f = gold_order[row], finding_order[column]
            words = tuple(dict.fromkeys(tier.shared_words(gold[g], findings[f])))
            matches.append(
                Match(
                    gold=g,
                    finding=f,
                    tier=tier.name,
                    score=round(score, 3),
                    shared_words=words[:SHARED_WORDS_SHOWN],
                )
            )
        flags = self.keyword_flags(gold, findings)
        return score_matches(self.version, gold, findings, matches, flags)


def choose(
    proposals: Sequence[tuple[Tier, Iterable[Link]]],
    gold: Sequence[Gold],
    findings: Sequence[Finding],
) -> list[tuple[Pair, Tier, float]]:
    """The best one-to-one choice among each tier's links, which come strongest tier first."""
    gold_places, finding_places = list(map(Place.of, gold)), list(map(Place.of, findings))
    true_issue = [label.is_true_issue for label in gold]
    worths: dict[Pair, Worth] = {}
    reasons: dict[Pair, tuple[Tier, float]] = {}
    for position, (tier, links) in enumerate(proposals):
        rank = 0 if tier.name in EXACT_TIERS else position
        stronger, weaker = (0,) * rank, (0,) * (len(proposals) - rank - 1)
        for g, f, score in links:
            if (pair := (g, f)) not in worths:
                amount = round(score * _SCORE_STEPS) if tier.by_score else 1
                closeness = gold_places[g].closeness(finding_places[f])
                tie_break = _tie_break(tier, closeness, true_issue[g])
                worths[pair] = (*stronger, amount, *weaker, *tie_break)
                reasons[pair] = tier, score
    return [(pair, *reasons[pair]) for pair in assign(worths)]


def _tie_break(tier: Tier, closeness: int, true_issue: bool) -> Worth:
    """A tie goes to the reading that is worst for the reviewer, and then to the closer place.

    That settles every count, so none rests on how scipy breaks a tie.
    """
    clearly_closer = min(closeness, SAME_LINE - NEAR_LINES) if tier.by_score else 0
    unflattering = -true_issue, not true_issue, -(true_issue and tier.name in EXACT_TIERS)
    return clearly_closer, *unflattering, closeness


def by_content(remarks: Sequence[Remark]) -> list[int]:
    """The indexes in an order that the order of the input has no part in."""
    return sorted(range(len(remarks)), key=lambda index: repr(vars(remarks[index])))
