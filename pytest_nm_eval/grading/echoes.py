"""Finding what a review repeats from the change, however it is split or wrapped."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple

from pytest_nm_eval.grading.credit.languages import terms_of
from pytest_nm_eval.grading.paraphrase.terms import is_name, split_sentences
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding

# A word, a name with its dots, an operator, or one character of a script without spaces.
_PIECE = re.compile(
    r"[^\W\u3040-\u30ff\u3400-\u9fff]+(?:\.\w+)*|[=!]==?|[<>]=|&&|\|\||[\u3040-\u30ff\u3400-\u9fff]+"
)
_IN_A_QUOTE = 3
_IN_A_PILE = 4

Triple = tuple[str, ...]


class Piece(NamedTuple):
    """A word or a name in a sentence, with the stems of its parts. Grammar has none."""

    start: int
    end: int
    stems: tuple[str, ...]
    repeated: bool


class Change:
    """What is known of a change, for telling which parts of a sentence come from it."""

    def __init__(self, echo: Echo) -> None:
        self.words = frozenset(echo.words.split())
        self._triples = {triple for quote in echo.quotes for triple in _triples(quote.split())}

    def pieces(self, sentence: str) -> list[Piece]:
        found = ((match.span(), _stems(match[0])) for match in _PIECE.finditer(sentence))
        return [
            Piece(*span, stems, bool(stems) and self.words.issuperset(stems))
            for span, stems in found
        ]

    def quotes(self, pieces: Sequence[Piece]) -> Iterator[range]:
        """The pieces that are copied in their order, or piled up with no grammar between them.

        A name or two are no quote: a finding must be able to say what it is about.
        """
        owners = [index for index, piece in enumerate(pieces) for _ in piece.stems]
        stems = [stem for piece in pieces for stem in piece.stems]
        for run in _runs(triple in self._triples for triple in _triples(stems)):
            quoted = owners[run.start : run.stop + _IN_A_QUOTE - 1]
            if len(run) > 1 and len(set(quoted)) >= _IN_A_QUOTE:
                yield range(quoted[0], quoted[-1] + 1)
        yield from (run for run in _runs(p.repeated for p in pieces) if len(run) >= _IN_A_PILE)


def echo_of(findings: Sequence[Finding], diff: str, intent: str) -> Echo:
    """What the findings repeat. It depends on no label, so it holds when the labels change."""
    words, triples = _read_change(diff, intent)
    if not words:
        return Echo()
    repeated, quotes = set[str](), set[str]()
    for text in {text for f in findings for text in (f.description, f.cause, f.fix) if text}:
        for sentence in split_sentences(text):
            stems = _stems_in(sentence)
            repeated |= words.intersection(stems)
            for run in _runs(triple in triples for triple in _triples(stems)):
                quotes.add(" ".join(stems[run.start : run.stop + _IN_A_QUOTE - 1]))
    return Echo(words=" ".join(sorted(repeated)), quotes=tuple(sorted(quotes)))


@lru_cache(maxsize=2)
def _read_change(diff: str, intent: str) -> tuple[set[str], set[Triple]]:
    text = f"{diff}\n{intent}"
    stems = _stems_in(text)
    # A name in lower case, or with its parts run together, is still that name.
    joined = (_stems(p.lower().replace("_", "")) for p in set(_PIECE.findall(text)))
    return {*stems, *chain.from_iterable(joined)}, set(_triples(stems))


def _stems_in(text: str) -> list[str]:
    return list(chain.from_iterable(map(_stems, _PIECE.findall(text))))


@lru_cache(maxsize=1 << 16)
def _stems(piece: str) -> tuple[str, ...]:
    return tuple(key for key in terms_of(piece) if not is_name(key))


def _triples(stems: Sequence[str]) -> Iterator[Triple]:
    return zip(stems, stems[1:], stems[2:], strict=False)


def _runs(flags: Iterable[bool]) -> Iterator[range]:
    """Where the flags are true in a row."""
    start = 0
    for flag, group in groupby(flags):
        stop = start + len(list(group))
        if flag:
            yield range(start, stop)
        start = stop
