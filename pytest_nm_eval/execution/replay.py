"""Making one review: check the case out, ask the agent, and build the record to store."""

import glob
import os
import re
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from string import Template

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.brief import Brief
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.execution.agent import AgentRunner, Reply, Request, ask_safely
from pytest_nm_eval.execution.hidden_paths import HiddenPaths, unsaved_ledgers
from pytest_nm_eval.execution.prompt import ANSWER_SCHEMA, prompt_fingerprint, review_prompt
from pytest_nm_eval.execution.sandbox import Sandbox
from pytest_nm_eval.execution.setup import Setup
from pytest_nm_eval.execution.storing import kept_transcript, storable_findings
from pytest_nm_eval.execution.worktree import Worktree, Worktrees
from pytest_nm_eval.files import read_text
from pytest_nm_eval.messages import NmEvalError, one_line, printable
from pytest_nm_eval.model.case import ORIGINAL, Case, Recording
from pytest_nm_eval.model.record import Record, fingerprint
from pytest_nm_eval.model.review import Review, Step, Transcript, file_marks
from pytest_nm_eval.model.usage import FREE
from pytest_nm_eval.scrub import scrub

_TAIL_CHARACTERS = 2_000
# git does not always say that the disk is full, so the free space is checked too.
_FULL, _LEAST_FREE_BYTES = "No space left on device", 16 * limits.MIB
# How a tool's input may name a file, and how a search's output names one outside the worktree.
_QUOTED_OR_WORD = re.compile(r""""([^"]+)"|'([^']+)'|(?:\\ |[^\s"'`;|&<>()=,:\\])+""")
_SEARCH_HIT = re.compile(r"^((?:/|\.\./)[^:\n]{1,1000}):(?! (?:Permission|No such))", re.MULTILINE)
_MOST_MATCHES = 100


@dataclass(kw_only=True)
class ReadyCandidate(AgentRunner):
    """A candidate that is ready to review: its agent found and checked, its prompt read."""

    instructions: str
    agent_version: str | None = None
    setup: Setup | None = None
    # Gives the paths that hold the answer, which a reviewer without a sandbox must not read.
    hidden: Callable[[], HiddenPaths] = HiddenPaths
    # The recorded review that the candidate answers from, if its agent needs one.
    recording_name: str = ORIGINAL

    def __post_init__(self) -> None:
        self.name, self.command_fingerprint = self.candidate.name, self.agent.fingerprint
        self.prompt_fingerprint = prompt_fingerprint(self.instructions)
        # The user's own instructions, which the agent also loads, count as a part of the set-up.
        self._personal = personal = dict(self._read_personal_files())
        setup = self.setup.fingerprint if self.setup else ""
        self.setup_fingerprint = fingerprint(setup, *personal.values()) if personal else setup

    def changed(self) -> str | None:
        """A message that names one of the agent's files, if that was edited since the start."""
        for path, _ in self._personal.items() ^ self._read_personal_files():
            return f"{path}, which {self.agent.name} loads, has changed during the run"
        return self.agent.changed()

    def _read_personal_files(self) -> Iterator[tuple[Path, str]]:
        for file in self.agent.personal_files():
            with suppress(NmEvalError):  # most do not exist
                if (text := read_text(file)).strip():
                    yield file, text


@dataclass(frozen=True, slots=True)
class Replay:
    """One review to make."""

    case: Case
    brief: Brief
    ready: ReadyCandidate
    repeat: int

    @property
    def name(self) -> str:
        return _name(self.case.id, self.ready.name, self.repeat)

    @property
    def recording(self) -> Recording | None:
        wanted = self.ready.agent.needs_recording
        return self.case.recordings.get(self.ready.recording_name) if wanted else None

    @property
    def lacks_recording(self) -> bool:
        return self.ready.agent.needs_recording and self.recording is None

    def new_review(self) -> Review:
        """A review with all that is known before the reviewer is asked."""
        ready, candidate = self.ready, self.ready.candidate
        return Review(
            review_id=uuid.uuid4().hex,
            case_id=self.case.id,
            candidate=ready.name,
            repeat=self.repeat,
            agent=candidate.agent,
            requested_model=candidate.model,
            effort=candidate.effort,
            prompt=candidate.prompt_name,
            setup=candidate.setup_name,
            setup_fingerprint=ready.setup_fingerprint,
            prompt_fingerprint=ready.prompt_fingerprint,
            command_fingerprint=ready.command_fingerprint,
            code_fingerprint=self.case.code_fingerprint,
            brief_fingerprint=self.brief.fingerprint,
            strata=self.case.strata,
            agent_version=ready.agent_version,
            started_at=time.time(),
        )


def name_of(review: Review) -> str:
    """The name of the replay that a review came from."""
    return _name(review.case_id, review.candidate, review.repeat)


def _name(case_id: str, candidate: str, repeat: int) -> str:
    return f"{case_id}[{candidate}-r{repeat}]"


class Try(Record):
    """One try at a review, ready to be stored."""

    review: Review
    transcript: Transcript | None = None
    # The seconds for which the vendor wants no further request.
    wait: float = 0
    # Whether the agent itself failed, and the review will not be tried again.
    agent_gave_up: bool = False


class NoRoomError(NmEvalError):
    """The disk has no room for a worktree, which is no fault of the candidate's."""


@dataclass
class Replayer:
    """Makes reviews one after another."""

    worktrees: Worktrees
    add_echo: Callable[[Review], Review]
    keeps_transcripts: bool

    def try_once(
        self,
        replay: Replay,
        record: Callable[[Try], Review],
        may_retry: bool,
        stored: Transcript | None = None,
    ) -> tuple[Review, Path | None]:
        """The review as `record` returns it, and the worktree if a failure left one to look at.

        It is recorded before the clean-up, so that an interrupt during that loses nothing.
        With a `stored` transcript, its answer is read again and the agent is not asked.
        """
        review, case, root = replay.new_review(), replay.case, self.worktrees.stem.parent
        if replay.brief.everything_is_ignored and not replay.ready.agent.needs_recording:
            reply = Reply(answer="[]", usage=FREE, duration_ms=0)
            return record(Try(review=_answered(review, reply, root, case))), None
        with ExitStack() as stack:
            try:
                worktree = stack.enter_context(self.worktrees.checkout(case))
            except NmEvalError as error:
                if shutil.disk_usage(root).free < _LEAST_FREE_BYTES or _FULL in str(error):
                    raise NoRoomError(f"there is no room for a worktree in {root}") from error
                reply = Reply(error=f"the case could not be checked out: {error}")
                return record(Try(review=_answered(review, reply, root, case))), None
            if stored:
                reply = Reply(answer=stored.answer, duration_ms=0)
                review = review.model_copy(update={"tries": 0})
            else:
                review, reply = _ask(replay, worktree, review)
            review, kept = _answered(review, reply, worktree.path, case), None
            is_last = not (may_retry and review.error_kind == "transient")
            try:
                transcript = stored or kept_transcript(reply, worktree.path)
                files, is_all = file_marks(transcript.files), transcript.tells_every_file
                seen = review.model_copy(update={"files_seen": files, "tells_every_file": is_all})
                review, kept = self.add_echo(seen), transcript if self.keeps_transcripts else None
            finally:  # record the paid review even if the transcript or the echo fails
                gave_up = is_last and _gave_up(reply)
                made = Try(review=review, transcript=kept, wait=reply.wait, agent_gave_up=gave_up)
                review = record(made)
            worktree.keep = review.failed and is_last
        return review, worktree.path if worktree.keep else None


def _ask(replay: Replay, worktree: Worktree, review: Review) -> tuple[Review, Reply]:
    """The review with the conditions under which it was really made, and the agent's reply."""
    ready, branch = replay.ready, replay.case.base_branch
    prompt = review_prompt(ready.instructions, replay.brief, branch, worktree.base, worktree.head)
    setup = ready.setup and ready.setup.without_changed_code(replay.case.changed_paths)
    request = ready.request(worktree, prompt, ANSWER_SCHEMA)
    request = replace(request, repeat=replay.repeat, recording=replay.recording, setup=setup)
    reply, facts = ask_safely(ready.agent, request), {}
    if request.sandbox and request.sandbox.applied:
        facts["sandbox"] = request.sandbox.mechanism
    if ready.changed():
        # The agent's files changed mid-review. A unique fingerprint keeps it from pooling.
        facts["command_fingerprint"] = fingerprint(ready.command_fingerprint, review.review_id)
    if reply.transcript and (path := _forbidden_read(replay, request, reply.transcript)):
        error = f"the reviewer read {path}, which can give the answer away; no sandbox hid it"
        reply = replace(reply, error=error, error_kind="error")
    return review.model_copy(update=facts), reply


def _gave_up(reply: Reply) -> bool:
    """Whether the agent failed. A timeout counts only if the model never said anything.

    Such a silent timeout is the only sign of a CLI that sleeps through a long `Retry-After`.
    """
    if reply.error_kind != "timeout":
        return reply.error is not None
    return reply.transcript is not None and all(s.tool == "prompt" for s in reply.transcript.steps)


def _answered(review: Review, reply: Reply, worktree: Path, case: Case) -> Review:
    """The review with what the reply holds, scrubbed: its findings, or why there are none."""
    facts: dict[str, object] = {"usage": reply.usage, "duration_ms": reply.duration_ms}
    if reply.error is None:
        try:
            facts["findings"] = storable_findings(reply.answer, worktree, case)
        except NmEvalError as error:
            reply = replace(reply, error=str(error), error_kind="error")
            facts["is_unread"] = True
    if reply.error is not None:
        tail = scrub((reply.output or reply.answer).strip(), _TAIL_CHARACTERS, keep_end=True)
        facts["status"], facts["error_kind"] = "failed", reply.error_kind
        facts["error"], facts["output_tail"] = one_line(scrub(reply.error)), printable(tail) or None
    # An agent that does not say which model answered is taken to have used the one asked for.
    model = reply.model or ("" if reply.error else review.requested_model)
    return review.model_copy(update={**facts, "model": one_line(scrub(model), 200) or None})


def _forbidden_read(replay: Replay, request: Request, transcript: Transcript) -> Path | None:
    """A path that can give the answer away, if the reviewer's tools reached one.

    That is a hidden path when there was no sandbox, or another clone of the case's repository.
    """
    own, base = request.worktree.resolve().parent, replay.case.manifest.base_sha
    calls = (step for step in transcript.steps if step.kind == "tool" and not step.was_refused)
    reached = dict.fromkeys(path for step in calls for path in _paths_reached(step, request))
    outside = [path for path in reached if not (path.is_relative_to(own) or path in own.parents)]
    if not outside:
        return None

    @cache
    def is_clone(folder: Path) -> bool:
        with suppress(GitError):
            return bool(base and Git.discover(folder).commit(base))
        return False

    sandbox = Sandbox("none", replay.ready.hidden()).for_review(own.parent)
    rules, ledgers = sandbox.program_rules([], request.environment), unsaved_ledgers()
    was_confined = request.sandbox and request.sandbox.applied
    for path in outside:
        if (rules.at(path) == "none" or path in ledgers) and not was_confined:
            return path
        # Read-only paths are files that the agent needs, such as a virtualenv, so they pass.
        if rules.at(path) == "write" and is_clone(path if path.is_dir() else path.parent):
            return path
    return None


def _paths_reached(step: Step, request: Request) -> Iterator[Path]:
    """What a tool call names, in the worktree or in a folder named before, as after `cd`."""
    folders = deque[Path](maxlen=3)
    # Scan the output too: a search from a parent folder names hidden files only there.
    for name in dict.fromkeys([*_names_in(step.text), *_SEARCH_HIT.findall(step.output)]):
        typed = Template(re.sub("^~(?=/|$)", "$HOME", name)).safe_substitute(request.environment)
        for folder in (request.worktree, *folders):
            with suppress(OSError, ValueError):
                matches = glob.iglob(typed, root_dir=folder)  # noqa: PTH207 (it may be absolute)
                for match in islice(matches, _MOST_MATCHES):
                    path = Path(os.path.realpath(folder / match))
                    if not path.is_dir():
                        yield path
                    elif match == typed:  # `/*` is more often a comment than a pattern
                        folders.append(path)
                        yield path


def _names_in(text: str) -> Iterator[str]:
    for found in _QUOTED_OR_WORD.finditer(text[: limits.STEP_CHARACTERS]):
        yield found[1] or found[2] or found[0].replace("\\ ", " ")
        if quoted := found[1] or found[2]:
            yield from _names_in(quoted)
