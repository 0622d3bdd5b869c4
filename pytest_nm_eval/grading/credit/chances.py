"""The evidence that a label and a finding are the same issue, and the log-odds that follow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_nm_eval.grading.credit.claims import Claim, Text
from pytest_nm_eval.grading.credit.weights import Weights
from pytest_nm_eval.grading.paraphrase.matching import RISE_IF_VAGUE, readings, rise
from pytest_nm_eval.grading.paraphrase.passages import Numbers, PassageIndex
from pytest_nm_eval.grading.paraphrase.terms import Terms
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.model.gold import Gold, Wording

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
