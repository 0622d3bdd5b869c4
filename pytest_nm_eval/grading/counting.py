"""From matches to a score, the same for every grader."""

from collections.abc import Iterable, Sequence

from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.score import KeywordFlags, Match, Score

# A match in any other tier counts as fuzzy.
EXACT_TIERS = frozenset({"exact-id", "exact-text"})


def score_matches(
    version: int | str,
    gold: Sequence[Gold],
    findings: Sequence[Finding],
    matches: Iterable[Match],
    keyword_flags: Iterable[KeywordFlags] = (),
) -> Score:
    """The score that follows from the matches, so that a grader need only decide pairs.

    Raises ValueError unless the matches are one to one, between labels and findings that exist.
    """
    ordered = tuple(sorted(matches, key=lambda match: match.gold))
    _check_indexes("label", [match.gold for match in ordered], len(gold))
    _check_indexes("finding", [match.finding for match in ordered], len(findings))
    true_issues = sum(label.is_true_issue for label in gold)
    found = [match for match in ordered if gold[match.gold].is_true_issue]
    exact = sum(match.tier in EXACT_TIERS for match in found)
    return Score(
        grader_version=version,
        true_positive=len(found),
        true_positive_exact=exact,
        true_positive_fuzzy=len(found) - exact,
        false_negative=true_issues - len(found),
        false_positive=len(ordered) - len(found),
        false_positive_gold=len(gold) - true_issues,
        pending=len(findings) - len(ordered),
        matches=ordered,
        keyword_flags=tuple(keyword_flags),
    )


def _check_indexes(noun: str, indexes: Sequence[int], count: int) -> None:
    if not all(0 <= index < count for index in indexes):
        raise ValueError(f"a match names a {noun} that does not exist")
    if len(set(indexes)) < len(indexes):
        raise ValueError(f"a {noun} is matched twice; matches must be one to one")
