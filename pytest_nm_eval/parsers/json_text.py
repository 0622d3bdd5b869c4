"""Reading JSON that has the slips of a model: a stray comma, a bad escape, Python's quotes.

Left to itself, json-repair closes what was cut off, drops what it cannot place, and takes
quadratic time on odd nesting. So it gets one closed object or list at a time, with a name in the
place of each string and inner value, and its reading counts only if every name is still there.
"""

import json
import re
from typing import Any, cast

from pytest_nm_eval import limits
from pytest_nm_eval.messages import NmEvalError

# What may follow a string. A quote before anything else is one that the model did not escape.
_AFTER_A_STRING = r"""\s*+(?:
    [:}] | \]\s*+[,}\]] | /[/*]
    | ,\s*+(?:["'{}\[\]\#\d] | /[/*] | \w++\s*+: | (?:null|true|false)\b)
    | ["']\w++["']\s*+:
)"""
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<string>(?P<quote>["'])(?:\\.|(?!(?P=quote){_AFTER_A_STRING})[^\\])*+(?P=quote))
        | (?P<comment>(?://|\#)[^\n]*+|/\*.*?\*/)
        | (?P<word>-?\w[\w.+-]{{0,40}}+(?!\w))
        | (?P<mark>[{{}}\[\],:])
    )""",
    re.VERBOSE | re.DOTALL,
)
_OPEN_ENDED = re.compile(r"""\s*+(?:["']|/\*)""")
_COLON = re.compile(r"\s*+:")
# In malformed JSON, `\b` more likely belongs to a regular expression than means a backspace.
_ESCAPE = re.compile(r"""(\\u[0-9a-fA-F]{4}|\\["\\/nrt])|\\(')|["\\]""")
_SKELETON = re.compile(r'[{}\[\]]|"#\d+"')
# About twice the tokens of the largest answer that is allowed.
_MOST_TOKENS = 64 * limits.FINDINGS_PER_REVIEW

_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thought|reasoning)"
_TAG = re.compile(
    rf"(?P<opening><{_NAME}(?: [^<>\n]{{0,80}})?>|\[THINK\]|◁think▷|<\|channel\|>analysis"
    r"|<\|channel>thought|<\|begin_of_thought\|>|<\|START_THINKING\|>|\AThinking\.\.\.\r?\n(?!\s*[`{\[]))"
    rf"|(?P<closing></{_NAME} ?>|\[/THINK\]|◁/think▷|<\|channel\|>final"
    r"|<channel\|>|<\|end_of_thought\|>|<\|END_THINKING\|>|(?<=\n)\.\.\.done thinking\.)",
    re.IGNORECASE,
)
# Matches JSON string values, so that a thinking tag which a finding quotes is skipped.
_VALUE = r"""["']\s*+:\s*+(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?=\s*+[,}\]])"""
_TAG_OR_VALUE = re.compile(f"{_TAG.pattern}|{_VALUE}", re.IGNORECASE | re.DOTALL)
_WORD_BEFORE = re.compile(r"[\w,] \Z")
_SENTENCE_GOES_ON = re.compile(
    r"[.,;]| (?:(?:tag|block|token|marker|section)s?|and|or|from|in|is|as|to|before|after)\b"
)


def part(value: Any, *steps: str | int) -> Any:
    """What stands at these keys and indexes. None if a step leads nowhere."""
    for step in steps:
        if isinstance(value, dict) and isinstance(step, str):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and 0 <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def value_of(mapping: Any, key: str) -> Any:
    """What an object has under a key in any letter case. None if it is no object."""
    if not isinstance(mapping, dict):
        return None
    return next((v for name, v in reversed(mapping.items()) if name.strip().lower() == key), None)


def check_count(findings: int) -> None:
    """Refuse more findings than a review may have, before any work is spent on them."""
    if findings > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(
            f"the answer has {findings:,} findings; the limit is {limits.FINDINGS_PER_REVIEW:,}"
        )


class Mender:
    """Mends values in one text. All its tries together read the text a bounded number of times."""

    def __init__(self, text: str) -> None:
        self._text = text
        # The end of the last token that was read.
        self.read_up_to = 0
        self._characters_left = 4 * len(text) + limits.MIB // 4
        self._tokens_left = _MOST_TOKENS

    def value_at(self, position: int) -> tuple[Any, int] | None:
        """The object or list that opens there, and its end. None if it is past mending."""
        unclosed: list[list[str]] = []
        named: dict[str, Any] = {}
        while len(unclosed) <= limits.ANSWER_NESTING and (token := self._token_at(position)):
            position, mark = token.end(), token["mark"]
            if mark in ("{", "["):
                unclosed.append([mark])
            elif mark in ("}", "]") or token["string"]:
                value = _flat([*unclosed.pop(), mark], named) if mark else _text(token["string"])
                if value is None:
                    return None
                if not unclosed:
                    return value, position
                unclosed[-1].append(f'"#{position}"')
                named[f"#{position}"] = value
            elif not token["comment"]:
                unclosed[-1].append(mark or token["word"])
        return None

    def _token_at(self, position: int) -> re.Match[str] | None:
        if self._characters_left <= 0 or self._tokens_left <= 0:
            return None
        token = _TOKEN.match(self._text, position)
        if token is None:
            if _OPEN_ENDED.match(self._text, position):
                self._characters_left -= len(self._text) - position
            return None
        self._characters_left -= token.end() - position
        self._tokens_left -= 1
        # A quote inside a key shows that an open string has run on into other JSON.
        is_key = token["string"] and _COLON.match(self._text, token.end())
        if is_key and token["quote"] in token["string"][1:-1]:
            return None
        self.read_up_to = token.end()
        return token


def _flat(tokens: list[str], named: dict[str, Any]) -> dict[str, Any] | list[Any] | None:
    import json_repair  # late: few answers need it

    text = " ".join(tokens)
    try:
        value = json_repair.loads(text)
    except (ValueError, RecursionError):
        return None
    if _SKELETON.findall(json.dumps(value)) != _SKELETON.findall(text):
        return None
    if isinstance(value, list):
        return [named.get(entry, entry) for entry in value]
    pairs = [(named.get(k, k), named.get(v, v)) for k, v in cast(dict[str, Any], value).items()]
    return unambiguous(pairs) if all(isinstance(key, str) for key, _ in pairs) else None


def _text(quoted: str) -> str:
    inner = _ESCAPE.sub(lambda escape: escape[1] or escape[2] or f"\\{escape[0]}", quoted[1:-1])
    return str(json.loads(f'"{inner}"', strict=False))


def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The object with these keys and values, unless a second `findings` would erase the first."""
    lists = [value for key, value in pairs if key.lower() == "findings"]
    if any(value != lists[0] for value in lists[1:]):
        raise NmEvalError("the answer holds several different lists of findings")
    return dict(pairs)


def without_thinking(text: str) -> str:
    """What a model printed, less its thinking. Raises NmEvalError if it ends while thinking.

    Some chat templates open the thinking in the prompt, so a closing tag alone ends all before it.
    """
    if not _TAG.search(text):
        return text
    kept: list[str] = []
    position, thinking = 0, False
    for tag in _TAG_OR_VALUE.finditer(text):
        if not tag.lastgroup or _is_only_mentioned(tag, thinking):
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


def _is_only_mentioned(tag: re.Match[str], is_thinking: bool) -> bool:
    """Whether the tag stands in quotes or, outside thinking, in the middle of a sentence."""
    text, (start, end) = tag.string, tag.span()
    if text[max(0, start - 1) : start] + text[end : end + 1] in ("``", '""', "''"):
        return True
    follows_a_word = _WORD_BEFORE.search(text, max(0, start - 2), start)
    return bool(not is_thinking and follows_a_word and _SENTENCE_GOES_ON.match(text, end))
