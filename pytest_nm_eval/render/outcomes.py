"""Why one review did not pass."""

from collections.abc import Iterator
from pathlib import Path

from pytest_nm_eval.model.finding import Remark
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.render.document import Block, Bullets, Heading
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import counted, one_line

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
