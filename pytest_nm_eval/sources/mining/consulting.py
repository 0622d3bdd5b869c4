"""Putting questions to a model: several at a time, each once, and within the budget."""

import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import GitError
from pytest_nm_eval.errors import NmEvalError
from pytest_nm_eval.execution.asking import Asker
from pytest_nm_eval.files import read_json, write_json
from pytest_nm_eval.model.call import ModelCall
from pytest_nm_eval.model.finding import Line, plain_path
from pytest_nm_eval.model.record import Record, TypedRecord, fingerprint
from pytest_nm_eval.parsers.json_text import without_thinking
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.sources.mining.blame import changed_near
from pytest_nm_eval.sources.mining.fixes import Commit, is_mostly_words
from pytest_nm_eval.sources.mining.history import History
from pytest_nm_eval.sources.mining.miner import Miner
from pytest_nm_eval.sources.mining.outcome import Bug, Outcome, PassedOver
from pytest_nm_eval.sources.mining.question import SCHEMA, Question
from pytest_nm_eval.text import one_line

_OBJECT_START = re.compile(r'\{\s*"')
_SHORTEST_HASH = 7
_LONGEST_DESCRIPTION = 1000
# Models miscount lines, so the code that they quote may stand this far from the number.
_SLACK = 10
_STRENGTH, _STRENGTH_IF_NAMED, _STRENGTH_IF_DISPUTED = 0.92, 0.97, 0.5


class Opinion(TypedRecord):
    """What a model holds of one fix."""

    is_defect: bool
    commit: str = ""
    is_visible: bool = False
    file: str = ""
    line: Line = None
    code: str = ""
    description: str = ""


def read_opinion(answer: str) -> Opinion:
    """The last JSON object in the answer that is one. Raises NmEvalError if there is none."""
    text = without_thinking(answer[-limits.MIB :])
    decoder, position, found = json.JSONDecoder(strict=False), 0, None
    for _ in range(limits.ANSWER_JSON_FRAGMENTS):
        if (start := _OBJECT_START.search(text, position)) is None:
            break
        position = start.end()
        with suppress(ValueError, RecursionError, NmEvalError):
            value, position = decoder.raw_decode(text, start.start())
            found = Opinion.read(value, "the answer")
    if found is None:
        start_of_it = one_line(scrub(answer[:1000]), 60)
        raise NmEvalError(f"the answer is not the JSON object asked for: {start_of_it!r}")
    return found.model_copy(update={"description": scrub(found.description)})


def borne_out(miner: Miner, question: Question, opinion: Opinion, model: str) -> Outcome:
    """The model's proposal, if it blames a commit that it was shown, at code which that changed."""
    if not opinion.is_defect:
        return PassedOver.NO_DEFECT
    if not (name := opinion.commit.strip().lower()):
        return PassedOver.NO_CULPRIT
    if not opinion.is_visible:
        return PassedOver.NOT_VISIBLE
    culprit = next((commit for commit in question.suspects if commit.id.startswith(name)), None)
    if culprit is None or len(name) < _SHORTEST_HASH or not opinion.description.strip():
        return PassedOver.NOT_BORNE_OUT
    try:
        if unfit := miner.unfit(question.fix, culprit):
            return unfit
        if (place := _place(miner.history, culprit, opinion)) is None:
            return PassedOver.NOT_BORNE_OUT
        path, line = place
        strength, notes = _standing(miner, question, culprit)
        return miner.propose(
            question.fix,
            culprit,
            path,
            range(line, line + 1),
            description=one_line(opinion.description, _LONGEST_DESCRIPTION),
            needs_words=not is_mostly_words(opinion.description),
            evidence="named" if question.is_named else "traced",
            strength=strength,
            notes=notes,
            labelled_by=model,
            fix_diff=question.fix_diff,
        )
    except GitError:
        return PassedOver.UNREADABLE


def _standing(miner: Miner, question: Question, culprit: Commit) -> tuple[float, tuple[str, ...]]:
    """The proposal's strength, and what speaks against it."""
    if question.is_named:
        return _STRENGTH_IF_NAMED, ()
    by_rules = miner.bug_fixed_by(question.fix.id)
    if isinstance(by_rules, Bug) and by_rules.commit != miner.change_of(culprit.id):
        return _STRENGTH_IF_DISPUTED, (f"Without the model, {by_rules.commit[:10]} is blamed.",)
    return _STRENGTH, ()


def _place(history: History, culprit: Commit, opinion: Opinion) -> tuple[str, int] | None:
    # A name that is not UTF-8 was shown with a question mark.
    changed = (file.new_path for file in history.diff(culprit.parents[0], culprit.id).files)
    path = {p.encode(errors="replace").decode(): p for p in changed}.get(plain_path(opinion.file))
    if not (path and opinion.line):
        return None
    text = history.code(culprit.id, path).text
    quote = "".join(opinion.code.strip().partition("\n")[0].split())
    near = range(max(opinion.line - _SLACK, 1), min(opinion.line + _SLACK, len(text)) + 1)
    lines = [
        line
        for line in near
        if (quote in "".join(text[line - 1].split()) if quote else line == opinion.line)
    ]
    said = opinion.line
    line = min(lines, key=lambda line: abs(line - said), default=0)
    return (path, line) if line and changed_near(history, culprit, path, line) else None


_FAILURES_IN_A_ROW = 3
_ROUNDING = 1e-9


class Spending(Protocol):
    """The dollars of a budget. `cost` is None until an answer reports some."""

    max_cost: float | None
    cost: float | None


class _Answer(Record):
    opinion: Opinion
    model: str


_Entry = tuple[Question, Future[_Answer]] | PassedOver


class _OwnMeter:
    """Counts one question's tries, and passes them on."""

    def __init__(self, asker: Asker, charge: Callable[[ModelCall], None]) -> None:
        self._meter, self._charge = asker.meter, charge
        self.model = asker.candidate.model or asker.candidate.name

    def charge(self, answer: ModelCall) -> None:
        self.model = one_line(answer.model or self.model, 100)
        self._charge(answer)

    def why_not_ask(self) -> str | None:
        return self._meter.why_not_ask() if self._meter else None


class Consultant:
    """A candidate that checks fixes. `identity` changes whenever its answers might."""

    def __init__(
        self, asker: Asker, identity: str, spending: Spending, folder: Path, jobs: int
    ) -> None:
        self.name, self.identity = asker.candidate.name, identity
        self.asked = self.cached = 0
        self.failures: list[str] = []
        # Why it ended early, if it did, and whether that is a fault.
        self.stopped: str | None = None
        self.gave_up = False
        self._asker, self._spending, self._folder, self._jobs = asker, spending, folder, jobs
        self._running: set[Future[_Answer]] = set()
        self._dearest: float | None = None
        self._failed_in_a_row = 0
        self._lock = threading.Lock()

    def outcomes(
        self, miner: Miner, questions: Iterable[Question | PassedOver], wanted: Callable[[], int]
    ) -> Iterator[Outcome]:
        """One for each question, in order, until it stops. `wanted` is the room for more bugs."""
        ahead = deque[_Entry]()
        for question in questions:
            while ahead and not self.gave_up and self._must_wait(ahead, wanted()):
                yield self._outcome(miner, ahead.popleft())
            if self.gave_up:
                break
            if isinstance(question, PassedOver):
                ahead.append(question)
            elif answer := self._begin(question):
                ahead.append((question, answer))
            else:
                break
        while ahead:
            yield self._outcome(miner, ahead.popleft())

    def unanswered(self) -> int:
        return sum(not future.done() for future in self._running)

    def finish(self) -> None:
        """Wait for the answers that are being paid for, so that they are kept."""
        wait(self._running)

    def _must_wait(self, ahead: deque[_Entry], wanted: int) -> bool:
        first, open_ = ahead[0], sum(isinstance(entry, tuple) for entry in ahead)
        return isinstance(first, PassedOver) or first[1].done() or open_ >= min(self._jobs, wanted)

    def _begin(self, question: Question) -> Future[_Answer] | None:
        """The answer to come; None if the budget has no room for it."""
        future = Future[_Answer]()
        path = self._folder / f"{fingerprint(self.identity, question.prompt)}.json"
        with suppress(NmEvalError):
            future.set_result(_Answer.read(read_json(path), path))
            self.cached += 1
            return future
        self._running = {other for other in self._running if not other.done()}
        if not self._has_room(len(self._running)):
            self.finish()
            refusal = self._asker.meter and self._asker.meter.why_not_ask()
            if refusal or not self._has_room(0):
                self.stopped = refusal or "another answer might cost more than the budget has left"
                return None
        self.asked += 1
        self._running.add(future)
        # Not a pool's thread, which a second Ctrl-C could not leave behind.
        threading.Thread(target=self._ask, args=(question, path, future), daemon=True).start()
        return future

    def _has_room(self, running: int) -> bool:
        """Whether one more fits, if it and those under way cost as much as the dearest so far."""
        if self._asker.meter and self._asker.meter.why_not_ask():
            return False
        with self._lock:
            limit, spent, dearest = self._spending.max_cost, self._spending.cost, self._dearest
        if limit is None:
            return True
        if dearest is None:
            return not running
        return (spent or 0) + (running + 1) * dearest <= limit + _ROUNDING

    def _ask(self, question: Question, path: Path, future: Future[_Answer]) -> None:
        meter = _OwnMeter(self._asker, self._charge)
        try:
            text = replace(self._asker, meter=meter).ask_text(question.prompt, SCHEMA)
            answer = _Answer(opinion=read_opinion(text), model=meter.model)
            write_json(path, answer.model_dump())
            future.set_result(answer)
        except BaseException as error:  # whoever waits for it must hear of it
            future.set_exception(error)

    def _charge(self, answer: ModelCall) -> None:
        with self._lock:
            before = self._spending.cost or 0
            if self._asker.meter:
                self._asker.meter.charge(answer)
            if (cost := (self._spending.cost or 0) - before) or not answer.failed:
                self._dearest = max(self._dearest or 0, cost)

    def _outcome(self, miner: Miner, entry: _Entry) -> Outcome:
        if isinstance(entry, PassedOver):
            return entry
        question, future = entry
        try:
            answer = future.result()
        except NmEvalError as error:
            self.failures.append(str(error))
            self._failed_in_a_row += 1
            if self._failed_in_a_row >= _FAILURES_IN_A_ROW:
                self.stopped, self.gave_up = f"{self.name} failed again and again", True
            return PassedOver.NO_ANSWER
        self._failed_in_a_row = 0
        return borne_out(miner, question, answer.opinion, answer.model)
