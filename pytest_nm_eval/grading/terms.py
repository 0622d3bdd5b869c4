"""A text as sentences of weighted terms, which is what the graders compare."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from pytest_nm_eval.grading.plain import lowered

# These lists define graders 3 to 5, so changing one makes a new version.
# They are model-written. A word stands for all its forms.

# Grammar, and what reviewers say around any issue. These words weigh nothing.
FILLER = """
about above across after again against all almost along already also although always am among an
and another any anything anyway are aren around as at be because been before behind being below
beside between both but by can cannot could couldn did didn do does doesn doing don done down due
during each eg either else elsewhere enough etc even ever every everything few for from further had
has hasn have haven having he her here his how however ie if in inside into is isn it its itself
just let ll many may maybe me might more most much must my neither no nor not now of off often on
one onto or other otherwise our out over own per perhaps quite rather re really same several shall
she should shouldn since so some something sometimes still such than that the their them then there
therefore these they thing this those though through thus to too toward under unless until up upon
us ve very via vs was wasn we well were what whatever when whenever where whereas whether which
while who whose why will with within without won would wouldn yet you your

able actual actually additionally advise affect agree anyone appear apply approach appropriate
appropriately avoid bad believe best better blocker bug careful cause certain clarify clarity
clearly code codebase come concern confirm consider correctly critical current currently definitely
deserve discuss easier easily easy effectively ensure especially essentially everyone example
explain feel fine fix follow furthermore general generally give given glad go good great happen
happy hard harder help helpful honestly hope idea ideally impact important improve indeed instead
intend intended intent intentional introduce issue keep kindly know lead like likely little look
made maintain maintainability make matter mean mention minor moreover necessarily necessary need
nice nit notice obvious occur okay ought overall particular please possible possibly potential
potentially pr prefer pretty probably problem proper properly pull readability reason reasonable
recommend reviewer risk say scenario see seem simple simply situation small solution someone
somewhat soon suggest suggestion sure take tell thank think thought typically understand unexpected
unexpectedly unintended usage use useful usually want way wonder work worth worthwhile
"""

# What could be said of any program. These words weigh less, and do not make a finding concrete.
GENERIC = """
accept access add address allow api application argument assert assertion assume atomic attribute
behave behavior block boolean bound boundary branch break broad broken bypass cache call caller
case catch change check class clean cleanup clear close comment commit compatibility compile
complete concurrent condition config confuse consistent constant context contract correct corrupt
cover coverage crash create data database dead debug default define dependency dereference detail
developer dictionary diff different directly disable docstring document documentation duplicate
early edge element empty enable entry environment error exception execute exist exit expect
explicit fail failure fallback false feature field file first flag flaky format function future get
guard handle handler hardcoded hide id ignore implement implementation import improper include
incomplete inconsistent incorrect index inefficient initialize input instance insufficient
interface invalid item key lack last leak leave level limit line list load lock log logic longer
loop match memory merge message method mislead mismatch missing modify module multiple name never
new note null number object old once only operation option order original output parameter pass
path pattern perform performance permission place point pointer prevent previous process production
project propagate provide query question race raise read reader receive redundant reference
regression release rely remain remove replace request require resource response rest result return
review right run runtime safe sanitize security service set share silently skip specific stale
start state step store string support system team test thread throw time timeout true try two type
typo uncaught unchecked undefined unhandled uninitialized unnecessary unreachable unsafe unused
unvalidated update user valid validate validation value variable verify vulnerability write wrong
zero
"""

# Each line holds words that reviewers use for one thing. They count as the first.
SYNONYMS = """
null nil none npe nullpointerexception nonetype nullptr
concurrent concurrency simultaneous parallel
lock mutex synchronize synchronization unsynchronized
raise throw thrown threw
wrong incorrect erroneous
missing absent omit lack
parameter argument param arg
function method func
call invoke invocation
remove delete deletion removal
typo misspell misspelt spelling
stale outdated
dictionary dict
config configuration configure
documentation docstring javadoc doc
inconsistent inconsistency mismatch
behavior behaviour
initialize initialise init initialization
database db
id identifier
"""


# Weights are whole numbers, so that their sums are exact in any order.
FULL_WEIGHT = 100
_GENERIC_WEIGHT = 87
_NAME_WEIGHT = 77
# The parts of a name share this, so that the name and its parts together weigh as one word.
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
# English words that those languages have too, and that therefore tell nothing.
_AMBIGUOUS = "a also am an as do error he in is me no of on per so to via was we will"
_LEAST_WORDS_TO_TELL = 9
_LONGEST_GRAMMAR_WORD = 4


class Term(NamedTuple):
    """What is known of a stem or a name where it occurs."""

    weight: int
    # Not something that could be said of any program.
    specific: bool
    # Used as a word, and not only within a name.
    prose: bool
    spelling: str


Terms = dict[str, Term]


def sentences(text: str) -> list[Terms]:
    """The terms of each sentence that has any, by their keys."""
    return [terms for piece in split_sentences(text) if (terms := terms_in(piece))]


def split_sentences(text: str) -> list[str]:
    text = _CAPITALISED.sub(_with_lost_full_stop, text[:_CHARACTERS_READ])
    return _SENTENCE_END.split(_LINE_NUMBER.sub("", text))


def terms_in(sentence: str) -> Terms:
    return _collected(_terms_in(sentence))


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


def _with_lost_full_stop(word: re.Match[str]) -> str:
    """A finding often ends without a full stop, and only a "This" or "Please" shows where."""
    return word[0] if _word(word[0]) else f". {word[0]}"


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
    filler, generic, synonyms = _known_stems()
    if len(word) < 2 or stem in filler:
        return None
    stem = synonyms.get(stem, stem)
    specific = stem not in generic and not word.isdecimal()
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


@cache
def _known_stems() -> tuple[set[str], set[str], dict[str, str]]:
    """The stems of the filler and the generic words, and the stem that each synonym counts as."""
    groups = [list(map(_stem, line.split())) for line in SYNONYMS.splitlines()]
    return (
        set(map(_stem, FILLER.split())),
        set(map(_stem, GENERIC.split())),
        {stem: group[0] for group in groups for stem in group},
    )


def language_of(text: str) -> Language:
    prose = _CODE.sub(" ", text).lower()
    words = _PLAIN_WORD.findall(prose)
    known, other = _word_lists()
    english = sum(word in known or word.removesuffix("s") in known for word in words)
    foreign = sum(word in other or not word.isascii() for word in words)
    if len(_UNSPACED_CHARACTER.findall(prose)) > 2 * len(words):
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
    english = set(f"{FILLER} {GENERIC}".split())
    return english - set(_AMBIGUOUS.split()), set(_OTHER_GRAMMAR.split())
