"""All that the candidates missed, for someone who edits a prompt. Secrets are masked."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from pytest_nm_eval.analysis.grouping import by_candidate, by_case, group, variant_labels
from pytest_nm_eval.model.command_result import CommandResult
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.record import Record
from pytest_nm_eval.model.result import EXPLANATIONS, Reason, Result, misses_of
from pytest_nm_eval.report.document import Block, Bullets, Heading, Paragraph
from pytest_nm_eval.scrub import scrub_json
from pytest_nm_eval.text import counted, one_line

_CHARACTERS, _QUOTES = 300, 3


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
    missed = [
        issue
        for candidate, pool in by_candidate(results, variant_labels(results)).items()
        for case_id, own in by_case(pool).items()
        for issue in _missed_in_case(candidate, own, is_held_out=case_id in holdout)
    ]
    missed.sort(key=lambda issue: issue.holdout)
    found = MissedIssues(missed=missed, unsettled=sum(r.score.unsettled for r in results))
    if unknown := sum(r.has_gold and not r.judged_gold() for r in results):
        return found.with_notes(f"{counted(unknown, 'review')} left out: no matches are known")
    return found


def _missed_in_case(
    candidate: str, results: Sequence[Result], *, is_held_out: bool
) -> Iterator[MissedIssue]:
    misses = [(miss, result) for result in results for miss in misses_of(result)]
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
    width, quotes = (None, None) if full else (_CHARACTERS, _QUOTES)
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
