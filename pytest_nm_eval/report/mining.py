"""What `mine` and `import github` print."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pytest_nm_eval.report.document import Block, Bullets, Paragraph
from pytest_nm_eval.text import counted

if TYPE_CHECKING:
    from pytest_nm_eval.sources.github.importing import GitHubImport


def github_blocks(result: "GitHubImport") -> Iterator[Block]:
    yield Paragraph(f"Read {counted(len(result.pulls), 'pull request')} of {result.repository}.")
    yield Bullets([f"skipped #{p.number}: {reason}" for p in result.pulls for reason in p.skipped])
    cases, proposals = counted(len(result.imported), "case"), counted(result.proposals, "proposal")
    known = f", {len(result.unchanged)} already there" if result.unchanged else ""
    yield Paragraph(f"Imported {cases} with {proposals}{known}, skipped {len(result.skipped)}.")
    yield Bullets([f"recorded+{bot} reviewed {counted(n, 'case')}." for bot, n in result.bots])
