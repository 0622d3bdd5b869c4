"""What `mine` and `import github` print."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pytest_nm_eval.report.document import Block, Bullets, Paragraph, dollars
from pytest_nm_eval.text import counted, one_line

if TYPE_CHECKING:
    from pytest_nm_eval.sources.github.importing import GitHubImport
    from pytest_nm_eval.sources.mining.run import MiningResult


def mining_blocks(result: "MiningResult") -> Iterator[Block]:
    shown = [row for row in result.proposals if row.new or row.improved]
    for row in shown:
        yield Paragraph(f"{row.case_id} {row.file}:{row.line}")
        yield Bullets([one_line("(needs words) " * row.needs_words + row.description, 76)])
    new, known = sum(row.new for row in shown), len(result.proposals) - len(shown)
    counts = [counted(new, "new proposal")]
    counts += [f"{len(shown) - new} improved"] if len(shown) > new else []
    counts += [f"{known} already known"] if known else []
    fixes = counted(len(result.proposals) + len(result.passed_over), "fix", "fixes")
    yield Paragraph(f"Read {fixes}: {', '.join(counts)}.")
    reasons = Counter(row.reason for row in result.passed_over).most_common()
    yield Bullets([f"{count} passed over: {reason}" for reason, count in reasons])
    if vague := sum(row.needs_words for row in shown):
        yield Paragraph(
            f"For {vague}, the fix does not say what went wrong: word them, or use --with."
        )
    if answers := result.answers:
        facts = [counted(answers.asked, "question")]
        facts += [f"{answers.tokens:,} tokens"] if answers.tokens is not None else []
        facts += [dollars(answers.cost_usd)] if answers.cost_usd is not None else []
        facts += [f"{answers.cached} more from the cache"] if answers.cached else []
        yield Paragraph(f"Model-labelled by {answers.candidate}: {', '.join(facts)}.")
        if answers.doubted:
            doubted = counted(answers.doubted, "waiting proposal")
            yield Paragraph(f"The model doubts {doubted}, now last in the queue.")
    if not result.proposals:
        yield Paragraph("To make a case of a change that you choose, use `nm-eval add`.")


def github_blocks(result: "GitHubImport") -> Iterator[Block]:
    yield Paragraph(f"Read {counted(result.pull_requests, 'pull request')}.")
    yield Bullets([f"skipped {row['pull_request']}: {row['reason']}" for row in result.skipped])
    cases, proposals = counted(len(result.imported), "case"), counted(result.proposals, "proposal")
    known = f", {len(result.unchanged)} already there" if result.unchanged else ""
    yield Paragraph(f"Imported {cases} with {proposals}{known}, skipped {len(result.skipped)}.")
    bots = result.bots.items()
    yield Bullets([f"recorded+{bot} reviewed {counted(count, 'case')}." for bot, count in bots])
