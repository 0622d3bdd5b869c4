"""Fit the weights of grader v4 to the judged reviews, and print them.

python benchmarks/grading_fit.py [SHARED]
"""

import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from agreement_data import SHARED, Judged, judged_reviews
from scipy.optimize import minimize
from scipy.special import expit

from pytest_nm_eval.grading.credit.change import Change
from pytest_nm_eval.grading.credit.claims import Text, claims_of
from pytest_nm_eval.grading.credit.weighing import FITTED, Evidence, Weights, by_words, evidence
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold, Wording

# Keeps a weight small unless the data insist.
_RIDGE = 0.02
_SETTLED_FOR_FITTING = 6


def fit_words(reviews: Sequence[Judged]) -> Weights:
    """Logistic regression of "the judge saw the label found" on the label's best pair.

    The judges name only one finding for a label, so most pairs have no truth of their own.
    """
    weights = Weights(cosine=1, coverage=0, rival=0, base=0, like_a_yes=0, like_a_no=0)
    for _ in range(2):  # which pair is best depends on the weights
        rows = [
            (seen.cosine[pair], seen.coverage[pair], seen.rival[pair], 1, found)
            for seen, pair, found in _best_pairs(reviews, weights)
        ]
        weights = Weights(*_regress(np.array(rows), 0), like_a_yes=0, like_a_no=0)
    return weights


def fit_settled(reviews: Sequence[Judged], weights: Weights) -> Weights:
    """The weights with those for settled findings added, the others held."""
    pairs = list(_best_pairs(with_settled(reviews, _SETTLED_FOR_FITTING), weights))
    rows = [(seen.like_a_yes[pair], seen.like_a_no[pair], found) for seen, pair, found in pairs]
    known = np.array([by_words(seen, weights)[pair] for seen, pair, _ in pairs])
    yes, no = _regress(np.array(rows), known)
    return weights._replace(like_a_yes=yes, like_a_no=no)


def with_settled(reviews: Sequence[Judged], count: int) -> list[Judged]:
    """Each label with the judge's verdict on `count` findings of other tools, as if settled."""
    verdicts = defaultdict(list)
    for review in filter(lambda review: review.findings, reviews):
        for g, label in enumerate(review.gold):
            seen = _evidence(review.gold, review.findings)
            f = review.matches.get(g, seen.cosine[g].argmax())
            wording = Wording(description=review.findings[f].description)
            verdicts[review.judge, label].append((review.tool, wording, g in review.matches))
    chance = random.Random(0)

    def settled(label: Gold, review: Judged) -> Gold:
        others = [v for v in verdicts[review.judge, label] if v[0] != review.tool]
        drawn = chance.sample(others, min(count, len(others)))
        yes, no = (tuple(w for _, w, same in drawn if same is side) for side in (True, False))
        return label.model_copy(update={"same_as": yes, "not_same_as": no})

    return [r._replace(gold=tuple(settled(label, r) for label in r.gold)) for r in reviews]


def _best_pairs(reviews: Sequence[Judged], weights: Weights):
    for review in filter(lambda review: review.findings, reviews):
        seen = _evidence(review.gold, review.findings)
        for g, f in enumerate(by_words(seen, weights).argmax(axis=1)):
            yield seen, (g, f), g in review.matches


@cache
def _evidence(gold: tuple[Gold, ...], findings: tuple[Finding, ...]) -> Evidence:
    texts = [Text.of(label.description) for label in gold]
    return evidence(gold, texts, claims_of(findings, Change.of(Echo())))


def _regress(rows: np.ndarray, known: np.ndarray | float) -> list[float]:
    """The last column is the outcome. `known` is log-odds that are not to be fitted."""
    features, outcome = rows[:, :-1], rows[:, -1]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds = features @ weights + known
        value = np.sum(np.logaddexp(0, odds) - outcome * odds) + _RIDGE * weights @ weights
        return value, features.T @ (expit(odds) - outcome) + 2 * _RIDGE * weights

    return minimize(loss, np.zeros(features.shape[1]), jac=True).x.round(1).tolist()


if __name__ == "__main__":
    judged = judged_reviews(Path(sys.argv[1]) if sys.argv[1:] else SHARED)
    print("fitted:", fit_settled(judged, fit_words(judged)))
    print("in use:", FITTED)
