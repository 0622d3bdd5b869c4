"""A reviewer's transcript: making it fit to store, and finding reads of the answer in it."""

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from string import Template

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git, GitError
from pytest_nm_eval.execution.agent import Reply, Request
from pytest_nm_eval.execution.findings import without_roots
from pytest_nm_eval.execution.hidden_paths import HiddenPaths
from pytest_nm_eval.execution.sandbox import Sandbox
from pytest_nm_eval.model.case import Case
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import one_line, printable

_GAP = "\n[...]\n"
_NAME_CHARACTERS = 1_000
_QUOTED_OR_WORD = re.compile(r""""([^"]+)"|'([^']+)'|(?:\\ |[^\s"'`;|&<>()=,:\\])+""")
_SEARCH_HIT = re.compile(r"^((?:/|\.\./)[^:\n]{1,1000}):(?! (?:Permission|No such))", re.MULTILINE)
_MOST_MATCHES = 100


def kept_transcript(reply: Reply, worktree: Path) -> Transcript:
    """The reply's steps and raw answer, with secrets masked and paths from the repository's root.

    An answer that is short enough to be read stays whole. Where steps are cut, their files stay.
    """
    given = reply.transcript or Transcript()
    relative = partial(without_roots, roots=(worktree.resolve(), worktree))
    steps = _capped_steps(given.steps)
    lengths = [len(text) for step in steps for text in (step.text, step.output)]
    share = _length_cap(lengths)
    files = given.files
    listed = files[: limits.TRANSCRIPT_FILES]
    names = {file: printable(scrub(relative(file), _NAME_CHARACTERS)) for file in listed}
    kept = [
        Step(
            kind=step.kind,
            was_refused=step.was_refused,
            tool=one_line(scrub(step.tool, 200)),
            text=printable(_capped(relative(step.text), share)),
            output=printable(_capped(relative(step.output), share)),
            # Each file once, at the step that first showed it.
            files=tuple(names.pop(file) for file in step.files if file in names),
        )
        for step in steps
    ]
    # One character past the limit, so that an answer that was too long stays too long to read.
    answer = scrub(relative(reply.answer), limits.ANSWER_CHARACTERS + 1)
    return Transcript(
        answer=answer.encode(errors="replace").decode(),
        steps=tuple(kept),
        tells_every_file=given.tells_every_file and len(files) <= limits.TRANSCRIPT_FILES,
        is_cut=given.is_cut
        or len(given.steps) > limits.TRANSCRIPT_STEPS
        or len(files) > limits.TRANSCRIPT_FILES
        or max(lengths, default=0) > share
        or len(reply.answer) > limits.ANSWER_CHARACTERS,
    )


def _capped_steps(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The first and the last steps, with one between them that holds the others' files."""
    if len(steps) <= limits.TRANSCRIPT_STEPS:
        return steps
    each = (limits.TRANSCRIPT_STEPS - 1) // 2
    middle = Transcript(steps=steps[each:-each])
    text = f"{len(middle.steps):,} steps are left out"
    gap = Step(kind="tool", tool="...", text=text, files=tuple(middle.files))
    return (*steps[:each], gap, *steps[-each:])


def _length_cap(lengths: list[int]) -> int:
    """The length to cut long texts to, so that all fit the limit and short ones stay whole."""
    room = limits.TRANSCRIPT_CHARACTERS
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return min(share, limits.STEP_CHARACTERS)
        room -= length
    return limits.STEP_CHARACTERS


def _capped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return scrub(text, limit)
    half = (limit - len(_GAP)) // 2
    return scrub(text, half) + _GAP + scrub(text, half, keep_end=True)


def forbidden_read(
    request: Request, reply: Reply, case: Case, hidden: Callable[[], HiddenPaths]
) -> Path | None:
    """A path that can give the answer away, if the reviewer's tools reached one.

    That is a hidden path when there was no sandbox, or another clone of the case's repository.
    """
    steps = reply.transcript.steps if reply.transcript else ()
    own = request.worktree.resolve()
    outside = dict.fromkeys(
        path
        for step in steps
        if step.kind == "tool" and not step.was_refused
        # A search of a folder above the hidden ones shows only in its output.
        for path in _existing([*_names_in(step.text), *_SEARCH_HIT.findall(step.output)], request)
        if not (path.is_relative_to(own.parent) or path in own.parents)
    )
    if not outside:
        return None
    sandbox = Sandbox("none", hidden()).for_review(own.parent.parent)
    rules = sandbox.rules([], request.environment, request.worktree, request.scratch)
    was_confined = request.sandbox is not None and request.sandbox.used != "none"
    is_clone = cache(lambda folder: _holds_commit(folder, case.manifest.base_sha))
    for path in outside:
        if rules.at(path) == "none":
            if not was_confined:
                return path
        # What is read-only is the agent's own, such as the project's virtual environment.
        elif rules.at(path) == "write" and is_clone(path if path.is_dir() else path.parent):
            return path
    return None


def _holds_commit(folder: Path, commit: str) -> bool:
    with suppress(GitError):
        return bool(commit and Git.discover(folder).commit(commit))
    return False


def _names_in(text: str) -> Iterator[str]:
    for found in _QUOTED_OR_WORD.finditer(text[: limits.STEP_CHARACTERS]):
        yield found[1] or found[2] or found[0].replace("\\ ", " ")
        if quoted := found[1] or found[2]:
            yield from _names_in(quoted)


def _existing(names: Iterable[str], request: Request) -> Iterator[Path]:
    """What the names may stand for, in the worktree or in a folder named before, as after `cd`."""
    folders = deque[Path](maxlen=3)
    for name in dict.fromkeys(names):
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
