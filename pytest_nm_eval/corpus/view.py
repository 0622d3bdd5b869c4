"""A case's code, read from git when a grader or a page first asks for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.corpus.patch import read_patch
from pytest_nm_eval.corpus.reading import case_file
from pytest_nm_eval.model.case import Case, CaseView


class GitCaseView(CaseView):
    def __init__(self, case: Case) -> None:
        self.case = case
        self._files: dict[str, str | None] = {}

    @cached_property
    def diff(self) -> str:
        if self.case.is_written:
            # Where git wrote the patch, making two commits would only give it back.
            patch = read_patch(case_file(self.case.folder, "change.patch"))
            if patch.startswith(b"diff --git a/") and b"\r" not in patch:
                return patch.decode(errors="replace").removesuffix("\n")
        with self._commits() as commits:
            return commits.diff()

    def file(self, path: str) -> str | None:
        if path not in self._files:
            with self._commits() as commits:
                self._files[path] = commits.file(path)
        return self._files[path]

    @contextmanager
    def _commits(self) -> Iterator[Commits]:
        with TemporaryDirectory(prefix="nm-eval-") as scratch:
            yield open_commits(self.case, Path(scratch) / "git")
