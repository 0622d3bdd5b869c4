"""One review, explained: for pytest's items, `nm-eval show` and the page. Secrets are masked."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.model.finding import Finding, Remark
from pytest_nm_eval.model.gold import Gold
from pytest_nm_eval.model.result import EXPLANATIONS, Result, misses_of
from pytest_nm_eval.model.review import Review, Step, Transcript
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph
from pytest_nm_eval.scrub import scrub_json
from pytest_nm_eval.text import counted, one_line

_CHARACTERS = 300
_REMARKS_SHOWN = 10

OUTCOMES = ("passed", "missed", "false-alarm", "unsettled", "unlabeled", "ungraded", "failed")


def is_control(result: Result) -> bool:
    # By name, since a ledger line need not give the agent.
    return result.review.candidate.partition("+")[0] == "control"


def had_word_matching_by_default(results: Sequence[Result]) -> bool:
    """Whether grader 4 alone scored the results, in a release where it was the default."""
    # Only those releases wrote the brief's fingerprint as one hash, without a separator.
    return all(
        r.score.grader_version == 4 and r.review.brief_fingerprint.isalnum() for r in results
    )


def outcome_of(result: Result) -> str:
    """One of OUTCOMES, which tell apart the cases that pytest calls missed or pending."""
    score = result.score
    if result.outcome == "pending":
        return "ungraded" if score.ungraded else "unsettled" if result.has_gold else "unlabeled"
    is_false_alarm = result.outcome == "missed" and not score.false_negative
    return "false-alarm" if is_false_alarm else result.outcome


class UnsettledLabel(NamedTuple):
    label: Gold
    # The findings that may be this issue, by index, the likeliest first.
    findings: dict[int, Finding]


def unsettled_labels(result: Result) -> dict[int, UnsettledLabel]:
    """The labels that have an open pair, by index."""
    labels: dict[int, UnsettledLabel] = {}
    if (gold := result.gold) and (findings := result.review.findings):
        for pair in result.score.open_pairs:
            own = labels.setdefault(pair.gold, UnsettledLabel(gold[pair.gold], {}))
            own.findings[pair.finding] = findings[pair.finding]
    return labels


def reason_line(result: Result) -> str:
    """Why a completed review is missed or pending, in a line; empty if it passed."""
    score = result.score
    if score.ungraded:
        return f"pending: not graded: {_text(score.ungraded)}"
    if not result.has_gold:
        return f"pending: the case is unlabeled, {counted(result.finding_count, 'finding')}"
    reasons = []
    if score.unsettled:
        issues = [own.label for own in unsettled_labels(result).values() if own.label.is_true_issue]
        reasons.append(f"pending: unsettled {score.unsettled} of {score.true_issues}{_ids(issues)}")
    elif result.outcome == "pending":
        reasons.append("pending: unsettled whether it raised a false alarm")
    if score.false_negative:
        missed = _ids([miss.label for miss in misses_of(result)])
        reasons.append(f"missed {score.false_negative} of {score.true_issues}{missed}")
    if score.false_positive:
        reasons.append(f"raised {counted(score.false_positive, 'false alarm')}")
    return _text("; ".join(reasons))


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
    raised = [found for gold, found in result.judged_gold() if found and not gold.is_true_issue]
    missed = [f"missed {_remark(miss.label)}" for miss in misses_of(result)]
    others = [f"said instead: {_remark(own)}" for own in result.pending_findings() if missed]
    if len(others) > _REMARKS_SHOWN:
        others[_REMARKS_SHOWN:] = [f"and {len(others) - _REMARKS_SHOWN:,} more"]
    if missed and not others:
        others = ["said nothing else"]
    yield Bullets([*missed, *(f"false alarm: {_remark(own)}" for own in raised), *others])


def case_blocks(case_id: str, intent: str, gold: Sequence[Gold], *, full: bool) -> Iterator[Block]:
    yield Heading(case_id)
    if intent:
        yield Paragraph(f"Intent: {_text(intent, None if full else _CHARACTERS)}")
    yield Paragraph("Labels:" if gold else "It has no labels yet.")
    yield Bullets(
        [f"{'' if g.is_true_issue else 'known to be false: '}{_remark(g, None)}" for g in gold]
    )


def review_blocks(
    candidate: str, result: Result, transcript: Transcript | None, *, full: bool
) -> Iterator[Block]:
    review, score, width = result.review, result.score, None if full else _CHARACTERS
    yield Heading(f"{candidate}, repeat {review.repeat}: {outcome_of(result).replace('-', ' ')}", 2)
    about = [review.run_id and f"run {review.run_id}", grader_title(score.grader_version)]
    about.append(_text(review.error or score.ungraded or score.judge_error or "", None))
    yield Paragraph(", ".join(filter(None, about)), "muted")
    yield Bullets(list(_label_lines(result, width)))
    if transcript is None:
        yield Paragraph("No transcript was kept.", "muted")
        return
    if transcript.steps:
        cut = ", with a part left out" if transcript.is_cut else ""
        yield Paragraph(f"{counted(len(transcript.steps), 'step')}{cut}:")
        yield Bullets([_step(step, width) for step in transcript.steps], "muted")
    if transcript.answer and (full or review.failed):
        yield Paragraph(f"Its answer: {_text(transcript.answer, width)}")


def _label_lines(result: Result, width: int | None) -> Iterator[str]:
    """What became of each label, and then the findings that no line has quoted."""
    quoted: list[Finding] = []

    def quote(findings: Sequence[Finding]) -> str:
        quoted.extend(findings)
        return " ".join(f'"{_text(finding.description, width)}"' for finding in findings)

    for label, finding in result.judged_gold():
        if finding:
            verb = "found" if label.is_true_issue else "false alarm"
            yield f"{verb} {_name(label)}: {_text(finding.description, width)}"
    for label, findings in unsettled_labels(result).values():
        yield f"unsettled {_name(label)}: it may be {quote(list(findings.values()))}"
    for miss in misses_of(result):
        parts = (f"missed {_name(miss.label)}", EXPLANATIONS[miss.reason], quote(miss.said_there))
        yield ": ".join(filter(None, parts))
    yield from (
        f"unmatched: {_remark(f, width)}" for f in result.pending_findings() if f not in quoted
    )


def _step(step: Step, width: int | None) -> str:
    text = f"{step.tool or 'said'}: {_text(step.text, width)}"
    if step.files:
        text += f" (saw {_text(', '.join(step.files), width)})"
    return f"{text} -> {_text(step.output, None)}" if step.output and width is None else text


def _ids(labels: Sequence[Gold]) -> str:
    names = [label.id or label.place for label in labels]
    return f" ({', '.join(names)})" if names and all(names) else ""


def _name(label: Gold) -> str:
    return label.id or label.place or _text(label.description, 40)


def _remark(remark: Remark, width: int | None = _CHARACTERS) -> str:
    where = " at ".join(filter(None, (remark.id, remark.place)))
    return ": ".join(filter(None, (where, _text(remark.description, width))))


def _text(text: str, width: int | None = _CHARACTERS) -> str:
    # Masked before it is cut, since half a secret would not be recognised.
    return one_line(scrub_json(text), width)
