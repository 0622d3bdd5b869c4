"""Telling which of a finding's words come from the diff or the intent."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from pytest_nm_eval.grading.terms import is_name, split_sentences, terms_of
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.review import Echo, copy_key

# A run of Chinese or Japanese characters, a word, a dotted name, or an operator.
_PIECE = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]+|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:\.[A-Za-z0-9_]+)*"
    r"|[=!]==?|[<>]=|&&|\|\|"
)
_TRUE_IN_A_ROW = re.compile(b"\1+")
_STEMS_IN_A_COPY, _PIECES_IN_A_COPY = 4, 3
_PIECES_IN_A_LIST = 4
# A word that makes up this share of a sentence is treated as a list separator.
_SEPARATOR_FREQUENCY = 0.2
_LINES_AROUND, _PLACES_TRIED = 4, 50


class Piece(NamedTuple):
    """A word or a name in a sentence, with the stems of its parts. Stop words have none."""

    place: re.Match[str]
    stems: tuple[str, ...]
    repeated: bool


class ChangeWords(NamedTuple):
    """The word stems of a diff and an intent, and every three consecutive stems."""

    words: frozenset[str]
    triples: frozenset[tuple[str, ...]]

    @staticmethod
    @lru_cache(maxsize=2)
    def read(text: str) -> "ChangeWords":
        distinct = " ".join(set(text.split()))
        # A name in lower case, or with its parts run together, is still that name.
        words = frozenset(_stems_in(f"{distinct} {distinct.lower().replace('_', '')}"))
        return ChangeWords(words, frozenset(_triples(_stems_in(text))))

    @staticmethod
    def of(echo: Echo) -> "ChangeWords":
        """The part of the change that one review repeats, from the echo stored with it."""
        triples = (triple for quote in echo.quotes for triple in _triples(quote.split()))
        return ChangeWords(frozenset(echo.words.split()), frozenset(triples))

    def holds(self, text: str) -> bool:
        """Whether each sentence of the text is in the change as it stands, stop words aside."""
        said = map(_stems_in, split_sentences(text))
        return all(self.words.issuperset(s) and self.triples.issuperset(_triples(s)) for s in said)

    def pieces(self, sentence: str) -> list[Piece]:
        return [
            Piece(place, stems := _stems(place[0]), stems != () and self.words.issuperset(stems))
            for place in _PIECE.finditer(sentence)
        ]

    def quoted(self, pieces: Sequence[Piece]) -> set[int]:
        """The indexes of the pieces that are copied in their order, or listed in any order.

        One or two names are not a quote: a finding must be able to say what it is about.
        """
        if sum(piece.repeated for piece in pieces) < _PIECES_IN_A_COPY:
            return set()
        quoted = set(chain.from_iterable(_word_lists(pieces)))
        owners = [index for index, piece in enumerate(pieces) for _ in piece.stems]
        for run in self.copied([stem for piece in pieces for stem in piece.stems]):
            copy = owners[run]
            if len(copy) >= _STEMS_IN_A_COPY and len(set(copy)) >= _PIECES_IN_A_COPY:
                quoted.update(range(copy[0], copy[-1] + 1))
        return quoted

    def copied(self, stems: Sequence[str]) -> Iterator[slice]:
        """The runs of three stems or more that the change has in the same order."""
        known = map(self.triples.__contains__, _triples(stems))
        return (slice(start, stop + 2) for start, stop in _runs(known))


def echo_in(findings: Sequence[Finding], diff: str, intent: str) -> Echo:
    """The part of the change that the findings repeat."""
    change, words, quotes = ChangeWords.read(f"{diff}\n{intent}"), set[str](), set[str]()
    texts = {text for f in findings for text in (f.description, f.cause, f.fix)}
    for stems in (_stems_in(sentence) for text in texts for sentence in split_sentences(text)):
        words |= change.words.intersection(stems)
        quotes.update(" ".join(stems[run]) for run in change.copied(stems))
    keys = tuple(sorted(set(map(copy_key, _copies(findings, change, diff, intent)))))
    return Echo(words=" ".join(sorted(words)), quotes=tuple(sorted(quotes)), copies=keys)


def _copies(
    findings: Iterable[Finding], change: ChangeWords, diff: str, intent: str
) -> Iterator[Finding]:
    """The findings that quote one hunk or the intent and add no word, not even a "not".

    A terse finding may use only words of the change, so they must also keep the change's order.
    """
    hunks, intended, whole = _words_by_hunk(diff), set(_words(intent)), f"{diff}\n{intent}"
    for finding in findings:
        text = "\n".join((finding.description, finding.cause, finding.fix))
        words = set(_words(text)) - intended
        if any(words <= hunk for hunk in hunks) and (
            any(change.quoted(change.pieces(sentence)) for sentence in split_sentences(text))
            or all(_has_in_order(whole, _words(part)) for part in re.split(r"\. |\n", text))
        ):
            yield finding


@lru_cache(maxsize=2)
def _words_by_hunk(diff: str) -> list[set[str]]:
    return [set(_words(hunk)) for hunk in diff.split("\n@@")]


def _has_in_order(text: str, words: Sequence[str]) -> bool:
    """Whether a few neighbouring lines have these words in this order, with gaps or not."""
    lines, numbers_of = _indexed_lines(text)
    rarest = min((numbers_of.get(word, []) for word in words), key=len, default=[0])
    for number in rarest[:_PLACES_TRIED]:
        near = lines[max(number - _LINES_AROUND, 0) : number + _LINES_AROUND + 1]
        ahead = iter(_words("\n".join(near)))
        if all(word in ahead for word in words):
            return True
    return False


@lru_cache(maxsize=2)
def _indexed_lines(text: str) -> tuple[list[str], dict[str, list[int]]]:
    lines, numbers_of = text.splitlines(), defaultdict(list)
    for number, line in enumerate(lines):
        for word in set(_words(line)):
            numbers_of[word].append(number)
    return lines, numbers_of


def _words(text: str) -> tuple[str, ...]:
    # A terse finding, such as "values == []", may add nothing but a comparison or a value.
    return tuple(re.findall(r"\w+|[=!<>]=|\[\]", text.lower()))


def _word_lists(pieces: Sequence[Piece]) -> Iterator[range]:
    """Runs of the change's words, with nothing but separators between them."""
    often = max(_PIECES_IN_A_LIST, len(pieces) * _SEPARATOR_FREQUENCY)
    counts = Counter([piece.place[0] for piece in pieces if not piece.repeated])
    rest = [i for i, p in enumerate(pieces) if p.repeated or counts[p.place[0]] < often]
    for start, stop in _runs([pieces[index].repeated for index in rest]):
        if stop - start >= _PIECES_IN_A_LIST:
            yield range(rest[start], rest[stop - 1] + 1)


def _stems_in(text: str) -> list[str]:
    return list(chain.from_iterable(map(_stems_between_spaces, text.split())))


@lru_cache(maxsize=1 << 16)
def _stems_between_spaces(chunk: str) -> tuple[str, ...]:
    return tuple(chain.from_iterable(map(_stems, _PIECE.findall(chunk))))


@lru_cache(maxsize=1 << 16)
def _stems(piece: str) -> tuple[str, ...]:
    return tuple(key for key in terms_of(piece) if not is_name(key))


def _triples(stems: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(stems, stems[1:], stems[2:], strict=False)


def _runs(flags: Iterable[bool]) -> Iterator[tuple[int, int]]:
    """Where each run of true flags starts and stops."""
    return (run.span() for run in _TRUE_IN_A_ROW.finditer(bytes(flags)))
