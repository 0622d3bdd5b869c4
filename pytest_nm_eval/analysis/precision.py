"""Precision as one figure: the share of all findings that are real, estimated from a sample.

A finding is real if it is the first of its review to state a true issue. The unsettled ones are
estimated only from those drawn at random, so it does not matter which others a person judged. The
verifier's verdicts only divide them into strata: a wrong one costs accuracy, and adds no bias.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_nm_eval.analysis.grouping import graded, group
from pytest_nm_eval.analysis.stats import Interval, StratumSample, estimate_total
from pytest_nm_eval.analysis.verified import Assessment, assess, has_matches, once_each
from pytest_nm_eval.model.gold import names_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.sample import FrameEntry, Sample, label_key, review_key


@dataclass(frozen=True)
class SampledPrecision:
    """`unanswered` and `left_out` count as false, except at the interval's high end."""

    estimate: float
    interval: Interval
    answered: int
    unanswered: int
    # Pending findings that could not have been drawn, such as those of reviews made later.
    left_out: int
    # By case and wording, whether the person gave a drawn finding the verifier's verdict.
    agreed: dict[tuple[str, str], bool]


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
    groups, agreed = _groups(graded(results), sample)
    real, false, pending = (sum(g.all[a] * g.times for g in groups) for a in (True, False, None))
    answered = sum(g.drawn[True] + g.drawn[False] for g in groups)
    if not (answered if pending else real + false):
        return None
    estimate, low, high = estimate_total(g.tally() for g in groups)
    if high < real or low > real + pending:
        low, high = real, real + pending
    # The true total lies within the labels' bounds, so clipping to them only reduces the error.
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
        agreed=agreed,
    )


def _groups(
    results: Sequence[Result], sample: Sample
) -> tuple[list[_Group], dict[tuple[str, str], bool]]:
    counted, groups, agreed = _Group(1), dict[tuple[int | None, int], _Group](), {}
    for result in results:
        if not has_matches(result):
            score = result.score
            counted.all.update(
                {True: score.true_positive, False: score.false_positive, None: score.pending}
            )
    # A run that gives the very same review again is not drawn from again.
    for key, equal in group(filter(has_matches, results), lambda r: review_key(r.review)).items():
        entries = {number: frame[key] for number, frame in enumerate(sample.frames) if key in frame}
        frame_of = {index: number for number, entry in entries.items() for index in entry.pending}
        assessed, review = assess(equal[0]), equal[0].review
        for index, answer in _answers(equal[0], assessed, entries.values()):
            number, times = frame_of.get(index), len(equal)
            own = groups.get((number, times)) or groups.setdefault((number, times), _Group(times))
            own.all[answer] += 1
            if number is not None and index in entries[number].drawn:
                own.drawn[answer] += 1
                verdict, _, is_settled, by_model = assessed[index]
                if is_settled and by_model:
                    wording = (review.findings or ())[index].description
                    agreed[review.case_id, wording] = verdict == by_model.verdict
    return [counted, *groups.values()], agreed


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
