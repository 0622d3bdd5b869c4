"""Grader v2: an id counts only nearby, a keyword must start a word, and a version is no cause."""

from pytest_nm_eval.grading.keywords import KeywordRule, causes_without_versions, starts_a_word
from pytest_nm_eval.grading.literal import CONTAINMENT, EXACT_TEXT, ID_NEARBY, LOCATION, SAME_AS
from pytest_nm_eval.grading.tiered import TieredGrader

KEYWORDS = KeywordRule(starts_a_word, causes_without_versions)

V2 = TieredGrader(
    2, (ID_NEARBY, EXACT_TEXT, SAME_AS, LOCATION, CONTAINMENT, KEYWORDS.tier), KEYWORDS.flags
)
