"""What `verify` and `plant` print, and the lines that `mine --with` shares with them."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from pytest_nm_eval.model.call import AnswerCounts
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.report.document import Block, Bullets, Paragraph
from pytest_nm_eval.report.formats import dollars
from pytest_nm_eval.text import counted, one_line

if TYPE_CHECKING:
    from pytest_nm_eval.labeling.planter import PlantResult
    from pytest_nm_eval.labeling.verifying import VerifyResult

_WIDTH = 76


def verify_blocks(result: "VerifyResult") -> Iterator[Block]:
    new = [group for group in result.groups if group.verdict == "real" and not group.repeats]
    for group in new:
        yield Paragraph(f"{group.case_id} {group.findings[0].place}")
        yield Bullets([one_line(group.description or group.evidence, _WIDTH)])
    if result.groups:
        verdicts = Counter(group.verdict for group in result.groups for _ in group.findings)
        shares = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in get_args(Verdict))
        yield Paragraph(f"Verified {counted(verdicts.total(), 'finding')}: {shares}.")
        yield Paragraph(f"They report {counted(len(new), 'bug')} that no label has.")
    if result.unverified:
        yield Paragraph(f"No verdict yet for {counted(result.unverified, 'finding')}.", "warning")
    elif not result.groups:
        yield Paragraph("No pending finding is left to verify.")
    yield from model_blocks(result.answers, result.accepted, result.waiting)


def plant_blocks(result: "PlantResult") -> Iterator[Block]:
    for bug in result.proposals:
        yield Paragraph(f"{bug.case_id} {bug.file}:{bug.line}")
        yield Bullets([one_line(bug.description, _WIDTH)])
    bugs = counted(len(result.proposals), "bug")
    cases = len({bug.case_id for bug in result.proposals})
    known = f"; {counted(result.known, 'case')} made before" if result.known else ""
    yield Paragraph(f"Planted {bugs} in {cases:,} of {counted(result.tried, 'commit')}{known}.")
    reasons = Counter(bug.reason for bug in result.dropped).most_common()
    yield Bullets([f"{counted(count, 'bug')} dropped: {reason}" for reason, count in reasons])
    yield from model_blocks(result.answers, result.accepted, result.waiting)


def model_blocks(answers: AnswerCounts, accepted: int, waiting: int) -> Iterator[Block]:
    """What the model was paid for, and what became of its proposals."""
    facts = [counted(answers.asked, "question")]
    facts += [f"{answers.tokens:,} tokens"] if answers.tokens is not None else []
    facts += [dollars(answers.cost_usd)] if answers.cost_usd is not None else []
    facts += [f"{answers.cached} more from the cache"] if answers.cached else []
    yield Paragraph(f"Model-labelled by {answers.candidate}: {', '.join(facts)}.")
    if accepted:
        yield Paragraph(f"Accepted {counted(accepted, 'proposal')} as model-labelled gold.")
    if waiting:
        yield Paragraph(f"Waiting to be accepted: {counted(waiting, 'proposal')}.")
