"""What the commands that fill, maintain and list a corpus print."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, get_args

from pytest_nm_eval.analysis.sets import Sets
from pytest_nm_eval.corpus.check import CheckResult
from pytest_nm_eval.labeling.planter import DroppedBug, PlantedBug
from pytest_nm_eval.labeling.verifying import VerifiedGroup
from pytest_nm_eval.messages import counted, one_line
from pytest_nm_eval.model.case import Strata, short_value
from pytest_nm_eval.model.command_result import ProposingResult
from pytest_nm_eval.model.score import grader_title
from pytest_nm_eval.model.verdicts import Verdict
from pytest_nm_eval.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    dollars,
    number,
)
from pytest_nm_eval.report.summary import precision_text, recall_text
from pytest_nm_eval.sources.aacr import NO_CLONE
from pytest_nm_eval.sources.adding import Added
from pytest_nm_eval.sources.forges import PullImport
from pytest_nm_eval.sources.no_mistakes.capture import Captured, Ingested, Relabeled
from pytest_nm_eval.sources.no_mistakes.importing import NoMistakesImport
from pytest_nm_eval.sources.pruning import PrunePlan

if TYPE_CHECKING:
    from pytest_nm_eval.sources.forges.importing import ForgeImport
    from pytest_nm_eval.sources.mining.run import MiningResult

_WIDTH = 76


def added_blocks(result: Added) -> Iterator[Block]:
    manifest, verb = result.manifest, "Added" if result.new else "Already have"
    size = f"{counted(manifest.changed_files, 'file')}, {counted(manifest.changed_lines, 'line')}"
    yield Paragraph(f"{verb} {manifest.id}: {size}, {counted(result.gold, 'label')}.")
    if not result.gold:
        yield Paragraph("It has no gold yet: review it, then adjudicate the findings.")


def check_blocks(result: CheckResult) -> Iterator[Block]:
    by_case = defaultdict[str, list[str]](list)
    for word, problems in (("fault", result.faults), ("warning", result.warnings)):
        for problem in problems:
            by_case[problem.case_id or ""].append(f"{word}: {problem.message}")
    for case_id in sorted(by_case):
        yield Paragraph(case_id or "The corpus")
        yield Bullets(by_case[case_id])
    found = counted(len(result.faults), "fault") if result.faults else "no faults"
    found += f", {counted(len(result.warnings), 'warning')}" if result.warnings else ""
    yield Paragraph(f"Checked {counted(result.cases, 'case')}: {found}.")


def prune_blocks(plan: PrunePlan) -> Iterator[Block]:
    verb = "would remove" if plan.dry_run else "removed"
    cap = f"the cap is {plan.max_cases:,}" if plan.max_cases > 0 else "there is no cap"
    yield Bullets([f"{verb} {case_id}" for case_id in plan.removed])
    cases = counted(plan.pruned, "case")
    yield Paragraph(f"{verb.capitalize()} {cases}, leaving {plan.left:,}; {cap}.")
    yield Bullets([f"Kept {counted(n, f'{why} case')}." for why, n in plan.protected.items()])


def aacr_blocks(result: PullImport) -> Iterator[Block]:
    reasons = {row["pull_request"]: row["reason"] for row in result.skipped}
    unnamed = Counter(pull.split("#")[0] for pull, why in reasons.items() if why == NO_CLONE)
    skips = [f"{repo} ({counted(n, 'pull request')}): {NO_CLONE}" for repo, n in unnamed.items()]
    skips += [f"{pull}: {why}" for pull, why in reasons.items() if why != NO_CLONE]
    yield Bullets([f"skipped {text}" for text in skips])
    already = f", {len(result.unchanged)} already there" if result.unchanged else ""
    imported = counted(len(result.imported), "pull request")
    yield Paragraph(f"Imported {imported}{already}, skipped {len(result.skipped)}.")
    if result.imported:
        yield Paragraph("Credit: AACR-Bench (Zhang et al., arXiv:2601.19494), Apache-2.0.")


def import_blocks(result: NoMistakesImport) -> Iterator[Block]:
    cases, pins = counted(result.cases, "case"), counted(result.pins, "pin")
    yield Paragraph(f"Imported {cases}, {pins} and {counted(result.evaluations, 'evaluation')}.")
    if result.labels or result.unchanged:
        labels, same = counted(result.labels, "label"), counted(result.unchanged, "case")
        yield Paragraph(f"Of earlier imports, updated {labels} and left {same} unchanged.")


def capture_blocks(result: Captured) -> Iterator[Block]:
    cases = {"captured": result.captured, "relabeled": result.relabeled, "pruned": result.pruned}
    skips = [f"skipped {run.run_id}: {run.detail}" for run in result.skipped]
    yield Bullets([f"{verb} {case_id}" for verb, ids in cases.items() for case_id in ids] + skips)
    others = {"relabeled": result.relabeled, "unchanged": result.unchanged, "pruned": result.pruned}
    parts = [f"Captured {counted(len(result.captured), 'case')}"]
    parts += [f"{len(ids):,} {verb}" for verb, ids in others.items() if ids]
    parts += [f"{counted(len(skips), 'run')} skipped"] if skips else []
    yield Paragraph("; ".join(parts) + ".")


def relabel_blocks(result: Relabeled) -> Iterator[Block]:
    yield Bullets([f"relabeled {case_id}" for case_id in result.relabeled])
    cases = counted(len(result.relabeled), "case")
    yield Paragraph(f"Relabeled {cases}; {len(result.unchanged):,} unchanged.")


def ingest_blocks(result: Ingested) -> Iterator[Block]:
    added, total = counted(result.added, "miss", "misses"), counted(result.total, "label")
    yield Paragraph(f"Added {added} to {result.case_id}, which has {total}.")


def model_blocks(result: ProposingResult) -> Iterator[Block]:
    """What the model was paid for, and what became of its proposals."""
    if not (answers := result.answers):
        return
    facts = [counted(answers.asked, "question")]
    facts += [f"{answers.tokens:,} tokens"] if answers.tokens is not None else []
    facts += [dollars(answers.cost_usd)] if answers.cost_usd is not None else []
    facts += [f"{answers.cached} more from the cache"] if answers.cached else []
    yield Paragraph(f"Model-labelled by {answers.candidate}: {', '.join(facts)}.")
    if result.accepted:
        yield Paragraph(f"Accepted {counted(result.accepted, 'proposal')} as model-labelled gold.")
    if result.waiting:
        yield Paragraph(f"Waiting to be accepted: {counted(result.waiting, 'proposal')}.")


def mining_blocks(result: "MiningResult") -> Iterator[Block]:
    shown = [row for row in result.proposals if row.new or row.improved]
    for row in shown:
        yield Paragraph(f"{row.case_id} {row.file}:{row.line}")
        yield Bullets([one_line("(needs words) " * row.needs_words + row.description, _WIDTH)])
    new, known = sum(row.new for row in shown), len(result.proposals) - len(shown)
    counts = [counted(new, "new proposal")]
    counts += [f"{len(shown) - new} improved"] if len(shown) > new else []
    counts += [f"{known} already known"] if known else []
    fixes = counted(len(result.proposals) + len(result.passed_over), "fix", "fixes")
    yield Paragraph(f"Read {fixes}: {', '.join(counts)}.")
    reasons = Counter(row.reason for row in result.passed_over).most_common()
    yield Bullets([f"{count} passed over: {reason}" for reason, count in reasons])
    if vague := sum(row.needs_words for row in shown):
        way_out = "word them, or use --with"
        yield Paragraph(f"For {vague}, the fix does not say what went wrong: {way_out}.")
    if result.answers:
        yield from model_blocks(result)
    if not result.proposals:
        yield Paragraph("To make a case of a change that you choose, use `nm-eval add`.")


def forge_blocks(result: "ForgeImport", noun: str) -> Iterator[Block]:
    yield Paragraph(f"Read {counted(result.pull_requests, noun)}.")
    yield Bullets([f"skipped {row['pull_request']}: {row['reason']}" for row in result.skipped])
    cases, proposals = counted(len(result.imported), "case"), counted(result.proposals, "proposal")
    known = f", {len(result.unchanged)} already there" if result.unchanged else ""
    yield Paragraph(f"Imported {cases} with {proposals}{known}, skipped {len(result.skipped)}.")
    bots = result.bots.items()
    yield Bullets([f"recorded+{bot} reviewed {counted(count, 'case')}." for bot, count in bots])


def set_blocks(result: Sets) -> Iterator[Block]:
    """The tables of `nm-eval sets`, which show no path, code or finding."""
    sizes, scores, grader = [], [], grader_title(result.grader_version)
    for name, own in result.sets.items():
        counts = (own.cases, own.gold_cases, own.true_positive + own.false_negative)
        rest = (own.false_positive, len(own.strata), own.queued_findings)
        sizes.append([name, *map(number, counts + rest)])
        if score := own.self_score:
            figures = (recall_text(score), precision_text(score), number(score.pending))
            scores.append([name, number(score.cases), *figures])
    yield Heading("Sets")
    columns = ["set", "cases", "labeled", "true issues", "known false", "kinds", "unmatched"]
    yield Table(columns, sizes)
    holdout = f"at most {result.size} cases" if result.size else "one case of each kind"
    yield Paragraph(
        f"The set diversified is the holdout, with {holdout}. Unmatched counts the findings of "
        f"stored reviews that match no label under {grader}.",
        "muted",
    )
    if scores:
        yield Heading(f"Recorded reviews against their own labels ({grader})")
        yield Table(["set", "reviews", "recall", "precision", "unmatched"], scores)
    parts = list(Strata.model_fields)
    kinds = defaultdict[tuple[str, ...], list[int]](lambda: [0, 0])
    for column, name in enumerate(("diversified", "tune")):
        for kind in result.sets[name].strata:
            kinds[tuple(short_value(p, getattr(kind, p)) for p in parts)][column] += kind.cases
    if rows := [[*kind, *map(number, halves)] for kind, halves in sorted(kinds.items())]:
        yield Heading("Kinds of labeled cases")
        yield Table([*parts, "holdout", "tune"], rows, len(parts))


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
        # A finding that reports several defects counts once, with its best verdict.
        groups = sorted(result.groups, key=lambda g: -get_args(Verdict).index(g.verdict))
        verdicts = Counter({(g.case_id, f): g.verdict for g in groups for f in g.findings}.values())
        shares = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in get_args(Verdict))
        yield Paragraph(f"Verified {counted(verdicts.total(), 'finding')}: {shares}.")
        yield Paragraph(f"They report {counted(len(new), 'bug')} that no label has.")
    if result.unverified:
        yield Paragraph(f"No verdict yet for {counted(result.unverified, 'finding')}.", "warning")
    elif not result.groups:
        yield Paragraph("No unmatched finding is left to verify.")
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
