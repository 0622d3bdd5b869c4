"""Which results may be pooled: those of one grader version and one variant of a candidate."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.record import fingerprint
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review

_Key = TypeVar("_Key", bound=Hashable)


class Variant(NamedTuple):
    """A candidate as it really ran: one name may stand for several prompts or command lines."""

    candidate: str
    prompt_fingerprint: str
    command_fingerprint: str
    setup_fingerprint: str = ""

    @property
    def mark(self) -> str:
        """A short hash that tells it from other variants with its name."""
        return fingerprint(*self)[:6]

    @classmethod
    def of(cls, review: Review) -> "Variant":
        return cls._make(_VARIANT_OF_REVIEW(review))


_VARIANT_OF_REVIEW = attrgetter(*Variant._fields)
# It gives a plain tuple, which equals the Variant and is much quicker to make.
variant_key: Callable[[Result], Any] = attrgetter(*(f"review.{name}" for name in Variant._fields))


def group(results: Iterable[Result], key: Callable[[Result], _Key]) -> dict[_Key, list[Result]]:
    """The results under their keys, both in the order given."""
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def version_order(version: int | str) -> tuple[bool, int | str]:
    """A sort key: numbers in order, then names."""
    return isinstance(version, str), version


def by_grader(results: Iterable[Result]) -> dict[int | str, list[Result]]:
    """The results of each grader version, in `version_order`."""
    groups = group(results, attrgetter("score.grader_version"))
    return {version: groups[version] for version in sorted(groups, key=version_order)}


def variant_labels(results: Iterable[Result]) -> dict[Variant, str]:
    """What to call each variant: its name, and `name:1a2b3c` where several share the name.

    Make the labels from all results before splitting them, so that sections agree.
    """
    variants = [Variant(*key) for key in dict.fromkeys(map(variant_key, results))]
    counts = Counter(variant.candidate for variant in variants)
    return {
        v: v.candidate if counts[v.candidate] == 1 else f"{v.candidate}:{v.mark}" for v in variants
    }


def variants_named(name: str, labels: Mapping[Variant, str]) -> list[Variant]:
    """The variant with this label, or all those of this candidate, in either of its spellings."""
    spellings = [name]
    with suppress(NmEvalError):
        spellings.append(Candidate.parse(name).name)
    for spelling in spellings:
        if found := [v for v, label in labels.items() if spelling in (label, v.candidate)]:
            return found
    known = ", ".join(sorted(labels.values()))
    raise NmEvalError(f"no results of the candidate {name}; there are results of {known}")


def by_candidate(
    results: Iterable[Result], labels: Mapping[Variant, str]
) -> dict[str, list[Result]]:
    """The results of each variant under its label, sorted by label."""
    return dict(sorted(group(results, lambda r: labels[variant_key(r)]).items()))


def by_case(results: Iterable[Result]) -> dict[str, list[Result]]:
    """The results of each case, sorted by id."""
    return dict(sorted(group(results, attrgetter("review.case_id")).items()))


def graded(results: Iterable[Result]) -> list[Result]:
    """The results whose counts mean something."""
    return [result for result in results if not result.score.ungraded]
