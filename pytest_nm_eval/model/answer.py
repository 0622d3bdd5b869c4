"""Reading findings out of what a reviewer printed.

An answer is whole and valid or it is an error. It is never taken for an empty review.
"""

import json
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.sarif import is_sarif, sarif_findings
from pytest_nm_eval.text import ends_too_soon

_JSON_START = re.compile(r'\{\s*"|\[\s*\{|```\w*\s*\[\s*\]\s*```')
_ANSWER_KEY = re.compile(r'"(findings|items|description|runs)"', re.IGNORECASE)
_KEY_BEFORE = re.compile(r'[{,]\s*"\w+"\s*:\s*\Z')
_TOO_DEEP = f"the answer is nested deeper than the limit of {limits.ANSWER_NESTING}"
_SEVERAL = "the answer holds several different lists of findings"


class _Damage(Enum):
    """What stands for a piece of JSON that cannot be read."""

    BROKEN_ANSWER = auto()
    # It stops before it shows whether it is an answer.
    CUT_OFF = auto()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Left to itself, a second `"findings": []` would erase the first list.
    lists = [value for key, value in pairs if key.lower() == "findings"]
    if any(value != lists[0] for value in lists[1:]):
        raise NmEvalError(_SEVERAL)
    return dict(pairs)


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def read_answer(text: str) -> tuple[Finding, ...]:
    """The findings in a reviewer's answer, less those about the pipeline's own delivery."""
    return findings_in(find_answer(text))


def find_answer(text: str) -> Any:
    """The JSON value that is the answer: the whole text, or a part between fences or sentences."""
    if len(text) > limits.ANSWER_CHARACTERS:
        limit = limits.ANSWER_CHARACTERS // limits.MIB
        raise NmEvalError(f"the answer is larger than the limit of {limit} MiB")
    text = text.removeprefix("\ufeff").strip()
    if not text:
        raise NmEvalError("the answer is empty")
    try:
        answer = _DECODER.decode(text)
    except RecursionError:
        raise NmEvalError(_TOO_DEEP) from None
    except NmEvalError:
        raise
    except ValueError:
        answer = _only_answer(list(_embedded_answers(text)))
    _check_nesting(answer)
    return answer


def findings_in(answer: Any) -> tuple[Finding, ...]:
    """The findings of a SARIF log, a list, or an object with `findings`."""
    entries = _entries(answer)
    if len(entries) > limits.FINDINGS_PER_REVIEW:
        raise NmEvalError(
            f"the answer has {len(entries):,} findings; the limit is {limits.FINDINGS_PER_REVIEW:,}"
        )
    findings = []
    for number, entry in enumerate(entries, 1):
        if entry is None:
            continue
        finding = Finding.read(entry, f"finding {number} of the answer")
        if not finding.description.strip():
            raise NmEvalError(f"finding {number} of the answer has no description")
        if _value(entry, "review_scope") != "pipeline-owned-delivery":
            findings.append(finding)
    if entries and all(entry is None for entry in entries):
        raise NmEvalError("the answer's findings are all null")
    return tuple(findings)


def _entries(answer: Any) -> list[Any]:
    if is_sarif(answer):
        return sarif_findings(answer)
    if isinstance(answer, list):
        return answer
    if not _has_findings(answer):
        raise NmEvalError('the answer is JSON, but has no "findings"')
    # `items` is the older name in no-mistakes, which also writes null for an empty list.
    for entries in (_value(answer, "findings"), _value(answer, "items")):
        if entries is not None and not isinstance(entries, list):
            raise NmEvalError('the answer\'s "findings" is not a list')
        if entries:
            return entries
    if any(_value(answer, key) for key in ("error", "errors", "is_error")):
        raise NmEvalError("the answer reports an error instead of findings")
    return []


def _embedded_answers(text: str) -> Iterator[Any]:
    """Each JSON value in the text that looks like an answer, and the damage between them."""
    position = 0
    for _ in range(limits.ANSWER_JSON_FRAGMENTS + 1):
        start = _JSON_START.search(text, position)
        if start is None:
            return
        if start[0].startswith("`"):
            position = start.end()
            yield []
            continue
        try:
            value, position = _DECODER.raw_decode(text, start.start())
        except RecursionError:
            raise NmEvalError(_TOO_DEEP) from None
        except NmEvalError:
            raise
        except ValueError as error:
            position = max(getattr(error, "pos", len(text)), start.end())
            if _ANSWER_KEY.search(text, start.start(), position):
                yield _Damage.BROKEN_ANSWER
            elif ends_too_soon(error):
                yield _Damage.CUT_OFF
            continue
        if _looks_like_an_answer(value):
            # After a key, it is a part of something larger that could not be read.
            is_part = _KEY_BEFORE.search(text, max(0, start.start() - 200), start.start())
            yield _Damage.BROKEN_ANSWER if is_part else value
    raise NmEvalError(
        f"the answer has more than the limit of {limits.ANSWER_JSON_FRAGMENTS:,} pieces of JSON"
    )


def _looks_like_an_answer(value: Any) -> bool:
    """A review's prose also quotes JSON from the code, such as `{"items": []}`."""
    if is_sarif(value):
        return _first_has(value["runs"], "results") or _first_has(value["runs"], "tool")
    if isinstance(value, dict) and any(key.lower() == "findings" for key in value):
        return True
    return _first_has(value if isinstance(value, list) else _value(value, "items"), "description")


def _first_has(entries: Any, key: str) -> bool:
    return isinstance(entries, list) and bool(entries) and _value(entries[0], key) is not None


def _only_answer(pieces: list[Any]) -> Any:
    answers = [piece for piece in pieces if not isinstance(piece, _Damage)]
    if not answers and _Damage.BROKEN_ANSWER not in pieces:
        raise NmEvalError("the answer holds no JSON findings")
    # A reviewer may quote the empty form, or a list from the code, beside its real answer.
    filled = [answer for answer in answers if _entries(answer)]
    filled = [answer for answer in filled if _value(answer, "findings")] or filled
    last = next(piece for piece in reversed(pieces) if piece is not _Damage.CUT_OFF)
    if last is _Damage.BROKEN_ANSWER or (len(answers) < len(pieces) and not filled):
        raise NmEvalError("the answer's JSON is cut off or malformed")
    if any(_entries(answer) != _entries(filled[0]) for answer in filled):
        raise NmEvalError(_SEVERAL)
    return (filled or answers)[-1]


def _has_findings(value: Any) -> bool:
    return isinstance(value, dict) and any(key.lower() in ("findings", "items") for key in value)


def _value(mapping: Any, key: str) -> Any:
    if not isinstance(mapping, dict):
        return None
    return next((value for name, value in reversed(mapping.items()) if name.lower() == key), None)


def _check_nesting(answer: Any) -> None:
    level = [answer]
    for _ in range(limits.ANSWER_NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        if not containers:
            return
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    raise NmEvalError(_TOO_DEEP)
