"""Reading findings out of what a reviewer printed.

An answer is whole and valid or it is an error. It is never taken for an empty review.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_nm_eval import limits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.sarif import is_sarif, sarif_findings

_DECODER = json.JSONDecoder(strict=False)
_JSON_START = re.compile(r'\{\s*"|\[\s*\{|```\w*\s*\[\s*\]\s*```')
_ANSWER_KEY = re.compile(r'"(findings|items|description|runs)"', re.IGNORECASE)
_TOO_DEEP = f"the answer is nested deeper than the limit of {limits.ANSWER_NESTING}"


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
    if _value(answer, "error"):
        raise NmEvalError("the answer reports an error instead of findings")
    return []


def _embedded_answers(text: str) -> Iterator[Any]:
    """Each JSON value in the text that looks like an answer; None for one that is broken."""
    position = 0
    for _ in range(limits.ANSWER_JSON_FRAGMENTS):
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
        except ValueError as error:
            # Go on after the damage: what lies inside a broken answer is not an answer.
            position = max(getattr(error, "pos", len(text)), start.end())
            if _ANSWER_KEY.search(text, start.start(), position):
                yield None
            continue
        is_list = isinstance(value, list) and _value(value[0], "description") is not None
        if is_list or is_sarif(value) or _has_findings(value):
            yield value
    raise NmEvalError(
        f"the answer has more than the limit of {limits.ANSWER_JSON_FRAGMENTS:,} pieces of JSON"
    )


def _only_answer(answers: list[Any]) -> Any:
    if not answers:
        raise NmEvalError("the answer holds no JSON findings")
    whole = [answer for answer in answers if answer is not None]
    # A reviewer may quote the empty form beside its real answer.
    filled = [answer for answer in whole if _entries(answer)]
    if answers[-1] is None or (None in answers and not filled):
        raise NmEvalError("the answer's JSON is cut off or malformed")
    if any(answer != filled[0] for answer in filled):
        raise NmEvalError("the answer holds several different lists of findings")
    return (filled or whole)[-1]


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
