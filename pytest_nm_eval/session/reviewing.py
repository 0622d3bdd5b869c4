"""Getting one review, in the process that runs the items: from an earlier run or a reviewer."""

import time
from pathlib import Path
from typing import NamedTuple

from pytest_nm_eval.execution.agent import tries
from pytest_nm_eval.execution.replay import NoRoomError, Replay, Replayer
from pytest_nm_eval.model.result import Result
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.session.coordinator import Coordinator, Go, Permit, Refuse, Reuse
from pytest_nm_eval.session.plan import Plan

# How often a waiting worker asks whether the run still wants its review.
_LONGEST_SLEEP_SECONDS = 5


class Reviewed(NamedTuple):
    # One for each grader.
    results: list[Result]
    # The worktree, if a failure left one to look at.
    kept: Path | None


class ReviewRunner:
    def __init__(self, plan: Plan, coordinator: Coordinator, temporary: Path) -> None:
        self._plan, self._coordinator = plan, coordinator
        settings = plan.settings
        self._replayer = Replayer(
            temporary / settings.worktree_prefix,
            timeout=settings.timeout,
            hidden=(settings.corpus, settings.store),
            add_echo=plan.with_echo,
            keeps_transcripts=settings.transcripts == "on",
        )

    def close(self) -> None:
        self._replayer.close()

    def run(self, replay: Replay) -> Reviewed | Refuse:
        """The last try's review, graded, or why no try may start."""
        review: Review | None = None
        kept = None
        for may_retry in tries(self._plan.settings.retries):
            permit = self._permit(replay)
            if isinstance(permit, Go):
                try:
                    review, kept = self._replayer.try_once(
                        replay, self._coordinator.record, may_retry=may_retry, stored=permit.stored
                    )
                except NoRoomError as error:
                    self._coordinator.halt(str(error))
                    return Refuse(reason=str(error))
                if review.error_kind == "transient":
                    continue
            elif isinstance(permit, Reuse):
                review = permit.review
            elif review is None:
                return permit
            break
        assert review
        return Reviewed(self._plan.graded(review), kept)

    def _permit(self, replay: Replay) -> Permit:
        while isinstance(permit := self._coordinator.begin(replay.name), Go) and permit.wait:
            time.sleep(min(permit.wait, _LONGEST_SLEEP_SECONDS))
        return permit
