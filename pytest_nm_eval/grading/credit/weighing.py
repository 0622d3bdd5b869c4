"""A probability for each pair of a label and a finding."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_nm_eval.grading import tiers
from pytest_nm_eval.grading.assignment import Pair
from pytest_nm_eval.grading.credit.change import Change
from pytest_nm_eval.grading.credit.claims import Claim, Text, claims_of
from pytest_nm_eval.grading.paraphrase.matching import (
    RISE_IF_VAGUE,
    Numbers,
    PassageIndex,
    near_equals,
    readings,
    rise,
)
from pytest_nm_eval.grading.paraphrase.terms import Terms
from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.grading.tiers import Link, Tier, by_content
from pytest_nm_eval.grading.versions import KEYWORDS
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold, Wording


class Weights(NamedTuple):
    """What each piece of evidence adds to the log-odds."""

    cosine: float
    coverage: float
    rival: float
    base: float
    like_a_yes: float
    like_a_no: float


# As benchmarks/grading_fit.py prints them.
FITTED = Weights(cosine=14.1, coverage=5.7, rival=-5.1, base=-5.6, like_a_yes=9.3, like_a_no=-5.4)

# These are set, not fitted, since the judged reviews have no places, keywords or diffs.
AT_LEAST_BY_A_RULE = 0.97
AT_LEAST_IN_THE_RIGHT_PLACE = 0.1
AT_MOST_IF_UNSOUND = 0.4

# A pair can match from here on. For true probabilities, the best bar for F1 is half that F1.
LIKELY = 0.45
# It is doubtful between these two, matched or not.
POSSIBLE, SURE = 0.05, 0.95


_LEAST_COSINE = 0.1
# What must be left of the cosine when vagueness and distance have taken their share.
_LEAST_CONCRETE = 0.24
_LEAST_IF_UNREADABLE = 0.7
# Findings on one change are about this alike even when they are about different things.
_CHANCE_LIKENESS = 0.25
_NEAR_COPY = 0.7
_RIGHT_PLACE_LINES = 10

Flags = NDArray[np.bool_]


class Evidence(NamedTuple):
    """Each figure has a row for each label and a column for each finding."""

    # Between the label and the finding's best passage.
    cosine: Numbers
    # The share of the label that one passage of the finding holds.
    coverage: Numbers
    # The finding's best cosine with another label.
    rival: Numbers
    # What the cosine loses to the distance between their places.
    distance: Numbers
    right_place: Flags
    # Whether their languages keep words from telling much.
    unreadable: Flags
    # Whether what they share may earn credit at all: it is no grammar, vagueness or echo.
    sound: Flags
    # How much more the finding is like one that was settled as the label, than like the label.
    like_a_yes: Numbers
    # How much more it is like one that was settled as not the label, than like any that was.
    like_a_no: Numbers
    # Whether it is nearly one of those in its words.
    copies_a_yes: Flags
    copies_a_no: Flags


def evidence(gold: Sequence[Gold], labels: Sequence[Text], claims: Sequence[Claim]) -> Evidence:
    """`labels` are the descriptions of `gold`."""
    shape = len(gold), len(claims)
    cosine, coverage, distance, yes, no = np.zeros((5, *shape))
    right_place, unreadable, sound = np.zeros((3, *shape), dtype=bool)
    review = _Review(claims)
    for g, label in enumerate(gold):
        if (here := Place.of(label)).file:
            distance[g] = [rise(here, label.end_line or 0, there) for there in review.places]
            right_place[g] = [_is_at(here, label.end_line or 0, there) for there in review.places]
        cosine[g], coverage[g], concrete = review.compare(readings(labels[g].sentences))
        unreadable[g] = review.unreadable(labels[g])
        sound[g] = review.sound(labels[g], concrete - distance[g])
        if label.same_as or label.not_same_as:
            yes[g], no[g] = review.likeness(label.same_as), review.likeness(label.not_same_as)
    return Evidence(
        cosine,
        coverage,
        _best_of_the_others(np.maximum(cosine - distance, 0)),
        distance,
        right_place,
        unreadable,
        sound,
        like_a_yes=np.maximum(yes - np.maximum(cosine, _CHANCE_LIKENESS), 0),
        like_a_no=np.maximum(no - np.maximum(yes, _CHANCE_LIKENESS), 0),
        copies_a_yes=(yes >= _NEAR_COPY) & (yes > no),
        copies_a_no=(no >= _NEAR_COPY) & (no > np.maximum(cosine, yes)),
    )


def by_words(seen: Evidence, weights: Weights) -> Numbers:
    """The log-odds of each pair, before any rule and anything that a person settled."""
    return (
        weights.cosine * (seen.cosine - seen.distance)
        + weights.coverage * (seen.coverage - seen.distance)
        + weights.rival * seen.rival
        + weights.base
    )


def by_settled(seen: Evidence, weights: Weights) -> Numbers:
    """What the findings that a person settled add to the log-odds of each pair."""
    return weights.like_a_yes * seen.like_a_yes + weights.like_a_no * seen.like_a_no


class _Review:
    """Compares a text with all the claims at once. Each result has a figure for each claim."""

    def __init__(self, claims: Sequence[Claim]) -> None:
        self.places = [Place.of(claim.finding) for claim in claims]
        self._claims = claims
        self._index = PassageIndex(claim.text.sentences for claim in claims)
        self._languages = np.array([claim.text.language for claim in claims])

    def compare(self, text_readings: Sequence[Terms]) -> Numbers:
        """Three rows: the cosine, the coverage of the last reading, and the concrete cosine."""
        cosine, coverage, concrete = best = np.zeros((3, len(self._claims)))
        for reading in text_readings:
            like = self._index.compare(reading, _LEAST_COSINE)
            owners = self._index.finding_of[like.passages]
            np.maximum.at(cosine, owners, like.cosine)
            np.maximum.at(concrete, owners, like.cosine - RISE_IF_VAGUE * like.vagueness)
            if reading is text_readings[-1]:
                np.maximum.at(coverage, owners, like.coverage)
        return best

    def unreadable(self, text: Text) -> Flags:
        differing: Flags = self._languages != text.language
        return differing | (text.language == "foreign")

    def sound(self, text: Text, concrete: Numbers) -> Flags:
        least = np.where(self.unreadable(text), _LEAST_IF_UNREADABLE, _LEAST_CONCRETE)
        sound: Flags = concrete >= least
        for f in np.flatnonzero(sound).tolist():
            claim = self._claims[f]
            # As "undefined name `x`" is of itself: one word of its own is all that it takes.
            is_copy = concrete[f] >= _NEAR_COPY and not claim.own_words.isdisjoint(text.terms)
            sound[f] = is_copy or claim.is_grounded(text)
        return sound

    def likeness(self, wordings: Sequence[Wording]) -> Numbers:
        """The best sound cosine with any of the wordings."""
        best = np.zeros(len(self._claims))
        for wording in wordings:
            text, place = Text.of(wording.description), Place(wording.file.strip())
            cosine, _, concrete = self.compare([text.terms] if text.sentences else [])
            elsewhere = np.array([place.in_other_file(there) for there in self.places])
            best = np.maximum(best, cosine * (self.sound(text, concrete) & ~elsewhere))
        return best


def _is_at(here: Place, end_line: int, there: Place) -> bool:
    if not (here.line and there.line):
        return here.in_same_file(there)
    first, last = here.line - _RIGHT_PLACE_LINES, max(here.line, end_line) + _RIGHT_PLACE_LINES
    return here.in_same_file(there) and first <= there.line <= last


def _best_of_the_others(scores: Numbers) -> Numbers:
    """For each cell, the greatest of the other cells in its column."""
    ranked = np.sort(np.vstack([np.zeros(scores.shape[1]), scores]), axis=0)
    best: Numbers = np.where(scores == ranked[-1], ranked[-2], ranked[-1])
    return best


# The tiers that take a finding as it stands. All others see only what it claims.
CERTAIN = (tiers.ID_NEARBY, tiers.EXACT_TEXT, tiers.SAME_AS)
_CHARACTERS_BEYOND_CHANCE = 36


class Weighing:
    """It sorts the labels and the findings by their content, and its indexes are of that order."""

    def __init__(
        self,
        gold: Sequence[Gold],
        findings: Sequence[Finding],
        echo: Echo | None,
        fitted: Weights,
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
        self.evidence = evidence(self.gold, self.labels, self.claims)
        # The pairs that each of v2's tiers proposes, strongest tier first.
        self.links = {tier: list(links) for tier, links in self._by_rule()}
        self.probability = self._overruled(self._estimated(fitted))

    def related_pairs(self) -> Iterator[tuple[int, int, float]]:
        """The pairs worth asking about, by their given indexes, each label's likeliest first.

        A finding is related if it is near the label, has a word in common with it, or is in
        a language in which words tell nothing.
        """
        said = [Text.of(f.description, f.cause, f.fix).terms.keys() for f in self.findings]
        places = list(map(Place.of, self.findings))
        seen = self.evidence
        for g, label in enumerate(self.gold):
            words = Text.of(label.description, *label.cause_words, *label.symptom_words).terms
            here, chance = Place.of(label), self.probability[g].tolist()
            is_open = (seen.unreadable[g] | (self.probability[g] >= POSSIBLE)).tolist()
            is_close = (seen.distance[g] == 0).tolist()
            for f in sorted(range(len(said)), key=lambda f: -chance[f]):
                is_near = is_close[f] and here.in_same_file(places[f])
                if is_open[f] or is_near or not said[f].isdisjoint(words):
                    yield self.gold_order[g], self.finding_order[f], chance[f]

    def _by_rule(self) -> Iterator[tuple[Tier, Iterable[Link]]]:
        gold, claimed = self.gold, [claim.finding for claim in self.claims]
        yield from ((tier, tier.propose(gold, self.findings)) for tier in CERTAIN)
        alike = tiers.LOCATION.propose(gold, claimed)
        yield tiers.LOCATION, (link for link in alike if self._may_be_alike(*link[:2]))
        within = tiers.CONTAINMENT.propose(gold, self.findings)
        yield tiers.CONTAINMENT, (link for link in within if self._shares_own_words(*link[:2]))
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

    def _estimated(self, fitted: Weights) -> Numbers:
        seen = self.evidence
        unsound = _log_odds(AT_MOST_IF_UNSOUND)
        odds = by_words(seen, fitted)
        np.minimum(odds, unsound, out=odds, where=~seen.sound)
        placed = _log_odds(AT_LEAST_IN_THE_RIGHT_PLACE)
        cannot_tell = seen.unreadable & (seen.distance == 0)
        np.maximum(odds, placed, out=odds, where=seen.right_place | cannot_tell)
        by_rule = _log_odds(AT_LEAST_BY_A_RULE)
        ruled = [link[:2] for links in self.links.values() for link in links]
        for pair in (*ruled, *self._word_for_word, *self._near_equal()):
            odds[pair] = max(odds[pair], by_rule)
        odds += by_settled(seen, fitted)
        np.maximum(odds, by_rule, out=odds, where=seen.copies_a_yes)
        np.minimum(odds, unsound, out=odds, where=seen.copies_a_no)
        # Rounded, so that no score rests on the last bits of a machine's exponential.
        chance: Numbers = np.round(1 / (1 + np.exp(-odds)), 3)
        return chance

    def _overruled(self, chance: Numbers) -> Numbers:
        """What leaves no doubt, each line overruling those before it."""
        repeating = {f for _, f in self._word_for_word}
        chance[:, [c.only_repeats and f not in repeating for f, c in enumerate(self.claims)]] = 0
        _set(chance, self.links[tiers.ID_NEARBY], 1)
        chance[:, [claim.all_clear for claim in self.claims]] = 0
        _set(chance, self.links[tiers.EXACT_TEXT] + self.links[tiers.SAME_AS], 1)
        _set(chance, tiers.denied_wordings(self.gold, self.findings), 0)
        return chance


def _set(chance: Numbers, links: Iterable[Link], value: float) -> None:
    for g, f, _ in links:
        chance[g, f] = value


def _log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
