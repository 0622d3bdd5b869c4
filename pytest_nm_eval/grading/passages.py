"""An index of the passages of a review, against which a label is scored all at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from pytest_nm_eval.grading.terms import FULL_WEIGHT, Terms, is_name, joined, sentences
from pytest_nm_eval.model.finding import Finding

_SENTENCES_READ = 60
_SENTENCES_IN_A_PASSAGE = 3
_ONE_WORD = FULL_WEIGHT**2

# A passage is wholly concrete at this many points. A specific word earns 10 if the label has
# it too and 4 if not, and naming code earns 12 beside two words shared with the label.
_CONCRETE = 24
_SHARED_DETAIL, _OWN_DETAIL, _NAMING_CODE = 10, 4, 12

_SHORTEST_MISSPELT_KEY = 9
_SAME_START = 4

Numbers = NDArray[np.float64]


class Likeness(NamedTuple):
    """How some passages, by index, compare with a label's text. Both figures run from 0 to 1."""

    passages: NDArray[np.intp]
    cosine: Numbers
    vagueness: Numbers


class _Occurrences(NamedTuple):
    """The passages that hold a term, in order, and the term's facts in each."""

    passages: NDArray[np.intp]
    weights: Numbers
    specific: NDArray[np.bool_]
    prose: NDArray[np.bool_]


class PassageIndex:
    """Each finding's sentences: one by one, a few in a row, and all together."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.terms: list[Terms] = []
        postings = defaultdict[str, list[tuple[int, int, bool, bool]]](list)
        owners: list[int] = []
        figures = []
        for f, finding in enumerate(findings):
            for terms, detail, names_code in _passages(finding):
                for key, term in terms.items():
                    postings[key].append((len(owners), term.weight, term.specific, term.prose))
                self.terms.append(terms)
                owners.append(f)
                figures.append((_size(terms), detail, names_code))
        self.finding_of = np.array(owners, dtype=np.intp)
        self._size, self._detail, self._names_code = np.array(figures).reshape(-1, 3).T
        self._postings = postings
        self._arrays: dict[str, _Occurrences] = {}
        self._names = defaultdict[str, list[str]](list)
        for key in filter(_may_be_misspelt, postings):
            self._names[key[:_SAME_START]].append(key)

    def compare(self, label: Terms, least: float) -> Likeness:
        """The passages that share two terms or more with the label, at a cosine of `least`."""
        found = [(term, *self._occurrences(key)) for key, term in label.items()]
        products = np.zeros(len(self.terms))
        for term, passages, weights, _, _ in found:
            products[passages] += term.weight * weights
        cosine = np.minimum(products / np.sqrt(self._size * _size(label)), 1)
        # Few passages get this far, so the other sums are made for them alone.
        chosen = np.flatnonzero(cosine >= least)
        shared, shared_detail, shared_prose = np.zeros((3, len(chosen)))
        for term, passages, weights, specific, prose in found:
            if len(chosen) and len(passages):
                at = passages.searchsorted(chosen).clip(max=len(passages) - 1)
                present = passages[at] == chosen
                shared += present
                shared_detail += present * term.specific * specific[at] * weights[at] * term.weight
                shared_prose += present * term.prose * prose[at]
        points = (
            _SHARED_DETAIL * shared_detail
            + _OWN_DETAIL * np.maximum(self._detail[chosen] - shared_detail, 0)
            + _NAMING_CODE * _ONE_WORD * self._names_code[chosen] * (shared_prose >= 2)
        )
        # Names alone say where a problem is, not what it is.
        concreteness = np.minimum(points / (_CONCRETE * _ONE_WORD), 1) * (shared_prose > 0)
        enough = shared >= 2
        return Likeness(chosen[enough], cosine[chosen][enough], 1 - concreteness[enough])

    def spellings(self, key: str) -> list[str]:
        """The key, and for a long name those in the review that are one slip away from it."""
        if not _may_be_misspelt(key):
            return [key]
        names = self._names[key[:_SAME_START]]
        close = process.extract(key, names, scorer=OSA.distance, score_cutoff=1, limit=None)
        return [name for name, _, _ in close]

    def _occurrences(self, key: str) -> _Occurrences:
        if key not in self._arrays:
            rows = {row for spelling in self.spellings(key) for row in self._postings[spelling]}
            table = np.array(sorted(rows), dtype=np.intp).reshape(-1, 4).T
            passages, weights = table[0].copy(), table[1].astype(float)
            self._arrays[key] = _Occurrences(passages, weights, table[2] > 0, table[3] > 0)
        return self._arrays[key]


def _passages(finding: Finding) -> Iterator[tuple[Terms, int, bool]]:
    """Each passage, with the detail of its vaguest sentence and whether all of them name code.

    So a sentence of padding cannot make the one beside it concrete.
    """
    texts = (finding.description, finding.cause, finding.fix)
    said = [sentence for text in texts for sentence in sentences(text)][:_SENTENCES_READ]
    details = [sum(t.weight**2 for t in sentence.values() if t.specific) for sentence in said]
    names_code = [any(map(is_name, sentence)) for sentence in said]
    for length in range(1, len(said) + 1):
        if length <= _SENTENCES_IN_A_PASSAGE or length == len(said):
            for start in range(len(said) - length + 1):
                span = slice(start, start + length)
                yield joined(said[span]), min(details[span]), all(names_code[span])


def _size(terms: Terms) -> int:
    return sum(term.weight**2 for term in terms.values())


def _may_be_misspelt(key: str) -> bool:
    # With a digit, one character apart is rather another name: sha256, sha512.
    return is_name(key) and len(key) >= _SHORTEST_MISSPELT_KEY and key[1:].isalpha()
