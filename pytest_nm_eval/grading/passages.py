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
        self._arrays: dict[str, NDArray[np.int32]] = {}
        self._names = defaultdict[str, list[str]](list)
        for key in filter(_may_be_misspelt, postings):
            self._names[key[:_SAME_START]].append(key)

    def compare(self, label: Terms) -> Likeness:
        """The passages that share at least two terms with the label."""
        found = [self._occurrences(key) for key in label]
        passage, their_weight, their_specific, their_prose = np.concatenate(found, axis=1)
        ours = np.array([term[:3] for term in label.values()], dtype=np.int32).T
        weight, specific, prose = np.repeat(ours, [f.shape[1] for f in found], axis=1)
        chosen = np.flatnonzero(np.bincount(passage) >= 2)

        def total(values: NDArray[np.int32]) -> Numbers:
            return np.bincount(passage, values)[chosen].astype(float)

        products = weight * their_weight
        cosine = total(products) / np.sqrt(self._size[chosen] * _size(label))
        shared_detail = total(products * (specific & their_specific))
        shared_prose = total(prose & their_prose)
        points = (
            _SHARED_DETAIL * shared_detail
            + _OWN_DETAIL * np.maximum(self._detail[chosen] - shared_detail, 0)
            + _NAMING_CODE * _ONE_WORD * self._names_code[chosen] * (shared_prose >= 2)
        )
        # Names alone say where a problem is, not what it is.
        concreteness = np.minimum(points / (_CONCRETE * _ONE_WORD), 1) * (shared_prose > 0)
        return Likeness(chosen, np.minimum(cosine, 1), 1 - concreteness)

    def spellings(self, key: str) -> list[str]:
        """The key, and for a long name those in the review that are one slip away from it."""
        if not _may_be_misspelt(key):
            return [key]
        names = self._names[key[:_SAME_START]]
        close = process.extract(key, names, scorer=OSA.distance, score_cutoff=1, limit=None)
        return [name for name, _, _ in close]

    def _occurrences(self, key: str) -> NDArray[np.int32]:
        """Four rows: the passages with the term, and its weight, `specific` and `prose` in each."""
        if key not in self._arrays:
            rows = {row for spelling in self.spellings(key) for row in self._postings[spelling]}
            self._arrays[key] = np.array(sorted(rows), dtype=np.int32).reshape(-1, 4).T.copy()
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
