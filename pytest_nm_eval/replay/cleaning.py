"""Making a reviewer's findings fit to grade and keep."""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_nm_eval.corpus.patch import renames
from pytest_nm_eval.corpus.view import GitCaseView
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.answer import read_answer
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding, plain_path
from pytest_nm_eval.replay.paths import KnownPaths
from pytest_nm_eval.scrub import scrub


def storable_findings(answer: str, worktree: Path, case: Case) -> tuple[Finding, ...]:
    """An answer's findings, scrubbed, with their files as the case's repository spells them."""
    known = KnownPaths(case.changed_paths, lambda: _files_in(worktree), lambda: _renames(case))
    findings = (relative_to(worktree, f) for f in read_answer(answer, str(worktree.resolve())))
    return tuple(scrubbed(f if _is_in(worktree, f.file) else known.resolved(f)) for f in findings)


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


def _is_in(worktree: Path, file: str) -> bool:
    """Whether the path needs no search. Looking is cheaper than listing a large tree."""
    is_plain = not {"", ".", ".."}.intersection(file.split("/"))
    return is_plain and os.path.lexists(worktree / file)


def _files_in(worktree: Path) -> Iterator[str]:
    # Not by git, which would obey whatever settings the reviewer has left in the worktree.
    for folder, folders, names in os.walk(worktree):
        folders[:] = [name for name in folders if name != ".git"]
        inside = f"{folder}/".removeprefix(f"{worktree}/")
        yield from (inside + name for name in names)


def _renames(case: Case) -> dict[str, str]:
    try:
        return renames(GitCaseView(case).diff.encode())
    except NmEvalError:
        return {}  # a review that is paid for is worth more than one path in it
