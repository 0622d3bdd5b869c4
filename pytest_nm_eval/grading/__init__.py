"""Deciding which findings are which gold. Pure: no file, process or network."""

from pytest_nm_eval.grading.protocol import Grader
from pytest_nm_eval.grading.v1 import V1
from pytest_nm_eval.grading.v2 import V2
from pytest_nm_eval.grading.v3 import V3
from pytest_nm_eval.grading.v4 import V4

# Oldest first; the last is the default.
BUILT_IN: tuple[Grader, ...] = (V1, V2, V3, V4)
