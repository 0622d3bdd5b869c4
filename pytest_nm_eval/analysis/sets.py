"""What each set of cases holds, and whether it is fit to judge a reviewer by."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from pytest_nm_eval.analysis.figures import Figures, figures_of
from pytest_nm_eval.model.case import Case, Strata, keyword
from pytest_nm_eval.model.record import CommandResult, Record
from pytest_nm_eval.model.review import Result

# A set with fewer cases than this is never reported as skewed toward one kind.
_FEWEST_FOR_SKEW = 3
# A language or repository with this share of the labeled cases should be in both halves.
_MAJOR_SHARE = 0.25
_WHY_EMPTY = {
    "all": "bring cases in with `nm-eval capture`, `add` or `mine`",
    "labeled": "no case has labels; see `nm-eval adjudicate`",
    "diversified": "it takes half of the labeled cases, and there is only one; label more",
    "tune": "the one labeled case is held out; label more to have some to tune on",
}


class StratumSize(Strata):
    cases: int


class SetSummary(Record):
    cases: int
    gold_cases: int
    unlabeled: int
    # The number of labels of each kind.
    true_positive: int
    false_negative: int
    false_positive: int
    # The unmatched findings of the stored reviews.
    queued_findings: int
    # The figures of the set's recorded reviews; None if it has none.
    self_score: Figures | None
    # The largest first.
    strata: list[StratumSize]
    case_ids: list[str]


class Sets(CommandResult):
    """The result of `sets`. `size` is the most cases that are held out."""

    grader_version: int | str
    size: int
    sets: dict[str, SetSummary]
    warnings: list[str]


def summarize_set(
    cases: Sequence[Case], recorded: Sequence[Result], stored: Sequence[Result]
) -> SetSummary:
    """A set, given the results of every case's recorded review and of every stored review."""
    ids = {case.id for case in cases}
    own = [result for result in recorded if result.review.case_id in ids]
    kinds = Counter(label.kind for case in cases for label in case.gold)
    labeled = sum(bool(case.gold) for case in cases)
    strata = Counter(case.strata for case in cases)
    return SetSummary(
        cases=len(cases),
        gold_cases=labeled,
        unlabeled=len(cases) - labeled,
        true_positive=kinds["true-positive"],
        false_negative=kinds["false-negative"],
        false_positive=kinds["false-positive"],
        queued_findings=sum(r.score.pending for r in stored if r.review.case_id in ids),
        self_score=figures_of(own) if own else None,
        strata=[StratumSize(**dict(key), cases=count) for key, count in strata.most_common()],
        case_ids=[case.id for case in cases],
    )


def set_warnings(sets: Mapping[str, SetSummary]) -> Iterator[str]:
    """Which sets are empty or skewed. Of sets that are empty for one cause, the first says it."""
    for name, summary in sets.items():
        if not summary.cases:
            why, labeled = _WHY_EMPTY[name], sets["labeled"].cases
            if name == "tune" and labeled > 1:
                why = f"every labeled case is held out; {split_advice((labeled + 1) // 2, labeled)}"
            yield f"the set {name} is empty: {why}"
            return
        if name != "all":
            for skew in _skews(summary, sets["labeled"]):
                yield f"the set {name} is skewed: {skew}"


def split_advice(size: int, labeled: int) -> str:
    """The command that holds out `size` cases. Without --refresh, the old holdout would stay."""
    command = f"`nm-eval sets --size {size} --refresh`"
    return f"{command} holds out {size:,} and leaves {labeled - size:,} to tune on"


def _skews(summary: SetSummary, labeled: SetSummary) -> Iterator[str]:
    size, most = summary.cases, summary.strata[0].cases
    if size >= _FEWEST_FOR_SKEW and most > size / 2:
        yield f"{most} of its {size} cases are of one kind"
    if not summary.true_positive + summary.false_negative:
        yield "it has no true issue, so it cannot measure recall"
    for part in ("repo", "lang"):
        values = Counter(getattr(kind, part) for kind in labeled.strata for _ in range(kind.cases))
        present = {getattr(kind, part) for kind in summary.strata}
        for value, count in values.items():
            if value not in present and count >= _MAJOR_SHARE * labeled.cases:
                yield f"it has no case of {keyword(part, value)}, which has {count} labeled cases"
