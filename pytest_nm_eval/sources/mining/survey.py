"""One run of `mine`: from the fixes of a history to proposals in a corpus."""

import signal
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.corpus.layout import Corpus
from pytest_nm_eval.sources.mining.keeping import Keeper, Kept
from pytest_nm_eval.sources.mining.memory import Memory
from pytest_nm_eval.sources.mining.outcome import Bug, Outcome, PassedOver
from pytest_nm_eval.sources.mining.scope import Scope

if TYPE_CHECKING:
    from pytest_nm_eval.sources.mining.consulting import Consultant


class Survey:
    """`found` and `passed_over` grow as it goes, so they hold however it ends."""

    def __init__(
        self,
        git: Git,
        scope: Scope,
        corpus: Corpus,
        *,
        limit: int,
        consultant: "Consultant | None" = None,
        dry_run: bool = False,
    ) -> None:
        self._git, self._scope, self._limit = git, scope, limit
        self._consultant, self._dry_run = consultant, dry_run
        self._memory = Memory(corpus, git, scope, consultant.identity if consultant else "")
        self.keeper = Keeper(corpus, git, dry_run=dry_run)
        self.fixes = [
            commit
            for commit, is_fix in self._memory.fixes().items()
            if is_fix or (consultant and self.keeper.waiting(commit))
        ]
        if consultant:
            # A budget goes first to the proposals that a person is about to read.
            self.fixes.sort(key=lambda commit: not self.keeper.waiting(commit))
        self.found: list[Kept] = []
        self.passed_over: dict[str, PassedOver] = {}

    @property
    def unread(self) -> int:
        return len(self.fixes) - len(self.found) - len(self.passed_over)

    def steps(self) -> Generator[None, None, None]:
        """Deal with one fix at each step, in their order. Close it after use."""
        known = {fix: self._known(fix) for fix in self.fixes}
        try:
            with closing(self._follow([fix for fix in self.fixes if not known[fix]])) as fresh:
                for fix in self.fixes:
                    if len(self.found) == self._limit:
                        return
                    if (outcome := known[fix] or next(fresh, None)) is None:
                        return
                    with _ctrl_c_held():
                        self._take(fix, outcome)
                    yield
        finally:
            if not self._dry_run:
                self._memory.save()

    def _known(self, fix: str) -> Outcome | Kept | None:
        # No model is paid to check what a person has decided.
        return (self._consultant and self.keeper.answered(fix)) or self._memory.outcome(fix)

    def _take(self, fix: str, outcome: Outcome | Kept) -> None:
        if not isinstance(outcome, Kept):
            self._memory.note(fix, outcome)
        result = self.keeper.keep(outcome) if isinstance(outcome, Bug) else outcome
        if isinstance(result, Kept):
            self.found.append(result)
            return
        self.passed_over[fix] = result
        if self._consultant and result.is_a_models_doubt:
            self.keeper.doubt(fix, f"Doubted by {self._consultant.name}: {result}.")

    def _follow(self, fixes: Sequence[str]) -> Generator[Outcome, None, None]:
        # A run that finds nothing new never gets here, and so starts quickly.
        from pytest_nm_eval.sources.mining.miner import Miner
        from pytest_nm_eval.sources.mining.question import question_about
        from pytest_nm_eval.sources.mining.workers import each, indexed

        with indexed(self._git, self._scope.tip, len(fixes)) as git:
            if self._consultant is None:
                yield from each(Miner.bug_fixed_by, git, self._scope, fixes)
                return
            with (
                closing(each(question_about, git, self._scope, fixes)) as questions,
                closing(Miner(git, self._scope)) as miner,
            ):
                yield from self._consultant.outcomes(
                    miner, questions, lambda: self._limit - len(self.found)
                )


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Let Ctrl-C act only after the block, so that what is saved is also counted."""
    pressed: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        if pressed:
            signal.raise_signal(signal.SIGINT)
