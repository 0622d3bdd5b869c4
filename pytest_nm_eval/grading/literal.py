"""The tiers that compare ids and wording as they stand."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from pytest_nm_eval.grading.plain import Place, plain, tokens
from pytest_nm_eval.grading.tiered import Link, Tier
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold, Wording

_LEAST_JACCARD = 0.5
_LEAST_CONTAINED_TOKENS = 8


def _equal_ids(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    with_id = _indexes(finding.id for finding in findings)
    for g, label in enumerate(gold):
        if label.id:
            yield from ((g, f, 1.0) for f in with_id[label.id])


def _equal_ids_nearby(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    here, there = list(map(Place.of, gold)), list(map(Place.of, findings))
    return (
        (g, f, score) for g, f, score in _equal_ids(gold, findings) if here[g].is_near(there[f])
    )


def _equal_texts(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    saying = _indexes((Place.of(finding).file, plain(finding.description)) for finding in findings)
    for g, label in enumerate(gold):
        file, text = Place.of(label).file, plain(label.description)
        if file and text:
            yield from ((g, f, 1.0) for f in saying[file, text])


def _known_wordings(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    return _worded_as([label.same_as for label in gold], findings)


def denied_wordings(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    """The pairs of which a person has said that they are not the same issue."""
    return _worded_as([label.not_same_as for label in gold], findings)


def _worded_as(
    by_label: Sequence[Sequence[Wording]], findings: Sequence[Finding]
) -> Iterator[Link]:
    if not any(by_label):
        return
    saying = _indexes(plain(finding.description) for finding in findings)
    places = list(map(Place.of, findings))
    for g, wordings in enumerate(by_label):
        for wording in wordings:
            place = Place(wording.file.strip())
            if text := plain(wording.description):
                yield from ((g, f, 1.0) for f in saying[text] if not place.in_other_file(places[f]))


def _alike_and_nearby(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    said = [(Place.of(finding), set(tokens(finding.description))) for finding in findings]
    for g, label in enumerate(gold):
        here, ours = Place.of(label), set(tokens(label.description))
        for f, (there, theirs) in enumerate(said):
            if here.is_near(there) and (shared := len(ours & theirs)):
                jaccard = shared / (len(ours) + len(theirs) - shared)
                if jaccard >= _LEAST_JACCARD:
                    yield g, f, jaccard


def _contained(gold: Sequence[Gold], findings: Sequence[Finding]) -> Iterator[Link]:
    in_file = _indexes(Place.of(finding).file for finding in findings)
    said = [plain(finding.description) for finding in findings]
    for g, label in enumerate(gold):
        file, ours = Place.of(label).file, plain(label.description)
        for f in in_file[file] if file else ():
            part, whole = (ours, said[f]) if len(ours) < len(said[f]) else (said[f], ours)
            if part != whole and part in whole and part.count(" ") + 1 >= _LEAST_CONTAINED_TOKENS:
                yield g, f, len(part) / len(whole)


def _indexes(keys: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
    indexes = defaultdict[Hashable, list[int]](list)
    for index, key in enumerate(keys):
        indexes[key].append(index)
    return indexes


ID_ANYWHERE = Tier("exact-id", _equal_ids)
ID_NEARBY = Tier("exact-id", _equal_ids_nearby)
EXACT_TEXT = Tier("exact-text", _equal_texts)
SAME_AS = Tier("same-as", _known_wordings)
LOCATION = Tier("location", _alike_and_nearby)
CONTAINMENT = Tier("containment", _contained)
