"""Whether each finding is real, by a person, a label or the verifier, and what that adds up to.

An issue counts once in a review, so another wording of it is neither real nor a false alarm.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pytest_nm_eval.analysis.grouping import graded
from pytest_nm_eval.grading.plain import NEAR_LINES, plain
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording, names_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.verdicts import FindingGroup, Verdict


def words_of(remark: Remark | Wording) -> tuple[str, str]:
    """What two remarks must share to be one wording."""
    return plain_path(remark.file), plain(remark.description)


class Settled:
    """What people have said about a wording in a case's labels, whatever a model makes of it."""

    def __init__(self, gold: Sequence[Gold]) -> None:
        self._same = defaultdict[tuple[str, str], list[tuple[int, int | None]]](list)
        self._other = set[tuple[int, tuple[str, str]]]()
        for index, label in enumerate(gold):
            if not label.is_from_verifier:
                self._same[words_of(label)].append((index, label.line))
            for wording in (own for own in label.same_as if not own.labelled_by):
                self._same[words_of(wording)].append((index, None))
            self._other.update((index, words_of(w)) for w in label.not_same_as if not w.labelled_by)

    def label_of(self, remark: Remark) -> int | None:
        """The label that has these very words, as its own near this place or as the same."""
        for index, line in self._same.get(words_of(remark), ()):
            if not (line and remark.line) or abs(line - remark.line) <= NEAR_LINES:
                return index
        return None

    def is_other_than(self, index: int, remark: Remark) -> bool:
        """Whether a person said that these words are not that label."""
        return bool(self._other) and (index, words_of(remark)) in self._other


class Assessment(NamedTuple):
    """What is known of one finding. It has no verdict if nobody has judged it."""

    verdict: Verdict | None
    # The name of the label or the verifier's group that it reports.
    issue: str = ""
    # False where the verdict is only the verifier's.
    is_settled: bool = False
    group: FindingGroup | None = None


def assess(result: Result) -> list[Assessment]:
    """An assessment of each finding: by a person, else by a match, else by the verifier."""
    gold, findings = result.gold or (), result.review.gradable_findings or ()
    settled, verdicts, names = Settled(gold), result.verdicts, names_of(gold)
    pairs = ((m.finding, m.gold) for m in result.score.matches or ())
    matched = {f: g for f, g in pairs if not settled.is_other_than(g, findings[f])}
    # The verifier is not asked about a finding that has a label's words.
    copies = {words_of(own): g for g, label in enumerate(gold) for own in label.same_as}
    copies |= {words_of(label): g for g, label in enumerate(gold)}
    assessed, renamed = [], dict[str, str]()
    for index, finding in enumerate(findings):
        group, answered = verdicts.by_model(finding), settled.label_of(finding)
        label = matched.get(index, None if group else copies.get(words_of(finding)))
        if answered is None and (answer := verdicts.by_person(finding)):
            assessed.append(Assessment(answer, "", True, group))
        elif (label := label if answered is None else answered) is not None:
            verdict: Verdict = "real" if gold[label].is_true_issue else "false"
            is_settled = answered is not None or not group
            assessed.append(Assessment(verdict, names[label], is_settled, group))
            if group and verdict == "real":
                renamed.setdefault(group.id, names[label])
        else:
            assessed.append(Assessment(group.verdict if group else None, "", False, group))
    # If one finding of a verifier's group matches a label, the whole group is that issue.
    return [
        own._replace(issue=renamed.get(own.group.id, own.group.id))
        if own.group and not own.issue
        else own
        for own in assessed
    ]


def once_each(assessed: Iterable[Assessment]) -> Iterator[str | None]:
    """The verdicts of one review's findings, with `repeat` for a real issue that came before."""
    stated = set[str]()
    for own in assessed:
        yield "repeat" if own.verdict == "real" and own.issue in stated else own.verdict
        if own.verdict == "real":
            stated.add(own.issue)


def verdict_counts(results: Iterable[Result]) -> list[Counter[str | None]] | None:
    """The findings of each completed review by their verdicts; None until all have one."""
    counts = list[Counter[str | None]]()
    for result in graded(r for r in results if not r.review.failed):
        score = result.score
        if score.pending:
            own = Counter(once_each(assess(result)))
            if None in own or not has_matches(result):
                return None
        else:
            own = _all_matched(result.finding_count, score.false_positive)
        counts.append(own)
    return counts


@cache
def _all_matched(findings: int, false: int) -> Counter[str | None]:
    """Cached, so that a large store holds a few of these and not one for each review."""
    return Counter({"real": findings - false, "false": false})


def has_matches(result: Result) -> bool:
    return None not in (result.gold, result.score.matches, result.review.gradable_findings)


def has_verdicts(results: Iterable[Result]) -> bool:
    """Whether `verify` has answered for any of their cases."""
    return any(own.verdicts.answers for own in {r.review.case_id: r for r in results}.values())
