"""Grader 4: a probability for each pair of a label and a finding, and the matches that follow."""

import math
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename

import numpy as np
from numpy.typing import NDArray

from pytest_nm_eval.grading import paraphrase, tiers
from pytest_nm_eval.grading.assignment import Pair
from pytest_nm_eval.grading.change import ChangeWords
from pytest_nm_eval.grading.claims import Text, claims_of
from pytest_nm_eval.grading.paraphrase import Numbers
from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.grading.terms import Terms
from pytest_nm_eval.grading.tiers import KEYWORDS, Link, Tier
from pytest_nm_eval.model.issue import Finding, Gold, Wording
from pytest_nm_eval.model.review import Echo
from pytest_nm_eval.model.score import Doubt, Match

# A logistic regression, fitted to the LLM judges of Martian's code review benchmark.
_COSINE, _COVERAGE, _RIVAL, _INTERCEPT = 14.1, 5.7, -5.1, -5.6
_LIKE_SAME_AS, _LIKE_NOT_SAME_AS = 9.3, -5.4
# These bounds are chosen, not fitted: that benchmark has no locations, keywords or diffs.
_AT_LEAST_BY_A_TIER, _AT_LEAST_IF_NEAR, _AT_MOST_IF_VAGUE = 0.97, 0.1, 0.4
# For calibrated probabilities, the threshold that gives the best F1 is half that F1.
_MATCH = 0.45
# A pair whose probability lies between these two is listed as doubtful, matched or not.
_POSSIBLE, _SURE = 0.05, 0.95

_LEAST_COSINE = 0.1
# The least cosine, after the vagueness and distance penalties, for a pair to count as concrete.
_LEAST_CONCRETE, _LEAST_IF_UNREADABLE = 0.24, 0.7
# Findings on one change are about this alike even when they are about different things.
_CHANCE_LIKENESS = 0.25
_NEAR_COPY = 0.7
_NEAR_LINES = 10
# A label shorter than this could appear verbatim inside a finding by accident.
_LONG_LABEL_CHARACTERS = 36
_DOUBTS_PER_LABEL = 5
_NEW_TERMS_OF_ANOTHER_ISSUE = 2
# At most this many rounds of matching, each without the duplicates that the last one found.
_ROUNDS = 3

# These tiers read a finding's whole text. The others read it with its quotes removed.
_LITERAL_TIERS = (tiers.ID_NEARBY, tiers.EXACT_TEXT, tiers.SAME_AS)
_PARAPHRASE = Tier("paraphrase", lambda gold, findings: (), by_score=True)

Flags = NDArray[np.bool_]


class PairScorer:
    """Each matrix has a row for each label and a column for each finding.

    Both are sorted by their content, so that the order of the input breaks no tie.
    """

    def __init__(self, gold: Sequence[Gold], findings: Sequence[Finding], echo: Echo | None):
        self.gold_order, self.finding_order = tiers.by_content(gold), tiers.by_content(findings)
        self.gold = [gold[g] for g in self.gold_order]
        self.findings = [findings[f] for f in self.finding_order]
        self.labels = [Text.of(label.description) for label in self.gold]
        self._change = ChangeWords.of(echo or Echo())
        self.claims = claims_of(self.findings, self._change)
        self.places = list(map(Place.of, self.findings))
        self._plain = [plain(finding.description) for finding in self.findings]
        self._languages = np.array([claim.text.language for claim in self.claims])
        self._index = paraphrase.PassageIndex(claim.text.sentences for claim in self.claims)
        self._measure()
        self._verbatim = set(self._containing_the_label())
        # The pairs that each of grader 2's tiers proposes, strongest tier first.
        self.links = self._by_tier()
        self.probability = self._with_certainties(self._estimated())

    def likely(self) -> "LikelyMatches":
        return LikelyMatches(self)

    def related_pairs(self) -> Iterator[tuple[int, int, float]]:
        """The pairs worth asking about, by their given indexes, each label's likeliest first.

        A finding is left out only if it is known to be far from the label, has no word in
        common with it, and is in a language whose words can be compared with the label's.
        """
        said = [Text.of(f.description, f.cause, f.fix).terms.keys() for f in self.findings]
        for g, label in enumerate(self.gold):
            words = Text.of(label.description, *label.cause_words, *label.symptom_words).terms
            chance = self.probability[g].tolist()
            is_possible = (self.unreadable[g] | (self.probability[g] >= _POSSIBLE)).tolist()
            for f in sorted(range(len(said)), key=lambda f: -chance[f]):
                if is_possible[f] or not (said[f].isdisjoint(words) and self._is_far(g, f)):
                    yield self.gold_order[g], self.finding_order[f], chance[f]

    def _is_far(self, g: int, f: int) -> bool:
        """False if either place is unknown. A file counts by its name, however its path begins."""
        here, there = Place.of(self.gold[g]), self.places[f]
        if basename(here.file) == basename(there.file):
            there = there._replace(file=here.file)
        return paraphrase.distance_penalty(self.gold[g], there) > 0

    def _measure(self) -> None:
        shape = len(self.gold), len(self.findings)
        # The cosine and the share of the label that is covered, both for the best passage.
        self.cosine, self._coverage, self._penalty = np.zeros((3, *shape))
        # The cosine with the nearest wording in `same_as`, and in `not_same_as`.
        self._accepted, self._rejected = np.zeros((2, *shape))
        self.near, self.unreadable, self._concrete = np.zeros((3, *shape), dtype=bool)
        for g, (label, text) in enumerate(zip(self.gold, self.labels, strict=True)):
            if (here := Place.of(label)).file:
                self._penalty[g] = [paraphrase.distance_penalty(label, p) for p in self.places]
                end = label.end_line or 0
                self.near[g] = [here.is_within(p, _NEAR_LINES, end) for p in self.places]
            readings = paraphrase.readings(text.sentences)
            self.cosine[g], self._coverage[g], concrete = self._compare(readings)
            self.unreadable[g] = self._unreadable(text)
            self._concrete[g] = self._is_concrete(text, concrete - self._penalty[g])
            self._accepted[g] = self._likeness(label.same_as)
            self._rejected[g] = self._likeness(label.not_same_as)

    def _compare(self, readings: Sequence[Terms]) -> Numbers:
        """Three rows: the cosine, the coverage of the last reading, the cosine less vagueness."""
        cosine, coverage, concrete = best = np.zeros((3, len(self.claims)))
        for reading in readings:
            like = self._index.compare(reading, _LEAST_COSINE)
            owners = self._index.finding_of[like.passages]
            np.maximum.at(cosine, owners, like.cosine)
            np.maximum.at(concrete, owners, like.cosine - paraphrase.IF_VAGUE * like.vagueness)
            if reading is readings[-1]:
                np.maximum.at(coverage, owners, like.coverage)
        return best

    def _unreadable(self, text: Text) -> Flags:
        differing: Flags = self._languages != text.language
        return differing | (text.language == "foreign")

    def _is_concrete(self, text: Text, concrete: Numbers) -> Flags:
        """Whether each finding shares more with the text than grammar, vague words or quotes."""
        least = np.where(self._unreadable(text), _LEAST_IF_UNREADABLE, _LEAST_CONCRETE)
        flags: Flags = concrete >= least
        for f in np.flatnonzero(flags).tolist():
            claim = self.claims[f]
            # A near copy, such as "undefined name `x`", needs only one word of its own.
            is_copy = concrete[f] >= _NEAR_COPY and not claim.own_words.isdisjoint(text.terms)
            flags[f] = is_copy or claim.is_grounded(text)
        return flags

    def _likeness(self, wordings: Sequence[Wording]) -> Numbers:
        """Each finding's cosine with the nearest of these wordings."""
        best = np.zeros(len(self.claims))
        for wording in wordings:
            text, place = Text.of(wording.description), Place(wording.file.strip())
            cosine, _, concrete = self._compare([text.terms] if text.sentences else [])
            elsewhere = np.array([place.in_other_file(there) for there in self.places])
            best = np.maximum(best, cosine * (self._is_concrete(text, concrete) & ~elsewhere))
        return best

    def _by_tier(self) -> dict[Tier, list[Link]]:
        gold, unquoted = self.gold, [claim.finding for claim in self.claims]
        links = {tier: list(tier.propose(gold, self.findings)) for tier in _LITERAL_TIERS}
        for tier, findings, holds in (
            (tiers.LOCATION, unquoted, self._may_be_alike),
            (tiers.CONTAINMENT, self.findings, self._shares_own_words),
            (KEYWORDS.tier, unquoted, self._means_its_keywords),
        ):
            links[tier] = [link for link in tier.propose(gold, findings) if holds(*link[:2])]
        return links

    def _may_be_alike(self, g: int, f: int) -> bool:
        return not self.unreadable[g, f] and self.claims[f].is_grounded(self.labels[g])

    def _shares_own_words(self, g: int, f: int) -> bool:
        own = self.claims[f].own_words
        return (g, f) in self._verbatim or not own.isdisjoint(self.labels[g].terms)

    def _means_its_keywords(self, g: int, f: int) -> bool:
        """A keyword that the change has too counts only in a finding that explains itself."""
        claim = self.claims[f]
        if claim.explains or not claim.repeated:
            return True
        keywords = " ".join(KEYWORDS.tier.shared_words(self.gold[g], claim.finding))
        return not claim.own_words.isdisjoint(Text.of(keywords).terms)

    def _containing_the_label(self) -> Iterator[Pair]:
        """The pairs whose finding has the label word for word, unless the change has it too."""
        for g, label in enumerate(self.gold):
            text, here = plain(label.description), Place.of(label)
            is_long = len(text) >= _LONG_LABEL_CHARACTERS
            for f, said in enumerate(self._plain):
                is_there = text in said if is_long else text == said != ""
                if is_there and not here.in_other_file(self.places[f]):
                    if self._change.words and self._change.holds(label.description):
                        break
                    yield g, f

    def _near_equal(self) -> Iterator[Pair]:
        """The pairs that differ only by typos. Outside English, that may be a whole word."""
        for g, label in enumerate(self.gold):
            if self.labels[g].language == "english":
                here = Place.of(label)
                for f, _ in paraphrase.near_equals(plain(label.description), self._plain):
                    if self._may_be_alike(g, f) and not here.in_other_file(self.places[f]):
                        yield g, f

    def _estimated(self) -> Numbers:
        """The regression's probabilities, kept within the bounds that places and tiers set."""
        cosine, penalty, yes, no = self.cosine, self._penalty, self._accepted, self._rejected
        vague, by_a_tier = _log_odds(_AT_MOST_IF_VAGUE), _log_odds(_AT_LEAST_BY_A_TIER)
        odds = (
            _COSINE * (cosine - penalty)
            + _COVERAGE * (self._coverage - penalty)
            + _RIVAL * _best_of_the_other_rows(np.maximum(cosine - penalty, 0))
            + _INTERCEPT
        )
        np.minimum(odds, vague, out=odds, where=~self._concrete)
        cannot_tell = self.unreadable & (penalty == 0)
        np.maximum(odds, _log_odds(_AT_LEAST_IF_NEAR), out=odds, where=self.near | cannot_tell)
        proposed = [link[:2] for links in self.links.values() for link in links]
        for pair in (*proposed, *self._verbatim, *self._near_equal()):
            odds[pair] = max(odds[pair], by_a_tier)
        like_a_yes = np.maximum(yes - np.maximum(cosine, _CHANCE_LIKENESS), 0)
        like_a_no = np.maximum(no - np.maximum(yes, _CHANCE_LIKENESS), 0)
        odds += _LIKE_SAME_AS * like_a_yes + _LIKE_NOT_SAME_AS * like_a_no
        np.maximum(odds, by_a_tier, out=odds, where=(yes >= _NEAR_COPY) & (yes > no))
        np.minimum(odds, vague, out=odds, where=(no >= _NEAR_COPY) & (no > np.maximum(cosine, yes)))
        # Rounded, so that no score rests on the last bits of a machine's exponential.
        chance: Numbers = np.round(1 / (1 + np.exp(-odds)), 3)
        return chance

    def _with_certainties(self, chance: Numbers) -> Numbers:
        """Set what leaves no doubt to 0 or 1. Each step overrules those before it."""
        verbatim = {f for _, f in self._verbatim}
        chance[:, [c.only_repeats and f not in verbatim for f, c in enumerate(self.claims)]] = 0
        for g, f, _ in self.links[tiers.ID_NEARBY]:
            chance[g, f] = 1
        chance[:, [claim.all_clear for claim in self.claims]] = 0
        for g, f, _ in self.links[tiers.EXACT_TEXT]:
            chance[g, f] = 1
        for pair, same, _ in tiers.rulings(self.gold, self.findings):
            chance[pair] = same
        return chance


class LikelyMatches:
    """The likely pairs, one to one, without findings that duplicate a better match."""

    def __init__(self, scorer: PairScorer) -> None:
        self._scorer, chance = scorer, scorer.probability
        # Probabilities saturate near 1, so the cosine is added to rank the better paraphrase first.
        worth = chance + scorer.cosine
        likely = {(g, f) for g, f in np.argwhere(chance >= _MATCH).tolist()}
        proposals = scorer.links | {_PARAPHRASE: [(*pair, worth[pair]) for pair in sorted(likely)]}
        for _ in range(_ROUNDS):
            offered = [(t, [x for x in links if x[:2] in likely]) for t, links in proposals.items()]
            chosen = tiers.choose(offered, scorer.gold, scorer.findings)
            if not (duplicates := set(self._duplicates(chosen))):
                break
            likely -= duplicates
        self._chosen = {pair: reason for pair, reason in chosen.items() if pair in likely}

    def matches(self) -> Iterator[Match]:
        s = self._scorer
        for (g, f), (tier, score) in self._chosen.items():
            yield Match(
                gold=s.gold_order[g],
                finding=s.finding_order[f],
                tier=tier.name,
                score=round(s.cosine[g, f] if tier.by_score else score, 3),
                shared_words=tiers.words_to_show(self._shared_words(g, f, tier)),
                probability=s.probability[g, f],
            )

    def doubts(self) -> list[Doubt]:
        """Each label's likeliest doubtful pairs, except where either side has a sure match."""
        s, doubts = self._scorer, []
        chance = s.probability * (s.probability < _SURE)
        for g, f in self._chosen:
            if s.probability[g, f] >= _SURE:
                chance[g, :] = chance[:, f] = 0
        for g, here in enumerate(map(Place.of, s.gold)):
            ranked = sorted(
                ((g, f) not in self._chosen, -chance[g, f], -here.closeness(s.places[f]), f)
                for f in np.flatnonzero(chance[g] >= _POSSIBLE).tolist()
            )
            doubts += [
                Doubt(gold=s.gold_order[g], finding=s.finding_order[f], probability=chance[g, f])
                for *_, f in ranked[:_DOUBTS_PER_LABEL]
            ]
        return sorted(doubts, key=lambda doubt: (doubt.gold, doubt.finding))

    def count_unreadable(self) -> int:
        """How many unmatched findings are in a language that cannot be compared with a label's."""
        unreadable = self._scorer.unreadable & (self._scorer.probability > 0)
        for g, f in self._chosen:
            unreadable[g, :] = unreadable[:, f] = False
        return int(unreadable.any(axis=0).sum())

    def _duplicates(self, chosen: dict[Pair, tuple[Tier, float]]) -> Iterator[Pair]:
        """Matches whose finding duplicates that of a higher-scoring match."""
        chance, cosine = self._scorer.probability, self._scorer.cosine
        ranked = ((chosen[p][0] not in _LITERAL_TIERS, -chance[p], -cosine[p], p) for p in chosen)
        finding_of: dict[int, int] = {}
        for fuzzy, _, _, (g, f) in sorted(ranked):
            fitting = np.flatnonzero(chance[:, f] >= _MATCH).tolist() if fuzzy else ()
            if any(self._repeats((g, f), (h, finding_of[h])) for h in fitting if h in finding_of):
                yield g, f
            else:
                finding_of[g] = f

    def _repeats(self, pair: Pair, better: Pair) -> bool:
        """Whether the finding, which also fits the better match's label, adds nothing to it."""
        s, (g, f), (other_label, other_finding) = self._scorer, pair, better
        if s.near[g, f] and not s.near[g, other_finding]:
            return False  # the same mistake, made in another place
        new = self._new_terms(pair, better)
        if s.cosine[other_label, f] > s.cosine[g, f]:
            return new < _NEW_TERMS_OF_ANOTHER_ISSUE
        ours, theirs = (Place.of(s.gold[g]).closeness(s.places[i]) for i in (f, other_finding))
        if new or ours > theirs or self._new_terms(better, pair) >= _NEW_TERMS_OF_ANOTHER_ISSUE:
            return False
        return bool(s.claims[f].text.likeness(s.claims[other_finding].text) >= s.cosine[g, f])

    def _new_terms(self, pair: Pair, other: Pair) -> int:
        """How many of the terms that a pair shares are on neither side of the other pair."""
        labels, claims = self._scorer.labels, self._scorer.claims
        shared = labels[pair[0]].terms.keys() & claims[pair[1]].text.terms.keys()
        return len(shared - labels[other[0]].terms.keys() - claims[other[1]].text.terms.keys())

    def _shared_words(self, g: int, f: int, tier: Tier) -> Iterable[str]:
        s = self._scorer
        if tier.by_score:
            shared = (t for key, t in s.claims[f].text.terms.items() if key in s.labels[g].terms)
            return paraphrase.weightiest_first(shared)
        finding = s.findings[f] if tier in _LITERAL_TIERS else s.claims[f].finding
        return tier.shared_words(s.gold[g], finding)


def _best_of_the_other_rows(scores: Numbers) -> Numbers:
    """For each cell, the greatest of the other cells in its column."""
    ranked = np.sort(np.vstack([np.zeros(scores.shape[1]), scores]), axis=0)
    best: Numbers = np.where(scores == ranked[-1], ranked[-2], ranked[-1])
    return best


def _log_odds(chance: float) -> float:
    return math.log(chance / (1 - chance))
