"""A probability for each pair of a label and a finding."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pytest_nm_eval.grading import literal
from pytest_nm_eval.grading.assignment import Pair
from pytest_nm_eval.grading.credit import chances, weights
from pytest_nm_eval.grading.credit.change import Change
from pytest_nm_eval.grading.credit.claims import Text, claims_of
from pytest_nm_eval.grading.paraphrase.matching import near_equals
from pytest_nm_eval.grading.paraphrase.passages import Numbers
from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.grading.tiered import Link, Tier, by_content
from pytest_nm_eval.grading.v2 import KEYWORDS
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

# The tiers that take a finding as it stands. All others see only what it claims.
CERTAIN = (literal.ID_NEARBY, literal.EXACT_TEXT, literal.SAME_AS)
_CHARACTERS_BEYOND_CHANCE = 36


class Weighing:
    """It sorts the labels and the findings by their content, and its indexes are of that order."""

    def __init__(
        self,
        gold: Sequence[Gold],
        findings: Sequence[Finding],
        echo: Echo | None,
        fitted: weights.Weights,
    ) -> None:
        self.given_gold, self.given_findings = gold, findings
        self.gold_order, self.finding_order = by_content(gold), by_content(findings)
        self.gold = [gold[g] for g in self.gold_order]
        self.findings = [findings[f] for f in self.finding_order]
        self.labels = [Text.of(label.description) for label in self.gold]
        self._change = Change.of(echo or Echo())
        self.claims = claims_of(self.findings, self._change)
        self._plain = [plain(finding.description) for finding in self.findings]
        self._word_for_word = set(self._repeating_the_label())
        self.evidence = chances.evidence(self.gold, self.labels, self.claims)
        # The pairs that each of v2's tiers proposes, strongest tier first.
        self.links = {tier: list(links) for tier, links in self._by_rule()}
        self.probability = self._overruled(self._estimated(fitted))

    def _by_rule(self) -> Iterator[tuple[Tier, Iterable[Link]]]:
        gold, claimed = self.gold, [claim.finding for claim in self.claims]
        yield from ((tier, tier.propose(gold, self.findings)) for tier in CERTAIN)
        alike = literal.LOCATION.propose(gold, claimed)
        yield literal.LOCATION, (link for link in alike if self._may_be_alike(*link[:2]))
        within = literal.CONTAINMENT.propose(gold, self.findings)
        yield literal.CONTAINMENT, (link for link in within if self._shares_own_words(*link[:2]))
        naming = KEYWORDS.tier.propose(gold, claimed)
        yield KEYWORDS.tier, (link for link in naming if self._means_its_keywords(*link[:2]))

    def _may_be_alike(self, g: int, f: int) -> bool:
        return not self.evidence.unreadable[g, f] and self.claims[f].is_grounded(self.labels[g])

    def _shares_own_words(self, g: int, f: int) -> bool:
        own = self.claims[f].own_words
        return (g, f) in self._word_for_word or not own.isdisjoint(self.labels[g].terms)

    def _means_its_keywords(self, g: int, f: int) -> bool:
        """A keyword that the change has too counts only in a finding that explains itself."""
        claim = self.claims[f]
        if claim.explains or not claim.repeated:
            return True
        keywords = " ".join(KEYWORDS.tier.shared_words(self.gold[g], claim.finding))
        return not claim.own_words.isdisjoint(Text.of(keywords).terms)

    def _repeating_the_label(self) -> Iterator[Pair]:
        """The pairs whose finding has the label word for word, and not from the change."""
        for g, label in enumerate(self.gold):
            text = plain(label.description)
            is_long = len(text) >= _CHARACTERS_BEYOND_CHANCE
            for f, said in enumerate(self._plain):
                is_there = text in said if is_long else text == said != ""
                if is_there and not self._files_differ(g, f):
                    if self._change.words and self._change.holds(label.description):
                        break
                    yield g, f

    def _near_equal(self) -> Iterator[Pair]:
        """The pairs that differ only by slips. Outside English, a slip may be a whole word."""
        for g, label in enumerate(self.gold):
            if self.labels[g].language == "english":
                for f, _ in near_equals(plain(label.description), self._plain):
                    if self._may_be_alike(g, f) and not self._files_differ(g, f):
                        yield g, f

    def _files_differ(self, g: int, f: int) -> bool:
        return Place.of(self.gold[g]).in_other_file(Place.of(self.findings[f]))

    def _estimated(self, fitted: weights.Weights) -> Numbers:
        seen = self.evidence
        unsound = _log_odds(weights.AT_MOST_IF_UNSOUND)
        odds = chances.by_words(seen, fitted)
        np.minimum(odds, unsound, out=odds, where=~seen.sound)
        placed = _log_odds(weights.AT_LEAST_IN_THE_RIGHT_PLACE)
        cannot_tell = seen.unreadable & (seen.distance == 0)
        np.maximum(odds, placed, out=odds, where=seen.right_place | cannot_tell)
        by_rule = _log_odds(weights.AT_LEAST_BY_A_RULE)
        ruled = [link[:2] for links in self.links.values() for link in links]
        for pair in (*ruled, *self._word_for_word, *self._near_equal()):
            odds[pair] = max(odds[pair], by_rule)
        odds += chances.by_settled(seen, fitted)
        np.maximum(odds, by_rule, out=odds, where=seen.copies_a_yes)
        np.minimum(odds, unsound, out=odds, where=seen.copies_a_no)
        # Rounded, so that no score rests on the last bits of a machine's exponential.
        chance: Numbers = np.round(1 / (1 + np.exp(-odds)), 3)
        return chance

    def _overruled(self, chance: Numbers) -> Numbers:
        """What leaves no doubt, each line overruling those before it."""
        repeating = {f for _, f in self._word_for_word}
        chance[:, [c.only_repeats and f not in repeating for f, c in enumerate(self.claims)]] = 0
        _set(chance, self.links[literal.ID_NEARBY], 1)
        chance[:, [claim.all_clear for claim in self.claims]] = 0
        _set(chance, self.links[literal.EXACT_TEXT] + self.links[literal.SAME_AS], 1)
        _set(chance, literal.denied_wordings(self.gold, self.findings), 0)
        return chance


def _set(chance: Numbers, links: Iterable[Link], value: float) -> None:
    for g, f, _ in links:
        chance[g, f] = value


def _log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
