"""The results of `verify` and `plant`, and how they are printed."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from pytest_nm_eval.labeling.planter import DroppedBug, PlantedBug
from pytest_nm_eval.labeling.verifying import VerifiedGroup
from pytest_nm_eval.model.command_result import ProposingResult
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.report.corpus import model_blocks
from pytest_nm_eval.report.document import Block, Bullets, Paragraph
from pytest_nm_eval.text import counted, one_line

_WIDTH = 76


class VerifyResult(ProposingResult):
    """`groups` are those of this run. `unverified` counts the findings that lack a verdict."""

    groups: list[VerifiedGroup]
    unverified: int


class PlantResult(ProposingResult):
    """`proposals` are those of this run. `known` counts the cases that earlier runs made."""

    proposals: list[PlantedBug]
    dropped: list[DroppedBug]
    tried: int
    known: int


def verify_blocks(result: VerifyResult) -> Iterator[Block]:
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
    yield from model_blocks(result)


def plant_blocks(result: PlantResult) -> Iterator[Block]:
    for bug in result.proposals:
        yield Paragraph(f"{bug.case_id} {bug.file}:{bug.line}")
        yield Bullets([one_line(bug.description, _WIDTH)])
    bugs = counted(len(result.proposals), "bug")
    cases = len({bug.case_id for bug in result.proposals})
    known = f"; {counted(result.known, 'case')} made before" if result.known else ""
    yield Paragraph(f"Planted {bugs} in {cases:,} of {counted(result.tried, 'commit')}{known}.")
    if not (result.tried or result.known or (result.answers and result.answers.asked)):
        yield Paragraph("No commit of ordinary size was tried: see the range, --since and --path.")
    reasons = Counter(bug.reason for bug in result.dropped).most_common()
    yield Bullets([f"{counted(count, 'bug')} dropped: {reason}" for reason, count in reasons])
    yield from model_blocks(result)
