"""Writing the page: filling its templates, with as much of each case as its size limit allows."""

import base64
import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from pytest_nm_eval.analysis.compare import Comparison
from pytest_nm_eval.analysis.figures import STRATA
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.analysis.summary import Report
from pytest_nm_eval.files import write_text
from pytest_nm_eval.grading.rescore import default_version
from pytest_nm_eval.messages import counted, printable
from pytest_nm_eval.model.review import Review, Transcript
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report import document, summary
from pytest_nm_eval.report.comparison import comparison_blocks
from pytest_nm_eval.report.document import Paragraph
from pytest_nm_eval.report.html.cases import DIFF_CHARACTERS, CasePage, case_pages, label_name
from pytest_nm_eval.report.html.plot import Plot
from pytest_nm_eval.report.review import OUTCOMES, outcome_of
from pytest_nm_eval.report.verdict import Headline, Ranking, gate_blocks
from pytest_nm_eval.scrub import scrub

PAGE_BYTES = 14_000_000

_FOLDER = Path(__file__).with_name("templates")
_FILTERS = (*STRATA, "origin", "verifier")
# Bytes of the size limit that are reserved for the notice of what was left out.
_NOTICE_BYTES = 500

FindTranscript = Callable[[Review], Transcript | None]


class DetailLevel(NamedTuple):
    """The most that a case shows: reviews of each candidate, findings and steps of each review."""

    diff_characters: int = 0
    labels: int = 0
    text_characters: int = 0
    reviews: int = 0
    findings: int = 0
    steps: int = 0
    step_characters: int = 0


_LEVELS = (
    DetailLevel(DIFF_CHARACTERS, 1_000, 4_000, 5, 100, 150, 5_000),
    DetailLevel(DIFF_CHARACTERS, 1_000, 4_000, 5, 100, 40, 150),
    DetailLevel(8_000, 30, 800, 1, 12, 20, 100),
    DetailLevel(1_000, 5, 200, 1, 2),
    DetailLevel(0, 3, 200),
    DetailLevel(),
)


def write_html(
    path: Path,
    report: Report,
    gate: GateVerdict | None = None,
    compared: Sequence[Comparison] = (),
    find_transcript: FindTranscript | None = None,
) -> None:
    """Write the report. It opens with the verdict of the gate, of `compared`, or of a ranking."""
    # The gate's grader goes first, so that its figures follow the gate's verdict.
    gated = gate.grader_version if gate else None
    rankings = [
        [Ranking(cohort, section.grader_version, report.options) for cohort in section.cohorts]
        for section in sorted(report.sections, key=lambda own: own.grader_version != gated)
    ]
    versions = [section.grader_version for section in report.sections]
    cases = list(case_pages(report.results, gate))
    ids, filters = {case.id for case in cases}, [case.filter_values() for case in cases]
    verdicts = [_gate_verdict(gate)] if gate else list(map(_comparison_verdict, compared))
    content = {
        "style": "".join((_FOLDER / own).read_text("utf-8") for own in ("report.css", "cases.css")),
        "script": (_FOLDER / "report.js").read_text("utf-8"),
        "verdicts": verdicts or list(map(_verdict, rankings)),
        # A remark on a case, such as a lost issue, opens with the case's id.
        "case_named": lambda text: (id_ := re.split(r": | \(", text)[0]) in ids and id_,
        "notes": report.notes,
        "rankings": rankings,
        "candidates": len(variant_labels(report.results)),
        "reviews": sum(len(c.reviews) for own in cases for c in own.columns if not c.is_baseline),
        "grids": {v: _grid([case.under(v) for case in cases]) for v in versions},
        "has_baseline": any(column.is_baseline for case in cases for column in case.columns),
        "first_grader": gated if gated in versions else default_version(versions),
        "kinds": {name: {v for own in filters for v in own.get(name, ())} for name in _FILTERS},
        "cases": cases,
    }
    frame, left_out, pages = _TEMPLATES.get_template("report.html"), Counter[str](), {}
    room = PAGE_BYTES - _NOTICE_BYTES - _size(frame.render(content, pages=[], left_out=left_out))
    # Small cases go first, and pass on the room that they do not need.
    level = _LEVELS[0]
    for done, case in enumerate(sorted(cases, key=_bulk)):
        # Cases come smallest first, so start at most one level of detail above the previous case's.
        start = max(_LEVELS.index(level) - 1, 0)
        for level in _LEVELS[start:]:
            pages[case.id], lacking = _render(case, level, find_transcript)
            if _size(pages[case.id]) <= room // (len(cases) - done):
                break
        left_out.update(lacking)
        room -= _size(pages[case.id])
    in_order = [Markup(pages[case.id]) for case in cases]
    write_text(path, frame.render(content, pages=in_order, left_out=left_out))


def _gate_verdict(gate: GateVerdict) -> tuple[str, Headline]:
    _, *evidence = gate_blocks(gate)
    word = "is unsettled" if gate.failure_kinds == {"unsettled"} else "failed"
    subset = f", on the subset {gate.subset}" if gate.subset else ""
    text = f"The gate {'passed' if gate.passed else word}{subset}"
    headline = Headline(text, "good" if gate.passed else "bad", evidence)
    return grader_title(gate.grader_version), headline


def _comparison_verdict(comparison: Comparison) -> tuple[str, Headline]:
    _, verdict, *evidence = comparison_blocks(comparison)
    assert isinstance(verdict, Paragraph)
    scope = f"{grader_title(comparison.grader_version)}: {comparison.a} (A), {comparison.b} (B)"
    word = comparison.verdict.capitalize()
    text = f"{word} {comparison.b}" if comparison.verdict in ("adopt", "reject") else word
    return scope, Headline(text, verdict.tone, [Paragraph(verdict.text), *evidence])


def _verdict(rankings: Sequence[Ranking]) -> tuple[str, Headline]:
    """One grader's verdict, on its newest selection of cases that has something to compare."""

    def interest(ranking: Ranking) -> tuple[int, float]:
        newest = max(r.review.started_at for row in ranking.cohort.rows for r in row.results)
        return min(len(ranking.contenders), 2), newest

    ranking = max(rankings, key=interest)
    scope = f", on the selection {ranking.cohort.id}" if len(rankings) > 1 else ""
    text, tone, evidence = ranking.headline
    rows = ranking.cohort.rows
    if way := summary.how_to_settle(rows) or summary.how_to_verify(rows):
        evidence = [*evidence, Paragraph(f"Next: {way}.")]
    return grader_title(ranking.grader_version) + scope, Headline(text, tone, evidence)


def _grid(cases: Sequence[CasePage]) -> tuple[list[str], list[CasePage]]:
    """The titles of the columns, with the baseline's first, and the cases that have a column."""
    titles = sorted({(not own.is_baseline, own.label) for case in cases for own in case.columns})
    return [title for _, title in titles], [case for case in cases if case.columns]


def _bulk(case: CasePage) -> int:
    """About how many bytes the case takes in full."""
    reviews = [own.review for column in case.columns for own in column.newest(_LEVELS[0].reviews)]
    said = sum(len(f.description) + 300 for review in reviews for f in review.findings or ())
    return said + sum(len(line.text) + 40 for lines in case.code.files.values() for line in lines)


def _render(
    case: CasePage, level: DetailLevel, find: FindTranscript | None
) -> tuple[str, list[str]]:
    """The case's markup, and the parts that it lacks at this level."""
    reviews = [own for column in case.columns for own in column.newest(level.reviews)]
    transcripts = {id(own): find(own.review) for own in reviews if find and level.steps}
    steps = [own.steps for own in transcripts.values() if own]
    longest = max((len(t) for own in steps for s in own for t in (s.text, s.output)), default=0)
    gold, manifest = case.gold or (), case.code.manifest
    listings, is_change_cut = case.code.listings(gold[: level.labels], level.diff_characters)
    findings = [f for own in reviews for _, f in own.first_findings(level.findings)]
    texts = [manifest.intent if manifest else "", *(label.description for label in gold)]
    texts += (text for f in findings for text in (f.description, f.cause, f.fix))
    groups = (own.verdicts.by_model(f) for own in reviews for f in own.findings)
    texts += (group.evidence for group in groups if group)
    parts = {
        "part of the change": is_change_cut,
        "some labels": len(gold) > level.labels,
        "older reviews": len(reviews) < sum(len(column.reviews) for column in case.columns),
        "some findings": len(findings) < sum(len(own.findings) for own in reviews),
        "the ends of long texts": max(map(len, texts)) > level.text_characters
        or longest > level.step_characters,
        "steps": bool(find and not level.steps) or any(len(own) > level.steps for own in steps),
    }
    lacking = [part for part, is_lacking in parts.items() if is_lacking]
    marked = {index for own in listings for marks in own.marks.values() for index in marks}
    shown = {"listings": listings, "marked": marked, "transcripts": transcripts}
    template = _TEMPLATES.get_template("case.html")
    return template.render(shown, case=case, detail=level, left_out=lacking), lacking


def _size(page: str) -> int:
    return len(page.encode(errors="backslashreplace"))


# Cached, since a case is rendered several times and masking is slow.
@lru_cache(maxsize=4096)
def _shortened(text: str, characters: int) -> str:
    return scrub(text, characters) + (" [...]" if len(text) > characters else "")


def _sha256(text: str) -> str:
    """The hash by which the page's content security policy allows its one style or script."""
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


_TEMPLATES = Environment(
    loader=FileSystemLoader(_FOLDER),
    autoescape=True,
    undefined=StrictUndefined,
    # Only plain str is cleaned. A macro's Markup, a str subclass, has been cleaned already.
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
for function in (counted, grader_title, label_name, outcome_of, Plot):
    _TEMPLATES.globals[function.__name__] = function
_TEMPLATES.globals |= {"figures": document, "summary": summary, "id": id, "OUTCOMES": OUTCOMES}
_TEMPLATES.filters |= {"kind": lambda block: type(block).__name__, "sha256": _sha256}
_TEMPLATES.filters |= {"scrub": scrub, "shortened": _shortened, "shell_word": shlex.quote}
