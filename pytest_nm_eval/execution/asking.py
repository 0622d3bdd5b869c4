"""Asking a model a question that is not a review, for judges, mining, verifying and planting."""

import json
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock, Thread
from typing import Any, Protocol

from pytest_nm_eval import limits
from pytest_nm_eval.execution.agent import AgentRunner, Reply, ask_safely, tries
from pytest_nm_eval.execution.worktree import Worktrees
from pytest_nm_eval.files import pytest_folder, read_json, write_json
from pytest_nm_eval.messages import NmEvalError, one_line
from pytest_nm_eval.model.call import ModelAnswer, ModelCall, ModelQuestion, T
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.parsers.json_text import Mender, without_thinking
from pytest_nm_eval.scrub import scrub, scrub_json

_FAILURES_IN_A_ROW = 3
# Sums of cents are not exact in floating point.
_ROUNDING = 1e-9
_OBJECT_START = re.compile(r"""\{\s*["']""")
_CODE_FENCE = re.compile(r"\A```\w*|```\Z")
# Whitespace, quotes and escapes, which are ignored when checking if a reply quotes the prompt.
_LAYOUT = re.compile(r"""\\+[nrt]|[\s\\"']""")


class Meter(Protocol):
    """Holds calls to a budget."""

    def charge(self, call: ModelCall) -> float:
        """Count the call, and return its dollars. An `Asker` charges one call at a time."""

    def why_not_ask(self) -> str | None:
        """Why no call may be made now; None if one may."""


class _CachedAnswer(Record):
    answer: dict[str, Any]
    model: str


@dataclass(kw_only=True)
class Asker(AgentRunner):
    """Asks one candidate, in a sandbox and within a budget, and never pays twice for an answer."""

    meter: Meter
    retries: int = 2
    # How many questions `ask_all` asks at a time.
    jobs: int = 1
    # The dollars that `ask_all` may spend, counting the calls that are still running.
    max_cost: float | None = None
    # The folder that keeps the answers, one file each.
    cache: Path | None = None

    def __post_init__(self) -> None:
        self.asked = self.cached = self._failed_in_a_row = 0
        # Why each question of `ask_all` that got no answer failed.
        self.failures: list[str] = []
        # Why `ask_all` ended early, and whether failures were the cause.
        self.stopped: str | None = None
        self.gave_up = False
        self._fatal: Reply | None = None
        self._spent = 0.0
        self._highest_cost: float | None = None
        self._running: set[Future[Any]] = set()
        self._lock = Lock()

    def ask(self, question: ModelQuestion[T]) -> ModelAnswer[T]:
        """The answer, from the cache if it is there. Raises NmEvalError if there is none."""
        return self._from_cache(question) or self._from_model(question)

    def ask_all(
        self, questions: Iterable[ModelQuestion[T]], wanted: Callable[[], int] | None = None
    ) -> Iterator[ModelAnswer[T] | None]:
        """Each question's answer, in order; None for one that failed.

        `wanted` tells how many more answers the caller can use, so that no more are paid for.
        It ends early, with the reason in `stopped`, at the budget or after repeated failures.
        """
        ahead, jobs = deque[Future[ModelAnswer[T]]](), self.jobs
        for question in questions:
            if self.gave_up or (future := self._start(question)) is None:
                break
            ahead.append(future)
            while ahead and (
                ahead[0].done() or len(ahead) >= min(jobs, wanted() if wanted else jobs)
            ):
                yield self._outcome(ahead.popleft())
        yield from map(self._outcome, ahead)

    def unanswered(self) -> int:
        """How many calls of `ask_all` are still running."""
        self._running = {future for future in self._running if not future.done()}
        return len(self._running)

    def finish(self) -> None:
        """Wait for the calls that are being paid for, so that their answers are cached."""
        wait(self._running)

    def can_afford(self, calls: int) -> bool:
        """Whether the budget covers `calls` more calls, each at the highest cost seen so far.

        Until a cost is known, it covers one.
        """
        if self.meter.why_not_ask():
            return False
        if self.max_cost is None:
            return True
        with self._lock:
            left, each = self.max_cost - self._spent, self._highest_cost
        return calls == 1 if each is None else calls * each <= left + _ROUNDING

    def _start(self, question: ModelQuestion[T]) -> Future[ModelAnswer[T]] | None:
        """The answer to come; None if the budget has no room for it."""
        future = Future[ModelAnswer[T]]()
        if answer := self._from_cache(question):
            future.set_result(answer)
            return future
        if not self.can_afford(self.unanswered() + 1):
            self.finish()
            if not self.can_afford(1):
                too_dear = "another answer might cost more than the budget has left"
                self.stopped = self.meter.why_not_ask() or too_dear
                return None

        def run() -> None:
            try:
                future.set_result(self._from_model(question))
            except BaseException as error:  # or the caller would wait forever
                future.set_exception(error)

        self._running.add(future)
        # A daemon thread, since Python joins a pool's threads at exit, blocking a second Ctrl-C.
        Thread(target=run, daemon=True).start()
        return future

    def _outcome(self, future: Future[ModelAnswer[T]]) -> ModelAnswer[T] | None:
        if not isinstance(error := future.exception(), NmEvalError):
            self._failed_in_a_row = 0
            return future.result()
        self.failures.append(str(error))
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= _FAILURES_IN_A_ROW:
            self.stopped, self.gave_up = f"{self.candidate.name} failed again and again", True
        return None

    def _cache_file(self, question: ModelQuestion[T]) -> Path | None:
        code = question.case.code_fingerprint if question.case else ""
        asked = (question.prompt, json.dumps(question.schema), code)
        key = fingerprint(self.candidate.name, self.agent.fingerprint, *asked)
        return self.cache and self.cache / f"{key}.json"

    def _from_cache(self, question: ModelQuestion[T]) -> ModelAnswer[T] | None:
        if file := self._cache_file(question):
            with suppress(ValueError):  # missing or damaged
                kept = _CachedAnswer.read(read_json(file), file)
                answer = ModelAnswer(question.read(kept.answer), kept.model)
                self.cached += 1
                return answer
        return None

    def _from_model(self, question: ModelQuestion[T]) -> ModelAnswer[T]:
        with self._lock:
            self.asked += 1
        # Every sandbox hides this folder, so no reviewer sees a prompt that holds labels.
        stem = pytest_folder() / "question-"
        for may_retry in tries(self.retries):
            if refusal := self.meter.why_not_ask():
                raise NmEvalError(refusal)
            if reply := self._fatal:
                break
            with closing(Worktrees(stem)) as trees, trees.checkout(question.case) as tree:
                request = self.request(tree, question.prompt, question.schema)
                env = dict(request.environment, NM_EVAL_BASE=tree.base, NM_EVAL_HEAD=tree.head)
                reply = ask_safely(self.agent, replace(request, environment=env))
                self._charge(question, reply)
                if change := self.agent.changed():
                    reply = Reply(error=change, error_kind="fatal")
                if reply.error is None:
                    # Cache before the worktree's clean-up, so a kill then loses no paid answer.
                    return self._read_and_cache(question, reply)
            if reply.error_kind == "fatal":
                self._fatal = reply
            if reply.error_kind != "transient" or not may_retry:
                break
            time.sleep(reply.wait)
        assert reply
        raise NmEvalError(one_line(scrub(reply.error or "")))

    def _read_and_cache(self, question: ModelQuestion[T], reply: Reply) -> ModelAnswer[T]:
        data = find_answer_object(reply.answer, question)
        model = one_line(scrub(reply.model or self.candidate.model), 100)
        if file := self._cache_file(question):
            with suppress(NmEvalError):  # a full disk must not cost the caller its answer
                write_json(file, {"answer": data, "model": model})
        return ModelAnswer(question.read(data), model)

    def _charge(self, question: ModelQuestion[T], reply: Reply) -> None:
        call = ModelCall(
            candidate=self.candidate.name,
            purpose=question.purpose,
            requested_model=self.candidate.model,
            model=reply.model and one_line(scrub(reply.model), 200),
            usage=reply.usage,
            status="failed" if reply.error else "completed",
        )
        with self._lock:
            cost = self.meter.charge(call)
            self._spent += cost
            if cost or not call.failed:
                self._highest_cost = max(self._highest_cost or 0, cost)


def find_answer_object(reply: str, question: ModelQuestion[T]) -> dict[str, Any]:
    """The one JSON object in a reply that answers the question. Raises NmEvalError if none does.

    The prompt holds untrusted text, which may spell out an answer for the model to quote. So an
    object that stands in the prompt counts only if the reply consists of nothing else.
    """
    text = without_thinking(reply[-limits.ANSWER_CHARACTERS :]).strip()
    whole, prompt = _CODE_FENCE.sub("", text).strip(), _LAYOUT.sub("", question.prompt).casefold()
    answers = []
    for source, found in _objects_in(text):
        with suppress(ValueError, RecursionError):
            data = scrub_json(found) if question.mask_secrets else found
            question.read(data)
            if source == whole or _LAYOUT.sub("", source).casefold() not in prompt:
                answers.append(data)
    if not answers:
        start = one_line(scrub(text[:1000]), 60)
        raise NmEvalError(f"the answer is not the JSON object asked for: {start!r}")
    if any(question.read(other) != question.read(answers[0]) for other in answers[1:]):
        raise NmEvalError("the answer holds several JSON objects that disagree")
    return answers[0]


def _objects_in(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each outermost JSON object, as written and as read."""
    decoder, mender, position = json.JSONDecoder(strict=False), Mender(text), 0
    for _ in range(limits.ANSWER_JSON_FRAGMENTS):
        if (start := _OBJECT_START.search(text, position)) is None:
            return
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            value, position = mender.value_at(start.start()) or (None, start.end())
        if isinstance(value, dict):
            yield text[start.start() : position], value
