"""The sets of cases, and which cases are held out, by the rules of no-mistakes."""

from collections.abc import Container, Iterable, Sequence
from operator import attrgetter
from typing import Annotated

from pydantic import Field

from pytest_nm_eval.corpus.layout import Corpus, read_versioned
from pytest_nm_eval.corpus.writing import CorpusWriter
from pytest_nm_eval.files import write_json
from pytest_nm_eval.model.case import Case, Strata
from pytest_nm_eval.model.record import StrictRecord, group

PINS_FILE = "pins.json"
PINS_VERSION = 1
_LARGEST_BY_DEFAULT = 32
_oldest_first = attrgetter("pinned_at", "case_id")


class Pin(StrictRecord):
    """A case in the holdout, with the stratum that it had when it was pinned."""

    case_id: str
    stratum: Strata
    pinned_at: int = 0


class Holdout(StrictRecord):
    """The content of `pins.json`. A `size` of 0 means one case of each stratum."""

    version: int = PINS_VERSION
    # None until the user chooses one.
    size: Annotated[int, Field(ge=0)] | None = None
    pins: tuple[Pin, ...] = ()

    @property
    def case_ids(self) -> frozenset[str]:
        return frozenset(pin.case_id for pin in self.pins)

    def members(self, cases: Sequence[Case]) -> frozenset[str]:
        """The ids of the pinned cases, and of those that planting made of the same commits."""
        pinned = self.case_ids
        families = (own for own in _families(cases) if any(case.id in pinned for case in own))
        return pinned.union(case.id for own in families for case in own)

    def size_among(self, labeled: int) -> int:
        """By default half of the labeled cases, but never so few that a pin would go."""
        default = max(min(labeled // 2, _LARGEST_BY_DEFAULT), len(self.pins))
        return default if self.size is None else self.size


def read_holdout(corpus: Corpus) -> Holdout:
    """The pins and the size as stored; no pins and the default size if nothing is."""
    path = corpus.root / PINS_FILE
    return Holdout.read(read_versioned(path, PINS_VERSION), path) if path.exists() else Holdout()


def write_holdout(writer: CorpusWriter, holdout: Holdout) -> None:
    write_json(writer.corpus.root / PINS_FILE, holdout.model_dump(mode="json", exclude_none=True))


def sets_of(cases: Sequence[Case], diversified: Container[str]) -> dict[str, list[Case]]:
    """The members of each set, in the order given."""
    labeled = [case for case in cases if case.gold]
    return {
        "all": list(cases),
        "labeled": labeled,
        "diversified": [case for case in labeled if case.id in diversified],
        "tune": [case for case in labeled if case.id not in diversified],
    }


def assign_holdout(holdout: Holdout, cases: Sequence[Case], now: int = 0) -> Holdout:
    """The holdout without stale pins, and with more cases pinned at `now` if there is room."""
    labeled = {case.id: case for case in cases if case.gold}
    valid = {pin.case_id: pin for pin in holdout.pins if pin.case_id in labeled}
    pins = sorted(valid.values(), key=_oldest_first)
    # Of the cases made from one commit only one is pinned; the others are held out with it.
    for family in _families(list(labeled.values())):
        for case in sorted(family, key=lambda case: case.id not in valid)[1:]:
            del labeled[case.id]
    size = Holdout(size=holdout.size, pins=tuple(pins)).size_among(len(labeled))
    if one_each := holdout.size == 0 or len(pins) > size:
        oldest_of_each = {pin.stratum: pin for pin in reversed(pins)}
        pins = sorted(oldest_of_each.values(), key=_oldest_first)[: size or None]
    unpinned = _strata_without_a_pin(labeled.values(), pins)
    free = len(unpinned) if holdout.size == 0 else size - len(pins)
    shares = apportion([len(members) for members in unpinned], free, one_each=one_each)
    chosen = (case for own, count in zip(unpinned, shares, strict=True) for case in own[:count])
    pins += [Pin(case_id=case.id, stratum=case.strata, pinned_at=now) for case in chosen]
    return Holdout(size=holdout.size, pins=tuple(sorted(pins, key=_oldest_first)))


def apportion(sizes: Sequence[int], free: int, *, one_each: bool = False) -> list[int]:
    """How many of `free` places each stratum gets: in proportion, by largest remainder."""
    capacities, total = [1 if one_each else size for size in sizes], sum(sizes)
    quotas = [free * size / total for size in sizes]
    shares = [min(int(quota), most) for quota, most in zip(quotas, capacities, strict=True)]
    with_room = [index for index, most in enumerate(capacities) if shares[index] < most]
    for index in sorted(with_room, key=lambda index: -(quotas[index] % 1))[: free - sum(shares)]:
        shares[index] += 1
    return shares


def _families(cases: Sequence[Case]) -> list[list[Case]]:
    """For each commit that bugs were planted in, its planted and real cases."""
    by_commit = group(cases, lambda c: c.manifest.planted_from or c.manifest.reviewed_head_sha)
    return [own for own in by_commit.values() if any(case.manifest.planted_from for case in own)]


def _strata_without_a_pin(cases: Iterable[Case], pins: Sequence[Pin]) -> list[list[Case]]:
    """The cases of each stratum that has no pin, best first, with the strata in a fixed order."""
    pinned, taken = {pin.case_id for pin in pins}, {pin.stratum for pin in pins}
    free = (case for case in cases if case.id not in pinned and case.strata not in taken)
    members = group(sorted(free, key=_rank), lambda case: tuple(vars(case.strata).values()))
    return [members[key] for key in sorted(members)]


def _rank(case: Case) -> tuple[int, int, str]:
    return -sum(label.is_true_issue for label in case.gold), case.manifest.captured_at, case.id
