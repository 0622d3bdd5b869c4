"""Which labels a reviewer can earn by repeating what it was handed."""

from collections.abc import Sequence
from itertools import islice

from pytest_nm_eval import limits
from pytest_nm_eval.grading.control_reviewers import CONTROLS
from pytest_nm_eval.grading.echoes import echo_of
from pytest_nm_eval.grading.grader import Context, grade_safely
from pytest_nm_eval.grading.plain import Place
from pytest_nm_eval.grading.v4 import V4
from pytest_nm_eval.model.gold import Gold

_REPEATING = ("echo", "intent")


def controls_matching(gold: Sequence[Gold], diff: str, intent: str) -> list[tuple[str, ...]]:
    """For each label, which of `control+echo` and `control+intent` match it by their words.

    Each label is tried alone, so that one label cannot hide another.
    """
    said = {name: list(CONTROLS[name](diff, intent)) for name in _REPEATING} if gold else {}
    matching = []
    for label in gold:
        here, names = Place.of(label), []
        for name, findings in said.items():
            near = (f for f in findings if not here.in_other_file(Place.of(f)))
            tried = list(islice(near, limits.FINDINGS_PER_REVIEW))
            context = Context(echo_of(tried, diff, intent))
            if grade_safely(V4, [label], tried, context).matches:
                names.append(f"control+{name}")
        matching.append(tuple(names))
    return matching
