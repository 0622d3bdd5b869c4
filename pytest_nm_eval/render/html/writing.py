"""Filling the page's templates. Its own style and script are all that a browser may run or load."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pytest_nm_eval.analysis.grouping import variant_labels
from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.analysis.summary import summarize
from pytest_nm_eval.files import write_text
from pytest_nm_eval.gate.verdict import GateVerdict
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.sample import Sample
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.render import figures
from pytest_nm_eval.render.breakdowns import breakdown_blocks, steadiness_blocks
from pytest_nm_eval.render.html.cases import case_pages
from pytest_nm_eval.render.html.grid import grid_of
from pytest_nm_eval.render.html.headline import evidence_verdicts, gate_verdict
from pytest_nm_eval.render.html.plot import plot_of
from pytest_nm_eval.render.summary import LEGEND, cohort_blocks, cohort_title
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, printable

_PACKAGE = "pytest_nm_eval.render.html"


def write_html(
    path: Path,
    results: Iterable[Result],
    find_case: Callable[[Review], Case | None],
    *,
    gate: GateVerdict | None = None,
    notes: Sequence[str] = (),
    prices: PriceTable | None = None,
    sample: Sample | None = None,
    find_transcript: Callable[[Review], Transcript | None] = lambda review: None,
) -> None:
    """Write the report. It opens with the gate's verdict or, without one, the evidence's."""
    results = list(results)
    labels = variant_labels(results)
    report = summarize(results, prices=prices, sample=sample)
    cases = case_pages(results, labels, find_case)
    style, script = _asset("report.css", "cases.css"), _asset("report.js")
    page = (
        _templates()
        .get_template("report.html")
        .render(
            policy=_policy(style, script),
            style=style,
            script=script,
            verdicts=[gate_verdict(gate)] if gate else evidence_verdicts(report),
            notes=notes,
            report=report,
            candidates=len(labels),
            replays=sum(case.replays for case in cases),
            grid=grid_of(results, labels, cases),
            cases=cases,
        )
    )
    write_text(path, page)


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(_PACKAGE, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (grader_title, counted, plot_of, cohort_title, cohort_blocks)
    templates.globals |= {f.__name__: f for f in (*helpers, breakdown_blocks, steadiness_blocks)}
    templates.globals |= {"figures": figures, "legend": LEGEND}
    templates.filters |= {"kind": lambda block: type(block).__name__, "scrub": scrub}
    return templates


def _printable(value: Any) -> Any:
    # Markup, which a macro returns, is a subclass of str and has been through here already.
    return printable(value) if type(value) is str else value


def _asset(*names: str) -> str:
    folder = resources.files(_PACKAGE) / "page"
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
