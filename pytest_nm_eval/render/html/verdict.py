"""What the page says first: the gate's verdict, or else what the evidence supports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pytest_nm_eval.analysis.prices import PriceTable
from pytest_nm_eval.analysis.summary import Cohort, Report
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.document import Block, Tone
from pytest_nm_eval.render.figures import percent

if TYPE_CHECKING:
    from pytest_nm_eval.analysis.gate import GateVerdict


@dataclass(frozen=True)
class Verdict:
    scope: str
    headline: str
    tone: Tone
    blocks: Sequence[Block] = ()


def gate_verdict(gate: "GateVerdict") -> Verdict:
    from pytest_nm_eval.render.gate import gate_blocks

    headline = "The gate passed" if gate.passed else "The gate failed"
    return Verdict("Verdict", headline, "good" if gate.passed else "bad", gate_blocks(gate))


def evidence_verdicts(report: Report, prices: PriceTable | None) -> list[Verdict]:
    return [
        _verdict(f"Verdict under {grader_title(section.grader_version)}", cohort)
        for section in report.sections
        for cohort in section.cohorts
    ]


def _verdict(scope: str, cohort: Cohort) -> Verdict:
    best = max(cohort.rows, key=lambda row: row.figures.recall or 0)
    if best.figures.recall is None:
        return Verdict(scope, "No verdict: no case has a true issue", "warning")
    headline = f"{best.label} found {percent(best.figures.recall)} of the true issues"
    return Verdict(scope, headline, "plain")
