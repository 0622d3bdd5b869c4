"""Drawing pending findings at random, so that a few answers can speak for them all.

The seed gives each lot one fixed order, and what is drawn is always the start of it. So drawing
again goes on where the last draw stopped, and nobody can draw until the result pleases them.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_nm_eval.analysis.grouping import Variant
from pytest_nm_eval.corpus.sample import read_sample, write_sample
from pytest_nm_eval.corpus.writing import writing
from pytest_nm_eval.labeling.questions import Question, Sighting
from pytest_nm_eval.labeling.queue import Queue
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.sample import Entry, Lot, Sample, label_key, review_key

# A finding, as its review's key and its index there.
_Ticket = tuple[str, int]
_Pending = Mapping[_Ticket, tuple[Question, Sighting]]


def draw_questions(queue: Queue, size: int) -> list[str]:
    """The ids of up to `size` drawn questions that are open. What is newly drawn is saved."""
    with writing(queue.corpus):
        before = read_sample(queue.corpus) or Sample()
        after, ids = draw(before, queue.unsettled(), size)
        if after != before:
            write_sample(queue.corpus, after)
    return ids


def draw(sample: Sample, questions: Sequence[Question], size: int) -> tuple[Sample, list[str]]:
    """The sample, drawn on until `size` of its questions are open, and their ids."""
    pending = _pending(questions)
    lots = [*sample.lots, *_new_lots(sample.lots, pending)]
    drawn = {(key, i) for lot in lots for key, entry in lot.items() for i in entry.drawn}
    ids = {pending[ticket][0].id for ticket in drawn & pending.keys()}
    order = _draws(lots, pending, sample.seed)
    wanted = min(size, len({question.id for question, _ in pending.values()}))
    while len(ids) < wanted:
        drawn.add(ticket := next(order))
        if ticket in pending:
            ids.add(pending[ticket][0].id)
    lots = [{key: _with_draws(key, entry, drawn) for key, entry in lot.items()} for lot in lots]
    # The lots take turns, so the order of the draw would give the candidates away.
    shuffled = sorted(ids, key=lambda id_: fingerprint(str(sample.seed), id_))
    return sample.model_copy(update={"lots": tuple(lots)}), shuffled[:size]


def _pending(questions: Sequence[Question]) -> _Pending:
    sightings = [(q, own) for q in questions for own in q.sightings if not own.is_match]
    reviews = {id(own.result): own.result.review for _, own in sightings}
    keys = {identity: review_key(review) for identity, review in reviews.items()}
    return {(keys[id(own.result)], own.position): (q, own) for q, own in sightings}


def _new_lots(lots: Sequence[Lot], pending: _Pending) -> Iterator[Lot]:
    """A lot for each candidate, of its pending findings that are in none yet."""
    old = {(key, i) for lot in lots for key, entry in lot.items() for i in entry.pending}
    new = defaultdict[Variant, dict[str, list[Sighting]]](lambda: defaultdict(list))
    for ticket in sorted(pending.keys() - old):
        sighting = pending[ticket][1]
        new[Variant.of(sighting.result.review)][ticket[0]].append(sighting)
    for reviews in new.values():
        yield {key: _entry(sightings) for key, sightings in reviews.items()}


def _entry(sightings: Sequence[Sighting]) -> Entry:
    judged = sightings[0].result.judged_gold()
    found = (label_key(label) for label, finding in judged if finding and label.is_true_issue)
    return Entry(pending=tuple(own.position for own in sightings), found=tuple(found))


def _draws(lots: Sequence[Lot], pending: _Pending, seed: int) -> Iterator[_Ticket]:
    """The findings not yet drawn, each next one from the lot where it narrows an interval most.

    One that was judged in the meantime is drawn like any other, and brings its answer along.
    """
    variants = {key: Variant.of(own.result.review) for (key, _), (_, own) in pending.items()}
    at_hand = [(v, lot) for lot in lots if (v := next(filter(None, map(variants.get, lot)), None))]
    sizes = Counter[Variant]()
    for variant, lot in at_hand:
        sizes[variant] += _size(lot)
    turns = (_turns(lot, _size(lot) / sizes[variant], seed) for variant, lot in at_hand)
    return (ticket for _, ticket in heapq.merge(*turns))


def _turns(lot: Lot, share: float, seed: int) -> Iterator[tuple[float, _Ticket]]:
    """A lot's undrawn findings in order. The number grows as each takes less from the variance."""
    left = [(key, i) for key, entry in lot.items() for i in {*entry.pending} - {*entry.drawn}]
    left.sort(key=lambda ticket: fingerprint(str(seed), ticket[0], str(ticket[1])))
    for drawn, ticket in enumerate(left, _size(lot) - len(left)):
        yield math.sqrt(drawn * (drawn + 1)) / share, ticket


def _size(lot: Lot) -> int:
    return sum(len(entry.pending) for entry in lot.values())


def _with_draws(key: str, entry: Entry, drawn: set[_Ticket]) -> Entry:
    return entry.model_copy(update={"drawn": tuple(i for i in entry.pending if (key, i) in drawn)})
