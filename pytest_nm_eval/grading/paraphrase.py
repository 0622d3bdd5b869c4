"""Grader 3's paraphrase tier: a finding says what a label says, in other words.

A pair's score is the cosine between the terms of the label and of the finding's best passage.
It must reach a threshold that rises with the passage's vagueness and its distance from the label.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA, Levenshtein

from pytest_nm_eval.grading.plain import Place, plain
from pytest_nm_eval.grading.terms import FULL_WEIGHT, Term, Terms, is_name, joined, sentences, size
from pytest_nm_eval.grading.tiers import Link, shared_tokens
from pytest_nm_eval.model.issue import Finding, Gold

# This threshold gave the best F1 against LLM judges in two of three leave-one-repository-out fits.
_THRESHOLD = 0.28
# Added to the threshold for a vague passage, a distant line, and another file.
IF_VAGUE, _IF_FAR, _IF_IN_ANOTHER_FILE = 0.55, 0.10, 0.25
_FAR_LINES = 30

_OPENING_SENTENCES = (1, 2)
_CHARACTERS_PER_TYPO = 10
# Only texts up to this length are checked for typos; longer near-copies match by their terms.
_LONGEST_NEAR_EQUAL = 300

_SENTENCES_READ = 60
_SENTENCES_IN_A_PASSAGE = 2
_ONE_WORD = FULL_WEIGHT**2

# A passage is wholly concrete at this many points. A specific word earns 10 if the label has
# it too and 4 if not, and naming code earns 12 beside two words shared with the label.
_CONCRETE = 24
_SHARED_DETAIL, _OWN_DETAIL, _NAMING_CODE = 10, 4, 12

# The search for misspelt names is quadratic, so it covers only a text's first few names.
_FUZZY_NAMES = 12
_SHORTEST_FUZZY_KEY = 9
_SAME_START = 4

Numbers = NDArray[np.float64]


class Likeness(NamedTuple):
    """How some passages, by index, compare with a label's text. The figures run from 0 to 1."""

    passages: NDArray[np.intp]
    cosine: Numbers
    vagueness: Numbers
    # The share of the label that the passage holds.
    coverage: Numbers


class _Occurrences(NamedTuple):
    """The passages that hold a term, in order, and the term's facts in each."""

    passages: NDArray[np.intp]
    weights: Numbers
    specific: NDArray[np.bool_]
    prose: NDArray[np.bool_]


class PassageIndex:
    """Each finding's sentences: one by one, two in a row, and all together."""

    def __init__(self, findings: Iterable[Sequence[Terms]]) -> None:
        self._postings = defaultdict[str, dict[int, Term]](dict)
        # The names that may be misspelt, under their first letters.
        self._fuzzy = defaultdict[str, dict[str, dict[int, Term]]](dict)
        owners: list[int] = []
        figures = []
        for f, finding in enumerate(findings):
            said = finding[:_SENTENCES_READ]
            fuzzy = _fuzzy_names(joined(said))
            for terms, detail, names_code in _passages(said):
                for key, term in terms.items():
                    self._postings[key][len(owners)] = term
                for key in fuzzy & terms.keys():
                    self._fuzzy[key[:_SAME_START]].setdefault(key, {})[len(owners)] = terms[key]
                owners.append(f)
                figures.append((size(terms), detail, names_code))
        self.finding_of = np.array(owners, dtype=np.intp)
        self._size, self._detail, self._names_code = np.array(figures).reshape(-1, 3).T
        self._known: dict[tuple[str, bool], _Occurrences | None] = {}

    def compare(self, label: Terms, least: float) -> Likeness:
        """The passages that share two terms or more with the label, at a cosine of `least`."""
        found = list(self._look_up(label))
        products = np.zeros(len(self.finding_of))
        for term, (passages, weights, _, _) in found:
            products[passages] += term.weight * weights
        whole = size(label)
        cosine = np.minimum(products / np.sqrt(self._size * whole), 1)
        # Few passages get this far, so the other sums are made for them alone.
        chosen = np.flatnonzero(cosine >= least)
        shared, shared_detail, shared_prose, held = np.zeros((4, len(chosen)))
        for term, (passages, weights, specific, prose) in found if len(chosen) else ():
            at = passages[:-1].searchsorted(chosen)
            present = passages[at] == chosen
            shared += present
            held += present * term.weight**2
            if term.specific:
                shared_detail += (present & specific[at]) * weights[at] * term.weight
            if term.prose:
                shared_prose += present & prose[at]
        points = (
            _SHARED_DETAIL * shared_detail
            + _OWN_DETAIL * np.maximum(self._detail[chosen] - shared_detail, 0)
            + _NAMING_CODE * _ONE_WORD * self._names_code[chosen] * (shared_prose >= 2)
        )
        # Names alone say where a problem is, not what it is.
        concreteness = np.minimum(points / (_CONCRETE * _ONE_WORD), 1) * (shared_prose > 0)
        enough = shared >= 2
        vagueness, coverage = 1 - concreteness[enough], held[enough] / whole
        return Likeness(chosen[enough], cosine[chosen][enough], vagueness, coverage)

    def shared_terms(self, label: Terms, passage: int) -> list[Term]:
        return [term for term, found in self._look_up(label) if passage in found.passages]

    def _look_up(self, label: Terms) -> Iterator[tuple[Term, _Occurrences]]:
        fuzzy = _fuzzy_names(label)
        for key, term in label.items():
            wanted = key, key in fuzzy
            if wanted not in self._known:
                self._known[wanted] = self._occurrences(*wanted)
            if found := self._known[wanted]:
                yield term, found

    def _occurrences(self, key: str, is_fuzzy: bool) -> _Occurrences | None:
        """With `is_fuzzy`, a name that is one typo away counts as the name."""
        held = dict(self._postings.get(key, {}))
        if is_fuzzy:
            names = self._fuzzy[key[:_SAME_START]]
            close = process.extract_iter(key, list(names), scorer=OSA.distance, score_cutoff=1)
            for name, _, _ in close:
                held |= names[name]
        if not held:
            return None
        passages = sorted(held)
        weights, specific, prose, _ = zip(*map(held.__getitem__, passages), strict=True)
        return _Occurrences(
            np.array(passages), np.array(weights, dtype=float), np.array(specific), np.array(prose)
        )


def _passages(said: Sequence[Terms]) -> Iterator[tuple[Terms, int, bool]]:
    """Each passage, with the detail of its vaguest sentence and whether all of them name code.

    That way a sentence of padding cannot make the one beside it concrete.
    """
    details = [sum(t.weight**2 for t in sentence.values() if t.specific) for sentence in said]
    names_code = [any(map(is_name, sentence)) for sentence in said]
    for length in range(1, len(said) + 1):
        if length <= _SENTENCES_IN_A_PASSAGE or length == len(said):
            for start in range(len(said) - length + 1):
                span = slice(start, start + length)
                yield joined(said[span]), min(details[span]), all(names_code[span])


def _fuzzy_names(keys: Iterable[str]) -> set[str]:
    long_names = (key for key in keys if len(key) >= _SHORTEST_FUZZY_KEY and is_name(key))
    # Names with digits are skipped: parse_ipv4 is no typo of parse_ipv6.
    return set(islice((key for key in long_names if key[1:].isalpha()), _FUZZY_NAMES))


def propose(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    """The pairs that reach their threshold. No pair depends on any other."""
    index = PassageIndex(map(_sentences_of, findings))
    places = list(map(Place.of, findings))
    texts = [plain(finding.description) for finding in findings]
    for g, label in enumerate(gold):
        here = Place.of(label)
        thresholds = _THRESHOLD + np.array([distance_penalty(label, there) for there in places])
        best = np.zeros(len(findings))
        for reading in readings(sentences(label.description)):
            passages, cosine, vagueness, _ = index.compare(reading, _THRESHOLD)
            owners = index.finding_of[passages]
            clear = cosine >= thresholds[owners] + IF_VAGUE * vagueness
            np.maximum.at(best, owners[clear], cosine[clear])
        for f, likeness in near_equals(plain(label.description), texts):
            if not here.in_other_file(places[f]):
                best[f] = max(best[f], likeness)
        yield from ((g, f, score) for f, score in enumerate(best.tolist()) if score)


def shared_words(label: Gold, finding: Finding) -> list[str]:
    """The label's words that are in the passage that matched, the weightiest first."""
    index = PassageIndex([_sentences_of(finding)])
    threshold = _THRESHOLD + distance_penalty(label, Place.of(finding))
    best, shared = 0.0, None
    for reading in readings(sentences(label.description)):
        passages, cosine, vagueness, _ = index.compare(reading, threshold)
        scores = cosine * (cosine >= threshold + IF_VAGUE * vagueness)
        if scores.max(initial=0) > best:
            best, shared = scores.max(), index.shared_terms(reading, passages[scores.argmax()])
    return list(shared_tokens(label, finding)) if shared is None else weightiest_first(shared)


def weightiest_first(terms: Iterable[Term]) -> list[str]:
    return [term.spelling for term in sorted(terms, key=lambda t: (not t.specific, -t.weight))]


def _sentences_of(finding: Finding) -> list[Terms]:
    return [*sentences(finding.description), *sentences(finding.cause), *sentences(finding.fix)]


def readings(said: Sequence[Terms]) -> list[Terms]:
    """The label whole, and its opening: the claim comes first, and a finding may omit the rest."""
    lengths = [length for length in _OPENING_SENTENCES if length < len(said)]
    return [joined(said[:length]) for length in (*lengths, len(said)) if length]


def distance_penalty(label: Gold, there: Place) -> float:
    """Nearness earns no bonus: remarks on neighbouring lines share their words anyway."""
    if (here := Place.of(label)).in_other_file(there):
        return _IF_IN_ANOTHER_FILE
    is_far = here.in_same_file(there) and not here.is_within(there, _FAR_LINES, label.end_line or 0)
    return _IF_FAR if is_far else 0


def near_equals(text: str, others: Sequence[str]) -> Iterator[tuple[int, float]]:
    """The texts that differ by a few typos, whatever their words or language."""
    if 0 < len(text) <= _LONGEST_NEAR_EQUAL:
        typos = len(text) // _CHARACTERS_PER_TYPO
        close = process.extract_iter(text, others, scorer=Levenshtein.distance, score_cutoff=typos)
        yield from ((index, 1 - distance / len(text)) for _, distance, index in close)
