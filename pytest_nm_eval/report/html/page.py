"""Writing the page: filling its templates, with as much of each case as its size limit allows."""

import base64
import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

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
from pytest_nm_eval.model.transcript import Transcript
from pytest_nm_eval.report import formats, summary
from pytest_nm_eval.report.document import Heading, Paragraph
from pytest_nm_eval.report.html.cases import CasePage, GradedReview, case_pages
from pytest_nm_eval.report.html.code import DIFF_CHARACTERS
from pytest_nm_eval.report.html.overview import grid_of, plot_of
from pytest_nm_eval.report.review import outcome_of
from pytest_nm_eval.report.verdict import Headline, Ranking, gate_blocks
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, printable

PAGE_BYTES = 14_000_000

_PACKAGE = "pytest_nm_eval.report.html"
# Kept free for the sentence on what was left out.
_NOTICE_BYTES = 500
# The characters of one review's steps.
_MOST_STEPS, _LEAST_STEPS = 40_000, 1_500

FindTranscript = Callable[[Review], Transcript | None]


class DetailLevel(NamedTuple):
    """The most that a case shows. `reviews` is for each candidate, `findings` for each review."""

    diff_characters: int
    reviews: int
    findings: int
    labels: int
    text_characters: int


_LEVELS = (
    DetailLevel(DIFF_CHARACTERS, 5, 100, 1_000, 4_000),
    DetailLevel(8_000, 1, 12, 30, 800),
    DetailLevel(1_000, 1, 2, 5, 200),
    DetailLevel(0, 0, 0, 3, 200),
    DetailLevel(0, 0, 0, 0, 0),
)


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
    """Write the report. It opens with the gate's verdict or, without one, with each grader's."""
    results = list(results)
    labels = variant_labels(results)
    report = summarize(results, prices=prices, sample=sample, max_noise=max_noise)
    rankings = [
        [Ranking(cohort, section.grader_version, prices, max_noise) for cohort in section.cohorts]
        for section in report.sections
    ]
    cases = list(case_pages(results, labels, find_case, gate))
    ids, style, script = (
        {c.id for c in cases},
        _asset("report.css", "cases.css"),
        _asset("report.js"),
    )
    content = {
        "policy": _policy(style, script),
        "style": style,
        "script": script,
        "verdicts": [_gate_verdict(gate)] if gate else list(map(_verdict, rankings)),
        # A remark on a case, such as a lost issue, opens with the case's id.
        "case_named": lambda text: (id_ := re.split(r": | \(", text)[0]) in ids and id_,
        "notes": notes,
        "rankings": rankings,
        "candidates": len(labels),
        "reviews": sum(len(c.reviews) for own in cases for c in own.columns if not c.is_baseline),
        "grid": grid_of(cases),
        "cases": cases,
    }
    frame, left_out, pages = _templates().get_template("report.html"), Counter[str](), {}
    room = PAGE_BYTES - _NOTICE_BYTES - _size(frame.render(content, pages=[], left_out=left_out))
    # Small cases go first, and pass on the room that they do not need.
    level = 0
    for done, case in enumerate(sorted(cases, key=_bulk)):
        # The case before was about as large, so far more detail than it got will not fit.
        levels, share = _LEVELS[max(level - 1, 0) :], room // (len(cases) - done)
        pages[case.id], lacking, level = _fitted(case, levels, share, find_transcript)
        left_out.update(lacking)
        room -= _size(pages[case.id])
    in_order = [Markup(pages[case.id]) for case in cases]
    write_text(path, frame.render(content, pages=in_order, left_out=left_out))


def _gate_verdict(gate: GateVerdict) -> tuple[str, Headline]:
    blocks = [b for b in gate_blocks(gate) if not (isinstance(b, Heading) and b.level == 1)]
    word = "is unsettled" if gate.failure_kinds == {"unsettled"} else "failed"
    subset = f", on the subset {gate.subset}" if gate.subset else ""
    text = f"The gate {'passed' if gate.passed else word}{subset}"
    return grader_title(gate.grader_version), Headline(
        text, "good" if gate.passed else "bad", blocks
    )


def _verdict(rankings: Sequence[Ranking]) -> tuple[str, Headline]:
    """One grader's verdict, on its newest selection of cases that has something to compare."""

    def interest(ranking: Ranking) -> tuple[int, float]:
        newest = max(r.review.started_at for row in ranking.cohort.rows for r in row.results)
        return min(len(ranking.contenders), 2), newest

    ranking = max(rankings, key=interest)
    scope = f", on the selection {ranking.cohort.id}" if len(rankings) > 1 else ""
    text, tone, evidence = ranking.headline
    if way := summary.how_to_settle(ranking.cohort.rows):
        evidence = [*evidence, Paragraph(f"Next: {way}.")]
    return grader_title(ranking.grader_version) + scope, Headline(text, tone, evidence)


def _bulk(case: CasePage) -> int:
    """About how many bytes the case takes in full."""
    reviews = [own.review for column in case.columns for own in column.newest(_LEVELS[0].reviews)]
    said = sum(len(f.description) + 300 for review in reviews for f in review.findings or ())
    return said + sum(len(line.text) + 40 for lines in case.code.files.values() for line in lines)


def _fitted(
    case: CasePage, levels: Sequence[DetailLevel], room: int, find: FindTranscript | None
) -> tuple[str, list[str], int]:
    """The case in `room` bytes, the parts that it lacks for that, and the index of its level."""
    for level in levels:
        reviews = [own for column in case.columns for own in column.newest(level.reviews)]
        plain = _render(case, level, reviews, {}, 0, lacks_steps=bool(find and reviews))
        if (spare := room - _size(plain[0])) >= 0:
            break
    # Steps get the room that is left, first those of the reviews that did not find something.
    reviews.sort(key=lambda own: not (own.not_found or own.review.failed))
    asked = reviews[: max(spare, 0) // _LEAST_STEPS] if find else []
    transcripts = {id(own): kept for own in asked if find and (kept := find(own.review))}
    each = min(spare // len(transcripts), _MOST_STEPS) if transcripts else _MOST_STEPS
    # Text grows when it is escaped, so only the rendered page tells what fits.
    while asked and each >= _LEAST_STEPS // 4:
        richer = _render(case, level, reviews, transcripts, each, len(asked) < len(reviews))
        if _size(richer[0]) <= room:
            return *richer, _LEVELS.index(level)
        each //= 2
    return *plain, _LEVELS.index(level)


def _render(
    case: CasePage,
    level: DetailLevel,
    reviews: Sequence[GradedReview],
    transcripts: dict[int, Transcript],
    step_characters: int,
    lacks_steps: bool,
) -> tuple[str, list[str]]:
    gold = [label for _, label in case.gold or ()]
    listings, is_change_cut = case.code.listings(gold[: level.labels], level.diff_characters)
    findings = [f for own in reviews for _, f, _ in own.first_findings(level.findings)]
    texts = [case.intent, *(label.description for label in gold)]
    texts += (text for f in findings for text in (f.description, f.cause, f.fix))
    steps = {key: _steps_within(own, step_characters) for key, own in transcripts.items()}
    parts = {
        "part of the change": is_change_cut,
        "some labels": len(gold) > level.labels,
        "older reviews": len(reviews) < sum(len(column.reviews) for column in case.columns),
        "some findings": len(findings) < sum(len(own.findings) for own in reviews),
        "the ends of long texts": max(map(len, texts)) > level.text_characters,
        "steps": lacks_steps or any(own.is_cut for own in steps.values()),
    }
    lacking = [part for part, is_lacking in parts.items() if is_lacking]
    marked = {index for own in listings for marks in own.marks.values() for index in marks}
    page = (
        _templates()
        .get_template("case.html")
        .render(
            case=case, detail=level, listings=listings, marked=marked, steps=steps, left_out=lacking
        )
    )
    return page, lacking


class ShownSteps(NamedTuple):
    transcript: Transcript
    # The number of steps that are shown, and the characters of each text in them.
    shown: int
    characters: int
    is_cut: bool


def _steps_within(transcript: Transcript, characters: int) -> ShownSteps:
    # A step takes about 250 characters with its markup and the least text that is worth showing.
    steps = transcript.steps[: max(characters // 250, 1)]
    each = max(characters // (len(steps) or 1) - 150, 50)
    is_cut = any(len(text) > each for step in steps for text in (step.text, step.output))
    return ShownSteps(transcript, len(steps), each, is_cut or steps != transcript.steps)


def _size(page: str) -> int:
    return len(page.encode(errors="backslashreplace"))


# Cached, since a case is rendered several times and masking is slow.
@lru_cache(maxsize=4096)
def _shortened(text: str, characters: int) -> str:
    return scrub(text, characters) + (" [...]" if len(text) > characters else "")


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
    templates.globals |= {own.__name__: own for own in (grader_title, counted, plot_of, outcome_of)}
    templates.globals |= {"figures": formats, "summary": summary, "id": id}
    templates.filters |= {"kind": lambda block: type(block).__name__}
    templates.filters |= {"scrub": scrub, "shortened": _shortened, "shell_word": shlex.quote}
    return templates


def _printable(value: Any) -> Any:
    # Markup, which a macro returns, is a subclass of str and has been through here already.
    return printable(value) if type(value) is str else value


def _asset(*names: str) -> str:
    folder = resources.files(_PACKAGE) / "templates"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def _policy(style: str, script: str) -> str:
    """The content security policy: a browser may run or load only this style and this script."""
    style, script = (
        f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for text in (style, script)
    )
    return (
        f"default-src 'none'; style-src {style}; script-src {script}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
