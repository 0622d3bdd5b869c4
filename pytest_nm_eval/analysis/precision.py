"""Which findings are real, by a person, a label or the verifier, and the precision that follows.

An issue counts once in a review, so another wording of it is neither real nor a false alarm.
The unjudged findings are estimated only from those drawn at random, so it does not matter which
others a person judged. The verifier's verdicts only divide them into strata: a wrong one costs
accuracy, and adds no bias.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pytest_nm_eval.analysis.grouping import graded
from pytest_nm_eval.analysis.stats import Interval, StratumSample, estimate_total
from pytest_nm_eval.grading.plain import NEAR_LINES, plain
from pytest_nm_eval.model.issue import Gold, Remark, Wording, names_of, plain_path
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.sample import FrameEntry, Sample, label_key, sample_key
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
    for result in (r for r in results if not (r.review.failed or r.score.ungraded)):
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


class SampledPrecision(NamedTuple):
    """`unanswered` and `left_out` count as false, except at the interval's high end."""

    estimate: float
    interval: Interval
    answered: int
    unanswered: int
    # Pending findings that could not have been drawn, such as those of reviews made later.
    left_out: int
    # By case and wording, whether the person gave a drawn finding the verifier's verdict.
    agreed: dict[tuple[str, str], bool]


def sampled_precision(results: Sequence[Result], sample: Sample) -> SampledPrecision | None:
    """The precision of one candidate's results; None while only unanswered draws could tell."""
    # Findings are grouped by the sampling frame that they could be drawn from (None if there is
    # none), and by the number of runs that gave the same review. Within a group they are counted
    # under True if real, False if not, and None if nobody has judged them.
    whole = defaultdict[tuple[int | None, int], Counter[bool | None]](Counter)
    drawn, agreed = defaultdict[object, Counter[bool | None]](Counter), {}
    for score in (result.score for result in graded(results) if not has_matches(result)):
        counts = {True: score.true_positive, False: score.false_positive, None: score.pending}
        whole[None, 1].update(counts)
    # A run that gives the very same review again is not drawn from again.
    reviews = group(filter(has_matches, graded(results)), lambda r: sample_key(r.review))
    for key, (result, *copies) in reviews.items():
        entries = {number: frame[key] for number, frame in enumerate(sample.frames) if key in frame}
        frame_of = {index: number for number, entry in entries.items() for index in entry.pending}
        assessed, review = assess(result), result.review
        for index, answer in _answers(result, assessed, entries.values()):
            stratum = (number := frame_of.get(index)), 1 + len(copies)
            whole[stratum][answer] += 1
            if number is not None and index in entries[number].drawn:
                drawn[stratum][answer] += 1
                verdict, _, is_settled, by_model = assessed[index]
                if is_settled and by_model:
                    wording = (review.findings or ())[index].description
                    agreed[review.case_id, wording] = verdict == by_model.verdict
    strata, total, left_out = [], Counter[bool | None](), 0
    for (number, times), own in whole.items():
        # Without a draw, or with nothing left to judge, the findings are counted, not sampled.
        seen = (own[None] and drawn.get((number, times))) or own
        strata.append(StratumSample(own.total(), seen.total(), seen[True], seen[None], times))
        total.update({answer: count * times for answer, count in own.items()})
        left_out += own[None] * times if seen is own else 0
    draws, least, most = sum(drawn.values(), Counter()), total[True], total[True] + total[None]
    answered = draws[True] + draws[False]
    if not (answered if total[None] else total.total()):
        return None
    estimate, low, high = estimate_total(strata)
    if high < least or low > most:
        low, high = least, most
    # The true total lies within the labels' bounds, so clipping to them only reduces the error.
    estimate, low, high = (min(max(n, least), most) / total.total() for n in (estimate, low, high))
    return SampledPrecision(estimate, (low, high), answered, draws[None], left_out, agreed)


def _answers(
    result: Result, assessed: Sequence[Assessment], entries: Collection[FrameEntry]
) -> Iterator[tuple[int, bool | None]]:
    """Each finding's index, and whether it is real. Credit goes first to those in no frame."""
    gold, known = result.gold or (), dict(enumerate(assessed))
    in_frames = {index for entry in entries for index in entry.pending}
    # A finding judged the same as a label can displace its earlier match, which is still real.
    held = {own.issue for index, own in known.items() if index not in in_frames}
    found = {key for entry in entries for key in entry.found}
    stated = {own.issue for own in assessed if own.verdict == "real"} - held
    named = zip(names_of(gold), gold, strict=True)
    taken = (Assessment("real", n, True) for n, g in named if n in stated and label_key(g) in found)
    displaced = [i for i, own in known.items() if i not in in_frames and not own.verdict]
    known |= dict(zip(displaced, taken, strict=False))
    order = sorted(known, key=in_frames.__contains__)
    for index, verdict in zip(order, once_each(map(known.__getitem__, order)), strict=True):
        yield index, verdict == "real" if known[index].is_settled else None
