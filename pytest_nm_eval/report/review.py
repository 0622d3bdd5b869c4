"""A case's gold, and each review of it with its steps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.misses import EXPLANATIONS, misses_of
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, one_line

_CHARACTERS = 220


def case_blocks(case_id: str, intent: str, gold: Sequence[Gold], *, full: bool) -> Iterator[Block]:
    yield Heading(case_id)
    if intent:
        yield Paragraph(f"Intent: {one_line(intent, None if full else _CHARACTERS)}")
    yield Paragraph("Gold:" if gold else "It has no gold yet.")
    yield Bullets([("" if g.is_true_issue else "known to be false: ") + _told(g) for g in gold])


def review_blocks(
    candidate: str, result: Result, transcript: Transcript | None, *, full: bool
) -> Iterator[Block]:
    review, score, width = result.review, result.score, None if full else _CHARACTERS
    yield Heading(f"{candidate}, repeat {review.repeat}: {result.outcome}", 2)
    about = [review.run_id and f"run {review.run_id}", grader_title(score.grader_version)]
    if trouble := review.error or score.ungraded:
        about.append(trouble)
    yield Paragraph(", ".join(filter(None, about)), "muted")
    misses, lines = list(misses_of(result)), []
    for label, finding in result.judged_gold():
        if finding:
            verb = "found" if label.is_true_issue else "raised the false"
            lines.append(f"{verb} {_name(label)}: {one_line(finding.description, width)}")
    for miss in misses:
        there = "".join(f' "{one_line(f.description, width)}"' for f in miss.said_there)
        lines.append(
            f"missed {_name(miss.label)}: {EXPLANATIONS[miss.reason]}{there and ':'}{there}"
        )
    told = [finding for miss in misses for finding in miss.said_there]
    lines += [f"pending: {_told(f, width)}" for f in result.pending_findings() if f not in told]
    yield Bullets(lines)
    if transcript is None:
        yield Paragraph("No transcript was kept.", "muted")
        return
    if transcript.steps:
        cut = ", with a part left out" if transcript.is_cut else ""
        yield Paragraph(f"{counted(len(transcript.steps), 'step')}{cut}:")
        yield Bullets([_step(step, width) for step in transcript.steps], "muted")
    if transcript.answer and (full or review.failed):
        yield Paragraph(f"Its answer: {one_line(transcript.answer, width)}")


def _step(step: Step, width: int | None) -> str:
    text = f"{step.tool or 'said'}: {one_line(step.text, width)}"
    if step.files:
        text += f" (saw {one_line(', '.join(step.files), width)})"
    return f"{text} -> {one_line(step.output)}" if step.output and width is None else text


def _name(label: Gold) -> str:
    return label.id or label.place or one_line(label.description, 40)


def _told(remark: Remark, width: int | None = None) -> str:
    where = " at ".join(filter(None, (remark.id, remark.place)))
    return ": ".join(filter(None, (where, one_line(remark.description, width))))


_REMARK_CHARACTERS = 300
_REMARKS_SHOWN = 10


def reason_line(result: Result) -> str:
    """Why a completed review is missed or pending, in a line; empty if it passed."""
    score = result.score
    if score.ungraded:
        return f"pending: not graded: {one_line(scrub(score.ungraded), _REMARK_CHARACTERS)}"
    if not result.has_gold:
        return f"pending: no gold yet, {counted(result.finding_count, 'finding')}"
    missed = [g.id or g.place for g, found in result.judged_gold() if g.is_true_issue and not found]
    reasons = []
    if score.false_negative:
        names = f" ({', '.join(missed)})" if missed and all(missed) else ""
        reasons.append(f"missed {score.false_negative} of {score.true_issues}{names}")
    if score.false_positive:
        reasons.append(f"raised {counted(score.false_positive, 'known false positive')}")
    return one_line("; ".join(reasons), _REMARK_CHARACTERS)


def failure_text(review: Review, kept: Path | None) -> str:
    """Why no valid review came back, with the end of the output and where to look."""
    tries = f" (after {review.tries} tries)" if review.tries > 1 else ""
    lines = [f"{review.error}{tries}"]
    if review.output_tail:
        lines += ["", "The end of its output:"]
        lines += [f"    {line}" for line in review.output_tail.splitlines()]
    if kept:
        lines += ["", f"The worktree is kept at {kept}"]
    return "\n".join(lines)


def miss_blocks(name: str, result: Result) -> Iterator[Block]:
    """What the item `name` missed or wrongly raised, and what it said instead."""
    yield Heading(name, 2)
    judged = result.judged_gold()
    missed = [gold for gold, found in judged if gold.is_true_issue and not found]
    raised = [found for gold, found in judged if found and not gold.is_true_issue]
    lines = [f"missed {_remark(gold)}" for gold in missed]
    lines += [f"raised a known false positive: {_remark(finding)}" for finding in raised]
    if missed:
        others = result.pending_findings()
        lines += [f"said instead: {_remark(finding)}" for finding in others[:_REMARKS_SHOWN]]
        if len(others) > _REMARKS_SHOWN:
            lines.append(f"and {len(others) - _REMARKS_SHOWN:,} more")
        if not others:
            lines.append("said nothing else")
    yield Bullets(lines)


def _remark(remark: Remark) -> str:
    where = " at ".join(filter(None, (remark.id, remark.place)))
    return ": ".join(filter(None, (where, one_line(remark.description, _REMARK_CHARACTERS))))
