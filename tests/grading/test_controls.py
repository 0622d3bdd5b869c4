from support import BUG

from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.model.issue import Gold

LINE = "return total // people"
INTENT = "Give each guest a whole number of cents"
DIFF = f"diff --git a/calc.py b/calc.py\n@@ -2 +2 @@\n-    return total / people\n+    {LINE}\n"


def test_a_label_that_repeats_the_change_is_matched_by_a_control():
    gold = [
        Gold(**BUG | {"description": text}) for text in (LINE, INTENT, LINE, BUG["description"])
    ]
    assert controls_matching(gold, DIFF, INTENT) == [
        ("control+echo",),
        ("control+intent",),
        ("control+echo",),
        (),
    ]
