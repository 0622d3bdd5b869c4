"""Drawing unmatched findings at random, so that a few answers give an estimate of precision.

The seed puts each sampling frame in one fixed order, and draws always follow it. So drawing again
continues the last draw, and nobody can redraw until the result pleases them.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_nm_eval.analysis.grouping import Variant
from pytest_nm_eval.corpus.sample import read_sample, write_sample
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.labeling.questions import FindingInReview, Question
from pytest_nm_eval.labeling.queue import QuestionQueue
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.sample import FrameEntry, Sample, SamplingFrame, label_key, review_key

# A review's key, and a finding's index in that review.
_FindingId = tuple[str, int]
_Unmatched = Mapping[_FindingId, tuple[Question, FindingInReview]]


def draw_questions(queue: QuestionQueue, size: int) -> list[str]:
    """The ids of up to `size` drawn questions that have no answer yet. New draws are saved."""
    with writing(queue.corpus):
        before = read_sample(queue.corpus) or Sample()
        after, ids = draw(before, queue.everything(), size)
        if after != before:
            write_sample(queue.corpus, after)
    return ids


def draw(sample: Sample, questions: Sequence[Question], size: int) -> tuple[Sample, list[str]]:
    """The sample, extended until `size` of its questions are unanswered, and their ids."""
    unmatched = _unmatched(questions)
    frames = [*sample.frames, *_new_frames(sample.frames, unmatched)]
    drawn = {(key, i) for frame in frames for key, entry in frame.items() for i in entry.drawn}
    ids = {unmatched[finding][0].id for finding in drawn & unmatched.keys()}
    order = _draw_order(frames, unmatched, sample.seed)
    wanted = min(size, len({question.id for question, _ in unmatched.values()}))
    while len(ids) < wanted:
        drawn.add(finding := next(order))
        if finding in unmatched:
            ids.add(unmatched[finding][0].id)
    frames = [{key: _with_draws(key, own, drawn) for key, own in f.items()} for f in frames]
    # The frames take turns, so the order of the draw would give the candidates away.
    shuffled = sorted(ids, key=lambda id_: fingerprint(str(sample.seed), id_))
    return sample.model_copy(update={"frames": tuple(frames)}), shuffled[:size]


def _unmatched(questions: Sequence[Question]) -> _Unmatched:
    findings = [(q, own) for q in questions for own in q.occurrences if not own.is_match]
    reviews = {id(own.result): own.result.review for _, own in findings}
    keys = {identity: review_key(review) for identity, review in reviews.items()}
    return {(keys[id(own.result)], own.position): (q, own) for q, own in findings}


def _new_frames(frames: Sequence[SamplingFrame], unmatched: _Unmatched) -> Iterator[SamplingFrame]:
    """A frame for each candidate, of its unmatched findings that are in no frame yet."""
    old = {(key, i) for frame in frames for key, entry in frame.items() for i in entry.pending}
    new = defaultdict[Variant, dict[str, list[FindingInReview]]](dict)
    for key, index in sorted(unmatched.keys() - old):
        own = unmatched[key, index][1]
        new[Variant.of(own.result.review)].setdefault(key, []).append(own)
    return ({key: _entry(own) for key, own in reviews.items()} for reviews in new.values())


def _entry(findings: Sequence[FindingInReview]) -> FrameEntry:
    judged = findings[0].result.judged_gold()
    found = (label_key(label) for label, finding in judged if finding and label.is_true_issue)
    return FrameEntry(pending=tuple(own.position for own in findings), found=tuple(found))


def _draw_order(
    frames: list[SamplingFrame], unmatched: _Unmatched, seed: int
) -> Iterator[_FindingId]:
    """The undrawn findings, each next one from the frame where it narrows an interval most."""
    variants = {key: Variant.of(own.result.review) for (key, _), (_, own) in unmatched.items()}
    at_hand = [(v, f) for f in frames if (v := next(filter(None, map(variants.get, f)), None))]
    sizes = Counter[Variant]()
    for variant, frame in at_hand:
        sizes[variant] += _size(frame)
    turns = (_turns(frame, _size(frame) / sizes[variant], seed) for variant, frame in at_hand)
    return (finding for _, finding in heapq.merge(*turns))


def _turns(frame: SamplingFrame, share: float, seed: int) -> Iterator[tuple[float, _FindingId]]:
    """A frame's undrawn findings, each with a rank that grows as its gain in variance shrinks."""
    left = [(key, i) for key, entry in frame.items() for i in {*entry.pending} - {*entry.drawn}]
    left.sort(key=lambda finding: fingerprint(str(seed), finding[0], str(finding[1])))
    for drawn, finding in enumerate(left, _size(frame) - len(left)):
        yield math.sqrt(drawn * (drawn + 1)) / share, finding


def _size(frame: SamplingFrame) -> int:
    return sum(len(entry.pending) for entry in frame.values())


def _with_draws(key: str, entry: FrameEntry, drawn: set[_FindingId]) -> FrameEntry:
    return entry.model_copy(update={"drawn": tuple(i for i in entry.pending if (key, i) in drawn)})
