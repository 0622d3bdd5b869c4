"""A change as word stems, for telling what a text has from it, however it is split or wrapped."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from pytest_nm_eval.grading.paraphrase import terms
from pytest_nm_eval.grading.paraphrase.terms import (
    FULL_WEIGHT,
    Term,
    Terms,
    is_name,
    split_sentences,
    terms_in,
)
from pytest_nm_eval.model.echo import Echo
from pytest_nm_eval.model.finding import Finding

# Any other language is foreign: we have no list of its grammar.
Language = Literal["english", "chinese", "japanese", "foreign"]

_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_HIRAGANA = re.compile("[\u3040-\u309f]")
# Model-written: Japanese writes its grammar in hiragana. The rest is grammar and review talk.
_UNSPACED_FILLER = re.compile(
    "[\u3040-\u309f]+|可能性?|場合|問題|必要|発生|原因|処理|エラー|コード"
    "|导致|造成|因为|由于|所以|因此|如果|但是|而且|并且|或者|以及|没有|无法|不能|不会|应该|需要|可以"
    "|建议|问题|这里|这个|一个|进行|使用|出现|发生|存在|情况|时候|代码|错误|处理|从而|已经|正确"
    "|函数|方法|调用|抛出|异常|请求|失败|检查|缺少|用户|数据"
    "|[的了是在被把将会也都就而与及这那其该]"
)
_KATAKANA = re.compile("[\u30a1-\u30fa][\u30a1-\u30fa\u30fc]+")

_CODE = re.compile(r"`[^`]*`")
_PLAIN_WORD = re.compile(r"(?<![\w./-])[^\W\d_\u3040-\u30ff\u3400-\u9fff]+(?![\w(/-]|\.\w)")
# Model-written: common words of other languages in Latin letters that English prose lacks.
_OTHER_GRAMMAR = """
aber als auf aus avec bei beim bir bu cada ce cette chaque che com como con cuando dan dans das
dass de del della dem den der des det die dla du een ein eine einem einen einer el elle em en es
est esta este et fehlt het ikke il inget inte ist jamais jest jika karena kein keine la las le les
los mai mit nach nadie ne nicht nie niet non nooit nunca och oder og ogni para pas pero por porque
pour puede quand quando que qui se sempre si sich sie siempre sin sind sont su sur tidak um uma un
una und une uno van ve veya viene vom von voor weil wenn werden wird wordt yang zu zum zur
"""
# What English shares with the above languages says nothing for it.
_AMBIGUOUS = "a also am an as do error he in is me no of on per so to via was we will"
_LEAST_WORDS_TO_TELL = 9
_LONGEST_GRAMMAR_WORD = 4


def language_of(text: str) -> Language:
    prose = _CODE.sub(" ", text).lower()
    words = _PLAIN_WORD.findall(prose)
    known, other = _word_lists()
    english = sum(word in known or word.removesuffix("s") in known for word in words)
    foreign = sum(word in other or not word.isascii() for word in words)
    if len(_UNSPACED.findall(prose)) > 2 * len(words):
        return "japanese" if _HIRAGANA.search(prose) else "chinese"
    if foreign > english or (english == 0 and len(words) >= _LEAST_WORDS_TO_TELL):
        return "foreign"
    return "english"


def terms_of(sentence: str, language: Language = "english") -> Terms:
    """A sentence's terms. In a foreign one the short words are left out, as grammar mostly is."""
    if sentence.isascii():
        terms = terms_in(sentence)
    else:
        sentence = _UNSPACED_FILLER.sub(" ", sentence)
        borrowed = {w: Term(FULL_WEIGHT, True, True, w) for w in _KATAKANA.findall(sentence)}
        terms = terms_in(_KATAKANA.sub(" ", sentence)) | borrowed
    if language == "foreign":
        return {key: term for key, term in terms.items() if not _is_short_word(term)}
    return terms


def _is_short_word(term: Term) -> bool:
    # A letter of Hangul, like those after it, is a whole syllable.
    return term.prose and len(term.spelling) <= _LONGEST_GRAMMAR_WORD and term.spelling < "\u3040"


@cache
def _word_lists() -> tuple[set[str], set[str]]:
    english = set(f"{terms.FILLER} {terms.GENERIC}".split())
    return english - set(_AMBIGUOUS.split()), set(_OTHER_GRAMMAR.split())


# A stretch of a script without spaces, a word, a name with its dots, or an operator.
_PIECE = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]+|[^\W\u3040-\u30ff\u3400-\u9fff]+(?:\.[A-Za-z0-9_]+)*"
    r"|[=!]==?|[<>]=|&&|\|\|"
)
_TRUE_IN_A_ROW = re.compile(b"\1+")
_STEMS_IN_A_COPY, _PIECES_IN_A_COPY = 4, 3
_PIECES_IN_A_PILE = 4
# A word that makes up this much of a sentence only holds a list together.
_SHARE_OF_GLUE = 0.2

Triple = tuple[str, ...]


class Piece(NamedTuple):
    """A word or a name in a sentence, with the stems of its parts. Grammar has none."""

    place: re.Match[str]
    stems: tuple[str, ...]
    repeated: bool


@dataclass(frozen=True)
class Change:
    """The stems of a diff and an intent, and each three of them that stand in a row."""

    words: frozenset[str]
    triples: frozenset[Triple]

    @staticmethod
    @lru_cache(maxsize=2)
    def read(text: str) -> "Change":
        words = frozenset(chain.from_iterable(map(_spellings, set(text.split()))))
        return Change(words, frozenset(_triples(_stems_in(text))))

    @staticmethod
    def of(echo: Echo) -> "Change":
        """As much of the change as matters to the review that the echo is of."""
        triples = (triple for quote in echo.quotes for triple in _triples(quote.split()))
        return Change(frozenset(echo.words.split()), frozenset(triples))

    def cut_down_to(self, texts: Iterable[str]) -> Echo:
        words, quotes = set[str](), set[str]()
        for stems in (_stems_in(sentence) for text in texts for sentence in sentences_in(text)):
            words |= self.words.intersection(stems)
            quotes.update(" ".join(stems[run]) for run in self._copied(stems))
        return Echo(words=" ".join(sorted(words)), quotes=tuple(sorted(quotes)))

    def holds(self, text: str) -> bool:
        """Whether each sentence of the text is in the change as it stands, grammar aside."""
        said = map(_stems_in, sentences_in(text))
        return all(self.words.issuperset(s) and self.triples.issuperset(_triples(s)) for s in said)

    def pieces(self, sentence: str) -> list[Piece]:
        return [
            Piece(place, stems := _stems(place[0]), stems != () and self.words.issuperset(stems))
            for place in _PIECE.finditer(sentence)
        ]

    def quoted(self, pieces: Sequence[Piece]) -> set[int]:
        """The indexes of the pieces that are copied in their order, or piled up in any.

        A name or two are no quote: a finding must be able to say what it is about.
        """
        if sum(piece.repeated for piece in pieces) < _PIECES_IN_A_COPY:
            return set()
        return set(chain(*self._copies(pieces), *_piles(pieces)))

    def _copies(self, pieces: Sequence[Piece]) -> Iterator[range]:
        owners = [index for index, piece in enumerate(pieces) for _ in piece.stems]
        for run in self._copied([stem for piece in pieces for stem in piece.stems]):
            copy = owners[run]
            if len(copy) >= _STEMS_IN_A_COPY and len(set(copy)) >= _PIECES_IN_A_COPY:
                yield range(copy[0], copy[-1] + 1)

    def _copied(self, stems: Sequence[str]) -> Iterator[slice]:
        known = map(self.triples.__contains__, _triples(stems))
        return (slice(start, stop + 2) for start, stop in _runs(known))


def copies_among(
    findings: Iterable[Finding], change: Change, diff: str, intent: str
) -> Iterator[Finding]:
    """The findings that quote one hunk or the intent and add no word, not even a "not".

    A terse finding may use only words of the change, so it takes a whole line or a longer quote.
    """
    lines, hunks, intended = _lines_and_hunks(diff, intent)
    for finding in findings:
        text = "\n".join((finding.description, finding.cause, finding.fix))
        words = set(_words(text)) - intended
        if any(words <= hunk for hunk in hunks) and (
            lines.issuperset(map(_words, text.splitlines()))
            or any(change.quoted(change.pieces(sentence)) for sentence in sentences_in(text))
        ):
            yield finding


@lru_cache(maxsize=2)
def _lines_and_hunks(
    diff: str, intent: str
) -> tuple[set[tuple[str, ...]], list[set[str]], set[str]]:
    """The words of each line, of each hunk and of the intent."""
    lines = set(map(_words, ("", intent, *intent.splitlines(), *diff.splitlines())))
    return lines, [set(_words(hunk)) for hunk in diff.split("\n@@")], set(_words(intent))


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.lower()))


@lru_cache(maxsize=256)
def sentences_in(text: str) -> tuple[str, ...]:
    return tuple(split_sentences(text)) if text else ()


def _piles(pieces: Sequence[Piece]) -> Iterator[range]:
    """The change's words in a row, with nothing between them or always the same thing."""
    often = max(_PIECES_IN_A_PILE, len(pieces) * _SHARE_OF_GLUE)
    counts = Counter([piece.place[0] for piece in pieces if not piece.repeated])
    rest = [i for i, p in enumerate(pieces) if p.repeated or counts[p.place[0]] < often]
    for start, stop in _runs([pieces[index].repeated for index in rest]):
        if stop - start >= _PIECES_IN_A_PILE:
            yield range(rest[start], rest[stop - 1] + 1)


def _stems_in(text: str) -> list[str]:
    return list(chain.from_iterable(map(_stems_between_spaces, text.split())))


@lru_cache(maxsize=1 << 16)
def _spellings(chunk: str) -> tuple[str, ...]:
    """A name in lower case, or with its parts run together, is still that name."""
    return _stems_between_spaces(chunk) + _stems_between_spaces(chunk.lower().replace("_", ""))


@lru_cache(maxsize=1 << 16)
def _stems_between_spaces(chunk: str) -> tuple[str, ...]:
    return tuple(chain.from_iterable(map(_stems, _PIECE.findall(chunk))))


@lru_cache(maxsize=1 << 16)
def _stems(piece: str) -> tuple[str, ...]:
    return tuple(key for key in terms_of(piece) if not is_name(key))


def _triples(stems: Sequence[str]) -> Iterator[Triple]:
    return zip(stems, stems[1:], stems[2:], strict=False)


def _runs(flags: Iterable[bool]) -> Iterator[tuple[int, int]]:
    """Where each run of true flags starts and stops."""
    return (run.span() for run in _TRUE_IN_A_ROW.finditer(bytes(flags)))
