"""The candidates that no other beats on both recall and tokens."""

from collections.abc import Iterable, Mapping

from pytest_nm_eval.analysis.figures import Figures
from pytest_nm_eval.text import counted


def why_incomplete(figures: Figures, *, cohort_cases: int, missing_replays: int) -> str | None:
    """Why a candidate's scores do not cover its cohort, and so cannot be ranked in any way."""
    if missing_replays:
        return "a run was cut short"
    if figures.cases < cohort_cases:
        return f"it ran {figures.cases:,} of the cohort's {counted(cohort_cases, 'case')}"
    return "a review is ungraded" if figures.ungraded else None


def why_ineligible(figures: Figures, *, is_flood: bool) -> str | None:
    """What keeps a complete candidate from competing for the frontier, if anything."""
    if figures.failures:
        return "a review ended in failure"
    if is_flood:
        return "it is a flood"
    if figures.recall is None:
        return "recall is withheld"
    if figures.average_tokens is None:
        return "tokens are withheld"
    return None


def frontier(ranked: Mapping[str, Figures]) -> set[str]:
    """The names of the ranked candidates that are on the frontier. Equals are both on it."""
    points = {
        name: (figures.recall, figures.average_tokens)
        for name, figures in ranked.items()
        if figures.recall is not None and figures.average_tokens is not None
    }
    return {name for name, point in points.items() if not _beaten(point, points.values())}


def _beaten(point: tuple[float, float], others: Iterable[tuple[float, float]]) -> bool:
    recall, tokens = point
    return any(other != point and other[0] >= recall and other[1] <= tokens for other in others)
