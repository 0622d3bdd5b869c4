"""Deciding which findings match which labels. Pure: no file, process or network."""

from pytest_nm_eval.grading.grader import Grader
from pytest_nm_eval.grading.settling import V5
from pytest_nm_eval.grading.versions import V1, V2, V3, V4

# Oldest first; the last is the default.
BUILT_IN: tuple[Grader, ...] = (V1, V2, V3, V4, V5)
