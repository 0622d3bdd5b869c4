"""Making a reviewer's transcript fit to keep: masked, and within its limits."""

from pathlib import Path

from pytest_nm_eval import limits
from pytest_nm_eval.execution.agent import Reply
from pytest_nm_eval.model.transcript import Step, Transcript
from pytest_nm_eval.scrub import scrub
from pytest_nm_eval.text import one_line, printable

_GAP = "\n[...]\n"
_NAME_CHARACTERS = 1_000


def kept_transcript(reply: Reply, worktree: Path) -> Transcript:
    """The reply's steps and raw answer, with secrets masked and paths from the repository's root.

    An answer that is short enough to be read stays whole. Where steps are cut, their files stay.
    """
    given = reply.transcript or Transcript()
    roots = [f"{root}/" for root in (worktree.resolve(), worktree)]
    steps = _fewer(given.steps)
    lengths = [len(text) for step in steps for text in (step.text, step.output)]
    share = _fair_share(lengths)
    files = given.files
    names = {file: _name(file, roots) for file in files[: limits.TRANSCRIPT_FILES]}
    kept = [
        Step(
            kind=step.kind,
            tool=one_line(scrub(step.tool, 200)),
            text=printable(_capped(_relative(step.text, roots), share)),
            output=printable(_capped(_relative(step.output, roots), share)),
            # Each file once, at the step that first showed it.
            files=tuple(names.pop(file) for file in step.files if file in names),
        )
        for step in steps
    ]
    # One character past the limit, so that an answer that was too long stays too long to read.
    answer = scrub(_relative(reply.answer, roots), limits.ANSWER_CHARACTERS + 1)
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


def _fewer(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The first and the last steps, with one between them that holds the others' files."""
    if len(steps) <= limits.TRANSCRIPT_STEPS:
        return steps
    each = (limits.TRANSCRIPT_STEPS - 1) // 2
    middle = Transcript(steps=steps[each:-each])
    text = f"{len(middle.steps):,} steps are left out"
    gap = Step(kind="tool", tool="...", text=text, files=tuple(middle.files))
    return (*steps[:each], gap, *steps[-each:])


def _fair_share(lengths: list[int]) -> int:
    """The most that one text may keep, if the short ones stay whole and all must fit."""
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


def _relative(text: str, roots: list[str]) -> str:
    for root in roots:
        text = text.replace(f"file://{root}", "").replace(root, "")
    return text


def _name(file: str, roots: list[str]) -> str:
    return printable(scrub(_relative(file, roots), _NAME_CHARACTERS))
