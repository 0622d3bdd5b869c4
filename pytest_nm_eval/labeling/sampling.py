"""Drawing unsettled findings at random, so that a few answers give an estimate of precision.

Each candidate has a sampling frame for each of the verifier's verdicts, and one for the unverified.
The seed puts each sampling frame in one fixed order, and draws always follow it. So drawing again
continues the last draw, and nobody can redraw until the result pleases them.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from rapidfuzz import fuzz, process

from pytest_nm_eval.analysis.grouping import Variant
from pytest_nm_eval.analysis.precision import assess, once_each
from pytest_nm_eval.corpus.verdicts import read_sample, write_sample
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.labeling.questions import FindingInReview, Question, QuestionQueue
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.review import Result
from pytest_nm_eval.model.sample import FrameEntry, Sample, SamplingFrame, label_key, sample_key

# A review's key, and a finding's index in that review.
_FindingId = tuple[str, int]


def draw_questions(queue: QuestionQueue, size: int) -> list[str]:
    """The ids of up to `size` drawn questions that have no answer yet. New draws are saved."""
    with writing(queue.corpus):
        before = read_sample(queue.corpus) or Sample()
        after, ids = draw(before, queue.everything(), size)
        if after != before:
            write_sample(queue.corpus, after)
    return ids


def blind_questions(queue: QuestionQueue, ids: Collection[str]) -> list[Question]:
    """Those of the questions that have no answer yet, with the verifier's verdicts hidden."""
    left = {question.id: question for question in queue.everything()}
    asked = (left[id_] for id_ in ids if id_ in left)
    unsettled = (q for q in asked if not q.is_match or any(o.is_verified for o in q.occurrences))
    return [replace(question, is_blind=True) for question in unsettled]


def draw(sample: Sample, questions: Sequence[Question], size: int) -> tuple[Sample, list[str]]:
    """The sample, extended until `size` of its questions are unanswered, and their ids."""
    # A finding can be drawn if it matches no label, or matches one only on the verifier's word.
    every = [(q.id, o) for q in questions for o in q.occurrences if o.is_verified or not o.is_match]
    results = {id(own.result): own.result for _, own in every}
    keys = {number: sample_key(result.review) for number, result in results.items()}
    findings = {(keys[id(own.result)], own.position): own for _, own in every}
    asked_as = {(keys[id(own.result)], own.position): id_ for id_, own in every}
    frames = [*sample.frames, *_new_frames(sample.frames, findings)]
    drawn = {(key, i) for frame in frames for key, entry in frame.items() for i in entry.drawn}
    ids = {asked_as[finding] for finding in drawn & asked_as.keys()}
    variants = {keys[number]: Variant.of(result.review) for number, result in results.items()}
    order, wanted = _draw_order(frames, variants, sample.seed), min(size, len({*asked_as.values()}))
    while len(ids) < wanted:
        drawn.add(finding := next(order))
        if finding in asked_as:
            ids.add(asked_as[finding])
    frames = [{key: _with_draws(key, own, drawn) for key, own in f.items()} for f in frames]
    # Shuffled, since candidates are drawn in turn and the order would show who wrote a finding.
    shuffled = sorted(ids, key=lambda id_: fingerprint(str(sample.seed), id_))
    return sample.model_copy(update={"frames": tuple(frames)}), shuffled[:size]


def _new_frames(
    frames: Sequence[SamplingFrame], findings: dict[_FindingId, FindingInReview]
) -> Iterator[SamplingFrame]:
    """A frame for each candidate and verdict, of the findings that are in no frame yet."""
    old = {(key, i) for frame in frames for key, entry in frame.items() for i in entry.pending}
    verified = {key: own.result for (key, _), own in findings.items() if own.is_verified}
    verdicts = {key: [*once_each(assess(result))] for key, result in verified.items()}
    new = defaultdict[tuple[Variant, str | None], dict[str, list[FindingInReview]]](dict)
    for key, index in sorted(findings.keys() - old):
        own = findings[key, index]
        verdict = verdicts[key][index] if own.is_verified else None
        new[Variant.of(own.result.review), verdict].setdefault(key, []).append(own)
    return ({key: _entry(own) for key, own in reviews.items()} for reviews in new.values())


def _entry(findings: Sequence[FindingInReview]) -> FrameEntry:
    result = findings[0].result
    matched = (g for g, f in result.judged_gold() if f and not result.verdicts.by_model(f))
    found = (label_key(label) for label in matched if label.is_true_issue)
    return FrameEntry(pending=tuple(own.position for own in findings), found=tuple(found))


def _draw_order(
    frames: list[SamplingFrame], variants: dict[str, Variant], seed: int
) -> Iterator[_FindingId]:
    """The undrawn findings, each next one from the frame where it narrows an interval most."""
    at_hand = [(v, f) for f in frames if (v := next(filter(None, map(variants.get, f)), None))]
    # A frame weighs the square root of its size, since rarer verdicts are more often wrong.
    weights = defaultdict[Variant, float](float)
    for variant, frame in at_hand:
        weights[variant] += math.sqrt(_size(frame))
    turns = (_turns(f, math.sqrt(_size(f)) / weights[variant], seed) for variant, f in at_hand)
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


def possible_repeats(queue: QuestionQueue) -> list[Question]:
    """For each drawn finding that is real, the earlier one of its review that may be its issue too.

    Only an issue's first wording counts, and a draw alone cannot tell whether it has the first.
    """
    frames, ids = (read_sample(queue.corpus) or Sample()).frames, list[str]()
    asked_as = {(id(o.result), o.position): q.id for q in queue.everything() for o in q.occurrences}
    for result in chain(*queue.results.values()) if frames else ():
        key = sample_key(result.review)
        entries = [frame[key] for frame in frames if key in frame]
        pending = [index for entry in entries for index in entry.pending]
        for drawn in (index for entry in entries for index in entry.drawn):
            if id_ := asked_as.get((id(result), _likeliest_repeat(result, drawn, pending))):
                ids.append(id_)
    return blind_questions(queue, dict.fromkeys(ids))


def _likeliest_repeat(result: Result, drawn: int, pending: Sequence[int]) -> int:
    """The first finding in the drawn one's group, else the most alike near its line; or -1."""
    assessed, findings = assess(result), result.review.findings or ()
    own, earlier = assessed[drawn], sorted(index for index in pending if index < drawn)
    if not (own.is_settled and own.verdict == "real"):
        return -1
    if own.group:
        return next((i for i in earlier if (g := assessed[i].group) and g.id == own.group.id), -1)
    here, text = Place.of(findings[drawn]), findings[drawn].description
    near = {i: findings[i].description for i in earlier if here.is_near(Place.of(findings[i]))}
    best = process.extractOne(text, near, scorer=fuzz.token_set_ratio, processor=str.lower)
    return best[2] if best else -1
