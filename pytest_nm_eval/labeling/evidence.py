"""What a case's code says about a question."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp

from pytest_nm_eval.corpus.commits import Commits, open_commits
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.grading.controls import controls_matching
from pytest_nm_eval.labeling.questions import Question
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.diff import DiffLine, diff_files, excerpt
from pytest_nm_eval.model.finding import plain_path
from pytest_nm_eval.model.gold import Gold

_LINES_AROUND = 3
_MOST_LINES = 12


@dataclass(frozen=True)
class Excerpt:
    """The lines around a question's place, before and after the change; or why there are none."""

    lines: list[DiffLine]
    absence: str = ""


class Evidence:
    """Reads the code of cases. The folder `scratch` must last as long as it does."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._commits: dict[str, Commits] = {}
        # By the id of a case that is open. A case's questions tend to share their files.
        self._diff = lru_cache(maxsize=64)(lambda id_: self._commits[id_].diff())
        self._file = lru_cache(maxsize=64)(lambda id_, path: self._commits[id_].file(path))

    def commits(self, case: Case) -> Commits:
        if case.id not in self._commits:
            # A try that failed may have left its folder behind.
            folder = Path(mkdtemp(dir=self._scratch)) / "git"
            self._commits[case.id] = open_commits(case, folder)
        return self._commits[case.id]

    def excerpt(self, question: Question) -> Excerpt:
        lines, file = question.lines, plain_path(question.remark.file)
        if not (file and lines):
            return Excerpt([], "it names no line")
        first = max(lines.start - _LINES_AROUND, 1)
        window = range(first, min(lines.stop + _LINES_AROUND, first + _MOST_LINES))
        try:
            self.commits(question.case)
            text = self._file(question.case.id, file)
            change = diff_files(self._diff(question.case.id)).get(file, [])
        except NmEvalError as error:
            return Excerpt([], str(error))
        shown = [] if text is None else excerpt(text, change, window)
        return Excerpt(shown, "" if shown else "the code has no such line")

    def controls(self, question: Question, words: str = "") -> tuple[str, ...]:
        """The controls that would be credited with this issue in these words, or in its own."""
        remark, case = question.remark, question.case
        label = Gold(
            file=plain_path(remark.file),
            line=remark.line,
            end_line=question.proposal and question.proposal.end_line,
            description=words or remark.description,
        )
        try:
            self.commits(case)
            return controls_matching([label], self._diff(case.id), case.manifest.intent)[0]
        except NmEvalError:
            return ()
