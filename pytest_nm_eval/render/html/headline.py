"""What the page says first: the gate's verdict, or else what the evidence supports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_nm_eval.analysis.compare.advice import Comparison
from pytest_nm_eval.analysis.grouping import by_case, graded
from pytest_nm_eval.analysis.summary import Row
from pytest_nm_eval.gate.verdict import GateVerdict
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.render.comparison import shortfall_sentence
from pytest_nm_eval.render.differences import interval, p_phrase, points
from pytest_nm_eval.render.document import Block, Bullets, Heading, Paragraph, Tone
from pytest_nm_eval.render.figures import percent, percent_range
from pytest_nm_eval.render.gate import gate_blocks
from pytest_nm_eval.render.html.ranking import Pick, Ranking, why_unfit
from pytest_nm_eval.text import counted


@dataclass(frozen=True)
class Verdict:
    scope: str
    headline: str
    tone: Tone
    blocks: Sequence[Block]


def gate_verdict(gate: GateVerdict) -> Verdict:
    blocks = [b for b in gate_blocks(gate) if not (isinstance(b, Heading) and b.level == 1)]
    if len(gate.candidates) > 1:
        sides: tuple[tuple[bool, str, Tone], ...] = (
            (False, "Failed", "bad"),
            (True, "Passed", "good"),
        )
        blocks[:0] = [
            Paragraph(f"{word}: {', '.join(names)}.", tone)
            for passed, word, tone in sides
            if (names := [own.candidate for own in gate.candidates if own.passed == passed])
        ]
    scope = f"Verdict under {grader_title(gate.grader_version)}"
    subset = f", on the subset {gate.subset}" if gate.subset else ""
    if gate.passed:
        return Verdict(scope, f"The gate passed{subset}", "good", blocks)
    return Verdict(scope, f"The gate failed{subset}", "bad", blocks)


def evidence_verdicts(rankings: Mapping[int | str, Sequence[Ranking]]) -> list[Verdict]:
    """A verdict for each grader, on its newest cohort that has something to compare."""
    nothing = Verdict("Verdict", "No verdict: there are no results", "warning", [])
    return [_verdict(own) for own in rankings.values()] or [nothing]


def _verdict(rankings: Sequence[Ranking]) -> Verdict:
    ranking = max(rankings, key=_interest)
    scope = f"Verdict under {grader_title(ranking.grader_version)}"
    if len(rankings) > 1:
        scope += f", on cohort {ranking.cohort.id}"
    unfit = [(row.label, why) for row in ranking.cohort.rows if (why := why_unfit(row))]
    apart = Bullets([f"{label} is left out: {why}." for label, why in unfit], "warning")
    if not ranking.contenders:
        return Verdict(scope, "No verdict: nothing can be ranked", "warning", [apart])
    leader, *others = ranking.contenders
    blocks: list[Block] = [
        Paragraph(_evidence(leader)),
        Bullets(list(map(_duel, ranking.duels))),
        apart,
    ]
    if not others:
        headline = f"{leader.label} found {percent(leader.figures.recall)} of the true issues"
        return Verdict(scope, headline, "plain", blocks)
    match ranking.pick:
        case Pick(row, "better"):
            rivals = others[0].label if len(others) == 1 else f"the other {len(others)}"
            return Verdict(scope, f"{row.label} reviews better than {rivals}", "good", blocks)
        case Pick(row, "cheaper"):
            headline = f"No clear lead in recall, and {row.label} is cheaper"
            return Verdict(scope, headline, "plain", blocks)
    return Verdict(scope, "No clear winner", "warning", blocks)


def _interest(ranking: Ranking) -> tuple[int, float]:
    newest = max(result.review.started_at for row in ranking.cohort.rows for result in row.results)
    return min(len(ranking.contenders), 2), newest


def _evidence(row: Row) -> str:
    figures = row.figures
    # An issue counts once, however often its case was reviewed.
    cases = [[r.score for r in own] for own in by_case(graded(row.results)).values()]
    found = sum(fmean(score.true_positive for score in scores) for scores in cases)
    issues = counted(sum(scores[-1].true_issues for scores in cases), "true issue")
    amount = f"{found:,.1f}".removesuffix(".0")
    text = f"{row.label} found {amount} of {issues} in {counted(figures.cases, 'case')}"
    if figures.replays > figures.cases:
        text += f", on average over {counted(figures.replays, 'review')}"
    if figures.failures:
        text += f"; {counted(figures.failures, 'review')} failed"
    if figures.interval is None:
        return f"{text}. One case says little about the next."
    return f"{text}. On cases like these, expect a recall of {percent_range(figures.interval)}."


def _duel(duel: Comparison) -> str:
    text = f"Against {duel.a}: {duel.reason}"
    if recall := duel.differences["recall"]:
        bounds = f", 95% interval {interval(recall.interval, points)}" if recall.interval else ""
        text += f" ({points(recall.difference)} points{bounds}, {p_phrase(recall.p_value)})"
    return f"{text}. {shortfall_sentence(duel.shortfall)}" if duel.shortfall else f"{text}."
