"""Reading findings out of what a reviewer printed.

An answer is whole or it is an error. It is never completed, and never taken for an empty review.
"""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import groupby
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.messages import NmEvalError, ends_too_soon, prefixed
from pytest_nm_eval.model.issue import Finding
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.parsers import tool_formats as formats
from pytest_nm_eval.parsers.json_text import Mender, unambiguous, value_of, without_thinking

_JSON_START = re.compile(
    r"""\{\s*+(?:["']|\Z|/[/*]|(?:findings|file|description)\s*+:)"""
    r"|\[\s*+(?://[^\n]{0,200}\n\s*+)?(?:\{|\Z)"
    r"|(?P<empty>```\w*+\s*+(?:\[\s*+\]\s*+)++```|(?<=\n)\[\s*+\]\Z)"
)
_EMPTY_LISTS = re.compile(r"(?:\[\s*+\]\s*+)++")
_ANSWER_KEY = re.compile(
    r"""["'](?:findings|items|description|runs|diagnostics|location)["']|\{\s*+findings""",
    re.IGNORECASE,
)
_KEY_BEFORE = re.compile(r"""[{,]\s*["']\w+["']\s*:\s*\Z""")
_LINE_START = re.compile(r"(?:\n|\A|```\w*)[ \t]*\Z")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z|```|\[\])")
_ABOUT_THE_FORMAT = re.compile(r"\b(?:form|format|example|schema)\b", re.I)
_CALLED_FINAL = re.compile(
    r"\b(?:final|corrected|revised) (?:answer|review|findings|result)\b", re.I
)
_HYPOTHETICAL = re.compile(r"\b(?:if|had|would|otherwise)\b|'d\b", re.I)
_TOO_DEEP = f"the answer is nested deeper than the limit of {limits.ANSWER_NESTING}"
_MALFORMED = "the answer's JSON is cut off or malformed"
# How far back the words before a fragment of JSON are read.
_LEAD_CHARACTERS = 200

_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=unambiguous)


class _Damage(Enum):
    """What stands for a fragment of JSON that cannot be read."""

    BROKEN_ANSWER = auto()
    # The fragment ends too early to tell whether it is an answer.
    CUT_OFF = auto()
    OTHER = auto()


class _GivenFindings(Record):
    findings: tuple[Finding, ...]


class _Fragment:
    """A JSON value among other text. `lead` is the text since the fragment before it."""

    def __init__(self, value: Any, lead: str, ends_its_line: bool) -> None:
        self.value, self.lead, self.ends_its_line = value, lead, ends_its_line
        lead = lead[-_LEAD_CHARACTERS:]
        self.starts_its_line = bool(_LINE_START.search(lead))
        last_line = (lead.rpartition("```")[0] or lead).strip().rpartition("\n")[2]
        sentence = last_line.rpartition(". ")[2]
        # Whether the fragment is in the middle of a sentence about the answer's format.
        self.is_an_example = not ends_its_line and bool(_ABOUT_THE_FORMAT.search(sentence))
        # Whether the fragment is inside a sentence, or follows one like "Otherwise I'd say:".
        self.is_quoted = not (ends_its_line and self.starts_its_line)
        if sentence.endswith(":"):
            if _CALLED_FINAL.search(sentence) and not _HYPOTHETICAL.search(sentence):
                self.is_quoted = not ends_its_line
            elif _HYPOTHETICAL.search(sentence) or _ABOUT_THE_FORMAT.search(sentence):
                self.is_quoted = True


def read_answer(text: str, root: str = "") -> tuple[Finding, ...]:
    """The findings in an answer, except those with `review_scope` "pipeline-owned-delivery".

    `root` is the folder that was reviewed, if known.
    """
    findings = []
    entries = formats.entries_of(find_answer(text), root)
    for number, entry in enumerate(entries, 1):
        if entry is None:
            continue
        # A line number such as "unknown" is dropped, so that it does not fail a paid review.
        if isinstance(line := value_of(entry, "line"), str) and not line.isdecimal():
            entry = entry | {"line": None}
        finding = Finding.read(entry, f"finding {number} of the answer")
        if not finding.description.strip():
            raise NmEvalError(f"finding {number} of the answer has no description")
        if value_of(entry, "review_scope") != "pipeline-owned-delivery":
            findings.append(finding)
    if entries and all(entry is None for entry in entries):
        raise NmEvalError("the answer's findings are all null")
    return tuple(findings)


def given_findings(given: Any, where: object) -> tuple[Finding, ...]:
    """The findings that were made elsewhere: a JSON value in any known shape, or an answer's text.

    Each keeps its place in the list, and one with only a finding's own keys needs no description.
    """
    with prefixed(f"{where}: findings"):
        entries = formats.entries_of(find_answer(given) if isinstance(given, str) else given)
    findings = _GivenFindings.read({"findings": entries}, where).findings
    for index, (entry, finding) in enumerate(zip(entries, findings, strict=True)):
        if not finding.description.strip() and entry.keys() - Finding.model_fields.keys():
            raise NmEvalError(f"{where}: findings[{index}].description: is required")
    return findings


def find_answer(text: str) -> Any:
    """The JSON value that is the answer: the whole text, or a part between fences or sentences."""
    if len(text) > limits.ANSWER_CHARACTERS:
        limit = limits.ANSWER_CHARACTERS // limits.MIB
        raise NmEvalError(f"the answer is larger than the limit of {limit} MiB")
    try:
        answer = _answer_in(text.removeprefix("\ufeff"))
    except RecursionError:
        raise NmEvalError(_TOO_DEEP) from None
    level = [answer]
    for _ in range(limits.ANSWER_NESTING + 1):
        if not (containers := [value for value in level if isinstance(value, dict | list)]):
            return answer
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise NmEvalError(_TOO_DEEP)


def _answer_in(text: str) -> Any:
    # Try plain JSON before stripping thinking, since a finding may quote a `<think>` tag.
    if (answer := _as_json(text)) is not _Damage.OTHER:
        return answer
    if (answer := _as_json(text := without_thinking(text).strip())) is not _Damage.OTHER:
        return answer
    if not text:
        raise NmEvalError("the answer is empty")
    if _EMPTY_LISTS.fullmatch(text):
        return []
    fragments = list(_fragments(text))
    return _streamed_findings(fragments) or _last_answer(fragments)


def _as_json(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except NmEvalError:
        raise
    except ValueError:
        return _Damage.OTHER


def _fragments(text: str) -> Iterator[_Fragment]:
    """Each JSON value in the text, and the damage between them."""
    mender, position = Mender(text), 0
    for _ in range(limits.ANSWER_JSON_FRAGMENTS + 1):
        if (start := _JSON_START.search(text, position)) is None:
            return
        lead, before = text[position : start.start()], max(0, start.start() - _LEAD_CHARACTERS)
        value, position = ([], start.end()) if start["empty"] else _value_at(start, mender)
        # A value right after a JSON key belongs to a larger object that could not be parsed.
        is_wanted = formats.looks_like_an_answer(value) or formats.is_tool_entry(value)
        if is_wanted and _KEY_BEFORE.search(text, before, start.start()):
            value = _Damage.BROKEN_ANSWER
        yield _Fragment(value, lead, bool(_LINE_END.match(text, position)))
    raise NmEvalError(
        f"the answer has more than the limit of {limits.ANSWER_JSON_FRAGMENTS:,} pieces of JSON"
    )


def _value_at(start: re.Match[str], mender: Mender) -> tuple[Any, int]:
    text = start.string
    try:
        return _DECODER.raw_decode(text, start.start())
    except NmEvalError:
        raise
    except ValueError as error:
        value, end = mender.value_at(start.start()) or (None, 0)
        if formats.looks_like_an_answer(value) or formats.is_placed_entry(value):
            return value, end
        end = max(getattr(error, "pos", len(text)), start.end())
        if _ANSWER_KEY.search(text, start.start(), max(end, mender.read_up_to)):
            # Skip the rest of the broken answer, unless new JSON starts right at the error.
            starts_again = _JSON_START.match(text, end)
            return _Damage.BROKEN_ANSWER, end if starts_again else max(end, mender.read_up_to)
        return _Damage.CUT_OFF if ends_too_soon(error) else _Damage.OTHER, end


def _streamed_findings(fragments: list[_Fragment]) -> list[Any]:
    """The findings of a tool that prints one on each line, or one page or report after another."""
    # With prose between them, lists are a model's drafts and lone findings may be quotations.
    has_words = [bool(fragment.lead.replace("[]", "").strip()) for fragment in fragments]
    is_only_json = not any(has_words)
    answers = (f.value for f in fragments if formats.looks_like_an_answer(f.value))
    if not all(map(formats.is_batch, answers)):
        return _joined_answers(fragments) if is_only_json else []
    is_sure = formats.is_from_a_tool if any(has_words[1:]) else _is_entry_or_batch
    sure = [fragment for fragment in fragments if is_sure(fragment.value)]
    # A finding that shares its line with other text may be an entry of a list that was cut off.
    if not sure or (not is_only_json and any(fragment.is_quoted for fragment in sure)):
        return []
    # Once some findings are certain, any object with a finding's keys counts, even without a file.
    beside = (fragment.value for fragment in fragments if is_only_json or not fragment.is_quoted)
    values = [v for v in beside if formats.may_be_an_entry(v) or _is_entry_or_batch(v)]
    if len(values) == 1 and formats.is_batch(values[0]) and fragments[-1].value != []:
        return []
    if _damage(fragments) or not fragments[-1].ends_its_line:
        raise NmEvalError(_MALFORMED)
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def _joined_answers(fragments: list[_Fragment]) -> list[Any]:
    """All findings, if answers in our form are bare lists, one for each file, or beside a linter's.

    Otherwise none, since they are then a model's drafts, of which the last counts.
    """
    values = [fragment.value for fragment in fragments]
    are_lists = len(values) > 1 and all(isinstance(value, list) for value in values)
    if not (are_lists or any(map(formats.is_linter_report, values)) or _are_per_file(values)):
        return []
    if _damage(fragments):
        raise NmEvalError(_MALFORMED)
    findings = []
    # A model may print its one answer twice.
    for value, _ in groupby(values):
        findings += [value] if formats.is_linter_report([value]) else formats.entries_of(value)
    return findings


def _are_per_file(values: list[Any]) -> bool:
    """Whether no two of these answers name the same file, as a draft and its revision would."""
    if not all(map(formats.has_answer_keys, values)):
        return False
    named = [{str(value_of(e, "file")) for e in formats.entries_of(value)} for value in values]
    files = [file for own in named for file in own]
    # Of just two answers, an empty one may withdraw the other.
    return len(files) == len(set(files)) and len(values) > (1 if all(named) else 2)


def _damage(fragments: list[_Fragment]) -> set[_Damage]:
    return {fragment.value for fragment in fragments if isinstance(fragment.value, _Damage)}


def _is_entry_or_batch(value: Any) -> bool:
    return formats.is_placed_entry(value) or formats.is_batch(value)


def _last_answer(fragments: list[_Fragment]) -> Any:
    answers = [f for f in fragments if formats.looks_like_an_answer(f.value) or f.value == []]
    if not answers:
        broken = _Damage.BROKEN_ANSWER in _damage(fragments)
        raise NmEvalError(_MALFORMED if broken else "the answer holds no JSON findings")
    last, end = fragments.index(answers[-1]), fragments[-1]
    began_another = end.value is _Damage.CUT_OFF and end.starts_its_line
    if began_another or _Damage.BROKEN_ANSWER in _damage(fragments[last:]):
        raise NmEvalError(_MALFORMED)
    # A reviewer may quote the empty form, or a list from the code, beside its real answer.
    keyed = [fragment for fragment in answers if formats.has_answer_keys(fragment.value)]
    meant = [fragment for fragment in keyed if _has_findings(fragment) or not fragment.is_quoted]
    meant = [fragment for fragment in meant if not fragment.is_an_example] or meant
    are_lists = all(isinstance(fragment.value, list) for fragment in answers)
    withdraws = not end.lead.strip() or _CALLED_FINAL.search(end.lead) or are_lists
    if end.value == [] and not end.is_quoted and withdraws:
        meant.append(end)
    chosen = (meant or list(filter(_has_findings, answers)) or answers)[-1]
    if not _has_findings(chosen) and _damage(fragments) - {_Damage.OTHER}:
        raise NmEvalError(_MALFORMED)
    return chosen.value


def _has_findings(fragment: _Fragment) -> bool:
    try:
        return bool(formats.entries_of(fragment.value))
    except NmEvalError:
        return True  # if this fragment is chosen, parsing it reports the error
