"""Making a reviewer's findings fit to grade and keep."""

from pathlib import Path

from pytest_nm_eval.model.finding import Finding, plain_path
from pytest_nm_eval.scrub import scrub


def scrubbed(finding: Finding) -> Finding:
    """The finding with secrets masked and each text capped."""
    texts = {name: scrub(value) for name, value in finding if isinstance(value, str)}
    return finding.model_copy(update=texts)


def relative_to(worktree: Path, finding: Finding) -> Finding:
    """The finding with paths as the repository spells them, so that they can equal the gold's."""
    texts = {name: value for name, value in finding if isinstance(value, str)}
    for root in dict.fromkeys((f"{worktree.resolve()}/", f"{worktree}/")):
        texts = {
            name: text.replace(f"file://{root}", "").replace(root, "")
            for name, text in texts.items()
        }
    return finding.model_copy(update={**texts, "file": plain_path(texts["file"])})
