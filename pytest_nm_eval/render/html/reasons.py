"""Why a finding matched or did not. A match tells its own reason; for the rest we give facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Match
from pytest_nm_eval.text import counted

_SHARED_WORDS_SHOWN = 12
_FAR = 2**64


@dataclass(frozen=True)
class Reason:
    grader_version: int | str
    kind: Literal["found", "false", "pending", "missed"]
    headline: str
    why: str


def gold_name(gold: Sequence[Gold], index: int) -> str:
    return gold[index].id or f"gold {index + 1}"


def finding_reasons(result: Result) -> list[Reason]:
    """A reason for each finding; none at all if the score does not say what matched."""
    gold, score = result.gold, result.score
    if gold is None or score.matches is None:
        return []
    matches = {match.finding: match for match in score.matches}
    takers = {match.gold: match.finding for match in score.matches}
    return [
        _matched(score.grader_version, gold, matches[index])
        if index in matches
        else Reason(score.grader_version, "pending", "Pending", _unmatched(finding, gold, takers))
        for index, finding in enumerate(result.review.gradable_findings or ())
    ]


def miss_reasons(result: Result) -> list[Reason]:
    """A reason for each true issue that was not found."""
    gold, version = result.gold or (), result.score.grader_version
    return [
        Reason(version, "missed", f"Missed {gold_name(gold, index)}", _missed(result, index, label))
        for index, (label, finding) in enumerate(result.judged_gold())
        if label.is_true_issue and finding is None
    ]


def _matched(version: int | str, gold: Sequence[Gold], match: Match) -> Reason:
    why = f"Matched in the {match.tier} tier, with a score of {match.score:.2f}."
    if words := [word.rstrip(",.;:") for word in match.shared_words[:_SHARED_WORDS_SHOWN]]:
        why += f" Shared words: {', '.join(words)}."
    name = gold_name(gold, match.gold)
    if gold[match.gold].is_true_issue:
        return Reason(version, "found", f"Found {name}", why)
    return Reason(version, "false", f"Known false positive {name}", why)


def _unmatched(finding: Remark, gold: Sequence[Gold], takers: dict[int, int]) -> str:
    if not gold:
        return "The case has no gold to match."
    index = _nearest(finding, gold)
    if index is None:
        return "No gold lies in this file."
    nearest = f"The nearest gold, {gold_name(gold, index)}{_apart(finding, gold[index])},"
    if index in takers:
        return f"{nearest} went to finding {takers[index] + 1}, and a label matches only once."
    return f"{nearest} is not close enough in its words for any tier."


def _missed(result: Result, index: int, label: Gold) -> str:
    findings = result.review.gradable_findings
    if not findings:
        return "No valid review came back." if result.review.failed else "The review is empty."
    nearest = _nearest(label, findings)
    if nearest is None:
        return f"No finding is in {label.file}."
    why = f"The nearest is finding {nearest + 1}{_apart(label, findings[nearest])}."
    flags = next((flags for flags in result.score.keyword_flags if flags.gold == index), None)
    if flags and not flags.on_topic:
        why += " No finding mentions a symptom word."
    if flags and label.cause_words and not flags.cause_right:
        why += " No finding names the cause."
    return why


def _nearest(remark: Remark, others: Sequence[Remark]) -> int | None:
    """The closest of the others, leaving out those that name another file."""
    file = plain_path(remark.file)
    near = [i for i, other in enumerate(others) if not file or plain_path(other.file) in ("", file)]
    return min(near, key=lambda index: _distance(remark, others[index]), default=None)


def _distance(first: Remark, second: Remark) -> int:
    if first.file and second.file and first.line and second.line:
        return abs(first.line - second.line)
    return _FAR


def _apart(first: Remark, second: Remark) -> str:
    lines = _distance(first, second)
    if lines == _FAR:
        return ""
    return f" ({counted(lines, 'line')} away)" if lines else " (on the same line)"
