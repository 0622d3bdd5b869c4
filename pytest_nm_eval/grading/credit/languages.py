"""Reading a text without its grammar, in the languages whose grammar we know, and in others."""

import re
from functools import cache
from typing import Literal

from pytest_nm_eval.grading.paraphrase import vocabulary
from pytest_nm_eval.grading.paraphrase.terms import FULL_WEIGHT, Term, Terms, terms_in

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
    english = set(f"{vocabulary.FILLER} {vocabulary.GENERIC}".split())
    return english - set(_AMBIGUOUS.split()), set(_OTHER_GRAMMAR.split())
