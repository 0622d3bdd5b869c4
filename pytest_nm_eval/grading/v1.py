"""Grader v1: the rules of no-mistakes, and keywords as substrings."""

from pytest_nm_eval.grading.keywords import KeywordRule, is_substring
from pytest_nm_eval.grading.literal import CONTAINMENT, EXACT_TEXT, ID_ANYWHERE, LOCATION, SAME_AS
from pytest_nm_eval.grading.tiered import TieredGrader

_KEYWORDS = KeywordRule(is_substring, lambda label: label.cause_words)

V1 = TieredGrader(
    1, (ID_ANYWHERE, EXACT_TEXT, SAME_AS, LOCATION, CONTAINMENT, _KEYWORDS.tier), _KEYWORDS.flags
)
