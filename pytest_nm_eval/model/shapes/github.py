"""GitHub's review comments, as its REST API prints and takes them."""

import re
from collections.abc import Mapping
from typing import Any

from pytest_nm_eval.model.shapes.parts import part

_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")


def is_comment(value: Any) -> bool:
    """Whether a JSON value is a review comment."""
    return isinstance(part(value, "path"), str) and isinstance(part(value, "body"), str)


def is_reply(value: Any) -> bool:
    """Whether a JSON value is a comment that answers another, and so is no finding."""
    return is_comment(value) and value.get("in_reply_to_id") is not None


def is_review(value: Any) -> bool:
    """Whether a JSON value is a review with its comments, as a bot would post it."""
    comments = part(value, "comments")
    if not isinstance(comments, list) or "findings" in value:
        return False
    return is_comment(comments[0]) if comments else "event" in value


def finding(comment: dict[str, Any]) -> dict[str, Any]:
    """The comment with a finding's keys."""
    first, last = lines_of(comment)
    return {
        "file": comment["path"],
        "line": first,
        "end_line": last,
        "description": comment["body"],
        "severity": comment.get("severity"),
    }


def lines_of(comment: Mapping[str, Any]) -> tuple[Any, Any]:
    """A comment's first and last line, in the new file of the commit that it was made on.

    `line` moves with later pushes, so the `original_` keys come first.
    """
    if comment.get("subject_type") == "file":
        return None, None
    prefix = "original_" if comment.get("original_line") else ""
    first, last = comment.get(f"{prefix}start_line"), comment.get(f"{prefix}line")
    if not last or comment.get("side") == "LEFT":
        first, last = None, end_of_hunk(str(comment.get("diff_hunk") or ""))
    return first if first and comment.get("start_side") != "LEFT" else last, last


def end_of_hunk(hunk: str) -> int | None:
    """The new file's line at the end of a hunk, which is the commented line.

    For a deleted line, it is the line that now stands in its place.
    """
    following, line = None, None
    for text in hunk.removesuffix("\n").split("\n"):
        if header := _HUNK.match(text):
            following = max(int(header[1]), 1)
        elif following is not None and not text.startswith("\\"):
            line = following
            following += not text.startswith("-")
    return line
