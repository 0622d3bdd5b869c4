"""The net under the agents' lists of errors: one error on case after case stops a candidate."""

import re
from collections.abc import Iterable

from pytest_nm_eval.model.review import Review
from pytest_nm_eval.replay.replayer import Try, name_of

_CASES = 5
# Request ids, clock times and counts differ each time. An HTTP status is a part of the error.
_PASSING_DETAIL = re.compile(r"\b(?![45]\d\d\b)[\w-]*\d[\w-]*")


class Streaks:
    def __init__(self, earlier: Iterable[Review] = ()) -> None:
        # A resumed run tries these first. Were they to count again, it would never get past them.
        self._known = {(name_of(review), _gist(review)) for review in earlier if review.failed}
        # By candidate: the error, and the cases that gave it.
        self._streaks: dict[str, tuple[str, set[str]]] = {}

    def note(self, made: Try) -> str | None:
        """Why the candidate should stop after this try, if it should."""
        review, gist = made.review, _gist(made.review)
        is_retried = review.error_kind == "transient" and not made.agent_gave_up
        # A command has its exit statuses to say what an error means.
        if review.command_fingerprint or is_retried or (name_of(review), gist) in self._known:
            return None
        last, cases = self._streaks.pop(review.candidate, (gist, set()))
        if not made.agent_gave_up:
            return None
        cases = {*(cases if last == gist else ()), review.case_id}
        self._streaks[review.candidate] = gist, cases
        if len(cases) < _CASES:
            return None
        return f"its reviews of {_CASES} cases in a row failed alike: {review.error}"


def _gist(review: Review) -> str:
    return _PASSING_DETAIL.sub("", review.error or "")
