"""Builders of the results that the reporting tests start from."""

import json

from decided import LEAK

from pytest_nm_eval.analysis.summary import ReportOptions, summarize
from pytest_nm_eval.grading import V5
from pytest_nm_eval.grading.grader import grade_review
from pytest_nm_eval.grading.versions import V1
from pytest_nm_eval.model.issue import Finding, Gold
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.report.printers import to_terminal
from pytest_nm_eval.report.summary import summary_blocks


def result(case="c1", candidate="a+m", *, gold="x", said="x", tokens=100, grader=V1, **review):
    """A graded review. Each letter is an issue; a capital in `gold` is a known false positive."""
    labels = tuple(
        Gold(
            kind="false-positive" if letter.isupper() else "true-positive",
            file="calc.py",
            description=letter,
            severity="error" if letter == "x" else "warning",
        )
        for letter in gold
    )
    usage = Usage() if tokens is None else Usage(input_tokens=tokens, output_tokens=0)
    findings = tuple(Finding(file="calc.py", description=letter) for letter in said)
    fields = {"cohort": "k", "usage": usage, "findings": findings, "duration_ms": 1500, **review}
    return grade_review(Review(case_id=case, candidate=candidate, **fields), labels, grader)


def reworded(case, candidate="terse", *, gold=(LEAK,), said=("the socket here is never closed",)):
    """A review under grader 5 that says this at the place of LEAK."""
    findings = tuple(Finding(file=LEAK.file, line=LEAK.line, description=text) for text in said)
    review = Review(case_id=f"c{case}", candidate=candidate, cohort="k", findings=findings)
    return grade_review(review, gold, V5)


def two_styles(cases):
    """Two reviewers that name the same bugs: one in the label's words, one in its own."""
    exact = [reworded(n, "exact", said=[LEAK.description]) for n in range(cases)]
    return exact + [reworded(n) for n in range(cases)]


def rows(results, **options):
    """The JSON rows of the only section, under their labels."""
    (section,) = summarize(results, ReportOptions(**options), ()).to_json()["graders"]
    return {row["label"]: row for row in section["candidates"]}


def screen(results, **options):
    return to_terminal(
        summary_blocks(summarize(results, ReportOptions(), ()), **options), width=80, color=False
    )


def prose(text):
    """The text with its line breaks and padding taken out."""
    return " ".join(text.split())


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path
