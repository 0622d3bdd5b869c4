"""From each pair's probability to matches and doubts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pytest_nm_eval.grading.assignment import Pair
from pytest_nm_eval.grading.credit.weighing import CERTAIN, LIKELY, POSSIBLE, SURE, Weighing
from pytest_nm_eval.grading.grader import score_matches
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.grading.tiers import SHARED_WORDS_SHOWN, Tier, choose
from pytest_nm_eval.grading.versions import KEYWORDS
from pytest_nm_eval.model.score import Doubt, Match, Score

_PARAPHRASE = Tier("paraphrase", lambda gold, findings: (), by_score=True)
_DOUBTS_PER_LABEL = 5
_NEWS_OF_ANOTHER_ISSUE = 2
# A label that a repeated finding had to give up may go to another, this many times over.
_ROUNDS = 3

Chosen = tuple[Pair, Tier, float]


class Choice:
    """The matches: one to one, and with no finding that says another's again.

    A judge's verdict on a pair takes the place of its probability.
    """

    def __init__(self, weighing: Weighing, verdicts: Mapping[Pair, bool] | None = None) -> None:
        self._weighing, self._verdicts = weighing, verdicts or {}
        self._chance = weighing.probability.copy()
        for pair, same in self._verdicts.items():
            self._chance[pair] = same
        self._chosen = self._choose()

    def matches(self) -> list[Match]:
        return [self._match(*chosen) for chosen in self._chosen]

    def score(self, version: int | str) -> Score:
        w = self._weighing
        flags = KEYWORDS.flags(w.given_gold, [c.finding for c in w.claims if not c.all_clear])
        doubtful = self.open_pairs(POSSIBLE, SURE, _DOUBTS_PER_LABEL).items()
        given = sorted((w.gold_order[g], w.finding_order[f], p) for (g, f), p in doubtful)
        doubts = tuple(Doubt(gold=g, finding=f, probability=p) for g, f, p in given)
        score = score_matches(version, w.given_gold, w.given_findings, self.matches(), flags)
        return score.model_copy(update={"doubts": doubts, "unreadable": self._count_unreadable()})

    def open_pairs(self, least: float, sure: float, per_label: int) -> dict[Pair, float]:
        """Each label's likeliest pairs from `least` to `sure`, but for what a sure match took."""
        w = self._weighing
        chance = self._chance * (self._chance < sure)
        matched = {pair for pair, _, _ in self._chosen}
        for g, f in matched:
            if self._chance[g, f] >= sure:
                chance[g, :] = chance[:, f] = 0
        by_label = defaultdict[int, list[Pair]](list)
        for g, f in np.argwhere(chance >= least).tolist():
            by_label[g].append((g, f))

        def rank(pair: Pair) -> tuple[bool, float, int]:
            closeness = Place.of(w.gold[pair[0]]).closeness(Place.of(w.findings[pair[1]]))
            return pair not in matched, -chance[pair], -closeness

        best = (sorted(pairs, key=rank)[:per_label] for pairs in by_label.values())
        return {pair: float(chance[pair]) for pairs in best for pair in pairs}

    def _choose(self) -> list[Chosen]:
        w = self._weighing
        # Probabilities near 1 no longer tell the better paraphrase.
        worth = self._chance + w.evidence.cosine
        likely = {(g, f) for g, f in np.argwhere(self._chance >= LIKELY).tolist()}
        proposals = {**w.links, _PARAPHRASE: [(*pair, worth[pair]) for pair in sorted(likely)]}
        for _ in range(_ROUNDS):
            offered = [(t, [x for x in links if x[:2] in likely]) for t, links in proposals.items()]
            chosen = choose(offered, w.gold, w.findings)
            if not (again := set(self._said_again(chosen))):
                break
            likely -= again
        return [match for match in chosen if match[0] in likely]

    def _said_again(self, chosen: Sequence[Chosen]) -> Iterator[Pair]:
        """The matches whose finding is that of a better match over again."""
        chance, cosine = self._chance, self._weighing.evidence.cosine
        ranked = sorted((tier not in CERTAIN, -chance[p], -cosine[p], p) for p, tier, _ in chosen)
        finding_of: dict[int, int] = {}
        for fuzzy, _, _, (g, f) in ranked:
            fitting = np.flatnonzero(chance[:, f] >= LIKELY).tolist() if fuzzy else ()
            if any(self._repeats((g, f), (h, finding_of[h])) for h in fitting if h in finding_of):
                yield g, f
            else:
                finding_of[g] = f

    def _repeats(self, pair: Pair, better: Pair) -> bool:
        """Whether the finding, which also fits the better match's label, adds nothing to it."""
        w, (g, f), (other_label, other_finding) = self._weighing, pair, better
        cosine, right_place = w.evidence.cosine, w.evidence.right_place
        if right_place[g, f] and not right_place[g, other_finding]:
            return False  # the same mistake, made in another place
        news = self._news(pair, better)
        if cosine[other_label, f] > cosine[g, f]:
            return news < _NEWS_OF_ANOTHER_ISSUE
        here = Place.of(w.gold[g])
        ours, theirs = (here.closeness(Place.of(w.findings[i])) for i in (f, other_finding))
        if news or ours > theirs or self._news(better, pair) >= _NEWS_OF_ANOTHER_ISSUE:
            return False
        return bool(w.claims[f].text.likeness(w.claims[other_finding].text) >= cosine[g, f])

    def _news(self, pair: Pair, other: Pair) -> int:
        """How many of the terms that a pair shares are on neither side of the other pair."""
        labels, claims = self._weighing.labels, self._weighing.claims
        shared = labels[pair[0]].terms.keys() & claims[pair[1]].text.terms.keys()
        return len(shared - labels[other[0]].terms.keys() - claims[other[1]].text.terms.keys())

    def _match(self, pair: Pair, tier: Tier, score: float) -> Match:
        w, (g, f) = self._weighing, pair
        judged = pair in self._verdicts
        return Match(
            gold=w.gold_order[g],
            finding=w.finding_order[f],
            tier="judge" if judged else tier.name,
            score=round(w.evidence.cosine[pair] if tier.by_score else score, 3),
            shared_words=tuple(dict.fromkeys(self._shared_words(g, f, tier)))[:SHARED_WORDS_SHOWN],
            probability=None if judged else self._chance[pair],
        )

    def _shared_words(self, g: int, f: int, tier: Tier) -> Iterator[str]:
        w = self._weighing
        if tier.by_score:
            shared = (t for key, t in w.claims[f].text.terms.items() if key in w.labels[g].terms)
            yield from (t.spelling for t in sorted(shared, key=lambda t: (-t.specific, -t.weight)))
        else:
            finding = w.findings[f] if tier in CERTAIN else w.claims[f].finding
            yield from tier.shared_words(w.gold[g], finding)

    def _count_unreadable(self) -> int:
        """The unmatched findings that could be a missed label, but for the language of either."""
        unsettled = self._weighing.evidence.unreadable & (self._chance > 0)
        for (g, f), _, _ in self._chosen:
            unsettled[g, :] = unsettled[:, f] = False
        return int(unsettled.any(axis=0).sum())
