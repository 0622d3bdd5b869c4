"""Telling a model's thinking from its answer."""

import re

from pytest_nm_eval.errors import NmEvalError

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thought|reasoning)"
_TAG = re.compile(
    rf"(?P<opening><{_NAME}(?: [^<>\n]{{0,80}})?>|\[THINK\]|◁think▷|<\|channel\|>analysis"
    r"|<\|channel>thought|<\|begin_of_thought\|>|<\|START_THINKING\|>|\AThinking\.\.\.\r?\n(?!\s*[`{\[]))"
    rf"|(?P<closing></{_NAME} ?>|\[/THINK\]|◁/think▷|<\|channel\|>final"
    r"|<channel\|>|<\|end_of_thought\|>|<\|END_THINKING\|>|(?<=\n)\.\.\.done thinking\.)",
    re.IGNORECASE,
)
# A tag inside one of JSON's values is a finding's text: a review of code that handles such tags.
_VALUE = r"""["']\s*+:\s*+(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?=\s*+[,}\]])"""
_TAG_OR_VALUE = re.compile(f"{_TAG.pattern}|{_VALUE}", re.IGNORECASE | re.DOTALL)
_QUOTES = ("``", '""', "''")
_WORD_BEFORE = re.compile(r"[\w,] \Z")
_SENTENCE_GOES_ON = re.compile(
    r"[.,;]| (?:(?:tag|block|token|marker|section)s?|and|or|from|in|is|as|to|before|after)\b"
)


def without_thinking(text: str) -> str:
    """What a model printed, less its thinking. Raises NmEvalError if it ends while thinking.

    Some chat templates open the thinking in the prompt, so a closing tag alone ends all before it.
    """
    if not _TAG.search(text):
        return text
    kept: list[str] = []
    position, thinking = 0, False
    for tag in _TAG_OR_VALUE.finditer(text):
        if not tag.lastgroup or _is_quoted(tag) or (not thinking and _is_in_a_sentence(tag)):
            continue
        if tag.lastgroup == "closing":
            kept = kept if thinking else []
            position, thinking = tag.end(), False
        elif not thinking:
            kept.append(text[position : tag.start()])
            thinking = True
    if thinking:
        raise NmEvalError("the answer is cut off: it ends inside the model's thinking")
    return "\n".join([*kept, text[position:]])


def _is_quoted(tag: re.Match[str]) -> bool:
    start, end = tag.span()
    return tag.string[max(0, start - 1) : start] + tag.string[end : end + 1] in _QUOTES


def _is_in_a_sentence(tag: re.Match[str]) -> bool:
    before = _WORD_BEFORE.search(tag.string, max(0, tag.start() - 2), tag.start())
    return bool(before and _SENTENCE_GOES_ON.match(tag.string, tag.end()))
