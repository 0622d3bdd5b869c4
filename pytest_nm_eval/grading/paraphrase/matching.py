"""The paraphrase tier: a finding says what a label says, in other words.

A pair's score is the cosine between the terms of the label and of the finding's best passage.
It must clear a bar that rises with the passage's vagueness and with its distance from the label.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from pytest_nm_eval.grading.paraphrase.passages import Numbers, PassageIndex
from pytest_nm_eval.grading.paraphrase.terms import Terms, joined, sentences
from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.grading.tiered import Link, shared_tokens
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold

RISE_IF_VAGUE = 0.55
_RISE_IF_FAR = 0.10
_RISE_IN_OTHER_FILE = 0.25
_FAR_LINES = 30

_OPENING_SENTENCES = (1, 2)
_CHARACTERS_PER_SLIP = 10
# Longer texts that are nearly equal share their terms anyway.
_LONGEST_NEAR_EQUAL = 300


def propose(bar: float, gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    """The pairs that clear `bar`, raised as each requires. No pair depends on any other."""
    index = PassageIndex(map(_sentences_of, findings))
    places = list(map(Place.of, findings))
    texts = [plain(finding.description) for finding in findings]
    for g, label in enumerate(gold):
        here = Place.of(label)
        bars = bar + np.array([rise(here, label.end_line or 0, there) for there in places])
        best = np.zeros(len(findings))
        for reading in readings(sentences(label.description)):
            passages, cosine, vagueness, _ = index.compare(reading, bar)
            owners = index.finding_of[passages]
            clear = _clears(cosine, vagueness, bars[owners])
            np.maximum.at(best, owners[clear], cosine[clear])
        for f, likeness in near_equals(plain(label.description), texts):
            if not here.in_other_file(places[f]):
                best[f] = max(best[f], likeness)
        yield from ((g, f, score) for f, score in enumerate(best.tolist()) if score)


def shared_words(bar: float, label: Gold, finding: Finding) -> list[str]:
    """The label's words that are in the passage that matched, the weightiest first."""
    index = PassageIndex([_sentences_of(finding)])
    bar += rise(Place.of(label), label.end_line or 0, Place.of(finding))
    best, shared = 0.0, None
    for reading in readings(sentences(label.description)):
        passages, cosine, vagueness, _ = index.compare(reading, bar)
        scores = cosine * _clears(cosine, vagueness, bar)
        if scores.max(initial=0) > best:
            best, shared = scores.max(), index.shared_terms(reading, passages[scores.argmax()])
    if shared is None:
        return list(shared_tokens(label, finding))
    return [term.spelling for term in sorted(shared, key=lambda t: (not t.specific, -t.weight))]


def _sentences_of(finding: Finding) -> list[Terms]:
    texts = (finding.description, finding.cause, finding.fix)
    return [sentence for text in texts for sentence in sentences(text)]


def _clears(cosine: Numbers, vagueness: Numbers, bar: Numbers | float) -> NDArray[np.bool_]:
    return cosine >= bar + RISE_IF_VAGUE * vagueness


def readings(said: Sequence[Terms]) -> list[Terms]:
    """The label whole, and its opening: the claim comes first, and a finding may omit the rest."""
    lengths = [length for length in _OPENING_SENTENCES if length < len(said)]
    return [joined(said[:length]) for length in (*lengths, len(said)) if length]


def rise(here: Place, end_line: int, there: Place) -> float:
    """Nearness never lowers the bar: remarks on neighbouring lines share their words anyway."""
    if here.in_other_file(there):
        return _RISE_IN_OTHER_FILE
    if not (here.in_same_file(there) and here.line and there.line):
        return 0
    within = here.line - _FAR_LINES <= there.line <= max(here.line, end_line) + _FAR_LINES
    return 0 if within else _RISE_IF_FAR


def near_equals(text: str, others: Sequence[str]) -> Iterator[tuple[int, float]]:
    """The texts that differ by a few slips of the hand, whatever their words or language."""
    if 0 < len(text) <= _LONGEST_NEAR_EQUAL:
        slips = len(text) // _CHARACTERS_PER_SLIP
        close = process.extract_iter(text, others, scorer=Levenshtein.distance, score_cutoff=slips)
        yield from ((index, 1 - distance / len(text)) for _, distance, index in close)
