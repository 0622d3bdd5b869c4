"""Filling the page's templates. Its own style and script are all that a browser may run or load."""

import base64
import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pytest_nm_eval.analysis.cost import PriceTable
from pytest_nm_eval.analysis.gate.verdict import GateVerdict
from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.files import write_text
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report import document
from pytest_nm_eval.report.html.cases import CasePage, baseline_view, case_pages, outcome_of
from pytest_nm_eval.report.html.fitting import (
    PAGE_BYTES,
    FindTranscript,
    fit_cases,
    shortened,
    size,
)
from pytest_nm_eval.report.html.grid import grid_of
from pytest_nm_eval.report.html.headline import evidence_verdicts, gate_verdict, rankings_of
from pytest_nm_eval.report.html.plot import plot_of
from pytest_nm_eval.report.summary import (
    LEGEND,
    breakdown_blocks,
    cohort_blocks,
    cohort_title,
    miss_reason_blocks,
    steadiness_blocks,
)
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, printable

_PACKAGE = "pytest_nm_eval.report.html"


def write_html(
    path: Path,
    results: Iterable[Result],
    find_case: Callable[[Review], Case | None],
    *,
    gate: GateVerdict | None = None,
    notes: Sequence[str] = (),
    prices: PriceTable | None = None,
    max_noise: float | None = None,
    sample: Sample | None = None,
    find_transcript: FindTranscript | None = None,
) -> None:
    """Write the report. It opens with the gate's verdict or, without one, the evidence's.

    `find_transcript` is asked only for the reviews whose steps the page has room for.
    """
    results = list(results)
    labels = variant_labels(results)
    report = summarize(results, prices=prices, sample=sample, max_noise=max_noise)
    rankings = rankings_of(report, prices, max_noise)
    cases = case_pages(results, labels, find_case, baseline_view(gate))
    style, script = _asset("report.css", "cases.css"), _asset("report.js")
    templates = _templates()
    frame, case_template = map(templates.get_template, ("report.html", "case.html"))
    content = {
        "policy": _policy(style, script),
        "style": style,
        "script": script,
        "verdicts": [gate_verdict(gate)] if gate else evidence_verdicts(rankings),
        "case_named": _case_finder(cases),
        "notes": notes,
        "rankings": rankings,
        "candidates": len(labels),
        "reviews": sum(len(c.reviews) for own in cases for c in own.columns if not c.is_baseline),
        "grid": grid_of(cases),
        "cases": cases,
    }
    room = PAGE_BYTES - size(frame.render(content, pages=[], left_out=Counter()))
    fitted = fit_cases(cases, lambda own: case_template.render(shown=own), room, find_transcript)
    pages = list(map(Markup, fitted.pages))
    write_text(path, frame.render(content, pages=pages, left_out=fitted.left_out))


def _case_finder(cases: Sequence[CasePage]) -> Callable[[str], CasePage | None]:
    """Finds the case that a remark is about: one that opens with its id, as a lost issue does."""
    by_id = {case.id: case for case in cases}
    return lambda remark: by_id.get(re.split(r": | \(", remark, maxsplit=1)[0])


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(_PACKAGE, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    helpers = (grader_title, counted, plot_of, outcome_of, cohort_title)
    blocks = (cohort_blocks, miss_reason_blocks, breakdown_blocks, steadiness_blocks)
    templates.globals |= {function.__name__: function for function in (*helpers, *blocks)}
    templates.globals |= {"figures": document, "legend": LEGEND, "id": id}
    templates.filters |= {"kind": lambda block: type(block).__name__}
    templates.filters |= {"scrub": scrub, "shortened": shortened, "shell_word": shlex.quote}
    return templates


def _printable(value: Any) -> Any:
    # Markup, which a macro returns, is a subclass of str and has been through here already.
    return printable(value) if type(value) is str else value


def _asset(*names: str) -> str:
    folder = resources.files(_PACKAGE) / "templates"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def _policy(style: str, script: str) -> str:
    style, script = (
        f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for text in (style, script)
    )
    return (
        f"default-src 'none'; style-src {style}; script-src {script}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
