"""Builders for the results that the gate, compare and effects decide on."""

import json
from pathlib import Path

from pytest_nm_eval.analysis.gate.gate import Gate
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.case import Case, Manifest, Strata
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Result, Review
from pytest_nm_eval.store.ledger import ledger_line

LEAK = Gold(id="leak", file="a.py", line=10, description="the socket is never closed")
RACE = Gold(id="race", file="b.py", line=50, description="two threads write one counter")
TRAP = Gold(id="trap", kind="false-positive", file="c.py", line=90, description="unused import")
NAME = "bot+one"


def strata(lang="python"):
    return Strata(repo="r", lang=lang, size="tiny", severity="error", type="error/auto-fix")


def result(case, raised=(), gold=(LEAK,), *, grader=V1, candidate=NAME, **review):
    """A review of case number `case` that raises these labels, graded."""
    findings = tuple(Finding(file=g.file, line=g.line, description=g.description) for g in raised)
    own = Review(case_id=f"case-{case:02}", candidate=candidate, findings=findings, **review)
    return grade_review(own, tuple(gold), grader)


def finds(found, cases, *, repeats=1, **options):
    """A reviewer that always finds the one issue of the first `found` cases, and no other."""
    return [
        result(case, [LEAK] * (case < found), repeat=repeat, **options)
        for case in range(cases)
        for repeat in range(1, repeats + 1)
    ]


def counts_only(own):
    review = own.review.model_copy(update={"findings": None})
    return Result(review, None, own.score.model_copy(update={"matches": None}))


def case(number, gold=(LEAK,)):
    return Case(
        folder=Path(),
        manifest=Manifest(version=2, id=f"case-{number:02}"),
        gold=tuple(gold),
        pool=None,
        changed_paths=(),
        recording=None,
        strata=strata(),
        code_fingerprint="",
    )


def judge(baseline, results, *, grader=V1, planned=None, **limits):
    return Gate(baseline=baseline, **limits).judge(results, grader, planned or {})


def kinds(verdict):
    return [f.kind for owner in (verdict, *verdict.candidates) for f in owner.failures]


def write_ledger(path, results):
    """Results, or lines that are already plain JSON."""
    lines = (own if isinstance(own, dict) else ledger_line(own) for own in results)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def words(text):
    """Output without its line breaks, which depend on the width."""
    return " ".join(text.split())
