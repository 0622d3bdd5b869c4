"""What a finding itself claims: its text, less what it only repeats from the change."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

from pytest_nm_eval.grading.credit.all_clear import is_all_clear
from pytest_nm_eval.grading.credit.languages import Language, language_of, terms_of
from pytest_nm_eval.grading.echoes import Change, Piece
from pytest_nm_eval.grading.paraphrase.terms import Terms, joined, size, split_sentences
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding

# A word that a review puts around this many different bits of the change is a mere wrapper.
_WRAPPINGS = 3
_WORDS_IN_A_NEW_SENTENCE = 6


@dataclass(frozen=True)
class Text:
    """A text as the terms of its sentences."""

    sentences: list[Terms]
    language: Language

    @classmethod
    def of(cls, *texts: str) -> Self:
        language = language_of(" ".join(texts))
        pieces = (piece for text in texts if text for piece in split_sentences(text))
        return cls([terms for piece in pieces if (terms := terms_of(piece, language))], language)

    @cached_property
    def terms(self) -> Terms:
        return joined(self.sentences)

    @cached_property
    def _length(self) -> float:
        return math.sqrt(size(self.terms)) or 1

    def likeness(self, other: "Text") -> float:
        """The cosine between two whole texts."""
        ours, theirs = self.terms, other.terms
        product = sum(ours[key].weight * theirs[key].weight for key in ours.keys() & theirs.keys())
        return product / (self._length * other._length)


@dataclass(frozen=True)
class Claim:
    """A finding as v4 reads it."""

    # The finding with blanks for its quotes.
    finding: Finding
    text: Text
    all_clear: bool
    # The stems that it has from the change, in the stretches between its own words.
    repeated: tuple[frozenset[str], ...] = ()
    # Whether it is nothing but bits of the change.
    only_repeats: bool = False

    def is_grounded(self, other: Text) -> bool:
        """Whether it shares more with the text than a name from the change, dressed up.

        It must share words of its own, or else work the change's words into what it says.
        """
        if not self.repeated:
            return True
        ours, theirs = self.text.terms, other.terms
        own = self.own_words
        shared = own & theirs.keys()
        if len(shared) > 1 or any(ours[key].specific for key in shared):
            return True
        stretches = {both for stems in self.repeated if (both := stems.intersection(theirs))}
        return len(stretches) > 1 and len(own) > 1 and any(ours[key].specific for key in own)

    @cached_property
    def own_words(self) -> set[str]:
        """The stems that it uses as words, and that the change lacks."""
        prose = {key for key, term in self.text.terms.items() if term.prose}
        return prose.difference(*self.repeated)


def claims_of(findings: Sequence[Finding], echo: Echo | None) -> list[Claim]:
    """Each finding's claim. Without an echo, every word counts as the finding's own."""
    if echo is None or not echo.words:
        return [Claim(f, Text.of(f.description, f.cause, f.fix), is_all_clear(f)) for f in findings]
    change = Change(echo)
    texts = {text for f in findings for text in (f.description, f.cause, f.fix)}
    read = {text: [_Sentence(s, change) for s in split_sentences(text)] for text in texts}
    wrapped = defaultdict[str, set[frozenset[str]]](set)
    for sentence in (s for sentences in read.values() for s in sentences if s.repeated):
        for stem in sentence.own:
            wrapped[stem].add(sentence.repeated)
    wrappers = {stem for stem, bits in wrapped.items() if len(bits) >= _WRAPPINGS}
    return [_claim(finding, read, wrappers) for finding in findings]


class _Sentence:
    def __init__(self, text: str, change: Change) -> None:
        self._text = text
        self._pieces = change.pieces(text)
        stems = {stem for piece in self._pieces for stem in piece.stems}
        self.repeated = frozenset(stems & change.words)
        self.own = {stem for stem in stems - change.words if stem[0].isalpha()}
        self._quoted = {index for run in change.quotes(self._pieces) for index in run}

    @property
    def only_repeats(self) -> bool:
        """A large change has nearly every word, so a sentence of its words may still be new."""
        loose = sum(p.repeated and i not in self._quoted for i, p in enumerate(self._pieces))
        return not self.own and (bool(self._quoted) or loose < _WORDS_IN_A_NEW_SENTENCE)

    def cut(self, wrappers: set[str]) -> tuple[str, list[frozenset[str]]]:
        """The sentence less its quotes, and the stretches of the change's stems that are left.

        If it has nothing but wrappers of its own, all that it repeats is a quote.
        """
        quoted = self._quoted
        if self.own <= wrappers:
            quoted = {i for i, p in enumerate(self._pieces) if p.repeated or not p.stems}
        kept: list[Piece] = []
        text, start = "", 0
        for index, piece in enumerate(self._pieces):
            if index in quoted:
                text += " " if index - 1 in quoted else self._text[start : piece.start]
                start = piece.end
            elif piece.stems:
                kept.append(piece)
        stretches = (
            self.repeated.intersection(stem for piece in group for stem in piece.stems)
            for _, group in groupby(kept, lambda piece: self.own.isdisjoint(piece.stems))
        )
        return text + self._text[start:], list(filter(None, stretches))


def _claim(finding: Finding, read: dict[str, list[_Sentence]], wrappers: set[str]) -> Claim:
    fields = {"description": finding.description, "cause": finding.cause, "fix": finding.fix}
    cut = {name: [s.cut(wrappers) for s in read[text]] for name, text in fields.items()}
    left = [part for parts in cut.values() for part in parts]
    language = language_of(" ".join(fields.values()))
    texts = {name: " ".join(text for text, _ in parts) for name, parts in cut.items()}
    return Claim(
        finding.model_copy(update=texts),
        Text([terms for text, _ in left if (terms := terms_of(text, language))], language),
        is_all_clear(finding),
        tuple(stretch for _, stretches in left for stretch in stretches),
        all(sentence.only_repeats for text in fields.values() for sentence in read[text]),
    )
