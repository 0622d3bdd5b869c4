"""Precision as one figure: the share of all findings that are real, estimated from a sample.

A finding is real if it is the first of its review to state a true issue. The unmatched ones are
estimated only from those drawn at random, so it does not matter which others a person judged.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.analysis.grouping import graded, group
from pytest_nm_eval.analysis.stats import Interval, StratumSample, estimate_total
from pytest_nm_eval.grading.plain import NEAR_LINES, plain
from pytest_nm_eval.model.finding import Remark, plain_path
from pytest_nm_eval.model.gold import Gold, Wording
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.sample import FrameEntry, Sample, label_key, review_key


def words_of(remark: Remark | Wording) -> tuple[str, str]:
    """What two remarks must share to be one wording."""
    return plain_path(remark.file), plain(remark.description)


class Settled:
    """What a case's labels already say about a wording, whatever a grader makes of it."""

    def __init__(self, gold: Sequence[Gold]) -> None:
        self._same = defaultdict[tuple[str, str], list[tuple[int, int | None]]](list)
        self._other = set[tuple[int, tuple[str, str]]]()
        for index, label in enumerate(gold):
            self._same[words_of(label)].append((index, label.line))
            for wording in label.same_as:
                self._same[words_of(wording)].append((index, None))
            self._other.update((index, words_of(wording)) for wording in label.not_same_as)

    def label_of(self, remark: Remark) -> int | None:
        """The label that has these very words, as its own near this place or as the same."""
        for index, line in self._same.get(words_of(remark), ()):
            if not (line and remark.line) or abs(line - remark.line) <= NEAR_LINES:
                return index
        return None

    def is_other_than(self, index: int, remark: Remark) -> bool:
        """Whether a person said that these words are not that label."""
        return bool(self._other) and (index, words_of(remark)) in self._other


@dataclass(frozen=True)
class SampledPrecision:
    """`unanswered` and `left_out` count as false, except at the interval's high end."""

    estimate: float
    interval: Interval
    answered: int
    unanswered: int
    # Pending findings that no draw could reach, as those of later reviews.
    left_out: int


# Findings by what is known of them: real, not real, or None for pending.
_Answers = Counter[bool | None]


@dataclass
class _Group:
    """Findings that had the same chance to be drawn, and that each count `times` times."""

    times: int
    all: _Answers = field(default_factory=Counter)
    drawn: _Answers = field(default_factory=Counter)

    def tally(self) -> StratumSample:
        # Without a draw, or with nothing left to judge, the findings are counted, not sampled.
        seen = self.drawn if self.drawn and self.all[None] else self.all
        return StratumSample(self.all.total(), seen.total(), seen[True], seen[None], self.times)


def sampled_precision(results: Sequence[Result], sample: Sample | None) -> SampledPrecision | None:
    """The precision of one candidate's results; None while only unanswered draws could tell."""
    if sample is None:
        return None
    groups = _groups(graded(results), sample)
    real, false, pending = (sum(g.all[a] * g.times for g in groups) for a in (True, False, None))
    answered = sum(g.drawn[True] + g.drawn[False] for g in groups)
    if not (answered if pending else real + false):
        return None
    estimate, low, high = estimate_total(g.tally() for g in groups)
    if high < real or low > real + pending:
        low, high = real, real + pending
    # The labels bound the true total, so to clip to those bounds only moves a figure toward it.
    estimate, low, high = (
        min(max(amount, real), real + pending) / (real + false + pending)
        for amount in (estimate, low, high)
    )
    return SampledPrecision(
        estimate,
        (low, high),
        answered,
        unanswered=sum(g.drawn[None] for g in groups),
        left_out=sum(g.all[None] * g.times for g in groups if not g.drawn),
    )


def _groups(results: Sequence[Result], sample: Sample) -> list[_Group]:
    counted, groups = _Group(1), dict[tuple[int | None, int], _Group]()
    for result in results:
        if not _has_matches(result):
            score = result.score
            counted.all.update(
                {True: score.true_positive, False: score.false_positive, None: score.pending}
            )
    # A run that gives the very same review again is not drawn from again.
    for key, equal in group(filter(_has_matches, results), lambda r: review_key(r.review)).items():
        entries = {number: frame[key] for number, frame in enumerate(sample.frames) if key in frame}
        frame_of = {index: number for number, entry in entries.items() for index in entry.pending}
        for index, answer in _answers(equal[0], entries.values()):
            number, times = frame_of.get(index), len(equal)
            own = groups.get((number, times)) or groups.setdefault((number, times), _Group(times))
            own.all[answer] += 1
            if number is not None and index in entries[number].drawn:
                own.drawn[answer] += 1
    return [counted, *groups.values()]


def _has_matches(result: Result) -> bool:
    return None not in (result.gold, result.score.matches, result.review.gradable_findings)


def _answers(result: Result, entries: Collection[FrameEntry]) -> Iterator[tuple[int, bool | None]]:
    """Each finding's index, and whether it is real. Credit goes first to those in no frame."""
    gold, findings = result.gold or (), result.review.gradable_findings or ()
    settled = Settled(gold)
    labels = {m.finding: m.gold for m in result.score.matches or ()}
    labels = {f: g for f, g in labels.items() if not settled.is_other_than(g, findings[f])}
    labels |= {f: g for f, own in enumerate(findings) if (g := settled.label_of(own)) is not None}
    in_frames = {index for entry in entries for index in entry.pending}
    # A finding that was judged the same as a label takes it from the one that had found it.
    held = {g for f, g in labels.items() if f not in in_frames}
    found = {key for entry in entries for key in entry.found}
    taken = (g for g in sorted({*labels.values()} - held) if label_key(gold[g]) in found)
    displaced = (f for f in range(len(findings)) if f not in in_frames and f not in labels)
    labels |= dict(zip(displaced, taken, strict=False))
    stated = set[int]()
    for index in sorted(range(len(findings)), key=in_frames.__contains__):
        if (label := labels.get(index)) is None:
            yield index, None
        else:
            yield index, gold[label].is_true_issue and label not in stated
            stated.add(label)
