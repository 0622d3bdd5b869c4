"""What is added to the prompt for an agent that takes no schema, or cannot run git."""

import json

from pytest_nm_eval import limits
from pytest_nm_eval.corpus.git import Git
from pytest_nm_eval.files import write_text
from pytest_nm_eval.replay.reviewer import Request

DIFF_FILE = "change-under-review.diff"


def answer_form(request: Request) -> str:
    return (
        "\n\nYour last message must be one JSON object that follows this schema, and nothing "
        f"else:\n{json.dumps(request.schema)}\n"
    )


def diff_of(request: Request) -> str:
    """The change under review; empty for a judge, who has none."""
    if request.base == request.head:
        return ""
    return Git(request.worktree / ".git").diff(request.base, request.head)


def change(request: Request, *, attach: bool = False) -> str:
    """The diff, for an agent without a shell. A long one goes into `DIFF_FILE` in the worktree.

    With `attach` it always does, and the prompt names the file with an `@`.
    """
    if not (diff := diff_of(request)):
        return ""
    intro = "\n\nYou can read and search the checkout, but not run git. The diff to review"
    if len(diff) <= limits.PROMPT_DIFF_CHARACTERS and not attach:
        return f"{intro}:\n\n<diff>\n{diff}\n</diff>"
    write_text(request.worktree / DIFF_FILE, diff + "\n")
    return f"{intro} is in {'@' if attach else ''}{DIFF_FILE} and you must read all of it."
