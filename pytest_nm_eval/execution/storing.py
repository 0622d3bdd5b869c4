"""Making findings and transcripts fit to store: paths as git spells them, and secrets masked."""

import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.commits import Commits, GitCaseView
from pytest_nm_eval.execution.agent import Reply
from pytest_nm_eval.execution.worktree import files_in
from pytest_nm_eval.messages import NmEvalError, one_line, printable
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.issue import AnyRemark, Finding, plain_path
from pytest_nm_eval.model.record import group
from pytest_nm_eval.model.review import Step, Transcript
from pytest_nm_eval.parsers.answer import read_answer
from pytest_nm_eval.parsers.diff import read_diff, renames, unquoted
from pytest_nm_eval.scrub import scrub

_LINE_AFTER = re.compile(
    r"(?:(?::|#L?|:L|,? \(?lines? |\()(\d{1,9})(?:[-\u2013:,C] ?L?\d{1,9}){0,4}\)?):?\Z", re.I
)
# The path prefixes in a diff: `a/`, `b/`, and those that `diff.mnemonicPrefix` gives.
_GIT_PREFIX = re.compile(r"\A[abciow]/")
_QUOTED_BY_GIT = re.compile(r'"(?:[^\\]|\\[0-3][0-7]{2}|\\[\\"tn])*"')
_ABSOLUTE = re.compile(r"(?:file:|[A-Za-z]:)?/")
# In JSON, the backslash of `shop\table.py` makes a tab of the letter after it.
_SLASHES = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})
_GAP = "\n[...]\n"


@dataclass
class KnownPaths:
    """The files of a change and of the tree around it. The tree is listed only if need be."""

    changed: Collection[str]
    list_tree: Callable[[], Iterable[str]]
    # Gives the new path of each old one.
    list_renamed: Callable[[], Mapping[str, str]]

    @classmethod
    def of_diff(cls, diff: str, others: Collection[str] = ()) -> Self:
        """The files that a diff changes, and `others` that are known to be beside them."""
        changed = {file.path for file in read_diff(diff) if file.path}
        return cls(changed, lambda: others, lambda: renames(diff))

    @classmethod
    def of_commits(cls, commits: Commits) -> Self:
        """The files of a change in a repository."""
        return cls(
            commits.git.changes(commits.base, commits.head),
            lambda: commits.git.text("ls-tree", "-rz", "--name-only", commits.head).split("\0"),
            lambda: renames(commits.diff()),
        )

    def resolved(self, remark: AnyRemark) -> AnyRemark:
        """The remark with its path as git spells it; unchanged unless exactly one file fits."""
        if not remark.file or remark.file in self.changed:
            return remark
        for path, line in _spellings(remark.file[: limits.TEXT_CHARACTERS]):
            files = next(filter(None, self._candidates(path)), set())
            if len(files) == 1:
                return remark.model_copy(update={"file": files.pop(), "line": remark.line or line})
            if files:
                break
        return remark

    def _candidates(self, path: str) -> Iterator[set[str]]:
        """The files that a path may mean, by one rule after another, the strictest first."""
        yield self._named(path)
        if _ABSOLUTE.match(path):
            # Try the path's suffixes, longest first. A bare file name counts only if the
            # change has that file, or if the path is just `/name`.
            parts = path.split("/")[-limits.ANSWER_NESTING :]
            for tail in ("/".join(parts[start:]) for start in range(1, len(parts))):
                if "/" in tail or tail in self.changed or path == f"/{tail}":
                    yield self._named(tail)
            return
        bare = _GIT_PREFIX.sub("", path)
        yield self._named(bare) | self._ending_with(path)
        yield self._ending_with(bare)
        yield self._ending_with(bare, str.casefold)

    def _named(self, path: str) -> set[str]:
        return {self._files[path]} if path in self._files else set()

    def _ending_with(self, path: str, fold: Callable[[str], str] = str) -> set[str]:
        names = self._by_base_name.get(posixpath.basename(path).casefold(), ())
        ending = fold(f"/{path}")
        return {self._files[name] for name in names if fold(f"/{name}").endswith(ending)}

    @cached_property
    def _files(self) -> dict[str, str]:
        """Each path that names a file, with the path that the file has after the change."""
        present = {path: path for path in (*self.list_tree(), *self.changed)}
        return {**self.list_renamed(), **present}

    @cached_property
    def _by_base_name(self) -> dict[str, list[str]]:
        return group(self._files, lambda path: posixpath.basename(path).casefold())


def _spellings(file: str) -> Iterator[tuple[str, int | None]]:
    """The path as given, then tidied, then without a line number after it."""
    yield plain_path(file), None
    file = file.strip(" `'*<>")
    if _QUOTED_BY_GIT.fullmatch(file):
        yield unquoted(file), None
    file = file.strip('"').translate(_SLASHES)
    after = _LINE_AFTER.search(file)
    paths = [(file, None), *([(file[: after.start()].strip(" `"), int(after[1]))] if after else [])]
    for path, line in paths:
        for spelling in dict.fromkeys((path, unquote(path))):
            yield posixpath.normpath(spelling), line


def storable_findings(answer: str, worktree: Path, case: Case) -> tuple[Finding, ...]:
    """An answer's findings, scrubbed, with their files as the case's repository spells them."""

    def list_renamed() -> dict[str, str]:
        with suppress(NmEvalError):  # better an unresolved path than a lost review
            return renames(GitCaseView(case).diff)
        return {}

    known = KnownPaths(set(case.changed_paths), lambda: files_in(worktree), list_renamed)
    roots, findings = (worktree.resolve(), worktree), []
    for given in read_answer(answer, str(roots[0])):
        texts = {name: _relative(text, roots) for name, text in given if isinstance(text, str)}
        finding = given.model_copy(update={**texts, "file": plain_path(texts["file"])})
        # Looking for the file is cheaper than listing a large tree.
        is_plain = {"", ".", ".."}.isdisjoint(finding.file.split("/"))
        is_there = is_plain and os.path.lexists(worktree / finding.file)
        findings.append(scrubbed(finding if is_there else known.resolved(finding)))
    return tuple(findings)


def scrubbed(finding: Finding) -> Finding:
    """The finding with secrets masked and each text capped."""
    texts = {name: scrub(value) for name, value in finding if isinstance(value, str)}
    return finding.model_copy(update=texts)


def _relative(text: str, roots: Iterable[Path]) -> str:
    """The text with each path that lies under one of `roots` made relative to it."""
    for root in roots:
        text = text.replace(f"file://{root}/", "").replace(f"{root}/", "")
    return text


def kept_transcript(reply: Reply, worktree: Path) -> Transcript:
    """The reply's steps and raw answer, with secrets masked and paths from the repository's root.

    An answer within the size limit stays whole. Omitted steps still list the files they showed.
    """
    given, roots = reply.transcript or Transcript(), (worktree.resolve(), worktree)
    steps, files = given.steps, given.files
    if len(steps) > limits.TRANSCRIPT_STEPS:
        # Keep the first and last steps. One placeholder lists the files of those in between.
        each = (limits.TRANSCRIPT_STEPS - 1) // 2
        middle = Transcript(steps=steps[each:-each])
        text = f"{len(middle.steps):,} steps are left out"
        gap = Step(kind="tool", tool="...", text=text, files=tuple(middle.files))
        steps = (*steps[:each], gap, *steps[-each:])
    lengths = [len(text) for step in steps for text in (step.text, step.output)]
    share = _length_cap(lengths)
    listed = files[: limits.TRANSCRIPT_FILES]
    names = {file: printable(scrub(_relative(file, roots), 1_000)) for file in listed}
    kept = [
        Step(
            kind=step.kind,
            was_refused=step.was_refused,
            tool=one_line(scrub(step.tool, 200)),
            text=_capped(_relative(step.text, roots), share),
            output=_capped(_relative(step.output, roots), share),
            # Each file once, at the step that first showed it.
            files=tuple(names.pop(file) for file in step.files if file in names),
        )
        for step in steps
    ]
    # One character past the limit, so that an answer that was too long stays too long to read.
    answer = scrub(_relative(reply.answer, roots), limits.ANSWER_CHARACTERS + 1)
    lists_all = len(files) <= limits.TRANSCRIPT_FILES
    is_whole = lists_all and steps is given.steps and max(lengths, default=0) <= share
    return Transcript(
        answer=answer.encode(errors="replace").decode(),
        steps=tuple(kept),
        tells_every_file=given.tells_every_file and lists_all,
        is_cut=given.is_cut or not is_whole or len(reply.answer) > limits.ANSWER_CHARACTERS,
    )


def _length_cap(lengths: list[int]) -> int:
    """The length to cut long texts to, so that all fit the limit and short ones stay whole."""
    room = limits.TRANSCRIPT_CHARACTERS
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return min(share, limits.STEP_CHARACTERS)
        room -= length
    return limits.STEP_CHARACTERS


def _capped(text: str, limit: int) -> str:
    """The text, masked and printable. Of one that is too long, its start and its end."""
    if len(text) <= limit:
        return printable(scrub(text, limit))
    half = (limit - len(_GAP)) // 2
    return printable(scrub(text, half) + _GAP + scrub(text, half, keep_end=True))
