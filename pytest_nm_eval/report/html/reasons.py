"""Why a finding matched or did not. A match tells its own reason; for the rest we give facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_nm_eval.grading.paraphrase.terms import FILLER
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.misses import EXPLANATIONS, misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.score import Doubt, Match
from pytest_nm_eval.report.document import percent
from pytest_nm_eval.text import counted

_SHARED_WORDS_SHOWN = 12
_FAR = 2**64
_FILLER = frozenset(FILLER.split())
_WORD = re.compile(r"\w+(?:\.\w+)*")


@dataclass(frozen=True)
class Reason:
    grader_version: int | str
    kind: Literal["found", "false-alarm", "pending", "missed"]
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
    doubts = {own.finding: own for own in sorted(score.doubts, key=lambda own: own.probability)}
    version = score.grader_version
    return [
        _matched(version, gold, finding, matches[index])
        if index in matches
        else Reason(
            version, "pending", "Pending", _unmatched(finding, gold, takers, doubts.get(index))
        )
        for index, finding in enumerate(result.review.gradable_findings or ())
    ]


def miss_reasons(result: Result) -> list[Reason]:
    """A reason for each true issue that was not found."""
    gold, version = result.gold or (), result.score.grader_version
    indexes = {id(label): index for index, label in enumerate(gold)}
    reasons = []
    for miss in misses_of(result):
        index, cause = indexes[id(miss.label)], EXPLANATIONS[miss.reason]
        why = f"{cause[0].upper()}{cause[1:]}. {_nearest_finding(result, index, miss.label)}"
        reasons.append(Reason(version, "missed", f"Missed {gold_name(gold, index)}", why.strip()))
    return reasons


def _matched(version: int | str, gold: Sequence[Gold], finding: Remark, match: Match) -> Reason:
    why = f"Matched in the {match.tier} tier, with a score of {match.score:.2f}."
    if match.probability is not None:
        why = (
            f"Matched in the {match.tier} tier, {percent(match.probability)} likely to be the same."
        )
    if words := _telling_words(match.shared_words, finding.description):
        why += f" Shared words: {', '.join(words)}."
    name = gold_name(gold, match.gold)
    if gold[match.gold].is_true_issue:
        return Reason(version, "found", f"Found {name}", why)
    return Reason(version, "false-alarm", f"False alarm: {name}", why)


def _telling_words(shared: Sequence[str], text: str) -> list[str]:
    """The shared words as the finding spells them, less those that any sentence might hold."""
    words = _WORD.findall(text)
    spelled = {word.lower(): word for whole in words for word in (*whole.split("."), whole)}
    telling = []
    for piece in _WORD.findall(" ".join(shared).lower()):
        # A stem, or a part of a name, stands for the word that holds it.
        word = spelled.get(piece) or next((w for key, w in spelled.items() if piece in key), "")
        if len(word) > 1 and not {piece, word.lower()} & _FILLER:
            telling.append(word)
    return list(dict.fromkeys(telling))[:_SHARED_WORDS_SHOWN]


def _unmatched(
    finding: Remark, gold: Sequence[Gold], takers: dict[int, int], doubt: Doubt | None
) -> str:
    if doubt is not None and doubt.gold not in takers:
        odds = f"{percent(doubt.probability)} likely to be {gold_name(gold, doubt.gold)}"
        return f"It is {odds}; settle it with nm-eval adjudicate."
    if not gold:
        return "The case has no gold to match."
    index = _nearest(finding, gold)
    if index is None:
        return "No gold lies in this file."
    nearest = f"The nearest gold, {gold_name(gold, index)}{_apart(finding, gold[index])},"
    if index in takers:
        return f"{nearest} went to finding {takers[index] + 1}, and a label matches only once."
    return f"{nearest} is not close enough in its words."


def _nearest_finding(result: Result, index: int, label: Gold) -> str:
    findings = result.review.gradable_findings
    if not findings:
        return ""
    nearest = _nearest(label, findings)
    if nearest is None:
        return f"No finding is in {label.file}."
    taker = next((m.gold for m in result.score.matches or () if m.finding == nearest), None)
    fate = "" if taker is None else f", which went to {gold_name(result.gold or (), taker)}"
    why = f"The nearest is finding {nearest + 1}{_apart(label, findings[nearest])}{fate}."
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
