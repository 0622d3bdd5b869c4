"""A text as sentences of weighted terms, which is what the graders compare."""

import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_nm_eval.grading.plain import lowered

_WORDS = tomllib.loads(Path(__file__).with_name("words.toml").read_text("utf-8"))
FILLER, GENERIC, SYNONYMS = _WORDS["filler"], _WORDS["generic"], _WORDS["synonyms"]
_ENGLISH = set(f"{FILLER} {GENERIC}".split()) - set(_WORDS["ambiguous"].split())
_NOT_ENGLISH = set(_WORDS["other_languages"].split())

# Weights are whole numbers, so that their sums are exact in any order.
FULL_WEIGHT = 100
_GENERIC_WEIGHT = 87
_NAME_WEIGHT = 77
# The parts of an identifier share this weight, so that it and its parts weigh as one word.
_PARTS_WEIGHT = 63

_STEM_LETTERS = 6
_CHARACTERS_READ = 4_000
_NAME_MARK = "#"

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, read as pairs of characters
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+")
_CHARACTER_PAIR = re.compile(rf"(?=([{_UNSPACED}]{{2}}))")
_DOTTED_NAME = re.compile(r"\b(?=([A-Za-z_]\w*\.[A-Za-z_]\w+))", re.ASCII)
_NAME_PART = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_ERROR_CLASS = re.compile(r"(?:[A-Z]+[a-z]*){1,2}(?:Error|Exception)")
_OPERATOR = re.compile(r"[=!]==?|[<>]=|&&|\|\|")
_LINE_NUMBER = re.compile(r"\b[Ll]ines? \d+(?:-\d+)?")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)[*)\"']*\s|[\u3002\uff01\uff1f]|```\w*"
    r"|\n(?=[ \t]*(?:\r?\n|[-*] |\d+[.)] ))"
)
_CAPITALISED = re.compile(r"(?<=\s)(?:I|[A-Z][a-z]+)(?=[ ,'\u2019])")

# Any other language counts as foreign: there is no list of its function words.
Language = Literal["english", "chinese", "japanese", "foreign"]

_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_HIRAGANA = re.compile("[\u3040-\u309f]")
# Stop words (model-written): hiragana, which spells grammar, then function and review words.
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
_LEAST_WORDS_TO_TELL = 9
_LONGEST_GRAMMAR_WORD = 4


class Term(NamedTuple):
    """What is known of a stem or a name where it occurs."""

    weight: int
    # False for a generic word, such as "error", that could be said of any program.
    specific: bool
    # Used as a word, and not only within a name.
    prose: bool
    spelling: str


Terms = dict[str, Term]


def sentences(text: str) -> list[Terms]:
    """The terms of each sentence that has any, by their keys."""
    return [terms for piece in split_sentences(text) if (terms := _collected(_terms_in(piece)))]


@lru_cache(maxsize=256)
def split_sentences(text: str) -> tuple[str, ...]:
    # A sentence often lacks its full stop, and only a "This" or "Please" shows where it ends.
    text = _CAPITALISED.sub(lambda w: w[0] if _word(w[0]) else f". {w[0]}", text[:_CHARACTERS_READ])
    return tuple(_SENTENCE_END.split(_LINE_NUMBER.sub("", text))) if text else ()


def size(terms: Terms) -> int:
    """The square of the terms' length as a vector."""
    return sum(term.weight**2 for term in terms.values())


def joined(passage: Sequence[Terms]) -> Terms:
    """The terms of several sentences as one. Saying a thing twice adds nothing."""
    if len(passage) == 1:
        return passage[0]
    return _collected(chain.from_iterable(sentence.items() for sentence in passage))


def is_name(key: str) -> bool:
    """Whether the key is that of a whole identifier, such as `fetchUser` or `os.path`."""
    return key.startswith(_NAME_MARK)


def _collected(items: Iterable[tuple[str, Term]]) -> Terms:
    terms: Terms = {}
    for key, term in items:
        known = terms.setdefault(key, term)
        if known is not term:
            terms[key] = max(known, term)
    return terms


def _terms_in(sentence: str) -> Iterator[tuple[str, Term]]:
    for token in _TOKEN.findall(sentence):
        yield from _token_terms(token)
    yield from map(_name, _DOTTED_NAME.findall(sentence))
    for operator in _OPERATOR.findall(sentence):
        yield operator, Term(_GENERIC_WEIGHT, False, False, operator)
    for pair in _CHARACTER_PAIR.findall(sentence):
        yield pair, Term(_GENERIC_WEIGHT, True, True, pair)


@lru_cache(maxsize=1 << 16)
def _token_terms(token: str) -> tuple[tuple[str, Term], ...]:
    parts = _NAME_PART.findall(token) if token.isascii() else ()
    if len(parts) < 2 or _ERROR_CLASS.fullmatch(token):
        word = _word(token.strip("_"))
        return (word,) if word else ()
    words = [word for word in map(_word, parts) if word]
    weight = math.isqrt(_PARTS_WEIGHT**2 // max(len(words), 1))
    return _name(token), *((key, term._replace(weight=weight, prose=False)) for key, term in words)


def _name(name: str) -> tuple[str, Term]:
    return _NAME_MARK + re.sub("[._]", "", name.lower()), Term(_NAME_WEIGHT, True, False, name)


def _word(spelling: str) -> tuple[str, Term] | None:
    word = lowered(spelling)
    stem = _stem(word)
    if len(word) < 2 or stem in _FILLER_STEMS:
        return None
    stem = _SYNONYM_OF.get(stem, stem)
    specific = stem not in _GENERIC_STEMS and not word.isdecimal()
    weight = FULL_WEIGHT if specific else _GENERIC_WEIGHT
    return stem[:_STEM_LETTERS], Term(weight, specific, True, word)


def _stem(word: str) -> str:
    """The word less its inflection. A library's stemmer changes with releases; scores must not."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        word = word[:-3] + "y"
    elif word == "ids" or (len(word) > 3 and word[-1] == "s" and word[-2] not in "sui"):
        word = word[:-1]
    if len(word) > 5:
        word = word.removesuffix("ly")
    root = re.sub(r"(?:ing|(?<!e)ed)$", "", word)
    if len(root) > 1 and re.search("[aeiouy]", root):
        word = root
    if len(word) > 2:
        word = word.removesuffix("e")
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] and word.isalpha() else word


_FILLER_STEMS, _GENERIC_STEMS = set(map(_stem, FILLER.split())), set(map(_stem, GENERIC.split()))
# The words on one line all count as the first.
_SYNONYM_OF = {_stem(w): _stem(g[0]) for g in map(str.split, SYNONYMS.splitlines()) for w in g}


def language_of(text: str) -> Language:
    prose = _CODE.sub(" ", text).lower()
    words = _PLAIN_WORD.findall(prose)
    english = sum(word in _ENGLISH or word.removesuffix("s") in _ENGLISH for word in words)
    foreign = sum(word in _NOT_ENGLISH or not word.isascii() for word in words)
    if len(_UNSPACED_CHARACTER.findall(prose)) > 2 * len(words):
        return "japanese" if _HIRAGANA.search(prose) else "chinese"
    if foreign > english or (english == 0 and len(words) >= _LEAST_WORDS_TO_TELL):
        return "foreign"
    return "english"


def terms_of(sentence: str, language: Language = "english") -> Terms:
    """A sentence's terms. In a foreign one the short words are left out, as grammar mostly is."""
    borrowed = {}
    if not sentence.isascii():
        sentence = _UNSPACED_FILLER.sub(" ", sentence)
        # Katakana spells the words that Japanese borrows, which are mostly technical.
        borrowed = {w: Term(FULL_WEIGHT, True, True, w) for w in _KATAKANA.findall(sentence)}
        sentence = _KATAKANA.sub(" ", sentence)
    terms = _collected(_terms_in(sentence)) | borrowed
    if language == "foreign":
        return {key: term for key, term in terms.items() if not _is_short_word(term)}
    return terms


def _is_short_word(term: Term) -> bool:
    # From U+3040 on (kana, Han, Hangul) a character is a syllable, so short words are not grammar.
    return term.prose and len(term.spelling) <= _LONGEST_GRAMMAR_WORD and term.spelling < "\u3040"
