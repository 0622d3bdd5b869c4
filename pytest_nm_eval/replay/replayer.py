"""Replaying a case: from a candidate to a review that is fit to store."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.model.answer import read_answer
from pytest_nm_eval.model.candidate import Candidate
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.finding import Finding
from pytest_nm_eval.model.review import Review
from pytest_nm_eval.model.usage import Usage
from pytest_nm_eval.replay.cleaning import relative_to, scrubbed
from pytest_nm_eval.replay.environment import reviewer_environment
from pytest_nm_eval.replay.prompt import prompt_fingerprint, review_prompt
from pytest_nm_eval.replay.reviewer import Agent, Reply, Request
from pytest_nm_eval.replay.schema import ANSWER_SCHEMA
from pytest_nm_eval.replay.tries import ask_safely, pause_before_retry
from pytest_nm_eval.replay.worktree import Worktree, Worktrees, default_branch
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import one_line, printable

_TAIL_CHARACTERS = 2_000
# Nobody was asked, so the cost is known: nothing.
_NOTHING_TO_REVIEW = Reply(usage=Usage(input_tokens=0, output_tokens=0, cost_usd=0), duration_ms=0)


@dataclass(frozen=True)
class Entrant:
    """A candidate that is ready to review: its agent found and checked, its prompt read."""

    candidate: Candidate
    agent: Agent
    instructions: str
    agent_version: str | None = None
    command_fingerprint: str = ""

    @cached_property
    def name(self) -> str:
        return self.candidate.name

    @cached_property
    def prompt_fingerprint(self) -> str:
        return prompt_fingerprint(self.instructions)


@dataclass(frozen=True, slots=True)
class Replay:
    """One review to make."""

    case: Case
    brief: Brief
    entrant: Entrant
    repeat: int

    @property
    def name(self) -> str:
        return _name(self.case.id, self.entrant.name, self.repeat)

    @property
    def lacks_recording(self) -> bool:
        return self.entrant.agent.needs_recording and self.case.recording is None

    def new_review(self) -> Review:
        """A review with all that is known before the reviewer is asked."""
        entrant, candidate = self.entrant, self.entrant.candidate
        return Review(
            review_id=uuid.uuid4().hex,
            case_id=self.case.id,
            candidate=entrant.name,
            repeat=self.repeat,
            agent=candidate.agent,
            requested_model=candidate.model,
            effort=candidate.effort,
            prompt=candidate.prompt_name,
            prompt_fingerprint=entrant.prompt_fingerprint,
            command_fingerprint=entrant.command_fingerprint,
            code_fingerprint=self.case.code_fingerprint,
            brief_fingerprint=self.brief.fingerprint,
            strata=self.case.strata,
            agent_version=entrant.agent_version,
            started_at=time.time(),
        )


def name_of(review: Review) -> str:
    """The name of the replay that a review came from."""
    return _name(review.case_id, review.candidate, review.repeat)


def _name(case_id: str, candidate: str, repeat: int) -> str:
    return f"{case_id}[{candidate}-r{repeat}]"


@dataclass(frozen=True)
class _Try:
    reply: Reply
    findings: tuple[Finding, ...] = ()
    worktree: Worktree | None = None


class Replayer:
    """Makes reviews one after another, in worktrees under `root`."""

    def __init__(self, root: Path, *, timeout: float, retries: int, hidden: Sequence[Path]) -> None:
        """`hidden` are the folders that no variable of a reviewer may point to."""
        self._worktrees = Worktrees(root)
        self._timeout, self._retries = timeout, retries
        self._environment = reviewer_environment(hidden)

    def close(self) -> None:
        self._worktrees.close()

    def review(self, replay: Replay) -> tuple[Review, Path | None]:
        """The review, completed or failed, and the worktree if a failure left one to look at."""
        review = replay.new_review()
        tries: list[_Try] = []
        while not tries or self._will_retry(tries[-1].reply, len(tries)):
            pause_before_retry(len(tries))
            tries.append(self._try(replay, len(tries) + 1))
        last = tries[-1]
        reply = last.reply
        durations = [each.reply.duration_ms for each in tries]
        # An agent that does not say which model answered is taken to have used the one asked for.
        model = reply.model or ("" if reply.error else replay.entrant.candidate.model)
        facts = {
            "usage": sum((each.reply.usage for each in tries[:-1]), reply.usage),
            "duration_ms": None if None in durations else sum(filter(None, durations)),
            "tries": len(tries),
            "model": one_line(scrub(model), 200) or None,
        }
        if reply.error is None:
            return review.model_copy(update={**facts, "findings": last.findings}), None
        tail = scrub((reply.output or reply.answer).strip(), _TAIL_CHARACTERS, keep_end=True)
        failure = {
            "status": "failed",
            "error": one_line(scrub(reply.error)),
            "error_kind": reply.error_kind,
            "output_tail": printable(tail) or None,
        }
        kept = last.worktree.path if last.worktree and last.worktree.keep else None
        return review.model_copy(update=facts | failure), kept

    def _will_retry(self, reply: Reply, tries: int) -> bool:
        return bool(reply.error) and reply.error_kind == "transient" and tries <= self._retries

    def _try(self, replay: Replay, number: int) -> _Try:
        if replay.brief.everything_is_ignored and not replay.entrant.agent.needs_recording:
            return _Try(_NOTHING_TO_REVIEW)
        try:
            with self._worktrees.checkout(replay.case) as worktree:
                reply = ask_safely(replay.entrant.agent, self._request(replay, worktree))
                done = _read(reply, worktree)
                failed = done.reply.error is not None
                worktree.keep = failed and not self._will_retry(done.reply, number)
        except NmEvalError as error:
            return _Try(Reply(error=f"the case could not be checked out: {error}"))
        return done

    def _request(self, replay: Replay, worktree: Worktree) -> Request:
        entrant, case = replay.entrant, replay.case
        return Request(
            candidate=entrant.candidate,
            prompt=review_prompt(
                entrant.instructions,
                replay.brief,
                default_branch(case),
                worktree.base,
                worktree.head,
            ),
            schema=ANSWER_SCHEMA,
            worktree=worktree.path,
            base=worktree.base,
            head=worktree.head,
            scratch=worktree.scratch,
            environment=self._environment | {"PWD": str(worktree.path)},
            timeout=self._timeout,
            repeat=replay.repeat,
            recording=case.recording if entrant.agent.needs_recording else None,
        )


def _read(reply: Reply, worktree: Worktree) -> _Try:
    if reply.error is not None:
        return _Try(reply, (), worktree)
    try:
        findings = read_answer(reply.answer)
    except NmEvalError as error:
        return _Try(replace(reply, error=str(error), error_kind="error"), (), worktree)
    return _Try(reply, tuple(scrubbed(relative_to(worktree.path, f)) for f in findings), worktree)
