"""What earlier runs have read, so that the next one reads only new commits.

It is a cache in the corpus that git ignores. Whatever could change an outcome is in its name.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.files import read_json, write_json, write_text
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.sources.mining.main_line import MainLine
from pytest_nm_eval.sources.mining.outcome import Outcome, PassedOver
from pytest_nm_eval.sources.mining.scope import Scope

_FOLDER = ".mined"
_TIPS_KEPT = 20


class _Stored(Record):
    # Every message behind these commits has been read.
    tips: tuple[str, ...] = ()
    main_line: str = ""
    # None for a fix that has not been followed yet.
    fixes: dict[str, Outcome | None] = Field(default_factory=dict)


class Memory:
    def __init__(self, corpus: Corpus, git: Git, scope: Scope, consultant: str = "") -> None:
        self._corpus, self._git, self._scope = corpus, git, scope
        rules = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
        shallow = git.git_dir / git.text("rev-parse", "--git-path", "shallow")
        horizon = shallow.read_bytes() if shallow.is_file() else b""
        choices = (scope.unit, str(scope.max_lines), consultant, *sorted(scope.ignored))
        self._path = corpus.root / _FOLDER / f"{fingerprint(*rules, horizon, *choices)}.json"
        self._stored = _Stored()
        with suppress(NmEvalError):
            self._stored = _Stored.read(read_json(self._path), self._path)
        self._tips, self._fixes = self._stored.tips, dict(self._stored.fixes)
        last = self._stored.main_line
        if scope.unit == "merge" and last != scope.tip and not MainLine(git, scope.tip).holds(last):
            self._fixes = dict.fromkeys(self._fixes)

    def fixes(self) -> dict[str, bool]:
        """Each commit in scope, newest first, and whether it says that it repairs a bug."""
        revisions, tip = self._scope.revisions, self._scope.tip
        if tip not in self._tips:
            from pytest_nm_eval.sources.mining.claims import Claim
            from pytest_nm_eval.sources.mining.fixes import read_commits

            known = (f"^{other}" for other in self._tips)
            for commit in read_commits(self._git, "--ignore-missing", *revisions, *known):
                if commit.parents and commit.claim is not Claim.NONE:
                    self._fixes.setdefault(commit.id, None)
            if self._scope.is_whole:
                self._tips = (tip, *self._tips)[:_TIPS_KEPT]
        commits = self._git.text("rev-list", "--topo-order", *revisions, "--").split()
        return {commit: commit in self._fixes for commit in commits}

    def outcome(self, fix: str) -> Outcome | None:
        return self._fixes.get(fix)

    def note(self, fix: str, outcome: Outcome) -> None:
        if fix in self._fixes and not (isinstance(outcome, PassedOver) and outcome.may_change):
            self._fixes[fix] = outcome

    def save(self) -> None:
        """Keep what is new, if there is a corpus to keep it in."""
        now = _Stored(tips=self._tips, main_line=self._scope.tip, fixes=self._fixes)
        if now != self._stored and self._corpus.cases.is_dir():
            write_text(self._path.with_name(".gitignore"), "*\n")
            write_json(self._path, now.model_dump(mode="json", exclude_defaults=True))
