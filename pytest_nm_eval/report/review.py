"""What reviews found and missed, for pytest's items and `nm-eval show`. Secrets are masked."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from pytest_nm_eval.analysis.grouping import by_candidate, by_case, variant_labels
from pytest_nm_eval.messages import counted, one_line
from pytest_nm_eval.model.issue import Finding, Gold, Remark, plain_path
from pytest_nm_eval.model.record import CommandResult, Record, group
from pytest_nm_eval.model.review import EXPLANATIONS, Reason, Result, Review, Step, Transcript
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph
from pytest_nm_eval.scrub import scrub_json

_CHARACTERS = 300
_REMARKS_SHOWN, _QUOTES_SHOWN = 10, 3

OUTCOMES = ("passed", "missed", "false-alarm", "unsettled", "unlabeled", "ungraded", "failed")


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


def reason_line(result: Result) -> str:
    """Why a completed review is missed or pending, in a line; empty if it passed."""
    score = result.score
    if score.ungraded:
        return f"pending: not graded: {_text(score.ungraded)}"
    if not result.has_gold:
        return f"pending: the case is unlabeled, {counted(result.finding_count, 'finding')}"
    reasons = []
    if score.unsettled:
        issues = [label for label, _ in result.unsettled_gold() if label.is_true_issue]
        reasons.append(f"pending: unsettled {score.unsettled} of {score.true_issues}{_ids(issues)}")
    elif result.outcome == "pending":
        reasons.append("pending: unsettled whether it raised a false alarm")
    if score.false_negative:
        missed = _ids([miss.label for miss in result.misses()])
        reasons.append(f"missed {score.false_negative} of {score.true_issues}{missed}")
    if score.false_positive:
        reasons.append(f"raised {counted(score.false_positive, 'false alarm')}")
    return _text("; ".join(reasons))


def failure_text(review: Review, kept: Path | None) -> str:
    """Why no valid review came back, with the end of the output and where to look."""
    tries = f" (after {review.tries} tries)" if review.tries > 1 else ""
    paragraphs = [f"{review.error}{tries}"]
    if review.output_tail:
        tail = "\n    ".join(review.output_tail.splitlines())
        paragraphs.append(f"The end of its output:\n    {tail}")
    if kept:
        paragraphs.append(f"The worktree is kept at {kept}")
    return "\n\n".join(paragraphs)


def miss_blocks(name: str, result: Result) -> Iterator[Block]:
    """What the item `name` missed or wrongly raised, and what it said instead."""
    yield Heading(name, 2)
    raised = [found for gold, found in result.judged_gold() if found and not gold.is_true_issue]
    missed = [f"missed {_remark(miss.label)}" for miss in result.misses()]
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
    for label, finding in result.judged_gold():
        if finding:
            verb = "found" if label.is_true_issue else "false alarm"
            yield f"{verb} {_name(label)}: {_text(finding.description, width)}"
    quoted: list[Finding] = []
    for label, findings in result.unsettled_gold():
        quoted += findings
        yield f"unsettled {_name(label)}: it may be {_quotes(findings, width)}"
    for label, reason, said in result.misses():
        quoted += said
        yield f"missed {_name(label)}: {EXPLANATIONS[reason]}: {_quotes(said, width)}".rstrip(": ")
    unmatched = (finding for finding in result.pending_findings() if finding not in quoted)
    yield from (f"unmatched: {_remark(finding, width)}" for finding in unmatched)


class MissedIssue(Record):
    """A true issue that at least one of a candidate's reviews missed."""

    candidate: str
    case_id: str
    holdout: bool
    id: str
    file: str
    line: int | None
    description: str
    reviews: int
    # How many of those reviews missed it, for each reason.
    reasons: dict[Reason, int]
    said_there: list[str]
    # Unmatched findings further away in the same file.
    said_in_file: list[str]


class MissedIssues(CommandResult):
    missed: list[MissedIssue]
    # True issues that are neither found nor missed, counted in each review.
    unsettled: int


def missed_issues(results: Sequence[Result], holdout: Container[str]) -> MissedIssues:
    """The misses of results that hold each review once, with those of the holdout last."""
    missed: list[MissedIssue] = []
    for candidate, pool in by_candidate(results, variant_labels(results)).items():
        for case_id, own in by_case(pool).items():
            missed += _missed_in_case(candidate, own, is_held_out=case_id in holdout)
    missed.sort(key=lambda issue: issue.holdout)
    found = MissedIssues(missed=missed, unsettled=sum(r.score.unsettled for r in results))
    if unknown := sum(r.has_gold and not r.judged_gold() for r in results):
        return found.with_notes(f"{counted(unknown, 'review')} left out: no matches are known")
    return found


def _missed_in_case(
    candidate: str, results: Sequence[Result], *, is_held_out: bool
) -> Iterator[MissedIssue]:
    misses = [(miss, result) for result in results for miss in result.misses()]
    for label, own in group(misses, lambda pair: pair[0].label).items():
        there = dict.fromkeys(f.description for miss, _ in own for f in miss.said_there)
        others = (f for _, result in own for f in result.pending_findings())
        in_file = dict.fromkeys(f.description for f in others if plain_path(f.file) == label.file)
        texts = label.model_dump(include={"id", "file", "line", "description"})
        texts |= {"said_there": [*there], "said_in_file": [t for t in in_file if t not in there]}
        yield MissedIssue(
            candidate=candidate,
            case_id=results[0].review.case_id,
            holdout=is_held_out,
            reviews=sum(not result.score.ungraded for result in results),
            reasons=Counter(miss.reason for miss, _ in own),
            **scrub_json(texts),
        )


def missed_blocks(found: MissedIssues, *, full: bool) -> Iterator[Block]:
    width, quotes = (None, None) if full else (_CHARACTERS, _QUOTES_SHOWN)
    for (holdout, name), missed in group(found.missed, lambda i: (i.holdout, i.candidate)).items():
        yield Heading(f"{name} missed {counted(len(missed), 'issue')}{' in the holdout' * holdout}")
        if holdout:
            warning = "A prompt that is edited to fit these cannot be confirmed on the holdout."
            yield Paragraph(f"{warning} --cases tune leaves them out.", "warning")
        for own in missed:
            place = f" at {own.file}{f':{own.line}' if own.line else ''}" if own.file else ""
            yield Heading(f"{own.case_id}: {own.id or 'an issue'}{place}", 2)
            yield Paragraph(one_line(own.description, None))
            of = f"of {counted(own.reviews, 'review')}"
            lines = [f"in {n} {of}, {EXPLANATIONS[why]}" for why, n in own.reasons.items()]
            for where, said in (("there", own.said_there), ("in that file", own.said_in_file)):
                lines += [f'said {where}: "{one_line(text, width)}"' for text in said[:quotes]]
            if any(said[:quotes] != said for said in (own.said_there, own.said_in_file)):
                lines.append("--full shows what else was said")
            yield Bullets(lines)
    if not found.missed:
        yield Paragraph("No true issue is known to be missed.")
    if found.unsettled:
        issues = counted(found.unsettled, "unsettled issue")
        way_out = "give --judge, or run `nm-eval adjudicate`"
        yield Paragraph(f"Neither found nor missed: {issues}. To settle, {way_out}.", "warning")


def _quotes(findings: Iterable[Finding], width: int | None) -> str:
    return " ".join(f'"{_text(finding.description, width)}"' for finding in findings)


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
